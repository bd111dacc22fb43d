"""With --dedupe, the captions of a URL's later rows go with its first row."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.captions import captions_column
from flowdc.manager.manifests import Manifest
from flowdc.manager.planning.duplicates import Duplicates
from flowdc.manager.planning.sorter import Sorter

MAX_OTHER_ROWS = 1_000  # for one URL: a site's placeholder image may come with millions

_ROWS_PER_KEY = 1 << 15


class OtherCaptions:
    """First `gather`, then `of` for each batch of the manifest in order."""

    def __init__(self, manifest: Manifest, rows: int, folder: Path) -> None:
        self._manifest = manifest
        self._sorter = Sorter(folder, rows // _ROWS_PER_KEY + 1)
        self._captions = _ByRow(table.sort_by("row") for _, table in self._sorter.tables())
        self.name = captions_column(manifest.schema.names)

    def gather(self, duplicates: Duplicates) -> None:
        column, done = str(self._manifest.all_captions), 0
        later_rows = _ByRow(map(pa.table, duplicates.repeats(MAX_OTHER_ROWS)))
        for batch in self._manifest.batches([column]):
            if (repeats := later_rows.before(done + len(batch))) is not None:
                captions = batch[column].take(repeats["row"].to_numpy() - done)
                firsts = repeats["first_row"].to_numpy()
                if pa.types.is_list(captions.type):
                    firsts = firsts[pc.list_parent_indices(captions)]
                    captions = captions.flatten()
                found = pa.table({"row": firsts, "caption": captions})
                self._sorter.add(found, firsts // _ROWS_PER_KEY)
            done += len(batch)

    def of(self, first_row: int, own: pa.Array) -> pa.Array:
        """For rows with the captions `own`, the other distinct ones. Null where there is none."""
        found = self._captions.before(first_row + len(own))
        if found is None:
            return pa.nulls(len(own), pa.list_(pa.string()))
        found = found.append_column("place", pa.array(np.arange(len(found))))
        found = found.group_by(["row", "caption"]).aggregate([("place", "min")])
        found = found.sort_by("place_min")
        same = pc.equal(found["caption"], own.take(found["row"].to_numpy() - first_row))
        found = found.filter(pc.and_(found["caption"].is_valid(), pc.invert(same.fill_null(False))))
        counts = np.bincount(found["row"].to_numpy() - first_row, minlength=len(own))
        offsets = pa.array(np.r_[0, np.cumsum(counts)], pa.int32())
        texts = found["caption"].combine_chunks()
        return pa.ListArray.from_arrays(offsets, texts, mask=pa.array(counts == 0))

    def close(self) -> None:
        self._sorter.close()


class _ByRow:
    """Reads tables that are sorted by "row" in step with the manifest's batches."""

    def __init__(self, tables: Iterator[pa.Table]) -> None:
        self._tables = tables
        self._rest: pa.Table | None = None

    def before(self, end: int) -> pa.Table | None:
        """The lines with a row below `end` that have not been given yet."""
        taken = []
        while table := self._rest or next(self._tables, None):
            count = int(np.searchsorted(table["row"].to_numpy(), end))
            taken.append(table[:count])
            self._rest = table[count:]
            if self._rest:
                break
        return pa.concat_tables(taken) if any(taken) else None
