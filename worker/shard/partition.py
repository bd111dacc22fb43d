"""A partition's rows, as the plain Python values that the download loop needs."""

import datetime
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.format.cells import python_values
from flowdc.format.info import Columns
from flowdc.format.ledger import DUPLICATE_HINT, FOLDER_HINT, LABEL_HINT, ROW_FIELDS, without_hints
from flowdc.format.secrets import without_secrets
from flowdc.protocol.copies import is_copy

_BLOCK_ROWS, _BLOCK_CELLS = 512, 500_000  # the most that become Python objects at once
_MAY_HOLD_TIMES = re.compile("timestamp|duration|extension")  # in the name of an Arrow type


def read_partition(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(use_threads=False)


class Partition:
    """Each list is indexed by a row's position in the partition. An absent column is empty."""

    def __init__(
        self, table: pa.Table, columns: Columns, others: Iterable[str | None] = ()
    ) -> None:
        """`others` are the columns that `column` is to give."""

        def values(column: str | None) -> list[Any]:
            return python_values(table[column]) if column in table.column_names else []

        self.is_copy = is_copy(table)
        self.urls: list[str | None] = values("url")  # to request
        planned, table = table, without_secrets(table)
        self.public_urls = self.urls if table is planned else values("url")  # to store
        self.rows: list[int] = values("row")
        self.class_ids: list[int] = values("class_id")
        self.labels = [label and sys.intern(label) for label in values(LABEL_HINT)]
        self.folders: list[str | None] = values(FOLDER_HINT)
        self.duplicates: list[bool] = values(DUPLICATE_HINT)
        self.hashes: list[str | bytes | None] = values(columns.hash)
        self.captions = [_as_text(caption) for caption in values(columns.caption)]
        self._others = {name: values(name) for name in others}
        used = {*ROW_FIELDS.names, columns.url, columns.label, columns.caption}
        rest = [name for name in without_hints(table).column_names if name not in used]
        self.metadata = _Metadata(table.select(rest)) if rest else ["{}"] * len(table)

    def column(self, name: str | None) -> list[Any]:
        return self._others.get(name, [])

    def clear(self) -> None:
        """Give the memory back, for sealing to use."""
        for values in vars(self).values():
            if isinstance(values, list | dict | _Metadata):
                values.clear()


class _Metadata:
    """Each row's cells as JSON, made a block at a time, when the block is first needed.

    With thousands of columns, making them all would hold up the event loop for seconds.
    """

    def __init__(self, table: pa.Table) -> None:
        self._table, self._names = table, table.column_names
        self._block_rows = min(_BLOCK_ROWS, _BLOCK_CELLS // len(self._names) + 1)
        self._blocks: dict[int, list[str]] = {}

    def __getitem__(self, position: int) -> str:
        number, place = divmod(position, self._block_rows)
        if (block := self._blocks.get(number)) is None:
            cells = self._table.slice(number * self._block_rows, self._block_rows)
            rows = zip(*map(_json_values, cells.columns), strict=True)
            block = [_encode(dict(zip(self._names, row, strict=True))).decode() for row in rows]
            self._blocks[number] = block
        return block[place]

    def clear(self) -> None:
        self._table, self._blocks = pa.table({}), {}


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else "" if value is None else as_json(value)


def as_json(value: object) -> str:
    """Dates in ISO 8601, durations in seconds, decimals as text, bytes in base64, NaN as null."""
    return _encode(_with_plain_times(value)).decode()


def _with_plain_times(value: object) -> object:
    """msgspec would write a day as "P1D" and not 86400.0, and UTC as "Z" and not "+00:00"."""
    if isinstance(value, datetime.datetime):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, dict):
        return {name: _with_plain_times(part) for name, part in value.items()}
    return list(map(_with_plain_times, value)) if isinstance(value, list | tuple) else value


def _stand_in(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


_encode = msgspec.json.Encoder(enc_hook=_stand_in).encode


def _json_values(column: pa.ChunkedArray) -> Iterable[object]:
    """Only a column that may hold times is walked through, which is slow."""
    values = python_values(column)
    return map(_with_plain_times, values) if _MAY_HOLD_TIMES.search(str(column.type)) else values
