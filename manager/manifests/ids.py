"""Values by which rows are matched, in one spelling whatever file they came from."""

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError


def id_texts(ids: pa.ChunkedArray, name: str, *, are_numbers: bool = False) -> pa.ChunkedArray:
    """So that the 7 of a parquet file matches the 7 or 7.0 of a CSV file, or of pandas' floats.

    If the ids that they are compared with `are_numbers`, so does 007.
    """
    if pa.types.is_binary(ids.type) or pa.types.is_fixed_size_binary(ids.type):
        return pa.chunked_array([[value and value.hex() for value in ids.to_pylist()]], pa.string())
    if pa.types.is_floating(ids.type):  # Arrow would write 1e+15 as that
        values = [None if value != value else value for value in ids.to_pylist()]
        ids = pa.chunked_array([[None if v is None else repr(v) for v in values]], pa.string())
    try:
        texts = ids.cast(pa.string())
    except pa.ArrowException:
        raise InputError(
            f'Column "{name}" holds {ids.type}. Match rows by a column of text or numbers.'
        ) from None
    if pa.types.is_integer(ids.type):
        return texts
    texts = pc.replace_substring_regex(texts, r"^(-?[0-9]+)\.0+$", r"\1")
    return pc.replace_substring_regex(texts, r"^0+([0-9]+)$", r"\1") if are_numbers else texts
