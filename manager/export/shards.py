"""Writing an export's partitions as a FLOW-DC dataset, with the copy tasks of any run."""

import dataclasses
import hashlib
from pathlib import Path

from flowdc.format.info import DatasetInfo, ManifestInfo
from flowdc.format.names import INFO_FILE
from flowdc.manager.dataset.run_record import EngineName
from flowdc.manager.dataset.takedowns import Barred, Kind, Takedowns
from flowdc.manager.dataset.writer import writing
from flowdc.manager.engines.batch.pool import WorkerPool
from flowdc.manager.export.stored_split import Description
from flowdc.manager.run import OnProgress, run_stages
from flowdc.manager.status import DatasetStatus
from flowdc.settings import ImageOptions, Settings
from flowdc.settings.images import image_options_among
from flowdc.settings.loading import fixed_settings
from flowdc.version import VERSION


def exported_info(
    source: DatasetInfo, settings: Settings, shard_rows: list[int], identity: str, created_at: str
) -> DatasetInfo:
    """An export keeps its source's keys and class numbers. `identity` tells it from others."""
    fixed = fixed_settings(settings) | {"grouping": "standard"}
    earlier = source.earlier_image_options
    if settings.decodes_images:
        earlier = [*earlier, image_options_among(source.settings)]
    else:  # the items stay as the source's options made them
        names = {field.name for field in dataclasses.fields(ImageOptions)}
        fixed |= {name: value for name, value in source.settings.items() if name in names}
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return DatasetInfo(
        **vars(Description.of(source)),
        flowdc_version=VERSION,
        created_at=created_at,
        layout="webdataset",
        manifests=[ManifestInfo("an export of another dataset", digest, sum(shard_rows))],
        settings=fixed,
        plan_digest=digest,
        partition_rows=shard_rows,
        next_key=source.key_count,
        split_rules=source.split_rules,
        split_seeds=source.split_seeds,
        source_fingerprint=source.key_origin,
        earlier_image_options=earlier,
        added_columns=[column.inherited() for column in source.added_columns],
    )


def write_shards(
    folder: Path,
    info: DatasetInfo,
    takedowns: Takedowns,
    settings: Settings,
    engine: EngineName,
    pool: WorkerPool | None,
    on_progress: OnProgress | None,
) -> DatasetStatus:
    """`folder` has the partition files. What it already holds of the shards is kept.

    The source's `takedowns` go along as digests, so that --reuse of the export keeps to them.
    """
    if takedowns and not (folder / INFO_FILE).exists():
        no_rows: dict[Kind, Barred] = {"row": Barred.joined([])}  # no ledger here has them
        (barred := Takedowns(takedowns.rules, takedowns.barred | no_rows)).write_marks(folder)
        info = dataclasses.replace(info, takedowns=len(barred))
    with writing(folder, settings, export=info) as writer:
        return run_stages(writer, engine, pool, downloads=False, on_progress=on_progress)
