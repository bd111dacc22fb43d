"""Manifests in memory: Arrow and pandas tables."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.manager.manifests.reader import Reader
from flowdc.manager.manifests.schemas import check_depth, fits_parquet
from flowdc.manager.manifests.sizes import BATCH_BYTES, BATCH_ROWS, row_bytes, spans


class TableReader(Reader):
    def __init__(self, source: Any) -> None:
        super().__init__("the table")
        self._table = as_table(source)
        self.schema = self._table.schema
        for field in self.schema:
            check_depth(self.name, field)
            if not fits_parquet(field.type):
                raise InputError(
                    f'Column "{field.name}" holds {field.type}, which parquet cannot store. '
                    "Convert it, or leave it out."
                )

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for batch in self._table.select(columns).to_batches(BATCH_ROWS):
            for span in spans(row_bytes(batch), BATCH_BYTES):
                yield batch[span]


def as_table(source: Any) -> pa.Table:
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
