"""Tables and lists that have no URLs to tell their layout by: scores, ids, DataComp's subsets."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.errors import InputError
from flowdc.manager.manifests.files import Files, as_input_error
from flowdc.manager.manifests.finding import find_sources
from flowdc.manager.manifests.formats import WORKBOOKS
from flowdc.manager.manifests.grid import Grid, Row, distinct_names
from flowdc.manager.manifests.json_rows import JSON_START, JsonReader
from flowdc.manager.manifests.parquet import PARQUET_MARK, ParquetReader
from flowdc.manager.manifests.reader import Reader
from flowdc.manager.manifests.reading import Form
from flowdc.manager.manifests.roles import match_name
from flowdc.manager.manifests.sizes import BATCH_ROWS
from flowdc.manager.manifests.sources import Source
from flowdc.manager.manifests.splitting import split_quickly, split_quoted
from flowdc.manager.manifests.spool import Spool
from flowdc.manager.manifests.spreadsheet import read_sheets
from flowdc.manager.manifests.tables import TableReader, as_table
from flowdc.manager.manifests.text import MAX_ROW_LENGTH, TextFile, too_long

_DELIMITERS = "\t,;|"
_MAX_TITLE_LINES = 50
_DECIMAL_COMMA = r"^([+-]?[0-9]+),([0-9]+(?:[eE][+-]?[0-9]+)?)$"


def open_table(source: Any, column: str) -> Files:
    """`source` is as a manifest's, or an .npy file.

    The header is the first line that names `column`. Text without such a line is a list of its
    values, one on each line.
    """
    if not isinstance(source, str | os.PathLike):
        return Files([TableReader(source)], [])
    with as_input_error(name := os.fspath(source)):
        sources, spool = find_sources(name), Spool()
        return Files([_open(file, column, spool) for file in sources], sources)


@contextlib.contextmanager
def saved_lists(options: Mapping[str, Any], *names: str) -> Iterator[dict[str, Any]]:
    """`options`, in which each of `names` maps columns to files, where it had values in memory."""
    with tempfile.TemporaryDirectory(prefix="flowdc-lists-") as folder:
        paths = (os.path.join(folder, f"list-{number}.parquet") for number in itertools.count(1))

        def saved(column: str, values: Any) -> object:
            if isinstance(values, str | os.PathLike):
                return values
            try:
                if not hasattr(values, "columns"):
                    values = pa.table(
                        {column: sorted(values) if isinstance(values, Set) else values}
                    )
            except (TypeError, ValueError) as error:
                raise InputError(
                    f'The values for "{column}" are no list of one type: {error}'
                ) from None
            pq.write_table(as_table(values), path := next(paths))
            return path

        mappings = {name: options[name] for name in names if isinstance(options.get(name), Mapping)}
        yield dict(options) | {
            name: {column: saved(column, values) for column, values in given.items()}
            for name, given in mappings.items()
        }


def _open(source: Source, column: str, spool: Spool) -> Reader:
    with source.open() as file:
        start = file.read(8)
    if start.startswith(PARQUET_MARK):
        return ParquetReader(source)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return _ArrayReader(source, column)
    if start.startswith(WORKBOOKS):
        return _SheetReader(source, column, spool)
    with contextlib.closing((text := TextFile(source, None)).blocks()) as blocks:
        first = next(blocks, "")
    if JSON_START.match(first):
        return JsonReader(text, first, spool, Form())
    for number, line in enumerate(first.split("\n", _MAX_TITLE_LINES)[:-1], 1):
        splits = {mark: split_quoted(f"{line}\n", mark, number).rows for mark in _DELIMITERS}
        for mark in sorted(_DELIMITERS, key=line.count, reverse=True):
            if grid := _grid_under(splits[mark], column):
                return (
                    _TextReader(text, grid, mark) if grid.width > 1 else _ListReader(text, column)
                )
    return _ListReader(text, column)


def _grid_under(rows: list[Row], column: str) -> Grid | None:
    for row in rows:
        titles = [" ".join(cell.split()) for cell in row.cells]
        if name := match_name(column, titles):
            unnamed = {place for place, title in enumerate(titles) if not title}  # pandas' index
            return Grid(row, distinct_names(titles, unnamed), titles.index(name))
    return None


class _ListReader(Reader):
    def __init__(self, file: TextFile, column: str) -> None:
        super().__init__(file.name)
        self._file, self._column, self.schema = file, column, pa.schema({column: pa.string()})

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for block in self._file.blocks():
            lines = pc.utf8_trim_whitespace(pc.split_pattern([block], "\n").flatten())
            values = pc.replace_substring_regex(lines, '^"(.*)"$', r"\1") if '"' in block else lines
            is_header = pc.equal(pc.utf8_lower(values), self._column.lower())
            is_value = pc.and_not(pc.not_equal(values, ""), is_header)
            yield pa.record_batch({self._column: values.filter(is_value)})


class _TextReader(Reader):
    grid: Grid

    def __init__(self, file: TextFile, grid: Grid, delimiter: str) -> None:
        super().__init__(file.name)
        self._file, self.grid, self._delimiter, self.schema = file, grid, delimiter, grid.schema

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for batch in self._cells():
            if self._delimiter == ";":  # as spreadsheets write where the comma marks decimals
                cells = [pc.replace_substring_regex(c, _DECIMAL_COMMA, r"\1.\2") for c in batch]
                batch = pa.record_batch(cells, batch.schema)
            yield batch

    def _cells(self) -> Iterator[pa.RecordBatch]:
        grid, mark, rest, line = self.grid, self._delimiter, "", self.grid.header_row + 1
        for number, block in enumerate(self._file.blocks()):
            text = rest + (block if number else block.split("\n", grid.header_row)[-1])
            arrays = split_quickly(text, mark, grid.width, quoted=True, r_columns=(), escape='"')
            if arrays:
                rest, line = "", line + text.count("\n")
                yield grid.batch(arrays)
                continue
            split = split_quoted(text, mark, line)
            rest, line = split.rest, line + text.count("\n") - split.rest.count("\n")
            wide = [row.line for row in split.rows if any(map(str.strip, row.cells[grid.width :]))]
            if wide or split.malformed:
                raise self._malformed([*wide, line][0])
            if len(rest) > MAX_ROW_LENGTH:
                raise too_long(self.name, line)
            yield from grid.batches([row.cells for row in split.rows])
        if rest:
            raise self._malformed(line)

    def _malformed(self, line: int) -> InputError:
        return InputError(
            f"{self.name}, line {line:,} has a stray quote, or more values than the header has "
            'names. Put quotes around a value that holds the delimiter, and write a quote as "".'
        )


class _SheetReader(Reader):
    """The sheet that names the column, or else a list in the first sheet's first column."""

    grid: Grid

    def __init__(self, source: Source, column: str, spool: Spool) -> None:
        super().__init__(source.name)
        sheets = list(read_sheets(source, None, spool).values())
        tops = ([Row(*row) for row in itertools.islice(rows, _MAX_TITLE_LINES)] for rows in sheets)
        named = ((rows, _grid_under(top, column)) for rows, top in zip(sheets, tops, strict=True))
        listed = sheets[0], Grid(None, [column], 0)
        self._rows, self.grid = next(((rows, grid) for rows, grid in named if grid), listed)
        self.schema = self.grid.schema

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for block in self._rows.blocks():
            rows = [cells for line, cells in block if line > self.grid.header_row]
            yield from self.grid.batches(rows)


class _ArrayReader(Reader):
    def __init__(self, source: Source, column: str) -> None:
        super().__init__(source.name)
        self._source, self._column = source, column
        self.schema = next(self.batches([]), pa.record_batch({column: pa.nulls(0)})).schema

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self._source.open() as file:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            form = np.lib.format
            read_header = (
                form.read_array_header_1_0 if is_first_version else form.read_array_header_2_0
            )
            shape, _, kind = read_header(file)
            is_pairs = (
                bool(kind.names) and [kind[n].str[1:] for n in kind.names or ()] == ["u8"] * 2
            )
            if np.prod(shape[1:]) != 1 or not (is_pairs or kind.kind in "iufSU"):
                raise InputError(
                    f"{self.name} holds {kind} in the shape {shape}. Save one row of numbers or "
                    "texts, as with numpy.save(file, values.astype(str)). A pickle is never read."
                )
            for start in range(0, count := int(np.prod(shape)), BATCH_ROWS):
                size = min(BATCH_ROWS, count - start) * kind.itemsize
                if len(content := file.read(size)) < size:
                    raise EOFError("its values end early")
                values = np.frombuffer(content, kind)
                if is_pairs:  # DataComp's uids: 32 hex digits, as two numbers
                    digits = values.astype(">u8,>u8").tobytes().hex().encode()
                    values = np.frombuffer(digits, "S32")
                array = pa.array(values.astype(values.dtype.newbyteorder("=")))
                is_text = values.dtype.kind == "S"
                yield pa.record_batch({self._column: array.cast(pa.string()) if is_text else array})
