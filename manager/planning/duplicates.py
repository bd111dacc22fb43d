"""Finding the rows that repeat an earlier row's URL. DuckDB groups the URLs' 128-bit digests."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.manager.planning.sorter import Sorter
from flowdc.manager.scratch_database import ScratchDatabase

Rows = NDArray[np.int64]

_MEMORY_BYTES = 200_000_000  # less than usual, as the manifest's reader needs room beside it
# DuckDB spills in a limited number of parts, and each has to fit in memory again. So the digests
# are first dealt into buckets, and it groups only a few of those at a time.
_BUCKETS, _ROWS_AT_ONCE = 64, 1_000_000
_DIGESTS = """
    SELECT row, (digest >> 64)::UBIGINT AS high, (digest - (digest >> 64 << 64))::UBIGINT AS low
    FROM (SELECT row, md5_number(url) AS digest FROM given)
"""
_ADD_REPEATS = """
    INSERT INTO repeats SELECT row, first_row FROM urls JOIN (
        SELECT high, low, min(row) AS first_row FROM urls GROUP BY ALL HAVING count(*) > 1
    ) USING (high, low) WHERE row > first_row
"""


class RowSet:
    """A set of row numbers, at one bit for each row of the manifest."""

    def __init__(self, rows: int) -> None:
        self._bits = np.zeros(rows // 8 + 1, np.uint8)
        self.count = 0

    def add(self, new_rows: Rows) -> None:
        np.bitwise_or.at(self._bits, new_rows >> 3, (1 << (new_rows & 7)).astype(np.uint8))
        self.count += len(new_rows)

    def has(self, rows: Rows) -> NDArray[np.bool_]:
        return np.asarray(self._bits[rows >> 3] >> (rows & 7) & 1, np.bool_)


class Duplicates:
    """First `add` every valid URL, then `find`, and then `repeats` may be asked."""

    def __init__(self, database: ScratchDatabase, folder: Path) -> None:
        self._database, self._sorter = database, Sorter(folder, _BUCKETS)
        database.run(f"SET memory_limit = '{_MEMORY_BYTES}B'")
        database.run("CREATE TABLE repeats (row BIGINT, first_row BIGINT)")

    def close(self) -> None:
        self._sorter.close()

    def add(self, urls: pa.Array, rows: Rows) -> None:
        # As bytes, since nothing makes a parquet file's text valid UTF-8.
        given = pa.table({"row": rows, "url": pc.ascii_trim_whitespace(urls).view(pa.binary())})
        digests = self._database.run(_DIGESTS, given=given)
        self._sorter.add(digests, digests["low"].to_numpy() % _BUCKETS)

    def find(self, rows: int) -> RowSet:
        """The rows that repeat a URL, of the manifest's `rows`."""
        together = max(1, _BUCKETS * _ROWS_AT_ONCE // max(1, rows))
        for _, group in itertools.groupby(self._sorter.batches(), lambda pair: pair[0] // together):
            self._database.run("CREATE TABLE urls (row BIGINT, high UBIGINT, low UBIGINT)")
            batches = (batch for _, batch in group)
            while some := list(itertools.islice(batches, _BUCKETS)):
                self._database.run("INSERT INTO urls FROM given", given=pa.Table.from_batches(some))
            self._database.run(_ADD_REPEATS)
            self._database.run("DROP TABLE urls")
        self.close()
        found = RowSet(rows)
        for batch in self._database.batches("SELECT row FROM repeats"):
            found.add(batch["row"].to_numpy())
        return found

    def repeats(self, most: int) -> Iterator[pa.RecordBatch]:
        """Each URL's `most` earliest repeats, as `row` and the URL's `first_row`, by `row`."""
        # row_number() would be shorter, but runs out of memory on millions of distinct URLs.
        firsts = np.full(most, -1)
        for batch in self._database.batches("FROM repeats ORDER BY first_row, row"):
            firsts = np.concatenate([firsts[-most:], batch["first_row"].to_numpy()])
            is_early = firsts[most:] != firsts[:-most]  # `most` lines up stands another URL
            self._database.append("earliest", batch.filter(is_early))
        if len(firsts) > most:
            yield from self._database.batches("FROM earliest ORDER BY row")
