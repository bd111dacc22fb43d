"""A whole export. Each step leaves a mark, so the same call goes on after a kill."""

import dataclasses
import os
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowdc.errors import DatasetError, InputError
from flowdc.files import empty_folder, write_atomically
from flowdc.format.dataset import Dataset
from flowdc.format.exports import ExportNote, settled
from flowdc.format.info import DatasetInfo
from flowdc.format.names import EXPORT_FILE, stem_of
from flowdc.format.patterns import tar_pattern
from flowdc.format.records import decode_record, encode_record
from flowdc.format.splits import split_order
from flowdc.manager.computing import hiring
from flowdc.manager.dataset.state import StateFolder, locked
from flowdc.manager.dataset.takedowns import Takedowns
from flowdc.manager.engines.batch.schedulers import check_cluster
from flowdc.manager.export.arrangement import arrange
from flowdc.manager.export.boxes import check_boxes_can_be_placed
from flowdc.manager.export.choosing import Choosing
from flowdc.manager.export.converting import convert
from flowdc.manager.export.folders import even_out_folders
from flowdc.manager.export.partitions import write_partitions
from flowdc.manager.export.places import Places
from flowdc.manager.export.record import Export, open_record
from flowdc.manager.export.request import NO_SPLIT, Request
from flowdc.manager.export.shards import exported_info, write_shards
from flowdc.manager.export.source import Source
from flowdc.manager.export.stored import StoredExport
from flowdc.manager.export.stored_split import Description
from flowdc.manager.run import OnProgress
from flowdc.settings import Settings
from flowdc.settings.export import ExportSettings
from flowdc.settings.images import image_options_among
from flowdc.storage import Store, is_s3

_STAGED_SHARD_SIZE = 2000  # small enough to keep many cores busy with a modest dataset


@dataclass(frozen=True)
class _Arranged:
    shard_rows: dict[str, list[int]]
    left_out: dict[str, int]


class _Unfinished(Exception):
    """Carries a run's problems."""


def run_export(
    dataset: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: ExportSettings,
    on_progress: OnProgress | None = None,
) -> Export:
    request, source = Request.of(settings), Source(dataset)
    source.check(request, settings)
    if settings.bbox_col:
        check_boxes_can_be_placed(source.dataset, settings.bbox_col, request.where)
    if settings.engine == "taskvine":
        check_cluster(settings)
    places, choosing = Places(os.fspath(output), settings.format), Choosing(source, settings)
    return _Exporter(source, places, request, choosing, settings, on_progress).run()


class _Exporter:
    def __init__(
        self,
        source: Source,
        places: Places,
        request: Request,
        choosing: Choosing,
        settings: ExportSettings,
        on_progress: OnProgress | None,
    ) -> None:
        self._places, self._request = places, request
        self._settings, self._on_progress = settings, on_progress
        self._choosing = choosing
        self._dropped = source.columns_to_drop(settings.drop_columns)
        self._source = source.without(source.size_columns if settings.encodes_images else [])
        record, self._is_new = open_record(
            places.destination, source.version, request, settings, choosing.identity
        )
        location = places.destination.location
        if record.is_changing:
            raise DatasetError(f"A removal in {location} is unfinished. Run it again.")
        description = record.description or Description.of(source.without(self._dropped).info)
        described = dataclasses.replace(record, format=settings.format, description=description)
        if not (self._is_new or record.description or record.finished):
            StoredExport(location, described).delete()  # release 0.2 wrote secrets into its files
            described, self._is_new = dataclasses.replace(described, samples={}, shards={}), True
        self._stored = StoredExport(location, described)
        self._left_out: Counter[str] = Counter()

    def run(self) -> Export:
        problems: list[str] = []
        if not self._is_done():
            with locked(self._places.work):
                if self._is_new:
                    self._places.clear_work()
                try:
                    with hiring(
                        self._settings, self._places.work, self._on_progress
                    ) as self._workforce:
                        self._write()
                except _Unfinished as unfinished:
                    problems = list(unfinished.args)
                finally:
                    if self._is_new or self._stored.record.finished:
                        self._places.remove_work()
        stored, record, warnings = self._stored, self._stored.record, []
        if not self._source.notes.add(self._note()):
            warnings.append(
                "The export could not be recorded, as neither the dataset nor $XDG_STATE_HOME can "
                "be written. A takedown in the dataset will not reach it."
            )
        if not self._source.is_finished:
            warnings.append("The dataset is unfinished. The export has what is stored so far.")
        condition = self._source.condition(self._request.where)
        chosen_by = [*self._choosing.columns, *(condition.columns if condition else ())]
        warnings += self._choosing.notes + self._source.gaps(chosen_by)
        warnings += [
            f'No sample fell into "{split}".' for split, n in record.samples.items() if not n
        ]
        if record.has_empty_classes:
            warnings.append(
                f"Some class folders of {stored.location} are empty, and hold the places of the "
                "others. Read it with torchvision's ImageFolder(..., allow_empty=True)."
            )
        shares = self._request.shares
        if split_order(shares, self._source.info) != split_order(shares):
            warnings.append(
                "An earlier release made this dataset, and its samples keep their splits. "
                "For the same ones from ShardDataset.split, give it the shares by name."
            )
        samples, shards, tars = dict(record.samples), dict(record.shards), {}
        for split in stored.splits if record.finished else ():  # as takedowns have left them
            store = self._places.store_of(split)
            if names := [name for name in store.sizes() if stem_of(name) and name.endswith(".tar")]:
                shards[split], tars[split] = len(names), tar_pattern(store.location, names)
            if dataset := stored.dataset_of(split):
                samples[split] = sum(shard.successes for shard in dataset.summaries())
        return Export(
            location=stored.location,
            format=stored.format,
            samples=samples,
            shards=shards,
            left_out=record.left_out,
            finished=record.finished,
            problems=problems,
            warnings=warnings,
            tars=tars,
        )

    def _is_done(self) -> bool:
        """A shard that `verify --repair` has set aside since is made again."""
        stored = self._stored
        if not stored.record.finished or stored.format != "webdataset":
            return stored.record.finished
        datasets = (Dataset(self._places.store_of(split).location) for split in stored.splits)
        return all(dataset.is_finished(dataset.summaries()) for dataset in datasets)

    def _write(self) -> None:
        source, request = self._source, self._request
        # A tool fetches a whole tar for any part of it, so its tars are read once, in order.
        is_mixed = request.shuffle or len(request.shares) > 1
        is_read_whole = not all(store.reads_ranges for store in source.stores())
        if self._settings.decodes_images or (is_read_whole and is_mixed):
            source = self._staged()
            request = dataclasses.replace(request, where=None, drop_placeholders=False)
        source = source.without([name for name in self._dropped if name in source.schema.names])
        folders = {split: self._places.folder_of(split) for split in request.shares}
        sizes = self._arranged("splits", source, request, folders)
        self._save(
            finished=False,
            samples={split: sum(rows) for split, rows in sizes.items()},
            shards={split: len(rows) for split, rows in sizes.items()},
            left_out=dict(self._left_out),
        )
        for split in filter(sizes.get, sizes):
            store = self._places.store_of(split)
            settings = self._task_settings(store, images=False)
            info = self._info(source, settings, sizes[split], split)
            if len(request.shares) > 1:  # so that splitting this part again draws new lots
                info = dataclasses.replace(info, split_seeds=[*info.split_seeds, request.seed])
            if self._settings.format == "webdataset":
                self._copy(folders[split], info, settings, source)
            else:
                convert(folders[split], info, store, self._settings)
        if self._settings.format == "folders":
            stores = list(map(self._places.store_of, filter(sizes.get, sizes)))
            self._save(has_empty_classes=even_out_folders(stores, self._places.work / "keepers"))
        self._save(finished=True, samples=self._stored.describe())

    def _note(self) -> ExportNote:
        stored = self._stored
        datasets = filter(None, map(stored.dataset_of, stored.splits * stored.record.finished))
        return ExportNote(
            source=self._source.notes.location,
            location=settled(stored.location),
            created_at=self._stored.record.created_at,
            datasets={settled(d.store.location): d.info.identity for d in datasets},
            followed=self._source.takedown_state,
        )

    def _staged(self) -> Source:
        """The wanted samples with the image options applied, as a dataset of their own."""
        folder, source = self._places.staging, self._source
        request = dataclasses.replace(
            self._request,
            shard_size=_STAGED_SHARD_SIZE,
            is_in_bytes=False,
            shuffle=False,
            shares={NO_SPLIT: 1.0},
        )
        sizes = self._arranged("staging", source, request, {NO_SPLIT: folder})
        self._save()
        settings = self._task_settings(self._places.staging_store, images=True)
        info = self._info(source, settings, sizes[NO_SPLIT], "staging")
        failures = self._copy(folder, info, settings, source)
        if sum(failures.values()) == info.rows:
            self._is_new = True  # so that it leaves nothing
            self._places.destination.remove(EXPORT_FILE)
            self._source.notes.forget(self._note())
            raise InputError(f"The image options leave no sample: {', '.join(failures)}.")
        self._left_out.update(failures)
        return Source(folder)

    def _arranged(
        self, step: str, source: Source, request: Request, folders: dict[str, Path]
    ) -> dict[str, list[int]]:
        """Write the partitions into `folders`, unless that is done. Returns the shards' sizes."""
        mark = self._places.work / f"{step}.json"
        if not mark.exists():
            scratch = empty_folder(self._places.work / "scratch")
            choosing = None if self._is_staged(source) else self._choosing
            arrangement = arrange(source, request, scratch, choosing, self._workforce)
            self._save()
            plans = {split: StateFolder.of(folder).plan for split, folder in folders.items()}
            for split in filter(arrangement.shard_rows.get, plans):
                plans[split].mkdir(parents=True, exist_ok=True)
            process = step == "staging" and self._settings.decodes_images
            write_partitions(source, arrangement, plans, process=process)
            arranged = _Arranged(arrangement.shard_rows, arrangement.left_out)
            write_atomically(mark, encode_record(arranged))
            shutil.rmtree(scratch, ignore_errors=True)
        arranged = decode_record(mark.read_bytes(), _Arranged)
        self._left_out.update(arranged.left_out)
        return arranged.shard_rows

    def _copy(
        self, folder: Path, info: DatasetInfo, settings: Settings, source: Source
    ) -> dict[str, int]:
        """Returns how many samples failed, by reason."""
        # Workers can reach the dataset and S3, but perhaps not a local staging folder.
        is_private = self._is_staged(source) and not settings.upload
        engine = "local" if is_private else self._settings.engine
        takedowns = Takedowns.read(source.dataset)
        status = write_shards(
            folder, info, takedowns, settings, engine, self._workforce.pool, self._on_progress
        )
        if not status.finished:
            raise _Unfinished(*status.problems)
        return status.reasons

    def _is_staged(self, source: Source) -> bool:
        return source.dataset is not self._source.dataset

    def _task_settings(self, store: Store, *, images: bool) -> Settings:
        values = image_options_among(vars(self._settings)) if images else {}
        upload = store.location if is_s3(store.location) else None
        return dataclasses.replace(self._workforce.settings, **values, upload=upload)

    def _info(self, source: Source, settings: Settings, rows: list[int], name: str) -> DatasetInfo:
        record = self._stored.record
        identity = f"{record.source} {record.options} {name}"
        return exported_info(source.info, settings, rows, identity, record.created_at)

    def _save(self, **changes: Any) -> None:
        self._stored.save(**changes)
        self._source.notes.add(self._note())  # before any sample is copied
        self._is_new = False
