"""A partition's rows, as the plain Python values that the download loop needs."""

import base64
import datetime
import sys
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.format.info import Columns
from flowdc.format.ledger import DUPLICATE_HINT, FOLDER_HINT, HINTS, LABEL_HINT, ROW_FIELDS

_BATCH_ROWS = 2048


def read_partition(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(use_threads=False)


class Partition:
    """Each list is indexed by a row's position in the partition. An absent column is empty."""

    def __init__(self, table: pa.Table, columns: Columns) -> None:
        def values(column: str | None) -> list[Any]:
            return _python_values(table[column]) if column in table.column_names else []

        self.rows: list[int] = values("row")
        self.urls: list[str | None] = values("url")
        self.class_ids: list[int] = values("class_id")
        self.labels = [label and sys.intern(label) for label in values(LABEL_HINT)]
        self.folders: list[str | None] = values(FOLDER_HINT)
        self.duplicates: list[bool] = values(DUPLICATE_HINT)
        self.hashes: list[str | bytes | None] = values(columns.hash)
        self.captions = [_as_text(caption) for caption in values(columns.caption)]
        used = {*ROW_FIELDS.names, *HINTS, columns.url, columns.label, columns.caption}
        others = [name for name in table.column_names if name not in used]
        self.metadata = _json_rows(table.select(others)) if others else ["{}"] * len(table)

    def clear(self) -> None:
        """Give the memory back, for sealing to use."""
        for values in vars(self).values():
            values.clear()


def _json_rows(table: pa.Table) -> list[str]:
    names = table.column_names
    return [
        _as_json(dict(zip(names, values, strict=True)))
        for batch in table.to_batches(_BATCH_ROWS)
        for values in zip(*map(_python_values, batch.columns), strict=True)
    ]


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else "" if value is None else _as_json(value)


def _as_json(value: object) -> str:
    return orjson.dumps(value, _stand_in, orjson.OPT_SERIALIZE_NUMPY).decode()


def _stand_in(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.date):  # pandas' subclasses
        return value.isoformat()
    return list(value) if isinstance(value, tuple) else str(value)


def _python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    values: list[Any]
    try:
        values = column.to_pylist()
    except UnicodeDecodeError:
        values = [text and _as_text(text) for text in column.cast(pa.binary()).to_pylist()]
    except (ValueError, OverflowError):  # nanoseconds, or a year beyond Python's dates
        values = column.cast(_with_times_as_text(column.type)).to_pylist()
    return values


def _with_times_as_text(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_times_as_text(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_with_times_as_text(kind.key_type), _with_times_as_text(kind.item_type))
    if pa.types.is_nested(kind):
        return pa.large_list(_with_times_as_text(kind.value_type))
    return pa.string() if pa.types.is_temporal(kind) else kind
