"""The Python API."""

# The keywords' types are known to mypy only in a built package: see flowdc.options.
# mypy: disable-error-code="misc"

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.format.conditions import standing_rows
from flowdc.format.dataset import Dataset
from flowdc.manager import overview
from flowdc.manager.dataset.ledger_file import write_ledger as write_ledger
from flowdc.manager.dataset.run_record import EngineName
from flowdc.manager.dataset.verification import Verification
from flowdc.manager.download import resume_download, run_download
from flowdc.manager.estimate import sampling as estimating
from flowdc.manager.estimate.sampling import Estimate
from flowdc.manager.monitor.progress import HostStatus as HostStatus
from flowdc.manager.monitor.progress import Progress
from flowdc.manager.monitor.progress import WorkerStatus as WorkerStatus
from flowdc.manager.planned_dataset import planned_dataset
from flowdc.manager.planning.notices import notices_of
from flowdc.manager.status import DatasetStatus
from flowdc.manager.steering import control_run
from flowdc.options import (
    AnnotateKeywords,
    ControlKeywords,
    ExportKeywords,
    Options,
    RecheckKeywords,
    RecipeKeywords,
)
from flowdc.settings.curating import AnnotateSettings, RecipeSettings
from flowdc.settings.export import ExportSettings
from flowdc.settings.loading import command_settings, make_settings
from flowdc.settings.manifest import ESTIMATE_SAMPLE

if TYPE_CHECKING:
    import pandas as pd

    from flowdc.manager.annotate.recheck import Recheck
    from flowdc.manager.annotate.run import Annotation
    from flowdc.manager.export.record import Export
    from flowdc.manager.recipe import WrittenRecipe

Location = str | os.PathLike[str]
ManifestSource: TypeAlias = "Location | pa.Table | pd.DataFrame"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How a manifest was read, and cut into partitions."""

    rows: int
    kind: str
    columns: dict[str, str]  # by role: "url", and perhaps "label", "caption" and "hash"
    classes: list[str]  # a class's number is its place here
    partition_rows: list[int]
    hosts: int
    largest_hosts: dict[str, int]  # with their rows
    invalid_urls: int
    duplicate_urls: int
    notes: list[str]  # how the files were understood, and what deserves a look


def download(
    manifest: ManifestSource,
    output: Location,
    *,
    config: Location | None = None,
    engine: EngineName | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[Options],
) -> DatasetStatus:
    """Download `manifest` into the folder `output`, or go on with what is there.

    `options` are the command line's flags, with underscores: `chunk_size=5000`,
    `max_rate={"*.example.org": 10}`. They win over the `config` file. Unusable input raises
    `InputError`. A run that had to stop early returns a status whose `finished` is false.
    The `engine` is "local" unless `batch` names a scheduler.

    `progress` is called in this thread about twice a second, and once at the end. If it raises,
    the run stops, keeps what it has fetched, and passes the exception on.
    """
    if engine not in (None, "local", "taskvine"):
        raise InputError(f'engine cannot be {engine!r}. Use "local" or "taskvine".')
    settings = make_settings(config, **options)
    engine = engine or ("local" if settings.batch == "off" else "taskvine")
    return run_download(manifest, output, settings, engine, progress)


def resume(
    output: Location,
    *,
    config: Location | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[Options],
) -> DatasetStatus:
    """Go on with the recorded manifest, engine and options. Secrets must be given again."""
    return resume_download(output, config, options, progress)


def control(
    output: Location, *, pause: bool | None = None, **limits: Unpack[ControlKeywords]
) -> None:
    """Change the limits of the run that is writing to `output`. A limit of "off" is lifted.

    `limits` are the flags of `flowdc control`, such as `max_rate={"example.org": 10}`.
    """
    control_run(output, limits, pause)


def plan(
    manifest: ManifestSource,
    output: Location,
    *,
    config: Location | None = None,
    **options: Unpack[Options],
) -> Plan:
    """Partition `manifest` into `output` without a request. A download there then uses the plan."""
    settings = make_settings(config, **options)
    with planned_dataset(manifest, output, settings) as planned:
        made, info = planned.writer.plan, planned.writer.info
    return Plan(
        rows=info.rows,
        kind=info.kind,
        columns={role: name for role, name in vars(info.columns).items() if name},
        classes=info.classes,
        partition_rows=info.partition_rows,
        hosts=made.hosts,
        largest_hosts=dict(made.largest_hosts),
        invalid_urls=made.invalid_urls,
        duplicate_urls=made.duplicate_urls,
        notes=[*made.notes, *notices_of(made, settings)],
    )


def estimate(
    manifest: ManifestSource, *, config: Location | None = None, **options: Unpack[Options]
) -> Estimate:
    """Download `sample` rows (1,000) into a temporary folder, and say what all would yield."""
    settings = make_settings(config, **options)
    return estimating.estimate(manifest, settings, settings.sample or ESTIMATE_SAMPLE)


def export(
    dataset: Location,
    output: Location,
    *,
    config: Location | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[ExportKeywords],
) -> "Export":
    """Make a new dataset at `output` from the one at `dataset`, or go on with that export.

    `options` are the flags of `flowdc export`, such as `image_size=224` or `shuffle=True`.
    `only` and `except_` map a column to a file, or to the values themselves.
    """
    from flowdc.manager.export.run import run_export
    from flowdc.manager.manifests.plain_tables import saved_lists

    with saved_lists(options, "only", "except_") as given:
        settings = command_settings(ExportSettings, "export", config, given)
        return run_export(dataset, output, settings, progress)


def annotate(
    output: Location,
    *,
    table: "ManifestSource | None" = None,
    function: Location | Callable[..., Any] | None = None,
    config: Location | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[AnnotateKeywords],
) -> "Annotation":
    """Add the columns of a `table`, of a `function`, or with `images=True` of the pictures.

    `function` is "FILE:NAME", or a function or a class itself. It takes a list of decoded samples,
    and returns a dict of columns. If it raises, the result's `problems` say where.
    """
    from flowdc.manager.annotate import run

    settings = command_settings(AnnotateSettings, "annotate", config, options)
    return run.annotate(output, table, function, settings, progress)


def recipe(
    dataset: Location,
    file: Location,
    *,
    config: Location | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[RecipeKeywords],
) -> "WrittenRecipe":
    """Write the .parquet `file` from which `download` rebuilds a dataset or an export."""
    from flowdc.manager.recipe import make_recipe

    settings = command_settings(RecipeSettings, "recipe", config, options)
    return make_recipe(dataset, file, settings, progress)


def recheck(
    output: Location,
    *,
    config: Location | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[RecheckKeywords],
) -> "Recheck":
    """Ask the hosts again for the stored items, and record their answers as a column."""
    from flowdc.manager.annotate import recheck as rechecking

    return rechecking.recheck(output, config, options, progress)


def report(output: Location, file: Location | None = None) -> Path:
    """Write the page that shows what happened, by default to report.html. Returns its path."""
    return overview.report(output, file)


def lay_out_for_hub(dataset: Location, output: Location) -> int:
    """Make `output` a folder of links that the Hugging Face Hub takes. Returns how many files."""
    from flowdc.manager.export.hub import lay_out

    return lay_out(dataset, output)


def status(output: Location) -> DatasetStatus:
    """Count the rows of a dataset or export, finished or not, in a folder or at an s3:// URL."""
    return overview.status(output)


def verify(output: Location, *, repair: bool = False) -> Verification:
    """Check every shard. `repair` sets the damaged ones aside for the next run to fetch again."""
    return overview.verify(output, repair=repair)


def read_ledger(output: Location, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """The outcome that stands for each row, in the manifest's order. `row` is always included."""
    import pandas as pd

    parts = standing_rows(Dataset(output), None, columns and ["row", *columns])
    # Plain conversion turns whole numbers into floats wherever one is missing.
    integers = {
        pa.int16(): pd.Int16Dtype(),
        pa.int32(): pd.Int32Dtype(),
        pa.int64(): pd.Int64Dtype(),
    }
    table = pa.concat_tables(parts).sort_by("row")
    frame: pd.DataFrame = table.to_pandas(types_mapper=integers.get, ignore_metadata=True)
    return frame
