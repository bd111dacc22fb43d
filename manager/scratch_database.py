"""A temporary DuckDB database, which spills to disk what memory cannot hold.

Not every query spills well. Within 400 MB, DuckDB 2.0 runs out of memory when it sorts a gigabyte
of rows of 2 kB (1 kB is fine), and on a window function over 30 million rows in small partitions.
"""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from flowdc.errors import FlowdcError
from flowdc.format.sql import duckdb_threads

if TYPE_CHECKING:
    import duckdb

_SETTINGS = {"preserve_insertion_order": False, "autoinstall_known_extensions": False}
_BATCH_ROWS = 1 << 16


@contextlib.contextmanager
def scratch_connection(
    parent: Path, prefix: str | None = None, **settings: Any
) -> Iterator[tuple["duckdb.DuckDBPyConnection", Path]]:
    """The connection, and its new folder in `parent`. Both are gone afterwards."""
    import duckdb

    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as name:
        folder = Path(name).absolute()
        # A database file would need a lock, which many cluster file systems refuse.
        config = _SETTINGS | settings | {"temp_directory": str(folder / "spill")}
        with duckdb.connect(config=config) as connection:
            try:
                yield connection, folder
            except RuntimeError as error:
                if isinstance(error.__cause__, KeyboardInterrupt):  # DuckDB's form of Ctrl-C
                    raise error.__cause__ from None
                raise


class ScratchDatabase:
    def __init__(self, connection: "duckdb.DuckDBPyConnection") -> None:
        self._connection = connection
        self._appended: set[str] = set()

    def run(self, sql: str, *values: object, given: pa.Table | None = None) -> pa.Table:
        """`sql` may read the table `given`, and has a ? for each of `values`."""
        if given is not None:
            self._connection.register("given", given)
        try:
            found = self._connection.sql(sql, params=values or None)
            return pa.table({}) if found is None else found.to_arrow_table()
        finally:
            if given is not None:
                self._connection.unregister("given")

    def first(self, sql: str) -> Any:
        return self.run(sql)[0][0].as_py()

    def append(self, table: str, rows: pa.Table | pa.RecordBatch) -> None:
        """Add `rows` to `table`. The first call makes the table, even if it brings no rows."""
        given = pa.table(rows)
        if table in self._appended:
            self.run(f"INSERT INTO {table} BY NAME FROM given", given=given)
        else:
            self.run(f"CREATE TABLE {table} AS FROM given", given=given)
            self._appended.add(table)

    def batches(
        self, sql: str, *values: object, rows: int = _BATCH_ROWS
    ) -> Iterator[pa.RecordBatch]:
        """The result, `rows` at a time. Other queries may run meanwhile. TEMP tables are unseen."""
        with self._connection.cursor() as cursor:
            yield from cursor.sql(sql, params=values or None).arrow(rows)

    def groups(self, column: str, sql: str, *values: object) -> Iterator[tuple[int, pa.Table]]:
        """Each number in `column` with its rows, of a result that is sorted by that column."""
        pieces = (piece for batch in self.batches(sql, *values) for piece in _runs(batch, column))
        for number, group in itertools.groupby(pieces, lambda piece: piece[column][0].as_py()):
            yield number, pa.Table.from_batches(group)


def _runs(batch: pa.RecordBatch, column: str) -> Iterator[pa.RecordBatch]:
    starts = np.flatnonzero(np.diff(batch[column].to_numpy(), prepend=-1))
    return (batch[start:end] for start, end in itertools.pairwise([*starts, len(batch)]))


@contextlib.contextmanager
def scratch_database(folder: Path) -> Iterator[ScratchDatabase]:
    import duckdb

    # Without the insertion order, DuckDB 2.0 can stream even an ORDER BY's batches out of order.
    settings = {"memory_limit": "400MB", "preserve_insertion_order": True} | duckdb_threads(2)
    with scratch_connection(folder, None, **settings) as (connection, _):
        connection.execute("SET enable_progress_bar = false")
        try:
            yield ScratchDatabase(connection)
        except (duckdb.Error, OSError) as error:  # within a stream, Arrow raises it as OSError
            cause = str(error).partition("\n")[0]
            if not cause.startswith(("Out of Memory Error", "IO Error")):
                raise
            raise FlowdcError(
                f"Out of room in {folder} ({cause}). Make room, then run again."
            ) from None
