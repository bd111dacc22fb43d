"""Manifests that already have columns: parquet files, and Arrow or pandas tables."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.errors import InputError
from flowdc.manager.manifests.schemas import fits_parquet
from flowdc.manager.manifests.sources import Source

PARQUET_MARK = b"PAR1"

_BATCH_ROWS = 1 << 17
_BATCH_BYTES = 16 << 20
_READ_BYTES = 1 << 20
_PANDAS_INDEX = "__index_level_0__"


class ParquetPart:
    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.notes: list[str] = []
        self._source = source
        with self._open() as file:
            self.schema = pa.schema(f for f in file.schema_arrow if f.name != _PANDAS_INDEX)

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            rows = _batch_rows(file.metadata.num_rows, sum(g.total_byte_size for g in groups))
            yield from file.iter_batches(rows, columns=columns, use_threads=False)

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with self._source.open_stored() as file:
            # Parquet is read from its end, so one inside a gzip file has to be unpacked whole.
            plain = file.read(len(PARQUET_MARK)) == PARQUET_MARK
            content = file if plain else pa.BufferReader(self._source.read_whole())
            yield pq.ParquetFile(content, buffer_size=_READ_BYTES, pre_buffer=False)


class TablePart:
    name = "the table"

    def __init__(self, source: Any) -> None:
        self.notes: list[str] = []
        self._table = _as_table(source)
        self.schema = self._table.schema
        if odd := next((field for field in self.schema if not fits_parquet(field.type)), None):
            raise InputError(
                f'Column "{odd.name}" holds {odd.type}, which parquet cannot store. '
                "Convert it, or leave it out."
            )

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        rows = _batch_rows(len(self._table), self._table.nbytes)
        yield from self._table.select(columns).to_batches(rows)


def _batch_rows(rows: int, size: int) -> int:
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES * rows // max(1, size)))


def _as_table(source: Any) -> pa.Table:
    if any(kind.__module__.partition(".")[0] == "pandas" for kind in type(source).__mro__):
        return _from_pandas(source.to_frame() if source.ndim == 1 else source)
    if hasattr(source, "__arrow_c_stream__") or isinstance(source, pa.RecordBatch):
        return pa.table(source)
    raise InputError(
        f"A {type(source).__name__} is not a manifest. Give a path, a pandas DataFrame or an "
        'Arrow table, such as pyarrow.table({"url": urls}).'
    )


def _from_pandas(frame: Any) -> pa.Table:
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named)
    arrays = [_from_series(column) for _, column in frame.items()]
    return pa.table(arrays, names=[str(name) for name in frame.columns])


def _from_series(column: Any) -> pa.Array:
    """Values of several types become text, as do pandas' own periods and intervals."""
    with contextlib.suppress(pa.ArrowException, OverflowError):
        values = pa.array(column, from_pandas=True)
        if fits_parquet(values.type) and not isinstance(values.type, pa.ExtensionType):
            return values
    return pa.array(column.astype(object).map(_as_text, na_action="ignore"), from_pandas=True)


def _as_text(value: Any) -> str:
    return str(value.tolist() if hasattr(value, "tolist") else value)  # numpy would abridge it
