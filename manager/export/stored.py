"""An export that has been written, of any format and release."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from flowdc.errors import DatasetError, InputError, StorageError
from flowdc.format.dataset import Dataset
from flowdc.format.exports import settled
from flowdc.format.info import Columns
from flowdc.format.ledger import sample_lines
from flowdc.format.names import (
    CARD_FILE,
    EXPORT_FILE,
    INFO_FILE,
    ITEM_SUFFIXES,
    SIZES_FILE,
    STATE_FOLDER,
    stem_of,
    tar_name,
)
from flowdc.format.records import encode_record
from flowdc.format.tar import members
from flowdc.manager.dataset.card import METADATA_FILE, Card, may_replace
from flowdc.manager.dataset.destination.publisher import put_card
from flowdc.manager.dataset.state import locked
from flowdc.manager.dataset.writer import NO_DATASET
from flowdc.manager.export.folders import FoldersSplit, is_in_class_folder
from flowdc.manager.export.img2dataset import Img2datasetSplit
from flowdc.manager.export.parquet import ParquetSplit, item_column
from flowdc.manager.export.places import Places, files_in_folders, open_place
from flowdc.manager.export.record import ExportRecord, read_record
from flowdc.manager.export.request import NO_SPLIT
from flowdc.manager.export.source import Source
from flowdc.manager.export.stored_split import Description, StoredSplit, open_parquet, shard_tables
from flowdc.settings.export import ExportFormat
from flowdc.storage import FolderStore, Store
from flowdc.worker.http.content import EXTENSIONS

_SPLITS: dict[str, type[StoredSplit]] = {
    "folders": FoldersSplit,
    "img2dataset": Img2datasetSplit,
    "parquet": ParquetSplit,
}


class StoredExport:
    def __init__(self, location: str, record: ExportRecord, only: str | None = None) -> None:
        """`only` is the split that the user has named, if not the whole export."""
        self.location = location
        self.record = record if record.description else _upgraded(location, record)
        assert self.record.format
        self.format, self.places = self.record.format, Places(location, self.record.format)
        self._only = only

    @property
    def all_splits(self) -> list[str]:
        return [split for split in self.record.samples if self.record.shards.get(split)]

    @property
    def splits(self) -> list[str]:
        return [split for split in self.all_splits if self._only in (None, split)]

    @property
    def description(self) -> Description:
        assert self.record.description
        return self.record.description

    def files_of(self, split: str) -> StoredSplit:
        """Of any format but webdataset, whose splits are datasets."""
        return _SPLITS[self.format](self.places.store_of(split), self.description)

    def dataset_of(self, split: str) -> Dataset | None:
        """None if the split has been moved, or another dataset has taken its place."""
        store = self.places.store_of(split)
        if self.format != "webdataset" or not store.sizes(INFO_FILE):
            return None
        dataset = Dataset(store.location)
        is_ours = dataset.info.is_export and dataset.info.created_at == self.record.created_at
        return dataset if is_ours else None

    def listings(self, split: str) -> Iterator[tuple[str, pa.Table]]:
        """Each data file's samples, as lines of a ledger."""
        if self.format != "webdataset":
            yield from self.files_of(split).listings()
        elif dataset := self.dataset_of(split):
            others = filter(None, map(self.dataset_of, self.splits))
            unshared = unshared_columns([dataset, *others])
            for shard in dataset.summaries():
                if shard.tar:
                    names = dataset.schema(shard.stem).names if dataset.info.column_files else []
                    names = [name for name in names if name not in unshared]
                    yield shard.tar, sample_lines(dataset.ledger(shard.stem, names))

    def lines(self) -> Iterator[pa.Table]:
        return (lines for split in self.splits for _, lines in self.listings(split))

    def faults(self) -> list[str]:
        """A sentence on each command that was stopped here."""
        stopped = {"The export": not self.record.finished, "A removal": self.record.is_changing}
        commands = filter(stopped.get, stopped)
        return [f"{what} in {self.location} is unfinished. Run it again." for what in commands]

    def lacks(self, samples: dict[str, int]) -> list[str]:
        """A sentence on each split that has been moved away, given the samples that each has."""
        if self.format == "webdataset":
            moved = [split for split in samples if not self.dataset_of(split)]
        else:
            wanted = {} if self.record.is_changing else self.record.samples
            moved = [split for split, count in samples.items() if count < wanted.get(split, 0)]
        return [
            f"Files of the export {self.places.store_of(split).location} are no longer there. "
            "Unless they are deleted, put them back and run this again."
            for split in moved
        ]

    def delete(self) -> None:
        """Delete the files that an export writes, and no others. Can be repeated."""
        root = self.places.destination
        with locked(self.places.work):
            for split in self.splits:
                store = self.places.store_of(split)
                if not store.sizes(INFO_FILE) or self.dataset_of(split):
                    _delete_written(store, self.format)
            self.places.remove_work()
            _delete_card(root)
            root.remove(EXPORT_FILE)

    def save(self, **changes: Any) -> None:
        self.record = dataclasses.replace(self.record, **changes)
        (draft := self.places.work / EXPORT_FILE).write_bytes(encode_record(self.record))
        self.places.destination.put(draft, EXPORT_FILE)

    def describe(self) -> dict[str, int]:
        """Write the card anew from the files. Returns how many samples each split has."""
        if NO_SPLIT in self.splits and (dataset := self.dataset_of(NO_SPLIT)):
            return {NO_SPLIT: sum(s.successes for s in dataset.summaries())}  # it has its own card
        facts: dict[str, Any] = vars(self.description) | {"created_at": self.record.created_at}
        card = Card(dataclasses.replace(NO_DATASET, **facts), self.format, location=self.location)
        samples = dict.fromkeys(self.record.samples, 0)
        for split in samples:
            for file, lines in self.listings(split):
                card.add(file, lines, split or None)
                samples[split] += len(lines)
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in card.files().items():
                Path(scratch, name).parent.mkdir(exist_ok=True)
                Path(scratch, name).write_bytes(content)
                put_card(self.places.destination, Path(scratch), [name])
        return samples


def open_export(location: str | os.PathLike[str]) -> StoredExport | None:
    """The export at `location`, or the one of which that is a split."""
    place = settled(location)
    if record := read_record(open_place(place)):
        return StoredExport(place, record)
    root, _, name = place.rpartition("/")
    with contextlib.suppress(OSError, StorageError):  # an account may be let into one folder alone
        record = None if root in ("", "s3:/") else read_record(open_place(root))
    if record and name in record.samples:
        export = StoredExport(root, record, name)
        if export.format != "webdataset" or export.dataset_of(name):
            return export
    return None


def sources_at(location: str | os.PathLike[str]) -> dict[str, Source]:
    """The dataset there, or each split of the export, by the split's name."""
    if not (export := open_export(location)):
        return {NO_SPLIT: Source(location)}
    if export.format != "webdataset":
        raise InputError(
            f"{export.location} is in the format {export.format}, which has no ledgers. "
            "Export the same samples without --format, and give that folder."
        )
    if faults := export.faults() or export.lacks(dict.fromkeys(export.splits, 0)):
        raise DatasetError(" ".join(faults))
    return {split: Source(export.places.store_of(split).location) for split in export.splits}


def unshared_columns(splits: Sequence[Dataset]) -> set[str]:
    """Those that were added to some of an export's splits, and not to all."""
    added = [{column.name for column in split.info.added_columns} for split in splits]
    return set.union(*added) - set.intersection(*added)


def has_users_card(store: Store) -> bool:
    return bool(store.sizes(CARD_FILE)) and not may_replace(store.read(CARD_FILE))


def _delete_card(store: Store) -> None:
    if store.sizes(CARD_FILE) and not has_users_card(store):
        store.remove(CARD_FILE)


def _delete_written(store: Store, file_format: ExportFormat) -> None:
    names = [n for n in store.sizes() if stem_of(n) or n in (METADATA_FILE, SIZES_FILE, INFO_FILE)]
    if file_format == "folders":
        names += (name for name, _ in files_in_folders(store) if is_in_class_folder(name))
    for name in names:
        store.remove(name)
    _delete_card(store)
    if isinstance(store, FolderStore):
        shutil.rmtree(store.folder / STATE_FOLDER, ignore_errors=True)
        for folder in [*store.folder.glob("*/"), store.folder]:
            with contextlib.suppress(OSError):  # only if it is empty
                folder.rmdir()


def _upgraded(location: str, record: ExportRecord) -> ExportRecord:
    """Release 0.2 recorded no format and no description, so its files have to tell."""
    splits = [split for split, samples in record.samples.items() if samples] or [NO_SPLIT]
    stores = [open_place(f"{location}/{split}") for split in splits]
    file_format, description = _examined(next(filter(shard_tables, stores), stores[0]))
    return dataclasses.replace(record, format=file_format, description=description)


def _examined(store: Store) -> tuple[ExportFormat, Description]:
    if store.sizes(INFO_FILE):
        return "webdataset", Description.of(Dataset(store.location).info)
    shards = shard_tables(store)
    if shards and store.sizes(tar := tar_name(str(stem_of(shards[0])))):
        item = next(members(lambda start, size: store.read(tar, start, size)))[0]
        kinds = {suffix: kind for kind, suffix in ITEM_SUFFIXES.items()}
        with open_parquet(store, shards[0]) as file:
            caption = "caption" if file.schema_arrow.names[0] == "caption" else None
        return "img2dataset", Description(
            kinds[item.partition(".")[2]], Columns("url", caption=caption), []
        )
    if shards:
        with open_parquet(store, shards[0]) as file:
            schema = file.schema_arrow
        kind = next(kind for kind in ITEM_SUFFIXES if item_column(kind) == schema.names[0])
        features = msgspec.json.decode(schema.metadata[b"huggingface"])["info"]["features"]
        classes = features.get("label", {}).get("names", [])
        return "parquet", Description(kind, Columns("url"), classes)
    extension = next((name.rpartition(".")[2] for name, _ in files_in_folders(store)), "")
    content_type = next((name for name in EXTENSIONS if EXTENSIONS[name] == extension), "")
    fitting = [kind for kind in ITEM_SUFFIXES if kind in content_type.split("/")]
    return "folders", Description(fitting[0] if fitting else "any", Columns("url"), [])
