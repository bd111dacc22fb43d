"""Which samples of which files: a choice of samples that can be saved and passed on."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.encoding import decode_text
from flowdc.errors import InputError
from flowdc.files import write_atomically
from flowdc.format.records import decode_record, encode_record
from flowdc.loaders.shards import lbann
from flowdc.loaders.shards.disk_cache import DiskCache
from flowdc.loaders.shards.index import Ids, narrowest
from flowdc.loaders.shards.opening import open_catalog
from flowdc.storage import is_s3, open_store

_VERSION = 1
_HEADER_KEY = b"flowdc.sample_list"


class SampleList:
    """`files` maps a tar's name to the ids of its chosen samples. An id is the sample's key, and
    finds it in any tar of the dataset or its exports. In a plain tar it is its place, from 0.

    `location` is where the tars were, and `origin` the dataset's `key_origin`, if that is known.
    """

    def __init__(
        self, location: str, files: Mapping[str, Ids | Iterable[int]], origin: str | None = None
    ) -> None:
        self.location, self.origin = location, origin
        self.files: dict[str, Ids] = {}
        for name, given in files.items():
            ids = np.sort(given if isinstance(given, np.ndarray) else np.fromiter(given, np.int64))
            if not len(ids):
                continue
            if ids[0] < 0 or (ids[1:] == ids[:-1]).any():
                raise InputError(f"The sample list has a negative or repeated id for {name!r}.")
            self.files[name] = narrowest(ids)

    @functools.cached_property
    def keys(self) -> Ids:
        """The ids of all files, in rising order."""
        keys = np.concatenate([np.empty(0, np.int64), *self.files.values()], dtype=np.int64)
        keys.sort()
        return keys

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(ids) for name, ids in self.files.items()}

    def __len__(self) -> int:
        return sum(self.counts.values())

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, SampleList)
            and self.files.keys() == other.files.keys()
            and all(np.array_equal(ids, other.files[name]) for name, ids in self.files.items())
        )

    def __repr__(self) -> str:
        return f"<SampleList of {len(self):,} samples in {len(self.files):,} files>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a parquet file with a line for each tar."""
        header = {"version": _VERSION, "location": self.location, "origin": self.origin}
        schema = pa.schema(
            {"file": pa.string(), "ids": pa.large_list(pa.int64())},
            {_HEADER_KEY: encode_record(header)},
        )
        table = pa.table([list(self.files), [*map(np.int64, self.files.values())]], schema=schema)
        sink = pa.BufferOutputStream()
        encoding = {"ids.list.element": "DELTA_BINARY_PACKED"}
        pq.write_table(table, sink, use_dictionary=False, column_encoding=encoding)
        write_atomically(Path(path), bytes(sink.getvalue()))

    def save_lbann(self, path: str | os.PathLike[str]) -> None:
        """Write LBANN's MULTI-SAMPLE_INCLUSION_V2 text."""
        write_atomically(Path(path), lbann.format_list(self.location, self.files).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "SampleList":
        """Read what `save` wrote, or one of LBANN's MULTI-SAMPLE lists, also from S3."""
        folder, name = os.path.split(path)
        content = open_store(folder).read(name)
        try:
            return cls._parquet(content) if content.startswith(b"PAR1") else cls._lbann(content)
        except (ValueError, KeyError, OverflowError, OSError) as error:
            raise InputError(f"{path} cannot be read as a sample list: {error}") from None

    @classmethod
    def _parquet(cls, content: bytes) -> "SampleList":
        table = pq.ParquetFile(pa.BufferReader(content)).read()
        if _HEADER_KEY not in (table.schema.metadata or {}):
            raise ValueError("SampleList.save did not write it.")
        header = decode_record(table.schema.metadata[_HEADER_KEY], dict[str, Any])
        if header["version"] > _VERSION:
            raise ValueError(
                f"it has version {header['version']}, and this FLOW-DC reads up to {_VERSION}. "
                "Upgrade FLOW-DC."
            )
        ids = (line.values.to_numpy() for line in table["ids"])
        files = dict(zip(table["file"].to_pylist(), ids, strict=True))
        return cls(header["location"], files, header.get("origin"))

    @classmethod
    def _lbann(cls, content: bytes) -> "SampleList":
        parsed = lbann.parse_list(decode_text(content))
        if not parsed.excludes:
            return cls(parsed.location, parsed.ids)
        # An exclusion list names only what to leave out. The dataset says what else there is.
        catalog = open_catalog(parsed.location, DiskCache.at(None), listed=tuple(parsed.ids))
        tars = [tar for tar in catalog.tars(partial=True) if tar.name in parsed.ids]
        present = {tar.name: catalog.index(tar).ids for tar in tars}
        files = {name: np.setdiff1d(present.get(name, []), ids) for name, ids in parsed.ids.items()}
        for name, ids in files.items():
            if len(ids) != (count := parsed.included[name]):
                raise ValueError(f"it leaves {len(ids)} samples of {name!r}, yet counts {count}.")
        return cls(parsed.location, files)


def as_sample_list(path: str | os.PathLike[str] | SampleList) -> SampleList | None:
    """The list that a dataset's `path` stands for, if it is one."""
    if isinstance(path, SampleList):
        return path
    if is_s3(path):
        is_list = str(path).endswith((".parquet", ".txt"))
    elif is_list := os.path.isfile(file := Path(path).expanduser()):
        with file.open("rb") as opened:
            head = opened.read(64)
        is_list = file.suffix != ".tar" and (head.startswith(b"PAR1") or b"MULTI-SAMPLE" in head)
    return SampleList.load(path) if is_list else None
