from contextlib import closing

import numpy as np
import pyarrow as pa

from flowdc.manager.planning import duplicates, sorter
from flowdc.manager.scratch_database import scratch_database


def test_repeats_are_found_across_spills_and_buckets(tmp_path, monkeypatch):
    monkeypatch.setattr(sorter, "MEMORY_BYTES", 5000)
    monkeypatch.setattr(duplicates, "_ROWS_AT_ONCE", 200)
    numbers, rows = np.random.default_rng(0).integers(700, size=1000), np.arange(1000)
    with (
        scratch_database(tmp_path) as database,
        closing(duplicates.Duplicates(database, tmp_path)) as urls,
    ):
        for some in np.split(rows, 10):
            urls.add(pa.array([f"http://h/{number}" for number in numbers[some]]), some)
        found = urls.find(len(rows))
    assert set(rows[~found.has(rows)]) == set(np.unique(numbers, return_index=True)[1])
