"""From an arrangement to a partition file for each shard, whose rows name the stored items."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.files import sync
from flowdc.format.splits import LEFT_OUT
from flowdc.manager.dataset.plan import partition_path
from flowdc.manager.export.arrangement import Arrangement
from flowdc.manager.export.source import Source
from flowdc.manager.planning.sorter import Sorter

_PLACE = "flowdc:place"


def write_partitions(
    source: Source, arrangement: Arrangement, plans: Mapping[str, Path], *, process: bool
) -> None:
    """`plans` has each split's folder for them. `process` applies the task's image options."""
    sizes = arrangement.shard_rows
    paths = [partition_path(plans[split], n) for split in sizes for n in range(len(sizes[split]))]
    with contextlib.closing(Sorter(paths[0].parent, len(paths))) as sorter:
        first, schema = 0, None
        for rows in source.copy_rows(process=process):
            numbers = slice(first, first := first + len(rows))
            shards = np.array(arrangement.shard_of[numbers], np.int64)
            rows = rows.append_column(_PLACE, pa.array(np.array(arrangement.place_of[numbers])))
            schema = schema or rows.schema
            is_kept = shards != LEFT_OUT
            sorter.add(rows.select(schema.names).cast(schema).filter(is_kept), shards[is_kept])
        for shard, rows in sorter.tables():
            ordered = rows.sort_by(_PLACE).drop_columns(_PLACE)
            pq.write_table(ordered, paths[shard], write_statistics=False)
            sync(paths[shard])
