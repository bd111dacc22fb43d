"""Samples that look like other pictures. A sample is known by its number in its `Source`."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowdc.images.near import Views, central_views, is_hash, whole_views
from flowdc.manager.computing import Pictures, Workforce, group_views
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.export.source import Source

Numbers = NDArray[np.int64]


class HashedSamples:
    """The `wanted` samples that can be decoded. Making one computes the hashes that are missing."""

    def __init__(self, source: Source, wanted: Mask, scratch: Path, workforce: Workforce) -> None:
        self._shards, self._wanted, self._numbers = source.shards, wanted, source.numbers_by_stem()
        self._pictures = Pictures(source.dataset)
        self._pictures.complete(
            scratch, workforce, lambda shard, _: wanted[self._numbers[shard.stem]]
        )

    def by_shard(self, columns: Sequence[str] = ()) -> Iterator[pa.Table]:
        """With their `number`, measures and `columns`."""
        for shard in self._shards:
            lines, own = self._pictures.of(shard, columns), self._numbers[shard.stem]
            lines = lines.append_column("number", pa.array(np.arange(own.start, own.stop)))
            yield lines.filter(self._wanted[own] & is_hash(lines["phash"]))


def lookalikes(
    source: Source, wanted: Mask, others: list[Source], scratch: Path, workforce: Workforce
) -> Numbers:
    """Those near any picture of `others`. Either dataset may have cut its pictures to squares."""
    numbers = [np.empty(0, np.int64)]

    def both_views(lines: pa.Table) -> Views:
        return np.concatenate([whole_views(lines["phash"]), central_views(lines["phash"])])

    def our_views(lines: pa.Table) -> Views:
        numbers.append(np.tile(lines["number"], 2))
        return both_views(lines)

    theirs = itertools.chain.from_iterable(
        HashedSamples(other, np.ones(other.samples, np.bool_), scratch, workforce).by_shard()
        for other in others
    )
    ours = HashedSamples(source, wanted, scratch, workforce).by_shard()
    groups = group_views(itertools.chain(map(both_views, theirs), map(our_views, ours)), scratch)
    own = np.concatenate(numbers)
    # Theirs come first, and a group goes by its first member.
    first_own = len(groups) - len(own)
    return np.unique(own[groups[first_own:] < first_own])
