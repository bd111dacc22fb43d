"""CSV, TSV and plain lists of URLs. Every value stays text, so an id such as 007 stays as typed."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.manager.manifests.content import WEB, is_path, is_url, is_web_url, no_rows, no_urls
from flowdc.manager.manifests.delimiters import (
    DELIMITER_NAMES,
    best_reading,
    find_delimiter,
    named_delimiter,
)
from flowdc.manager.manifests.grid import Grid, Row, find_grid
from flowdc.manager.manifests.reader import Reader
from flowdc.manager.manifests.reading import Form
from flowdc.manager.manifests.splitting import (
    BACKSLASH,
    NO_DELIMITER,
    Split,
    split_plainly,
    split_quickly,
    split_quoted,
)
from flowdc.manager.manifests.text import MAX_ROW_LENGTH, TextFile, too_long

_SAMPLE = r"(?:{}).*\n(?:.*\n){{0,300}}"  # the sample ends with this
_URL_LINES = re.compile(r"(?i)\s*(?:(?>https?://\S*/)[^\s,;|]*+[\s,;|]*+)+")
_CAUSE_LENGTH = 100_000  # of the start that is searched for why a file has no URLs
_COMMENT = re.compile(r"^#(?: .*|https?://.*)?$", re.MULTILINE)


class DelimitedReader(Reader):
    """The first block in which a quote starts a cell settles whether quotes are plain text."""

    grid: Grid

    def __init__(self, file: TextFile, form: Form, *, takes_paths: bool) -> None:
        super().__init__(file.name)
        self._file = file
        self._quoting_given = form.quoting is not None
        self._quoted = form.quoting == "csv" if form.quoting else None
        with contextlib.closing(file.blocks()) as blocks:
            start = "".join(itertools.islice(blocks, 2))
        self._escape, self._is_literal = '"', form.literal
        self._is_url = is_web_url if form.literal else is_url
        schemes = "(?i:https?)://" if form.literal else rf"{WEB}|(?i:s3://|file:/)"
        if not (match := re.search(_SAMPLE.format(schemes), start)):
            cells = re.split(r'[\s,;|"]+', start[:_CAUSE_LENGTH])
            lines = len(start[:_CAUSE_LENGTH].strip().split("\n"))
            if not takes_paths or 2 * sum(map(is_path, cells)) < lines:
                is_header = lines == 1 and not re.search(r"://|\.\w+/", start)
                raise no_rows(self.name) if is_header else no_urls(self.name, cells)
            self._is_url, match = is_path, re.search(_SAMPLE.format(""), start)
        sample = start[: match.end() if match else None]
        if form.delimiter:
            self._delimiter = named_delimiter(form.delimiter)
        else:
            self._delimiter = find_delimiter(self.name, _COMMENT.sub("", sample), self._is_url)
        rows = best_reading(self._without_comments(sample), self._delimiter, self._is_url)
        self.grid = find_grid(self.name, rows, form, self._is_url, whole=sample == start)
        self.schema = self.grid.schema
        header = self.grid.last_above
        self._lines_above = header.line + "".join(header.cells).count("\n") if header else 0
        self._r_columns = set(range(self.grid.width)) - {self.grid.url_index}
        if form.literal or not self._quotes_every_text(sample, rows):
            self._r_columns.clear()

    @property
    def form(self) -> Form:
        return Form(
            encoding=self._file.encoding,
            delimiter=self._delimiter,
            quoting=None if self._quoted is None else "csv" if self._quoted else "none",
            header_row=self.grid.header_row,
        )

    @property
    def notes(self) -> list[str]:
        name = DELIMITER_NAMES.get(self._delimiter, self._delimiter)
        notes = ["a list of URLs" if self._delimiter == NO_DELIMITER else f"{name}-separated text"]
        if self._file.encoding not in (None, "utf-8"):
            notes.append(str(self._file.encoding))
        notes += ["backslashes before quotes"] * (self._escape == BACKSLASH)
        return notes + self.grid.notes + ["quotes kept as text"] * (self._quoted is False)

    @property
    def notices(self) -> list[str]:
        return self._file.notices + self.grid.notices(self.name)

    @property
    def ends_mid_line(self) -> bool:
        return self._file.ends_mid_line

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        rest, line = "", 1
        for block, following in itertools.pairwise(itertools.chain(self._file.blocks(), [""])):
            if line <= self._lines_above:
                *above, block = block.split("\n", self._lines_above + 1 - line)
                line += len(above)
            text = rest + self._without_comments(block)
            batches, rest = self._rows(text, line, last=not following)
            line += text.count("\n") - rest.count("\n")
            if len(rest) > MAX_ROW_LENGTH:
                raise too_long(self.name, line)
            yield from batches

    def _rows(self, text: str, line: int, *, last: bool) -> tuple[Iterable[pa.RecordBatch], str]:
        """The whole rows in `text`, and the start of a row that goes on."""
        if self._quoted is None and '"' in text and self._quoted_cell().search(text):
            self._quoted = self._is_quoted(text, last=last) or self._has_backslashes(
                text, last=last
            )
        quoted, escape = bool(self._quoted), self._escape
        delimiter, r_columns = self._delimiter, self._r_columns if quoted else ()
        arrays = split_quickly(
            text, delimiter, self.grid.width, quoted=quoted, r_columns=r_columns, escape=escape
        )
        if arrays:
            return [self.grid.batch(arrays)], ""
        if quoted:
            split = split_quoted(text, delimiter, line, r_columns, escape)
        else:
            split = split_plainly(text, delimiter, line)
        stray = self._stray_quote(text, line, split, last=last)
        wide = next(filter(self._is_too_wide, split.rows), None)
        if (stray or wide) and quoted and self._has_backslashes(text, last=last):
            self._escape = BACKSLASH
            return self._rows(text, line, last=last)
        if stray:
            raise InputError(
                f"{self.name}, line {stray:,}: a quote opens a value and does not end with it. "
                'Correct the line (write a quote inside quotes as ""), or pass --quoting none if '
                "the file's quotes are plain text."
            )
        if wide:
            raise InputError(
                f"{self.name}, line {wide.line:,} has {len(wide.cells):,} values instead of "
                f"{self.grid.width:,}. Put quotes around a value that holds the "
                "delimiter, or set the layout with --delimiter, --quoting or --header-row."
            )
        return self.grid.batches([row.cells for row in split.rows]), split.rest

    def _has_backslashes(self, text: str, *, last: bool) -> bool:
        """A value may end in a backslash, so this is asked only where doubled quotes do not fit."""
        if self._is_literal or self._escape == BACKSLASH or '\\"' not in text:
            return False
        split = split_quoted(text, self._delimiter, escape=BACKSLASH)
        is_regular = not any(map(self._is_too_wide, split.rows))
        return is_regular and self._stray_quote(text, 1, split, last=last) is None

    def _quotes_every_text(self, sample: str, rows: list[Row]) -> bool:
        """As R does, for which a bare NA is then a missing value and not a text."""
        header = self.grid.header
        if header and not sample.split("\n")[header.line - 1].startswith('"'):
            return False
        cells = (cell for row in rows for cell in row.cells[self.grid.url_index :][:1])
        urls = set(filter(self._is_url, cells))
        return bool(urls) and all(f'"{url}"' in sample for url in urls if '"' not in url)

    def _is_quoted(self, text: str, *, last: bool) -> bool:
        plain = split_plainly(text, self._delimiter).rows
        cells = [cell.strip() for row in plain for cell in row.cells if '"' in cell]
        has_quoted_url = any(self._is_url(cell[1:]) for cell in cells if cell[0] == '"')
        if has_quoted_url or any(map(self._is_too_wide, plain)):
            return True
        split = split_quoted(text, self._delimiter)
        if self._stray_quote(text, 1, split, last=last) is not None:
            return False
        if self._delimiter != "\t" or len(split.rows) != len(plain):
            return True
        # Both readings fit. A program that quotes does so where it must, and only there.
        return all(cell[0] == '"' and re.search('[",\t]', cell[1:-1]) for cell in cells)

    def _stray_quote(self, text: str, first_line: int, split: Split, *, last: bool) -> int | None:
        """The line of a quote that is malformed, or that would merge rows with URLs into one."""
        lines = text.split("\n")[:-1]
        starts = [row.line - first_line for row in split.rows]
        starts.append(len(lines) - split.rest.count("\n"))
        rows = [*(row.cells for row in split.rows), split.rest.split('"')]
        for cells, (start, end) in zip(
            rows, itertools.pairwise([*starts, len(lines)]), strict=True
        ):
            merges = end > start + 1 and sum(map(self._is_whole_row, lines[start:end])) > 1
            if merges and not self._quoting_given and not _breaks_between_urls(cells):
                return first_line + start
        return first_line + starts[-1] if split.malformed or (split.rest and last) else None

    def _is_whole_row(self, line: str) -> bool:
        cells = line.split(self._delimiter)
        return len(cells) == self.grid.width and self._is_url(cells[self.grid.url_index])

    def _is_too_wide(self, row: Row) -> bool:
        return len(row.cells) > self.grid.width and any(
            map(str.strip, row.cells[self.grid.width :])
        )

    def _quoted_cell(self) -> re.Pattern[str]:
        return re.compile(rf'(?:^|{re.escape(self._delimiter)}) *"', re.MULTILINE)

    def _without_comments(self, text: str) -> str:
        """Only a list has comments: in a table, such a line may start with a caption."""
        return _COMMENT.sub("", text) if self._delimiter == NO_DELIMITER and "#" in text else text


def _breaks_between_urls(cells: list[str]) -> bool:
    return all(_URL_LINES.fullmatch(cell) for cell in cells if "\n" in cell)
