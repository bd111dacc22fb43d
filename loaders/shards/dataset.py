"""A dataset's samples, by number."""

import bisect
import contextlib
import copy
import functools
import hashlib
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flowdc.errors import DatasetError, InputError
from flowdc.files import cache_folder
from flowdc.format.info import DatasetInfo
from flowdc.loaders.shards import selection
from flowdc.loaders.shards.catalogs import Sample, open_catalog
from flowdc.loaders.shards.data_store import DataStore
from flowdc.loaders.shards.decoding import choose_decoders, decode_fields
from flowdc.loaders.shards.disk_cache import DiskCache
from flowdc.loaders.shards.index import ShardIndex
from flowdc.loaders.shards.readers import TarFile, open_reader
from flowdc.loaders.shards.sample_list import SampleList
from flowdc.s3 import is_s3
from flowdc.text import printable


class DamagedSampleError(DatasetError):
    """A sample cannot be read or decoded. The message names its shard and key."""


class ShardDataset:
    """Random access to a FLOW-DC dataset or to plain WebDataset tars, in a folder or on S3.

    A sample is a dict of `__key__` and suffix -> bytes. `decode` is True, or some of "image",
    "label", "text" and "json"; `transform` gets the sample after that. `partial` accepts an
    unfinished download, and `verify` checks each item against its ledger's sha256. Remote bytes
    and the indexes of plain tars are kept in `cache_dir`, up to `cache_bytes`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        decode: bool | str | Iterable[str] = False,
        transform: Callable[[Sample], Any] | None = None,
        partial: bool = False,
        verify: bool = False,
        store: DataStore | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int = 10_000_000_000,
    ) -> None:
        self.transform = transform
        self._catalog = open_catalog(path, verify)
        self._decoders = choose_decoders(decode, unpack_metadata=self.info is not None)
        self._store = store
        root = Path(cache_dir or cache_folder()).expanduser().absolute()
        self._cache = DiskCache(root, int(cache_bytes))
        self._rules: tuple[selection.Rule, ...] = ()
        self._shards: list[ShardIndex] = []
        self._fingerprint: str | None = None
        self._tars: dict[str, TarFile] = {}
        self._take_in(self._catalog.tars(partial))
        if not len(self) and not partial:
            raise DatasetError(f"{self.location} has no samples. `flowdc status` shows why.")

    @property
    def location(self) -> str:
        """Where the tars are."""
        return self._catalog.store.location

    @property
    def info(self) -> DatasetInfo | None:
        """What dataset.json says; None for plain tars."""
        return self._catalog.info

    @property
    def classes(self) -> list[str]:
        """The class names. A sample's `cls` is a place in this list, or -1."""
        return self.info.classes if self.info else []

    @property
    def sample_list(self) -> SampleList:
        return SampleList(self.location, {shard.name: shard.ids for shard in self._shards})

    @property
    def shard_names(self) -> list[str]:
        return [shard.name for shard in self._shards]

    def __len__(self) -> int:
        return self._starts[-1]

    def __repr__(self) -> str:
        return f"<ShardDataset of {len(self):,} samples in {self.location}>"

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Any:
        index, size = operator.index(index), self._starts[-1]
        if not -size <= index < size:
            raise IndexError(f"There is no sample {index} among {size}.")
        index %= size
        number = bisect.bisect_right(self._starts, index) - 1
        shard, line = self._shards[number], index - self._starts[number]
        sample = None
        try:
            sample = self._read(shard, line)
            if self._decoders:
                decode_fields(sample, self._decoders)
        except (ValueError, FileNotFoundError) as error:
            what = f"sample {sample['__key__']}" if sample else self._catalog.describe(shard, line)
            raise DamagedSampleError(
                printable(f"{self.location}/{shard.name}: {what} is damaged: {error}. ")
                + "Check the dataset with `flowdc verify`, or give DataStream skip_damaged=True."
            ) from None
        return self.transform(sample) if self.transform else sample

    def _read(self, shard: ShardIndex, line: int) -> Sample:
        tar, (start, size) = self._tars[shard.name], shard.span(line)
        span = None if self._store is None else self._store.get((tar, start))
        if span is None:
            span = self._reader.read(tar, start, size)
            if len(span) < size:
                raise ValueError("the tar ends too soon")
            if self._store is not None:
                self._store.put((tar, start), span)
        return self._catalog.sample(shard, line, span)

    def column(self, name: str) -> pa.ChunkedArray:
        """A column of the ledgers, with one value for each sample, in order."""
        chunks = []
        for shard in self._shards:
            if name not in (ledger := self._catalog.ledger(shard, [name])).column_names:
                known = ", ".join(self._catalog.ledger(shard).column_names)
                raise InputError(f"{self.location} has no column {name!r}. It has {known}.")
            chunks += ledger[name].chunks
        return pa.chunked_array(chunks or [pa.nulls(0)])

    def filter(self, condition: str) -> "ShardDataset":
        """The samples whose ledger lines meet a SQL condition, such as "size > 9000"."""
        return self._narrowed(functools.partial(selection.matching, self._catalog, condition))

    def select(self, samples: SampleList) -> "ShardDataset":
        """The listed samples, all of which must be here."""
        chosen = self._narrowed(functools.partial(selection.listed, samples, True))
        found = {shard.name: len(shard) for shard in chosen._shards}
        for name, count in samples.counts.items():
            if missing := count - found.get(name, 0):
                raise InputError(
                    f"{self.location} lacks {missing:,} of the samples listed for {name!r}. "
                    "Use the dataset that the list was made from."
                )
        return chosen

    def without(self, samples: SampleList) -> "ShardDataset":
        """All but the listed samples."""
        return self._narrowed(functools.partial(selection.listed, samples, False))

    def split(
        self, fractions: Sequence[float], *, seed: int = 0, stratify: str | None = None
    ) -> list["ShardDataset"]:
        """Disjoint random parts. With `stratify`, each has that column's values in proportion."""
        groups = np.zeros(len(self), np.int64)
        if stratify is not None:
            groups, _ = selection.group_numbers(self.column(stratify))
        parts = np.split(selection.assign_parts(groups, fractions, seed), self._starts[1:])
        shards = list(zip(self._shards, parts, strict=False))
        return [
            self.select(SampleList(self.location, {s.name: s.ids[of == part] for s, of in shards}))
            for part in range(len(fractions))
        ]

    def available_shards(self) -> list[str]:
        """The tars that are done by now, which may be more than `shard_names`."""
        return [tar.name for tar in self._catalog.tars(partial=True)]

    def with_shards(self, names: Iterable[str]) -> "ShardDataset":
        """This dataset, with its filters, over exactly these tars."""
        if (wanted := set(names)) == self._tars.keys():
            return self
        tars = [tar for tar in self._catalog.tars(partial=True) if tar.name in wanted]
        if missing := wanted - {tar.name for tar in tars}:
            raise DatasetError(
                f"{self.location} has no finished shard {min(missing)!r}. Check the location."
            )
        view = copy.copy(self)
        view._take_in(tars)
        return view

    def fingerprint(self) -> str:
        """Equal for datasets that have the same samples in the same order, wherever they lie."""
        if self._fingerprint is None:
            digest = hashlib.sha256(
                self.info.manifests[0].fingerprint.encode() if self.info else b""
            )
            for shard in filter(len, self._shards):
                if not self.info:  # its ids start anew in each tar
                    digest.update(os.fsencode(shard.name))
                digest.update(shard.ids.astype("<i8").tobytes())
            self._fingerprint = digest.hexdigest()[:32]
        return self._fingerprint

    def _narrowed(self, rule: selection.Rule) -> "ShardDataset":
        view = copy.copy(self)
        view._rules = (*self._rules, rule)
        view._arrange([rule(shard) for shard in self._shards])
        return view

    def _take_in(self, tars: list[TarFile]) -> None:
        known = {self._tars[shard.name]: shard for shard in self._shards}
        with ThreadPoolExecutor(16 if is_s3(self.location) else 2) as pool:
            shards = pool.map(lambda tar: known[tar] if tar in known else self._index(tar), tars)
            self._arrange(list(shards))
        self._tars = {tar.name: tar for tar in tars}
        self._reader = open_reader(self._catalog.store, self._cache, sum(t.size for t in tars))

    def _arrange(self, shards: list[ShardIndex]) -> None:
        self._shards = shards
        self._starts = [0, *itertools.accumulate(map(len, shards))]
        self._fingerprint = None

    def _index(self, tar: TarFile) -> ShardIndex:
        kind, shard = self._catalog.index_kind, None
        key = f"{self.location}/{tar.name} {tar.version} {kind}"
        if kind and (cached := self._cache.get(key)):
            with contextlib.suppress(OSError, pa.ArrowInvalid):
                shard = ShardIndex.from_bytes(tar.name, cached)
        if shard is None:
            shard = self._catalog.index(tar)
            if kind:
                self._cache.put(key, shard.to_bytes())
        for rule in self._rules:
            shard = rule(shard)
        return shard
