"""Samples that look like other pictures. A sample is known by its number in its `Source`."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.images.near import Views, central_views, is_hash, whole_views
from flowdc.manager.computing import Pictures, Workforce, group_views
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.export.source import Source

Numbers = NDArray[np.int64]


def inferior_copies(source: Source, wanted: Mask, scratch: Path, workforce: Workforce) -> Numbers:
    """All of each group of near twins but its best: of most pixels, then bytes, then the oldest."""
    facts = [np.empty((4, 0), np.int64)]

    def views(lines: pa.Table) -> Views:
        sides = (
            pc.coalesce(*(lines[name] for name in names if name in lines.column_names))
            for names in (("original_width", "width"), ("original_height", "height"))
        )
        pixels = pc.multiply(*(side.cast(pa.int64()) for side in sides)).fill_null(0)
        facts.append(np.array([lines["number"], lines["row"], lines["size"], pixels]))
        return whole_views(lines["phash"])

    hashed = _hashed(
        source, wanted, scratch, workforce, ["size", "original_width", "original_height"]
    )
    groups = group_views(map(views, hashed), scratch)
    has_twin, ends = np.bincount(groups)[groups] > 1, np.cumsum([part.shape[1] for part in facts])
    of_twins = (part[:, own] for part, own in zip(facts, np.split(has_twin, ends), strict=False))
    (numbers, keys, sizes, pixels), groups = np.hstack(list(of_twins)), groups[has_twin]
    order = np.lexsort((keys, -sizes, -pixels, groups))
    return np.asarray(numbers[order][1:][np.diff(groups[order]) == 0])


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

    theirs = (
        lines
        for other in others
        for lines in _hashed(other, np.ones(other.samples, np.bool_), scratch, workforce, [])
    )
    ours = _hashed(source, wanted, scratch, workforce, [])
    groups = group_views(itertools.chain(map(both_views, theirs), map(our_views, ours)), scratch)
    own = np.concatenate(numbers)
    # Theirs come first, and a group goes by its first member.
    first_own = len(groups) - len(own)
    return np.unique(own[groups[first_own:] < first_own])


def _hashed(
    source: Source, wanted: Mask, scratch: Path, workforce: Workforce, columns: list[str]
) -> Iterator[pa.Table]:
    """The `wanted` samples that can be decoded, with their `number`, measures and `columns`."""
    numbers = source.numbers_by_stem()
    pictures = Pictures(source.dataset)
    pictures.complete(scratch, workforce, lambda shard, _: wanted[numbers[shard.stem]])
    for shard in source.shards:
        lines, own = pictures.of(shard, columns), numbers[shard.stem]
        lines = lines.append_column("number", pa.array(np.arange(own.start, own.stop)))
        yield lines.filter(wanted[own] & is_hash(lines["phash"]))
