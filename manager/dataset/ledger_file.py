"""Writes the outcomes that stand into one CSV or parquet file, a partition at a time."""

import base64
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from flowdc.errors import InputError
from flowdc.files import replacing
from flowdc.format.cells import python_values
from flowdc.format.column_types import is_text
from flowdc.format.conditions import standing_rows
from flowdc.format.dataset import Dataset
from flowdc.format.names import stem_of
from flowdc.worker.shard.partition import as_json

# A spreadsheet takes a cell that begins with one of these for a formula, even within quotes.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def write_ledger(
    output: str | os.PathLike[str],
    file: str | os.PathLike[str],
    *,
    where: str | None = None,
    columns: Sequence[str] | None = None,
) -> int:
    """Write the outcome that stands for each row to a .csv or .parquet `file`. Returns the rows.

    `where` is an SQL condition on the ledger's columns.
    """
    path, dataset = Path(file).expanduser(), Dataset(output)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet") or not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{file} must name a .csv or .parquet file in a folder that exists.")
    if stem_of(path.name):
        raise InputError(f"{file} is named like a shard's own ledger. Choose another name.")
    tables = standing_rows(dataset, where, columns)
    with replacing(path) as draft:
        return _write(map(_for_spreadsheets, tables) if suffix == ".csv" else tables, draft, suffix)


def _write(tables: Iterator[pa.Table], path: Path, suffix: str) -> int:
    first = next(tables)
    writer_type = pa.csv.CSVWriter if suffix == ".csv" else pq.ParquetWriter
    rows = 0
    with path.open("wb") as file, writer_type(file, first.schema) as writer:
        for table in filter(len, itertools.chain([first], tables)):
            writer.write_table(table)
            rows += len(table)
    return rows


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    names = _defused(pa.array(table.column_names)).to_pylist()
    return pa.table(list(map(_cells, table.columns)), names)


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _cells(column.cast(kind.value_type))
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return column
    if not is_text(kind):
        column = pa.array(map(_as_text, python_values(column)), pa.string())
    return _defused(column)


def _as_text(value: object) -> str | None:
    """Bytes in base64, and lists and objects in JSON, as in a sample's metadata."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list | dict):
        return as_json(value)
    return None if value is None else str(value)


def _defused(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(texts, _FORMULA, r"'\1", max_replacements=1)
