"""A dataset's samples, by number."""

import copy
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from flowdc.errors import DatasetError, InputError
from flowdc.format.info import DatasetInfo
from flowdc.format.samples import choose_decoders, decode_fields, reducing
from flowdc.format.splits import Draw, Lottery, assign_splits, split_order
from flowdc.loaders.shards import selection, splitting
from flowdc.loaders.shards.catalog import Sample
from flowdc.loaders.shards.data_store import DataStore
from flowdc.loaders.shards.disk_cache import DEFAULT_CACHE_BYTES, DiskCache
from flowdc.loaders.shards.gaps import (
    DamagedSampleError,
    RemovedSampleError,
    remaining,
    remaining_batch,
)
from flowdc.loaders.shards.index import ShardIndex, locate
from flowdc.loaders.shards.indexing import Indexer
from flowdc.loaders.shards.opening import open_catalog
from flowdc.loaders.shards.readers import TarFile, open_reader
from flowdc.loaders.shards.relabelling import Relabelling
from flowdc.loaders.shards.sample_list import SampleList, as_sample_list
from flowdc.loaders.shards.stored import StoredShard
from flowdc.loaders.shards.successors import Successors
from flowdc.text import printable
from flowdc.version import VERSION

log = logging.getLogger(__name__)

_MANY_SAMPLES = 100_000  # fewer are split in a moment


class ShardDataset:
    """Random access to a FLOW-DC dataset or to plain WebDataset tars, in a folder or on S3.

    `path` may also be a pattern with braces or wildcards, or a sample list. A sample is a dict of
    `__key__`, suffix -> bytes, and the ledger's `columns`. `decode` is True, or some of "image",
    "label", "text" and "json"; `transform` gets the sample after that. With `decode_size`, a JPEG
    is decoded at the smallest scale that leaves each side that many pixels.

    `partial` accepts an unfinished download, and `verify` checks each item against its ledger's
    sha256. Remote bytes are kept in `cache_dir`, up to `cache_bytes`.

    Samples keep their numbers when the dataset changes under it. One that has left raises
    RemovedSampleError, and loops, streams and DataLoaders skip it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | SampleList,
        *,
        decode: bool | str | Iterable[str] = False,
        decode_size: int | None = None,
        columns: str | Iterable[str] = (),
        transform: Callable[[Sample], Any] | None = None,
        partial: bool = False,
        verify: bool = False,
        store: DataStore | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        self.transform, self._store = transform, store
        self._cache = DiskCache.at(cache_dir, cache_bytes)
        self._columns = [columns] if isinstance(columns, str) else list(columns)
        if (listed := as_sample_list(path)) is not None:
            path = listed.location
        assert not isinstance(path, SampleList)
        names = () if listed is None else tuple(listed.files)
        self._catalog = open_catalog(path, self._cache, verify, self._columns, names)
        if self.info:
            self._cache = self._cache.of(self.info.identity)
        self._decoders = choose_decoders(decode, decode_size, self.info.kind if self.info else None)
        self._decode_size = decode_size
        self._indexer = Indexer(self._catalog, self._cache)
        self._rules: tuple[selection.Rule, ...] = ()
        self._relabelling: Relabelling | None = None
        self._place_in_mix: int | None = None
        self._is_client_share = False  # whether a FederatedSplit gave it to a client
        self._split_seeds: tuple[int, ...] = ()  # of the splits by lots that made this view
        tars = self._catalog.tars(partial)
        index = self._indexer.open(tars)
        self._use_tars(tars, [index.shards[tar.name, tar.version] for tar in tars])
        self._fingerprint = index.fingerprints.get(self._indexer.fingerprint_key(tars))
        if listed is not None:
            vars(self).update(vars(self.select(listed)))
        log.info("Opened %s: %d samples in %d shards", self.location, len(self), len(tars))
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
        if self._relabelling:
            return self._relabelling.classes
        return self.info.classes if self.info else []

    @property
    def sample_list(self) -> SampleList:
        files = {shard.tar.name: shard.index.ids for shard in self._shards}
        return SampleList(self.location, files, self.info.key_origin if self.info else None)

    @property
    def shard_names(self) -> list[str]:
        return [shard.tar.name for shard in self._shards]

    def __len__(self) -> int:
        return self._starts[-1]

    def __repr__(self) -> str:
        return f"<ShardDataset of {len(self):,} samples in {self.location}>"

    def __iter__(self) -> Iterator[Any]:
        return remaining(self, range(len(self)))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        return remaining_batch(self, indices)

    def __getitem__(self, index: int) -> Any:
        number, line = locate(index, self._starts)
        shard, line, sample = self._read(self._shards[number], line)
        catalog = self._catalog
        if self._decoders:
            try:
                decode_fields(sample, self._decoders, catalog.charset(shard.index, line))
            except ValueError as error:
                raise _damage(shard, f"sample {sample['__key__']}", error) from None
        if self._columns:
            sample |= catalog.columns(shard.index, line)
        if self._place_in_mix is not None:
            sample["__dataset__"] = self._place_in_mix
        if self._relabelling:
            self._relabelling.apply(sample, decodes_labels="cls" in self._decoders)
        return self.transform(sample) if self.transform else sample

    def with_transform(self, transform: Callable[[Sample], Any] | None) -> Self:
        """The same samples, with this transform in place of the present one."""
        view = copy.copy(self)
        view.transform = transform
        return view

    def with_classes(self, classes: Sequence[str]) -> Self:
        """The same samples, with `cls` counting in this list, which must have all their classes."""
        view, stored = copy.copy(self), self.info.classes if self.info else []
        view._relabelling = Relabelling.between(stored, classes, self.location)
        return view

    def column(self, name: str) -> pa.ChunkedArray:
        """A column of the ledgers, with one value for each sample, in order."""
        chunks = []
        for shard in self._shards:
            if name == "class_id" and name in shard.index.arrays:
                chunks.append(pa.array(shard.index.arrays[name], pa.int32()))
            else:
                chunks += self._catalog.ledger(shard.index, [name])[name].chunks
        values = pa.chunked_array(chunks or [pa.nulls(0)])
        if name == "class_id" and self._relabelling and len(self):
            return self._relabelling.column(values)
        return values

    def filter(self, condition: str) -> Self:
        """The samples whose ledger lines meet a SQL condition, such as "size > 9000"."""
        return self._narrowed(selection.Matching(self._catalog, condition))

    def select(self, samples: SampleList) -> Self:
        """The listed samples, all of which must be here, unless they have been removed since."""
        chosen = self._listed(samples, wanted=True)
        selection.check_found(samples, chosen._shards, self.info, self.location)
        return chosen

    def without(self, samples: SampleList) -> Self:
        """All but the listed samples."""
        return self._listed(samples, wanted=False)

    def split(
        self,
        fractions: splitting.Fractions,
        *,
        seed: int = 0,
        group_by: str | None = None,
        stratify: str | None = None,
        exact: bool = False,
    ) -> list[Self]:
        """Disjoint random parts, in the order of `fractions`, which may have names.

        A sample stays in its part however the dataset changes, and `flowdc export --split` agrees.
        Samples with one value of `group_by` stay together. Sizes, and each part's share of the
        values of `stratify`, are met on average. `exact` meets them by dealing the samples by
        position, so that any change to the dataset deals them anew.
        """
        shares = splitting.checked_shares(fractions)
        if exact and group_by is not None:
            raise InputError("exact=True deals single samples, so leave out it or group_by.")
        strata = None if stratify is None else self.column(stratify)
        parts: splitting.Parts
        if exact:
            groups = np.zeros(len(self), np.int64)
            if strata is not None:
                groups, _ = selection.group_numbers(strata)
            parts = splitting.deal_exactly(groups, shares, seed)
        else:
            order = split_order(fractions, self._catalog.split_history())
            parts = self._parts_by_lots(shares, order, seed, group_by)
            splitting.warn_of_gaps(parts, shares, strata)
        used = None if exact or len(shares) == 1 else seed
        return [self._at(np.flatnonzero(parts == part), used) for part in range(len(shares))]

    def available_shards(self) -> list[str]:
        """The tars that are done by now, which may be more than `shard_names`."""
        return [tar.name for tar in self._catalog.tars(partial=True)]

    def with_shards(self, names: Iterable[str]) -> Self:
        """This dataset, with its filters, over exactly these tars, or those that replaced them."""
        if (wanted := set(names)) == set(self.shard_names):
            return self
        tars = [tar for tar in self._catalog.tars(partial=True) if not wanted.isdisjoint(tar.names)]
        if missing := wanted.difference(*(tar.names for tar in tars)):
            raise DatasetError(
                f"{self.location} has no finished shard {min(missing)!r}. Check the location, "
                "and whether its samples have been removed."
            )
        known = {shard.tar: shard.index for shard in self._shards}
        # An open tar that is asked for by name stays, as other ranks may not see its successor yet.
        asked = {tar.name: tar for tar in known if tar.name in wanted}
        tars = [
            tar if tar.name in wanted else next(filter(None, map(asked.get, tar.names)), tar)
            for tar in tars
        ]
        new = [tar for tar in tars if tar not in known]
        for tar, index in zip(new, self._indexer.build(new), strict=True):
            for rule in self._rules:
                index = rule(tar, index)
            known[tar] = index
        view = copy.copy(self)
        view._use_tars(tars, [known[tar] for tar in tars])
        return view

    def fingerprint(self) -> str:
        """Equal for datasets that have the same samples in the same order, wherever they lie."""
        if self._fingerprint is None:
            self._fingerprint = self._indexer.fingerprint(shard.index for shard in self._shards)
        return self._fingerprint

    def save_index(self) -> None:
        """Store the index with a finished dataset on S3, so that no other machine builds it."""
        self._indexer.publish()

    def _read(self, opened: StoredShard, opened_line: int) -> tuple[StoredShard, int, Sample]:
        """A sample from the shard that has it now, with that shard and its line there."""
        catalog, home = self._catalog, opened.home(opened_line)
        while home:
            shard, line = home
            try:
                return shard, line, catalog.sample(shard.index, line, shard.read_sample(line))
            except (ValueError, OSError) as error:
                catalog.look_after(shard.tar, error)
                if (home := opened.home(opened_line)) and home[0] is shard:
                    if not isinstance(error, ValueError | FileNotFoundError):
                        raise
                    raise _damage(shard, catalog.describe(shard.index, line), error) from None
        raise RemovedSampleError(
            f"{self.location} no longer has {catalog.describe(opened.index, opened_line)}, as it "
            "has changed since it was opened. Skip the sample, or open the dataset again."
        )

    def _for_squares(self, side: int) -> Self:
        """The same samples, with images that are good only for being scaled to such squares."""
        view = copy.copy(self)
        view._decoders = reducing(self._decoders, self._decode_size or side)
        return view

    def _shards_on_offer(self) -> list[str]:
        """For ranks to agree on: the available tars, and the open ones that those have replaced."""
        own = set(self.shard_names)
        tars = self._catalog.tars(partial=True)
        return [name for tar in tars for name in tar.names if name == tar.name or name in own]

    def _parts_by_lots(
        self, shares: list[float], order: list[int], seed: int, group_by: str | None
    ) -> splitting.Parts:
        """Those of a large dataset are remembered, as every start of a training run asks again."""
        if len(self) < _MANY_SAMPLES:
            return assign_splits(self._draws(seed, group_by), shares, order)
        ledgers = self._indexer.fingerprint_key([shard.tar for shard in self._shards])
        asked = [
            shares,
            order,
            seed,
            group_by,
            self._split_seeds,
            self.info and self.info.column_revision,
        ]
        key = f"split of {self.location} {ledgers} {self.fingerprint()} {asked} {VERSION}"
        if len(known := self._cache.get(key) or b"") == 2 * len(self):
            return np.frombuffer(known, np.int16)
        parts = assign_splits(self._draws(seed, group_by), shares, order)
        self._cache.put(key, parts.tobytes())
        return parts

    def _draws(self, seed: int, group_by: str | None) -> Iterator[Draw]:
        history = self._catalog.split_history()
        earlier = [*(history.split_seeds if history else ()), *self._split_seeds]
        shards = [shard.index for shard in self._shards]
        return splitting.draw_lots(self._catalog, shards, Lottery(seed, group_by, earlier))

    def _at(self, indices: np.ndarray[Any, Any], split_seed: int | None = None) -> Self:
        """The samples with these numbers, in order. `split_seed` drew the lots that chose them."""
        is_kept = np.zeros(len(self), np.bool_)
        is_kept[indices] = True
        pieces = zip(self._shards, np.split(is_kept, self._starts[1:-1]), strict=False)
        view = copy.copy(self)
        view._use_shards([replace(s, index=s.index.keep(mask)) for s, mask in pieces])
        view._rules += (functools.partial(selection.listed, view.sample_list, self.info, True),)
        view._split_seeds += () if split_seed is None else (split_seed,)
        return view

    def _listed(self, samples: SampleList, *, wanted: bool) -> Self:
        selection.check_origin(samples, self.info, self.location)
        return self._narrowed(functools.partial(selection.listed, samples, self.info, wanted))

    def _narrowed(self, rule: selection.Rule) -> Self:
        view = copy.copy(self)
        view._rules = (*self._rules, rule)
        view._use_shards([replace(s, index=rule(s.tar, s.index)) for s in self._shards])
        return view

    def _use_tars(self, tars: list[TarFile], indexes: list[ShardIndex]) -> None:
        size = sum(tar.size for tar in tars)
        self._open_reader = functools.partial(open_reader, cache=self._cache, total_bytes=size)
        self._reader = self._open_reader(self._catalog.store)
        self._use_shards(
            [
                StoredShard(f"{self.location}/{tar.name}", tar, index, self._reader, self._store)
                for tar, index in zip(tars, indexes, strict=True)
            ]
        )

    def _use_shards(self, shards: list[StoredShard]) -> None:
        successors = Successors(
            self._catalog, self._rules, self._reader, self._open_reader, self._store
        )
        self._shards = [replace(shard, successors=successors) for shard in shards]
        self._starts = [0, *itertools.accumulate(len(shard.index) for shard in shards)]
        self._fingerprint = None


def _damage(shard: StoredShard, what: str, error: Exception) -> DamagedSampleError:
    return DamagedSampleError(
        printable(f"{shard.path}: {what} is damaged: {error}. ")
        + "Check the dataset with `flowdc verify`, or give DataStream skip_damaged=True."
    )
