"""Dividing a dataset's samples: by their own lots, as exports do, or by position."""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from flowdc.errors import InputError
from flowdc.format.cells import python_values
from flowdc.format.splits import LEFT_OUT, Draw, Lottery
from flowdc.loaders.shards.catalog import Catalog
from flowdc.loaders.shards.index import ShardIndex
from flowdc.loaders.shards.selection import group_numbers
from flowdc.loaders.shuffle import Indices, spread_order
from flowdc.resources import usable_cores
from flowdc.text import some_of

Fractions = Sequence[float] | Mapping[str, float]
Parts = npt.NDArray[np.signedinteger]

_SHARDS_PER_DRAW = 8  # to begin a draw takes as long as to hash 10,000 samples


def checked_shares(fractions: Fractions) -> list[float]:
    shares = list(fractions.values() if isinstance(fractions, Mapping) else fractions)
    if not all(share >= 0 for share in shares) or not math.isclose(sum(shares), 1):
        raise InputError(f"Cannot split into {shares}. Give fractions that add up to 1.")
    return shares


def draw_lots(catalog: Catalog, shards: Sequence[ShardIndex], lottery: Lottery) -> Iterator[Draw]:
    """The shards' draws, in order. Reading and hashing run outside the interpreter's lock."""

    def draw(some: list[ShardIndex]) -> list[Draw]:
        facts = (catalog.split_facts(shard, lottery) for shard in some)
        alike = itertools.groupby(facts, lambda table: table.schema)  # an update may change a type
        return [lottery.draw(pa.concat_tables(tables)) for _, tables in alike]

    filled = list(filter(len, shards))
    jobs = (filled[at : at + _SHARDS_PER_DRAW] for at in range(0, len(filled), _SHARDS_PER_DRAW))
    with ThreadPoolExecutor(16 if catalog.is_remote else min(usable_cores(), 8)) as pool:
        for draws in pool.map(draw, jobs):
            yield from draws


def deal_exactly(groups: Indices, shares: Sequence[float], seed: int) -> Indices:
    """The part that each sample falls in. Every group is divided as the whole is."""
    sizes = np.diff(np.rint(np.cumsum([0, *shares]) * len(groups)).astype(np.int64))
    parts = np.empty_like(groups)
    parts[spread_order(groups, "split", seed)] = np.repeat(np.arange(len(sizes)), sizes)
    return parts


def warn_of_gaps(parts: Parts, shares: Sequence[float], strata: pa.ChunkedArray | None) -> None:
    """Say what a split by lots leaves out, and where chance has left a part wanting."""
    gaps = []
    if twins := np.count_nonzero(parts == LEFT_OUT):
        gaps.append(
            f"{twins:,} samples are in no part, as an older one with the same bytes or picture, or "
            "from the same manifest row, is in another part than they would be."
        )
    groups, values = (None, None) if strata is None else group_numbers(strata)
    for part, share in enumerate(shares):
        if share and len(parts) and not (parts == part).any():
            gaps.append(
                f"No sample fell into part {part}: they are few, or were chosen by a split with "
                "this seed. Give another seed, or exact=True."
            )
        elif groups is not None and values is not None:
            is_due = np.bincount(groups) * share >= 1
            is_due[groups[parts == part]] = False
            if lacking := list(map(str, python_values(values.filter(is_due)))):
                gaps.append(
                    f"Part {part} has no sample of {some_of(lacking)}, as strata are met only on "
                    "average. If the dataset no longer changes, pass exact=True."
                )
    for gap in gaps:
        warnings.warn(gap, stacklevel=3)
