"""Splitting lines of delimited text into cells."""

import functools
import re
from collections.abc import Container
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from flowdc.manager.manifests.grid import Row

NO_DELIMITER = "\x1f"  # for a plain list: a character that no URL has
BACKSLASH = "\\"  # Spark and R write it before a quote inside quotes, where others double the quote

_R_MISSING = "NA"  # without quotes
_INSIDE = {'"': r'(?:[^"]++|"")*+', BACKSLASH: r'(?:[^"\\]++|\\(?s:.))*+'}


@dataclass(frozen=True)
class Split:
    rows: list[Row]
    rest: str = ""  # from the start of the row at which a quote stopped the splitting
    malformed: bool = False  # text follows that quote's end; otherwise it has no end yet


def split_plainly(text: str, delimiter: str, first_line: int = 1) -> Split:
    lines = text.split("\n")[:-1]
    return Split([Row(n, line.split(delimiter)) for n, line in enumerate(lines, first_line)])


def split_quoted(
    text: str,
    delimiter: str,
    first_line: int = 1,
    r_columns: Container[int] = (),
    escape: str = '"',
) -> Split:
    """As RFC 4180, but a quote inside an unquoted cell is text, and spaces may surround quotes.

    Both Python's and Arrow's readers let a stray quote swallow the lines that follow it.
    In `r_columns`, a bare NA is an empty cell. `escape` stands before a quote inside quotes.
    """
    cell_pattern = _cell_pattern(delimiter, escape)
    escaped = re.compile(rf'{re.escape(escape)}(["{re.escape(escape)}])')
    rows: list[Row] = []
    start, line = 0, first_line
    while start < len(text):
        end = text.index("\n", start) + 1
        if text.find('"', start, end) < 0 and not r_columns:
            cells = text[start : end - 1].split(delimiter)
        else:
            cells, end = [], start
            while end == start or text[end - 1] != "\n":
                if not (cell := cell_pattern.match(text, end)):
                    closed = re.compile(f' *"{_INSIDE[escape]}"').match(text, end)
                    return Split(rows, text[start:], malformed=bool(closed))
                bare = "" if cell[2] == _R_MISSING and len(cells) in r_columns else cell[2]
                cells.append(bare if cell[1] is None else escaped.sub(r"\1", cell[1]))
                end = cell.end()
        rows.append(Row(line, cells))
        line += text.count("\n", start, end)
        start = end
    return Split(rows)


def split_quickly(
    text: str, delimiter: str, width: int, *, quoted: bool, r_columns: Container[int], escape: str
) -> list[pa.Array] | None:
    """The columns by Arrow's reader, if each line is a whole row that it cannot misread."""
    if "\r" in text or text.startswith("\ufeff"):
        return None
    has_backslashes = quoted and escape == BACKSLASH
    if has_backslashes or (quoted and '"' in text):
        mark = f"\\x{ord(delimiter):02x}"
        cell = rf'(?:"(?:[^"\n]|"")*"| *(?:[^ "{mark}\n][^{mark}\n]*)?)'
        if has_backslashes:  # Arrow would drop any backslash, also outside quotes
            cell = rf'(?:"(?:[^"\\\n]|\\["\\])*"| *(?:[^ "\\{mark}\n][^\\{mark}\n]*)?)'
        regular = pc.match_substring_regex(text.encode(), rf"\A(?:{cell}[{mark}\n])*\z")
        if not regular.as_py():
            return None
    content = text.encode()
    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quoted and '"',
                escape_char=has_backslashes and BACKSLASH,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[_R_MISSING],
                strings_can_be_null=bool(r_columns),
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:  # a row of another width
        return None
    return [
        column.combine_chunks().fill_null("" if index in r_columns else _R_MISSING)
        for index, column in enumerate(table.columns)
    ]


@functools.cache
def _cell_pattern(delimiter: str, escape: str) -> re.Pattern[str]:
    mark = re.escape(delimiter)
    spaces = "" if delimiter == " " else " *"
    quoted = rf'{spaces}"({_INSIDE[escape]})"{spaces}'
    return re.compile(rf'(?:{quoted}|(?!{spaces}")([^{mark}\n]*))[{mark}\n]')
