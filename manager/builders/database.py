"""The builders' database: views of published tables, and DuckDB's errors in plain words."""

import contextlib
import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from flowdc.errors import FlowdcError, InputError
from flowdc.format.sql import duckdb_threads, identifier, literal
from flowdc.manager.builders.licenses import license_code
from flowdc.manager.scratch_database import scratch_connection
from flowdc.resources import usable_memory

_MAX_HEADER_BYTES = 1 << 16
_MIN_BYTES_PER_THREAD = 500_000_000
_SHARE_OF_MEMORY = 0.8


@dataclass(frozen=True)
class Database:
    connection: duckdb.DuckDBPyConnection
    folder: Path

    def run(self, sql: str) -> list[Any]:
        return self.connection.execute(sql).fetchall()

    def add_license_codes(self, table: str) -> None:
        """The table `license_codes`, with a `license_code` for each `spelling` in `table`."""
        spellings = [text for (text,) in self.run(f"SELECT DISTINCT license FROM {table}")]
        codes = pa.table(
            [pa.array(values, pa.string()) for values in (spellings, map(license_code, spellings))],
            ["spelling", "license_code"],
        )
        self.connection.register("license_codes", codes)

    def add_tsv(
        self, view: str, path: Path, needed: Sequence[str], optional: Sequence[str]
    ) -> None:
        """A view of an unquoted TSV file, as text. Absent `optional` columns are null."""
        try:
            with pa.input_stream(path) as file:
                start = file.read(_MAX_HEADER_BYTES)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error}. Download it again.") from None
        header = start.partition(b"\n")[0].decode("utf-8-sig", "replace").rstrip("\r").split("\t")
        present = {name.lower() for name in header}
        if missing := [name for name in needed if name.lower() not in present]:
            raise InputError(
                f"{path.name.removesuffix('.zst')} has no column {', '.join(missing)}. "
                "Give the tab-separated file as it was published, with its header."
            )
        types = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in header)
        absent = [name for name in optional if name.lower() not in present]
        self.run(f"""
            CREATE VIEW {view} AS
            SELECT * {"".join(f", NULL::VARCHAR AS {identifier(name)}" for name in absent)}
            FROM read_csv(
                {literal(glob.escape(str(path)))}, columns = {{{types}}}, header = true,
                delim = '\t', quote = '', escape = '', auto_detect = false,
                hive_partitioning = false
            )
        """)


@contextlib.contextmanager
def scratch_database(output: Path, memory: int | None) -> Iterator[Database]:
    if output.is_dir() or output.suffix.lower() not in (".parquet", ".pq"):
        raise InputError(f"{output} is no name for a parquet file. Give -o NAME.parquet.")
    memory = memory or int(_SHARE_OF_MEMORY * usable_memory())
    limits = {"memory_limit": f"{memory}B"} | duckdb_threads(memory // _MIN_BYTES_PER_THREAD)
    with scratch_connection(output.parent, f".{output.name}.", **limits) as (connection, folder):
        database = Database(connection, folder)
        try:
            yield database
        except (duckdb.Error, OSError) as error:  # within a stream, Arrow raises it as OSError
            if str(error).startswith("Out of Memory Error"):
                raise FlowdcError(
                    f"Out of memory, or of room beside {output}. Raise --memory, or make room."
                ) from None
            if isinstance(error, OSError):
                raise
            raise InputError(
                f"{explanation(error)}\nIf a file is cut short or damaged, download it again."
            ) from None


def explanation(error: duckdb.Error) -> str:
    """DuckDB's message, without our SQL and its advice on options that users cannot reach."""
    lines = str(error).splitlines()
    cause = str(error).partition("\nPossible")[0].partition("\nLINE")[0].strip()
    files = [line.strip() for line in lines if line.strip().startswith("file =")]
    return "\n".join([cause[:600], *files])
