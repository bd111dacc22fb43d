"""Choosing samples. A rule narrows one shard, so it also applies to shards that arrive later."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.column_types import for_duckdb
from flowdc.format.conditions import Condition
from flowdc.format.info import DatasetInfo
from flowdc.loaders.shards.catalog import Catalog
from flowdc.loaders.shards.index import ShardIndex
from flowdc.loaders.shards.readers import TarFile
from flowdc.loaders.shards.sample_list import SampleList
from flowdc.loaders.shards.stored import StoredShard
from flowdc.loaders.shuffle import Indices

Rule = Callable[[TarFile, ShardIndex], ShardIndex]


def listed(
    samples: SampleList, info: DatasetInfo | None, wanted: bool, tar: TarFile, shard: ShardIndex
) -> ShardIndex:
    """A key names its sample in any tar. Only plain tars, which have no `info`, count their own."""
    ids = samples.keys if info else samples.files.get(tar.name, samples.keys[:0])
    own = shard.ids.astype(np.int64)
    found = np.searchsorted(ids, own, "right") > np.searchsorted(ids, own)
    return shard.keep(found == wanted)


def check_origin(samples: SampleList, info: DatasetInfo | None, location: str) -> None:
    if info and len({samples.origin, info.key_origin} - {None}) > 1:
        raise InputError(
            f"The sample list is of {samples.location}, which was made from another manifest than "
            f"{location}, so its keys may name other samples. Use that dataset or an export of it. "
            "If the rows are the same, give SampleList(location, the_list.files)."
        )


def check_found(
    samples: SampleList, chosen: Sequence[StoredShard], info: DatasetInfo | None, location: str
) -> None:
    found = sum(len(shard.index) for shard in chosen)
    if not (missing := len(samples) - found):
        return
    may_lack = info and (info.revision or info.is_export) and samples.keys[-1] < info.key_count
    if not may_lack:
        raise InputError(
            f"{location} lacks {missing:,} of the {len(samples):,} listed samples. "
            "Use the dataset that the list was made from."
        )
    warnings.warn(
        f"{missing:,} of the listed samples have been removed from {location}, or were not "
        "exported to it, and are left out. Save the list again to end this warning.",
        stacklevel=3,
    )


class Matching:
    """The rule of a SQL condition."""

    def __init__(self, catalog: Catalog, text: str) -> None:
        self._catalog, self._text = catalog, text
        self._condition: Condition | None = None  # until there is a shard to tell its columns
        self._known_tars: set[str] = set()

    def __call__(self, tar: TarFile, shard: ShardIndex) -> ShardIndex:
        if self._condition is None:
            self._condition, self._known_tars = self._catalog.condition(self._text)
        ledger = self._catalog.ledger(shard, ["row", *self._condition.columns])
        if tar.name not in self._known_tars:
            self._condition.admit(ledger)
        return shard.keep(self._condition.matching(ledger))


def group_numbers(values: pa.ChunkedArray) -> tuple[Indices, pa.Array]:
    """Each value's place among the distinct values, and those, in the order they first occur."""
    try:
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        distinct = pc.unique(values := for_duckdb(values))  # which Arrow and Python can read too
        return pc.index_in(values, distinct).to_numpy().astype(np.int64), distinct
    except pa.ArrowNotImplementedError:
        raise InputError(
            f"Cannot group samples by values of type {values.type}. "
            "Choose a column of text or numbers."
        ) from None
