"""One split of an export as it lies there now: what every format can be asked."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flowdc.format.info import Columns, DatasetInfo
from flowdc.format.ledger import NO_CLASS, RESERVED_NAMES
from flowdc.format.names import Kind, ledger_name, stem_of
from flowdc.format.records import encode_record
from flowdc.format.secrets import without_secrets
from flowdc.manager.export.places import deliver
from flowdc.manager.planning.hidden_classes import EmptiedClasses, hidden_as_in
from flowdc.manager.planning.hosts import HostNumbers, distinct_starts
from flowdc.storage import Store
from flowdc.storage.ranged import RangedFile

_READ_AHEAD = 1 << 16  # the small columns of a row group come with one request

Keys = NDArray[np.int64]


@dataclass(frozen=True)
class Description:
    """What an export knows of its source."""

    kind: Kind
    columns: Columns
    classes: list[str]
    has_pinned_classes: bool = False

    @classmethod
    def of(cls, info: DatasetInfo) -> "Description":
        return cls(info.kind, info.columns, info.classes, info.has_pinned_classes)

    def hiding(self, emptied: EmptiedClasses, in_source: set[str]) -> "Description":
        """Without the names of the `emptied` classes, and those that the source has hidden."""
        names = self.classes if self.has_pinned_classes else emptied.hidden_among(self.classes)
        return replace(self, classes=hidden_as_in(in_source, names))


class StoredSplit(ABC):
    def __init__(self, store: Store, description: Description) -> None:
        self.store, self.description = store, description

    @abstractmethod
    def listings(self) -> Iterator[tuple[str, pa.Table]]:
        """Each data file's samples, perhaps in several tables, under the names of a ledger."""

    @abstractmethod
    def digests(self, file: str, samples: pa.Table) -> list[str | None]:
        """Reads the items of a listing. Gives the sha256 of each, or None if it is gone."""

    @abstractmethod
    def drop(self, file: str, keys: Keys, scratch: Path) -> None:
        """Rewrite a data file without these samples, secrets or the names of hidden classes.

        What lists the samples changes last, so that after a kill they are found again.
        """

    def _as_ledger(self, table: pa.Table, file_size: int = 0) -> pa.Table:
        """So that a condition means here what it means in the dataset."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        if "size" not in columns:  # as release 0.2 wrote it
            columns["size"] = pa.repeat(file_size // len(table), len(table))
        roles, classes = self.description.columns, self.description.classes
        has_numbers = "label" in columns and pa.types.is_integer(table["label"].type)
        if has_numbers and classes and "class_id" not in columns:
            numbers = columns["class_id"] = table["label"]
            known = pc.if_else(pc.equal(numbers, NO_CLASS), None, numbers)
            columns["label"] = pa.array(classes, pa.string()).take(known)
        for role in ("url", "label", "caption"):
            if role in columns and (name := getattr(roles, role)):
                columns.setdefault(name, columns[role])
        for name in table.column_names:  # the manifest's, which gave way to one of the format's
            own = name.removeprefix("manifest_")
            if own != name and own not in RESERVED_NAMES:
                columns[own] = table[name]
        if "url" in columns and len(table):
            starts, [places] = distinct_starts([table["url"].combine_chunks()])
            of_rows = (hosts := HostNumbers()).of(starts)[places]
            columns["host"] = hosts.names().take(of_rows)
        return pa.table(columns | {"row": table["key"].cast(pa.int64())})

    def _drop_rows(self, file: str, keys: Keys, scratch: Path, item: str | None = None) -> int:
        """Rewrite a parquet file. Its column `item` stays as it is. Returns the rows left."""
        left = 0
        with open_parquet(self.store, file) as old:
            schema = old.schema_arrow
            described = msgspec.json.decode((schema.metadata or {}).get(b"huggingface", "null"))
            if described and "label" in (features := described["info"]["features"]):
                features["label"]["names"] = self.description.classes
                schema = schema.with_metadata({"huggingface": encode_record(described)})
            with pq.ParquetWriter(scratch / file, schema) as new:
                for group in row_groups(old):
                    kept = group.filter(~np.isin(group["key"].cast(pa.int64()), keys))
                    cleaned = without_secrets(kept.drop_columns([item] if item else []))
                    columns = [(kept if n == item else cleaned)[n] for n in schema.names]
                    if len(kept):
                        new.write_table(pa.table(columns, schema=schema))
                    left += len(kept)
        if left:
            deliver(scratch, self.store)
        else:  # Hugging Face fails on a file without rows
            (scratch / file).unlink()
            self.store.remove(file)
        return left


def shard_tables(store: Store) -> list[str]:
    """The parquet files that are numbered as shards."""
    return sorted(name for name in store.sizes() if name == ledger_name(stem_of(name) or "-"))


def open_parquet(store: Store, name: str) -> pq.ParquetFile:
    """Only the columns that are read are fetched."""
    file = RangedFile(store, name, store.sizes(name).get(name, 0))
    return pq.ParquetFile(io.BufferedReader(file, _READ_AHEAD), pre_buffer=False)


def row_groups(file: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[pa.Table]:
    for group in range(file.num_row_groups):
        yield file.read_row_group(group, columns, use_threads=False)


def digest_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
