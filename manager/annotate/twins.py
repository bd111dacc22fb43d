"""The column that ties near twins together, so that no split has to search for them."""

import numpy as np
import pyarrow as pa

from flowdc.format.added_columns import IMAGES, item_marks
from flowdc.format.names import sample_key
from flowdc.format.splits import TWINS_COLUMN
from flowdc.images.near import Views, is_hash, whole_views
from flowdc.manager.computing import Pictures, group_views
from flowdc.manager.dataset.writer import Writer


def record_twins(writer: Writer) -> tuple[int, int]:
    """Returns how many samples have a near twin, and how many groups they form."""
    pictures = Pictures(writer.dataset)
    shards = [shard for shard in writer.shards.summaries() if shard.tar]
    rows = [np.empty(0, np.int64)]

    def views(lines: pa.Table) -> Views:
        rows.append(np.array((lines := lines.filter(is_hash(lines["phash"])))["row"]))
        return whole_views(lines["phash"])

    groups = group_views(map(views, map(pictures.of, shards)), writer.state.scratch)
    lowest, sizes = np.concatenate(rows), np.bincount(groups)
    np.minimum.at(lowest, groups, lowest.copy())
    column = writer.columns.new(TWINS_COLUMN, pa.string(), IMAGES, is_computed=True)
    done = 0
    for shard in shards:
        lines = (lines := pictures.of(shard)).filter(is_hash(lines["phash"]))
        own = groups[done : (done := done + len(lines))]
        lines, own = lines.filter(sizes[own] > 1), own[sizes[own] > 1]
        keys = pa.array(map(sample_key, lowest[own].tolist()), pa.string())
        found = pa.table([lines["row"], item_marks(lines), keys], column.file_schema.names)
        writer.columns.add(column, shard.partition, found, overwrites=True)
    writer.columns.finish([column])
    return int(sizes[sizes > 1].sum()), int(np.count_nonzero(sizes > 1))
