"""`--dedupe-near`: the hashes say which pictures may be copies, and their pixels decide."""

import contextlib
import hashlib
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import DatasetError
from flowdc.format.names import sample_key
from flowdc.images.comparing import Detail, detail_of, later_copies
from flowdc.images.near import whole_views
from flowdc.manager.computing import Workforce, group_views
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.export.likeness import HashedSamples, Numbers
from flowdc.manager.export.source import Source
from flowdc.manager.stages.annotations import PLACEMENT_COLUMNS, picture_boxes
from flowdc.protocol.copies import damaged_item
from flowdc.resources import usable_cores
from flowdc.storage import FolderStore

_MAX_THREADS = 16  # more would wait for the interpreter's lock
_GROUPS_AT_ONCE = 1000


def inferior_copies(source: Source, wanted: Mask, scratch: Path, workforce: Workforce) -> Numbers:
    """All copies of a picture but its best: of most pixels, then bytes, then the oldest."""
    twins = _twins(source, HashedSamples(source, wanted, scratch, workforce), scratch)
    is_copy = np.ones(len(twins), np.bool_)  # a repeat of the same bytes needs no decoding
    is_copy[np.unique(pc.rank(twins["sha256"], tiebreaker="dense"), return_index=True)[1]] = False
    groups = np.unique(twins["group"], return_inverse=True)[1]
    doubtful = np.flatnonzero(~is_copy & (np.bincount(groups, ~is_copy)[groups] > 1))
    if len(doubtful):
        if not workforce.settings.quiet:
            print(f"Comparing the pixels of {len(doubtful):,} near twins.", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            pictures = _StoredPictures(source, twins.take(doubtful), Path(folder))
            threads = workforce.settings.processes or min(usable_cores(), _MAX_THREADS)
            is_copy[doubtful[pictures.copies(threads)]] = True
    return np.asarray(twins["number"])[is_copy]


def _twins(source: Source, samples: HashedSamples, scratch: Path) -> pa.Table:
    """The samples whose hash is near another's, by their `group` and then with the best first."""
    views = (whole_views(lines["phash"]) for lines in samples.by_shard())
    groups = group_views(views, scratch)
    has_twin, done, parts = np.bincount(groups)[groups] > 1, 0, []
    for shard, lines in enumerate(samples.by_shard(["size", *PLACEMENT_COLUMNS])):
        own = slice(done, done := done + len(lines))
        lines = lines.append_column("group", pa.array(groups[own])).filter(has_twin[own])
        sides = (
            pc.coalesce(*(lines[name] for name in names if name in lines.column_names))
            for names in (("original_width", "width"), ("original_height", "height"))
        )
        kept = ["group", "number", "row", "item_offset", "size"]
        found = {name: lines[name] for name in kept} | {
            "sha256": lines["sha256"].cast(pa.large_string()),  # together they may exceed 2 GB
            "shard": pa.repeat(shard, len(lines)),
            "pixels": pc.multiply(*(side.cast(pa.int64()) for side in sides)).fill_null(0),
            "box": picture_boxes(source.info, lines),
        }
        parts.append(pa.table(found))
    order = {"group": "ascending", "pixels": "descending", "size": "descending", "row": "ascending"}
    return pa.concat_tables(parts).sort_by(list(order.items()))


class _StoredPictures:
    """The items of some lines of `_twins`."""

    def __init__(self, source: Source, lines: pa.Table, scratch: Path) -> None:
        self._lines, self._names = lines.combine_chunks(), [str(s.tar) for s in source.shards]
        self._homes = [source.dataset.tars([shard]) for shard in source.shards]
        self._stores = list(self._homes)
        places = lines.group_by("shard").aggregate([("item_offset", "list"), ("size", "list")])
        for shard, offsets, sizes in zip(*places.columns, strict=True):
            if not self._homes[shard := shard.as_py()].reads_ranges:
                self._fetch(shard, zip(offsets.as_py(), sizes.as_py(), strict=True), scratch)

    def copies(self, threads: int) -> Mask:
        is_copy = np.zeros(len(self._lines), np.bool_)

        def mark(start: int, end: int) -> None:
            for copy in later_copies(end - start, lambda place: self._load(start + place)):
                is_copy[start + copy] = True

        starts = np.flatnonzero(np.diff(self._lines["group"], prepend=-1, append=-1))
        with ThreadPoolExecutor(threads) as pool:
            for first in range(0, len(starts), _GROUPS_AT_ONCE):
                some = starts[first : first + _GROUPS_AT_ONCE + 1].tolist()
                list(pool.map(mark, some, some[1:]))
        return is_copy

    def _fetch(self, shard: int, items: Iterable[tuple[int, int]], scratch: Path) -> None:
        """Where only whole tars can be read, a sparse copy keeps the items at their offsets."""
        name, self._stores[shard] = self._names[shard], FolderStore(scratch)
        with (
            contextlib.suppress(FileNotFoundError),
            self._homes[shard].open(name) as tar,
            (scratch / name).open("wb") as copy,
        ):
            for offset, size in items:
                copy.seek(tar.seek(offset))
                copy.write(tar.read(size))

    def _load(self, place: int) -> Detail:
        (line,) = self._lines.slice(place, 1).to_pylist()
        shard, body = line["shard"], b""
        with contextlib.suppress(FileNotFoundError):
            body = self._stores[shard].read(self._names[shard], line["item_offset"], line["size"])
        if hashlib.sha256(body).hexdigest() != line["sha256"]:
            raise damaged_item(line["row"], self._homes[shard].location, self._names[shard])
        try:
            return detail_of(body, line["box"], line["pixels"])
        except ValueError as error:  # its hash came with a recipe, or from another machine
            raise DatasetError(
                f"Sample {sample_key(line['row'])} cannot be decoded here: {error}. "
                f'Leave it out with --where "row != {line["row"]}".'
            ) from None
