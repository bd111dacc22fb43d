"""Excel and OpenDocument workbooks. Cells become text, as in a CSV file."""

import contextlib
import marshal
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.manager.manifests.content import UrlTest, is_path, is_url, is_web_url, no_rows, no_urls
from flowdc.manager.manifests.grid import Grid, Row, find_grid
from flowdc.manager.manifests.reader import Reader
from flowdc.manager.manifests.reading import Form
from flowdc.manager.manifests.sources import Source
from flowdc.manager.manifests.spool import Spool, SpooledList
from flowdc.text import format_bytes

MAX_SHEET_BYTES = 800_000_000

_SAMPLE_ROWS = 1_000
_SAMPLE_CELLS = 1_000_000
_SCRIPT = Path(__file__).with_name("workbook_process.py")


class SpreadsheetReader(Reader):
    grid: Grid

    def __init__(self, source: Source, form: Form, spool: Spool) -> None:
        super().__init__(source.name)
        sheets = read_sheets(source, form.sheet, spool)
        tests: list[UrlTest] = [is_web_url] if form.literal else [is_url, is_path]
        self._title, test = _choose_sheet(self.name, sheets, tests)
        self._rows = sheets[self._title]
        rows = (Row(*row) for row in self._rows)
        self.grid = find_grid(self.name, _telling_rows(rows, test), form, test, whole=True)
        self.schema = self.grid.schema

    @property
    def form(self) -> Form:
        return Form(header_row=self.grid.header_row, sheet=self._title)

    @property
    def notes(self) -> list[str]:
        return [f'sheet "{self._title}"', *self.grid.notes]

    @property
    def notices(self) -> list[str]:
        return self.grid.notices(self.name)

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        grid = self.grid
        above = grid.last_above.line if grid.last_above else 0
        for block in self._rows.blocks():
            yield from grid.batches([cells for line, cells in block if line > above])


def _telling_rows(rows: Iterator[Row], is_url: UrlTest) -> list[Row]:
    """The first rows, and each later one that is the first with a value or a URL in some column."""
    sample: list[Row] = []
    seen: set[tuple[int, bool]] = set()
    for row in rows:
        uses = {(index, is_url(cell)) for index, cell in enumerate(row.cells) if cell.strip()}
        if len(sample) < min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(row.cells)) or uses - seen:
            sample.append(row)
            seen |= uses
    return sample


def read_sheets(source: Source, wanted: str | None, spool: Spool) -> dict[str, SpooledList]:
    sheets: dict[str, SpooledList] = {}
    with contextlib.closing(_messages(source, wanted)) as messages:
        for kind, content in messages:
            if kind == "sheet":
                rows = sheets[content] = SpooledList(spool)
            elif kind == "rows":
                rows.extend(content)
            elif kind == "titles":
                raise InputError(
                    f'{source.name} has no sheet "{wanted}". '
                    f"Give --sheet one of: {', '.join(content)}."
                )
            else:
                raise _unreadable(source.name, content)
    return sheets


def _messages(source: Source, wanted: str | None) -> Generator[Any, None, None]:
    command = [
        sys.executable,
        "-P",
        str(_SCRIPT),
        str(MAX_SHEET_BYTES),
        *([wanted] if wanted else []),
    ]
    with tempfile.TemporaryFile() as workbook:
        with source.open_unpacked() as file:
            shutil.copyfileobj(file, workbook)
        workbook.seek(0)
        with subprocess.Popen(
            command,
            stdin=workbook,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"},
        ) as process:
            assert process.stdout is not None
            while size := int.from_bytes(process.stdout.read(4)):
                if len(message := process.stdout.read(size)) == size:
                    yield marshal.loads(message)
    if process.returncode < 0:
        raise InputError(
            f"{source.name} has a sheet that takes more than {format_bytes(MAX_SHEET_BYTES)} "
            "unpacked, with every empty cell up to its farthest value. Look for a stray value "
            "(Ctrl+End), or save the table as CSV."
        )
    if process.returncode:
        raise _unreadable(source.name, "its reader failed")


def _unreadable(name: str, why: str) -> InputError:
    return InputError(
        f"{name} cannot be read as a workbook ({why[:200]}). Save it again as xlsx or CSV, "
        "without a password and without stray values far from the table."
    )


def _choose_sheet(
    name: str, sheets: dict[str, SpooledList], tests: list[UrlTest]
) -> tuple[str, UrlTest]:
    """The sheet with the URLs, by the first test that finds any. A sheet of notes may cite one."""
    for test in tests:
        counts = {key: sum(any(map(test, row)) for _, row in rows) for key, rows in sheets.items()}
        titles = [key for key in counts if counts[key] > 1] or list(filter(counts.get, counts))
        if len(titles) > 1:
            raise InputError(
                f"{name} has URLs on several sheets: {', '.join(titles)}. Choose one with --sheet."
            )
        if titles:
            return titles[0], test
    if all(len(rows) <= 1 for rows in sheets.values()):
        raise no_rows(name)
    raise no_urls(name, (cell for rows in sheets.values() for _, row in rows for cell in row))
