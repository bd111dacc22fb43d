"""JSON Lines, which are streamed, and JSON documents, which are read whole."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import orjson
import pyarrow as pa

from flowdc.errors import InputError
from flowdc.manager.manifests.content import is_url, no_urls
from flowdc.manager.manifests.grid import MAX_COLUMNS
from flowdc.manager.manifests.schemas import fits_parquet, wider_type
from flowdc.manager.manifests.sources import MAX_WHOLE_BYTES, too_large
from flowdc.manager.manifests.text import TextFile

Record = dict[str, Any]

JSON_START = re.compile(r'\s*(?:(?://|```).*\s*)?(?:\{\s*["}]|\[\s*(?:[{"\]]|\[\s*["\d]))')

_LINES_START = re.compile(r"\s*(?:(?://|```).*\s*)?\{[^\r\n]*\}[ \t]*[\r\n]\s*(?:[{`]|//)")
_LONG_INTEGER = re.compile(r"[:,\[] ?-?[0-9]{19}")  # orjson would round it to a float
_BATCH_ROWS = 1 << 15
_MAX_TYPE_LENGTH = 4_000  # objects whose keys keep changing are data, not a record type


class JsonPart:
    """Any row may bring a new key or type, so opening reads them all."""

    def __init__(self, file: TextFile, start: str) -> None:
        self.name = file.name
        self._file = file
        self._document = None if _LINES_START.match(start) else _read_document(file)
        self.notes = ["JSON Lines" if self._document is None else "JSON"]
        types: dict[str, pa.DataType] = {}
        for records in self._records():
            keys = dict.fromkeys(itertools.chain.from_iterable(records))
            if len(types.keys() | keys) > MAX_COLUMNS:
                raise InputError(
                    f"{self.name} has more than {MAX_COLUMNS:,} different keys. "
                    "Give each row as an object with the same keys."
                )
            for key in keys:
                if (known := types.get(key, pa.null())) != pa.string():
                    types[key] = _widened(known, [record.get(key) for record in records])
        self.schema = pa.schema(
            {key: kind if fits_parquet(kind) else pa.string() for key, kind in types.items()}
        )

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for records in self._records():
            yield pa.record_batch(
                {
                    name: _array([row.get(name) for row in records], self.schema.field(name).type)
                    for name in columns
                }
            )

    def _records(self) -> Iterator[list[Record]]:
        if self._document is not None:
            for start in range(0, len(self._document), _BATCH_ROWS):
                yield self._document[start : start + _BATCH_ROWS]
            return
        first_line = 1
        for block in self._file.blocks():
            exact = bool(_LONG_INTEGER.search(block))
            records = []
            for number, line in enumerate(block.split("\n"), first_line):
                if (line := line.strip()) and not line.startswith("//"):
                    if not isinstance(record := _parse(self.name, line, number, exact), dict):
                        raise InputError(
                            f"{self.name}, line {number:,} is not a JSON object, unlike the "
                            "lines above it. Correct or remove it."
                        )
                    records.append(record)
            first_line = number
            yield records


def _parse(name: str, text: str, line: int, exact: bool) -> Any:
    """The standard library's parser is slower, but takes NaN and half of a surrogate pair."""
    if not exact:
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            pass
    try:
        value = json.loads(text, strict=False)
        if re.search(r"\\u[dD][89a-fA-F]", text):
            whole = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
            return json.loads(whole.decode("utf-16", "replace"))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name}, line {line + getattr(error, 'lineno', 1) - 1:,} is not valid JSON: "
            f"{getattr(error, 'msg', error)}. Correct or remove it."
        ) from None
    return value


def _read_document(file: TextFile) -> list[Record]:
    pieces, length = [], 0
    for piece in file.pieces():
        pieces.append(piece)
        if (length := length + len(piece)) > MAX_WHOLE_BYTES:
            raise too_large(file.name)
    text = re.sub(r"\A\s*(?://|```).*", "", "".join(pieces)).rstrip().removesuffix("```")
    del pieces
    document = _parse(file.name, text, 1, bool(_LONG_INTEGER.search(text)))
    rows = _rows_of(file.name, document) if isinstance(document, dict) else document
    return list(map(_as_record, rows))


def _rows_of(name: str, document: Record) -> list[Any]:
    """The rows in an object: one list of them, columns side by side, or one for each key."""
    values = list(document.values())
    lists = [key for key, value in document.items() if isinstance(value, list)]
    with_urls = [key for key in lists if any(map(_has_url, document[key]))]
    if len(lists) == len(values) > 1 and _are_columns(values, with_urls):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if "data" in with_urls and isinstance(names := document.get("columns"), list):  # from pandas
        with contextlib.suppress(TypeError, ValueError):
            return [dict(zip(map(str, names), row, strict=True)) for row in document["data"]]
    with_urls = [key for key in with_urls if key != "licenses"]  # as in COCO
    if len(with_urls) > 1:
        raise InputError(
            f"{name} has URLs in several lists: {', '.join(with_urls[:10])}. "
            "Save the rows that you want as one list."
        )
    if with_urls:
        return list(document[with_urls[0]])
    if not any(map(_has_url, values)):
        raise no_urls(name)
    if all(isinstance(value, dict) for value in values):
        if all(map(str.isdigit, values[0])):  # from pandas: each column maps row numbers to values
            return [{key: document[key].get(row) for key in document} for row in values[0]]
        return [{"json_key": key, **value} for key, value in document.items()]
    if "url" not in map(str.lower, document) and 2 * sum(map(_has_url, values)) > len(values):
        return [{"json_key": key, "url": value} for key, value in document.items()]
    return [document]


def _are_columns(lists: list[list[Any]], with_urls: list[str]) -> bool:
    """Lists of URLs alone, such as `train` and `test`, are not the columns of one table."""
    flat = not any(
        isinstance(cell, dict | list) and _has_url(cell) for cells in lists for cell in cells[:1]
    )
    return flat and len(with_urls) < len(lists) and len(set(map(len, lists))) == 1


def _has_url(value: Any) -> bool:
    return any(isinstance(cell, str) and is_url(cell) for cell in _as_record(value).values())


def _as_record(row: Any) -> Record:
    if isinstance(row, list):
        return {f"column_{number}": cell for number, cell in enumerate(row, 1)}
    return row if isinstance(row, dict) else {"url": row}


def _widened(known: pa.DataType, values: list[Any]) -> pa.DataType:
    """A type for these values too. Where there is none, the column holds text."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and kinds != {int, float}:
        return pa.string()
    try:
        wider = wider_type(known, pa.array(values).type)
    except (pa.ArrowException, OverflowError):
        return pa.string()
    return pa.string() if wider is None or len(str(wider)) > _MAX_TYPE_LENGTH else wider


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        values = [
            value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)
            for value in values
        ]
    return pa.array(values, kind)
