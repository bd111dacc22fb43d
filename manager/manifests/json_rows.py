"""JSON Lines and JSON documents, as columns."""

import itertools
import json
import marshal
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import pyarrow as pa

from flowdc.errors import InputError
from flowdc.manager.manifests.grid import MAX_COLUMNS
from flowdc.manager.manifests.json_shapes import Record, Shape
from flowdc.manager.manifests.json_stream import MAX_DEPTH, not_json, parse_value, read_document
from flowdc.manager.manifests.reader import Reader
from flowdc.manager.manifests.reading import Form
from flowdc.manager.manifests.schemas import MAX_TYPE_DEPTH, fits_parquet, wider_type
from flowdc.manager.manifests.spool import Spool, SpooledList
from flowdc.manager.manifests.text import TextFile

JSON_START = re.compile(r'\s*(?:(?://|```).*\s*)?(?:\{\s*["}]|\[\s*(?:[{"\]]|\[\s*["\d]))')

# Every row gets every column, so keys that few rows have cost far more than their text.
MAX_RARE_KEYS = 1_000
_RARE = 20  # one row in so many has the key

_LINES_START = re.compile(r"\s*(?:(?://|```).*\s*)?\{[^\r\n]*\}[ \t]*[\r\n]\s*(?:[{`]|//)")
_LINES_NAME = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
_ONE_LINE = re.compile(r"\s*\{.*\}\s*")
_decode = msgspec.json.Decoder().decode
_BATCH_CELLS = 1 << 20
_BLOCK_BYTES = 2 << 20
_MAX_TYPE_LENGTH = 4_000  # objects whose keys keep changing are data, not a record type


class JsonReader(Reader):
    """Any row may bring a new key or type, so opening reads them all."""

    def __init__(self, file: TextFile, start: str, spool: Spool, form: Form) -> None:
        super().__init__(file.name)
        self._file = file
        self._spool = spool
        self._document: SpooledList | None = None
        self._left_out: list[str] = []
        # Only the name tells one line of JSON Lines from a document.
        is_one_line = _LINES_NAME.search(self.name) and _ONE_LINE.fullmatch(start)
        if not (_LINES_START.match(start) or is_one_line):
            shape = Shape(self.name, read_document(file, spool), literal=bool(form.literal))
            self._document = _spooled(shape.rows, spool)
            self._left_out = shape.notices
        types: dict[str, pa.DataType] = {}
        for records in self._records():
            keys = dict.fromkeys(itertools.chain.from_iterable(records))
            self._check_keys(len(types.keys() | keys), len(keys), records)
            for key in keys:
                values = [record[key] for record in records if key in record]
                types[key] = self._widened(types.get(key, pa.null()), key, values)
        self.schema = pa.schema(
            {key: kind if fits_parquet(kind) else pa.string() for key, kind in types.items()}
        )

    @property
    def form(self) -> Form:
        return Form(encoding=self._file.encoding)

    @property
    def notes(self) -> list[str]:
        return ["JSON Lines" if self._document is None else "JSON"]

    @property
    def notices(self) -> list[str]:
        return self._file.notices + self._left_out

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        types = {name: self.schema.field(name).type for name in columns}
        step = max(1, _BATCH_CELLS // max(1, len(columns)))
        for records in self._records() if columns else ():
            for start in range(0, len(records), step):
                rows = records[start : start + step]
                yield pa.record_batch(
                    {
                        name: _array([r.get(name) for r in rows], kind)
                        for name, kind in types.items()
                    }
                )

    def _records(self) -> Iterator[list[Record]]:
        if self._document is not None:
            yield from self._document.blocks()
            return
        first_line = 1
        for block in self._file.blocks():
            records = []
            for number, line in enumerate(block.split("\n"), first_line):
                if (line := line.strip()) and not line.startswith("//"):
                    if not isinstance(record := _parse(self.name, line, number), dict):
                        raise InputError(
                            f"{self.name}, line {number:,} is not a JSON object, unlike the "
                            "lines above it. Correct or remove it."
                        )
                    records.append(record)
            first_line = number
            yield records

    def _check_keys(self, in_file: int, in_records: int, records: list[Record]) -> None:
        are_rare = in_records > MAX_RARE_KEYS and (
            _RARE * sum(map(len, records)) < in_records * len(records)
        )
        if in_file > MAX_COLUMNS or are_rare:
            limit = f"{MAX_COLUMNS:,} different keys"
            if in_file <= MAX_COLUMNS:
                limit = f"{MAX_RARE_KEYS:,} keys that few of its rows have"
            raise InputError(
                f"{self.name} has more than {limit}, which is the limit. Give each row the same "
                "keys, and put those that vary in an object."
            )

    def _widened(self, known: pa.DataType, key: str, values: list[Any]) -> pa.DataType:
        """A type for these values too. Where there is none, the column holds text."""
        kinds = set(map(type, values)) - {type(None)}
        depth = _depth(values) if kinds & {list, dict} else 0
        if depth > MAX_DEPTH:
            raise InputError(
                f'"{key[:60]}" in {self.name} is nested more than {MAX_DEPTH} levels deep, which '
                "is the limit. Leave it out."
            )
        mixed = len(kinds) > 1 and kinds != {int, float}
        if known == pa.string() or mixed or depth > MAX_TYPE_DEPTH:
            return pa.string()
        try:
            wider = wider_type(known, pa.array(values).type)
        except (pa.ArrowException, OverflowError):
            return pa.string()
        return pa.string() if wider is None or len(str(wider)) > _MAX_TYPE_LENGTH else wider


def _parse(name: str, text: str, line: int) -> Any:
    try:
        return _decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        pass  # the slower parser takes more, such as NaN
    try:
        value, end = parse_value(text)
    except (ValueError, RecursionError) as error:
        raise not_json(name, line, error) from None
    if end < len(text):
        raise not_json(name, line, "Extra data")
    return value


def _spooled(records: Iterable[Record], spool: Spool) -> SpooledList:
    spooled = SpooledList(spool)
    block: list[Record] = []
    size = 0
    for record in records:
        block.append(record)
        if (size := size + 64 + len(marshal.dumps(record, 2))) > _BLOCK_BYTES:
            spooled.extend(block)
            block, size = [], 0
    spooled.extend(block)
    return spooled


def _depth(values: list[Any]) -> int:
    for depth in range(MAX_DEPTH + 1):
        holders = [v.values() if type(v) is dict else v for v in values if type(v) in (list, dict)]
        if not holders:
            return depth
        values = list(itertools.chain.from_iterable(holders))
    return MAX_DEPTH + 1


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        values = [None if value != value else value for value in values]  # pandas' NaN for a gap
        # Stored datasets have json's spelling, with its spaces and NaN, and --update compares it.
        values = [
            value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)
            for value in values
        ]
    return pa.array(values, kind)
