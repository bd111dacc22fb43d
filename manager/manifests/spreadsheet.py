"""Excel and OpenDocument workbooks. Cells become text, as in a CSV file."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from flowdc.errors import InputError
from flowdc.manager.manifests.content import is_url, no_urls
from flowdc.manager.manifests.grid import Row, find_grid
from flowdc.manager.manifests.sources import MAX_WHOLE_BYTES, Source, too_large
from flowdc.settings.manifest import ManifestOptions

MAX_CELLS = 100_000_000

_EXTENT = re.compile(rb'<dimension ref="\w+:([A-Z]+)([0-9]+)"')


class SpreadsheetPart:
    def __init__(self, source: Source, options: ManifestOptions) -> None:
        self.name = source.name
        content = io.BytesIO(source.read_whole())
        try:
            _check_size(self.name, content)
            sheets = _read_sheets(self.name, content, options.sheet)
        except (CalamineError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{self.name} is not a workbook that can be read ({error}). If it is an archive, "
                "unpack it; otherwise save it again as xlsx or CSV, without a password."
            ) from None
        title = _choose_sheet(self.name, sheets)
        grid = find_grid(self.name, sheets[title], options.header_row, whole=True)
        above = grid.header.line if grid.header else 0
        self._rows = grid.batch(grid.columns_of([r.cells for r in sheets[title] if r.line > above]))
        self.schema = grid.schema
        self.notes = [f'sheet "{title}"', *grid.notes]

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        yield self._rows


def _check_size(name: str, content: io.BytesIO) -> None:
    """A sheet is unpacked whole, with every empty cell up to its farthest value."""
    if not zipfile.is_zipfile(content):
        return
    with zipfile.ZipFile(content) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WHOLE_BYTES:
            raise too_large(name)
        for member in archive.namelist():
            if member.startswith("xl/worksheets/"):
                with archive.open(member) as sheet:
                    extent = _EXTENT.search(sheet.read(4096))
                if extent and _column_number(extent[1]) * int(extent[2]) > MAX_CELLS:
                    raise InputError(
                        f"{name} has a sheet of more than {MAX_CELLS:,} cells: it reaches to "
                        f"{extent[1].decode()}{int(extent[2])}. Save the table alone, or as CSV."
                    )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))


def _read_sheets(name: str, content: io.BytesIO, wanted: str | None) -> dict[str, list[Row]]:
    content.seek(0)
    book = CalamineWorkbook.from_filelike(content)
    if wanted is None:
        titles = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    elif not (titles := [t for t in book.sheet_names if t.casefold() == wanted.casefold()]):
        raise InputError(
            f'{name} has no sheet "{wanted}". Give --sheet one of: {", ".join(book.sheet_names)}.'
        )
    return {title: _rows(book.get_sheet_by_name(title)) for title in titles}


def _rows(sheet: CalamineSheet) -> list[Row]:
    table = [list(map(_text, cells)) for cells in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for cells in table[top + 1 : bottom + 1]:  # one label may stand beside several rows
            if left < len(cells) and any(map(is_url, cells)):
                cells[left] = table[top][left]
    return [Row(line, cells) for line, cells in enumerate(table, 1)]


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, bool):
        return str(value).upper()
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def _choose_sheet(name: str, sheets: dict[str, list[Row]]) -> str:
    """The sheet with the URLs. A sheet of notes may cite one."""
    counts = {
        title: sum(any(map(is_url, row.cells)) for row in rows) for title, rows in sheets.items()
    }
    titles = [title for title in counts if counts[title] > 1] or list(filter(counts.get, counts))
    if not titles:
        raise no_urls(name)
    if len(titles) > 1:
        raise InputError(
            f"{name} has URLs on several sheets: {', '.join(titles)}. Choose one with --sheet."
        )
    return titles[0]
