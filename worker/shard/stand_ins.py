"""Takes the first copy of a stand-in out of a shard that is about to be sealed.

That copy looked like any item, until its host gave the same bytes for another row. The audit would
find it too, but would then have to rewrite a tar that may be far away by then.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.ledger import SIDECAR_SUFFIXES

_OFFSETS = ("end", "item_offset", *(f"{suffix}_offset" for suffix in SIDECAR_SUFFIXES))
_CHUNK = 1 << 20


def without_first_copies(entries: pa.Table, tar: Path, stand_ins: set[str]) -> pa.Table:
    """The journal's `entries` that stay. A later task fetches the rows of the others.

    The journal no longer fits the tar afterwards, so a kill before the summary is written costs the
    rows from the first gap on.
    """
    digests = pc.coalesce(entries["original_sha256"], entries["sha256"])
    counts = pc.value_counts(digests.filter(pc.is_in(digests, pa.array(stand_ins, pa.string()))))
    # Bytes that the task went on to store for another row are, for all that it knows, true twins.
    single = counts.field("values").filter(pc.equal(counts.field("counts"), 1))
    is_leaving = np.asarray(pc.is_in(digests, single), np.bool_)
    if not is_leaving.any() or is_leaving.all():
        return entries
    ends = entries["end"].fill_null(0).to_numpy()
    edges, gap_ends = np.unique(np.append(ends, 0)), np.sort(ends[is_leaving])
    gap_starts = edges[np.searchsorted(edges, gap_ends) - 1]
    removed = np.cumsum(gap_ends - gap_starts)
    for start, end, distance in zip(gap_ends, [*gap_starts[1:], edges[-1]], removed, strict=True):
        _move_back(tar, int(start), int(end), int(distance))
    shifts = np.append(0, removed)[np.searchsorted(gap_ends, ends)]
    for name in _OFFSETS:
        moved = pc.subtract(entries[name], pa.array(shifts))
        entries = entries.set_column(entries.column_names.index(name), name, moved)
    return entries.filter(~is_leaving)


def _move_back(tar: Path, start: int, end: int, distance: int) -> None:
    with tar.open("r+b") as file:
        for offset in range(start, end, _CHUNK):
            file.seek(offset)
            chunk = file.read(min(_CHUNK, end - offset))
            file.seek(offset - distance)
            file.write(chunk)
