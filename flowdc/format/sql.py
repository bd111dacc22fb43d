"""Quoting, so that names and values stay text in SQL, and the threads that DuckDB may have."""

from collections.abc import Iterable

from flowdc.resources import usable_cores


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    return ", ".join(map(literal, texts))


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def duckdb_threads(most: int) -> dict[str, int]:
    """Its settings for a connection. Since 2.0 it also starts four I/O threads for each core."""
    import duckdb

    threads = max(1, min(most, usable_cores()))
    has_io_threads = not duckdb.__version__.startswith("1.")
    return {"threads": threads} | ({"async_threads": threads} if has_io_threads else {})
