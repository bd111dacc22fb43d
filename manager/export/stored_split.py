"""One split of an export as it lies there now: what every format can be asked."""

import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flowdc.format.info import Columns
from flowdc.format.ledger import NO_CLASS, RESERVED_NAMES
from flowdc.format.names import Kind, ledger_name, stem_of
from flowdc.format.secrets import without_secrets
from flowdc.manager.export.places import deliver
from flowdc.storage import Store

_READ_AHEAD = 1 << 16  # the small columns of a row group come with one request

Keys = NDArray[np.int64]


@dataclass(frozen=True)
class Description:
    """What an export knows of its source."""

    kind: Kind
    columns: Columns
    classes: list[str]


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
        """Rewrite a data file without these samples and without secrets.

        What lists the samples changes last, so that after a kill they are found again.
        """

    def _tables(self) -> list[str]:
        """The parquet files that are numbered as shards."""
        names = self.store.sizes()
        return sorted(name for name in names if name == ledger_name(stem_of(name) or "-"))

    def _as_ledger(self, table: pa.Table) -> pa.Table:
        """So that a condition means here what it means in the dataset."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        roles, classes = self.description.columns, self.description.classes
        if "class_id" not in columns and pa.types.is_integer(_type_of("label", table)) and classes:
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
        if "url" in columns:
            hosts = pc.extract_regex(table["url"], r"://(?:[^/?#]*@)?(?P<host>\[.*?\]|[^/:?#]*)")
            columns["host"] = pc.utf8_lower(pc.struct_field(hosts, "host"))
        return pa.table(columns | {"row": table["key"].cast(pa.int64())})

    def _drop_rows(self, file: str, keys: Keys, scratch: Path, item: str | None = None) -> int:
        """Rewrite a parquet file. Its column `item` stays as it is. Returns the rows left."""
        left = 0
        with open_parquet(self.store, file) as old:
            schema = old.schema_arrow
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


def open_parquet(store: Store, name: str) -> pq.ParquetFile:
    """Only the columns that are read are fetched."""
    return pq.ParquetFile(
        io.BufferedReader(_RangedFile(store, name), _READ_AHEAD), pre_buffer=False
    )


def row_groups(file: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[pa.Table]:
    for group in range(file.num_row_groups):
        yield file.read_row_group(group, columns, use_threads=False)


def digest_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _type_of(column: str, table: pa.Table) -> pa.DataType:
    return table[column].type if column in table.column_names else pa.null()


class _RangedFile(io.RawIOBase):
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name, self._position = store, name, 0
        self._size = store.sizes(name).get(name, 0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self._store.read(self._name, self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
