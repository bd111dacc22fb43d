"""A column's cells as Python values, also those that Python has no exact form for."""

from typing import Any

import pyarrow as pa


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    values: list[Any]
    try:
        values = column.to_pylist()
    except UnicodeDecodeError:
        texts = column.cast(pa.binary()).to_pylist()
        values = [None if text is None else text.decode(errors="replace") for text in texts]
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
