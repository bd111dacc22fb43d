"""Choosing samples. A rule narrows one shard, so it also applies to shards that arrive later."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.loaders.shards.catalogs import Catalog
from flowdc.loaders.shards.index import ShardIndex
from flowdc.loaders.shards.sample_list import SampleList
from flowdc.loaders.shuffle import Indices, spread_order

Rule = Callable[[ShardIndex], ShardIndex]


def listed(samples: SampleList, wanted: bool, shard: ShardIndex) -> ShardIndex:
    return shard.keep(np.isin(shard.ids, samples.files.get(shard.name, [])) == wanted)


def matching(catalog: Catalog, condition: str, shard: ShardIndex) -> ShardIndex:
    import duckdb

    ledger = catalog.ledger(shard)
    try:
        with _database(os.getpid()).cursor() as database:
            rows = database.from_arrow(ledger).filter(condition).project('"row"').fetchnumpy()
    except duckdb.Error as error:
        raise InputError(
            f"Cannot filter by {condition!r}: {str(error).splitlines()[0]} "
            f"Write a SQL condition on the columns {', '.join(ledger.column_names)}."
        ) from None
    return shard.keep(np.isin(shard.ids, rows["row"]))


@functools.cache
def _database(pid: int) -> Any:
    """One for each process, as connecting takes longer than filtering a ledger."""
    import duckdb

    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


def group_numbers(values: pa.ChunkedArray) -> tuple[Indices, pa.Array]:
    """Each value's place among the distinct values, and those, in the order they first occur."""
    try:
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        distinct = pc.unique(values)
        return pc.index_in(values, distinct).to_numpy().astype(np.int64), distinct
    except pa.ArrowNotImplementedError:
        raise InputError(
            f"Cannot group samples by values of type {values.type}. "
            "Choose a column of text or numbers."
        ) from None


def assign_parts(groups: Indices, fractions: Sequence[float], seed: int) -> Indices:
    """The part that each sample falls in. Every group is divided as the whole is."""
    if not all(fraction >= 0 for fraction in fractions) or not math.isclose(sum(fractions), 1):
        raise InputError(f"Cannot split into {list(fractions)}. Give fractions that add up to 1.")
    sizes = np.diff(np.rint(np.cumsum([0, *fractions]) * len(groups)).astype(np.int64))
    parts = np.empty_like(groups)
    parts[spread_order(groups, "split", seed)] = np.repeat(np.arange(len(sizes)), sizes)
    return parts
