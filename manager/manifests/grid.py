"""From rows of text cells, in a delimited file or a sheet, to named columns."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.manager.manifests.content import UrlTest, no_urls
from flowdc.manager.manifests.reading import Form

MAX_COLUMNS = 10_000

_BATCH_CELLS = 1 << 22
_MAX_TITLE_ROWS = 50
_URL_WORD = re.compile(r"ur[li]s?(?![a-z])|link|href|src", re.IGNORECASE)
_ITEM_WORD = re.compile(r"image|img|photo|pic|file|media|video|audio|identifier", re.IGNORECASE)
_COMMENT_MARK = re.compile(r"\s*(?:#+|%|//)\s*(?=\w*$)")
_FAILED_URL = re.compile(
    r"://|^www\.|^data:|^/|\w\.\w+/|\.(jpe?g|png|gif|webp)$|^#?(unknown|missing|n/?a|nan|null|none|-)$",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int  # where it starts, from 1
    cells: list[str]


@dataclass(frozen=True)
class Grid:
    header: Row | None
    names: list[str | None]  # by position; None for a column with neither a name nor values
    url_index: int
    title: Row | None = None  # the last line of a title above rows without a header
    remark: str | None = None  # on names that do not stand above their values

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def header_row(self) -> int:
        """The header's line, or 0 if there is none."""
        return self.header.line if self.header else 0

    @property
    def last_above(self) -> Row | None:
        """The last row that is not data."""
        return self.header or self.title

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({name: pa.string() for name in self.names if name})

    @property
    def notes(self) -> list[str]:
        if not self.header:
            return [self.remark or "no header"] * (self.width > 1)
        notes = [f"header on line {self.header.line:,}"] * (self.header.line > 1)
        return [*notes, self.remark] if self.remark else notes

    def notices(self, name: str) -> list[str]:
        if not self.title:
            return []
        text = "".join(self.title.cells).strip()[:60]
        return [f'{name}, line {self.title.line:,} is taken for a title, and skipped: "{text}".']

    def batches(self, rows: Sequence[Sequence[str]]) -> Iterator[pa.RecordBatch]:
        """Short rows are filled up. The caller has made sure that long ones lose nothing."""
        step = max(1, _BATCH_CELLS // self.width)
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            columns = itertools.islice(itertools.zip_longest(*some, fillvalue=""), self.width)
            arrays = [pa.array(column, pa.string()) for column in columns]
            yield self.batch(arrays + [pa.repeat("", len(some))] * (self.width - len(arrays)))

    def batch(self, columns: Sequence[pa.Array]) -> pa.RecordBatch:
        """Cells are trimmed and empty ones null. Empty rows and repeats of the header go."""
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
        kept = pa.repeat(False, len(columns[0]))
        arrays = {}
        for name, column in zip(self.names, columns, strict=True):
            filled = pc.not_equal(column, "")
            kept = pc.or_(kept, filled)
            if name:
                arrays[name] = (
                    column if filled.false_count == 0 else pc.if_else(filled, column, None)
                )
        if self.header and (title := _cell(self.header, self.url_index)):
            kept = pc.and_(kept, pc.not_equal(columns[self.url_index], title))
        batch = pa.record_batch(arrays)
        return batch.filter(kept) if kept.false_count else batch


def find_grid(name: str, rows: list[Row], form: Form, is_url: UrlTest, *, whole: bool) -> Grid:
    """Lay out a file by its first `rows`, which are all of them if `whole`.

    A lone value above fuller rows is a title, and neither a header nor a row.
    """
    rows = [row for row in rows if any(map(str.strip, row.cells))]
    places = Counter(i for row in rows for i, cell in enumerate(row.cells) if is_url(cell))
    if not places:
        raise no_urls(name, (cell for row in rows for cell in row.cells))
    url_index = places.most_common(1)[0][0]
    data = [row for row in rows if is_url(_cell(row, url_index))]
    header_row, written = form.header_row, rows
    if not form.literal and header_row != 0:
        above_data = rows[: min(rows.index(data[0]), _MAX_TITLE_ROWS)]
        rows = [_aligned(row, data, url_index) for row in above_data] + rows[len(above_data) :]
    title_rows = _title_rows(rows, data, url_index)
    if header_row is None:
        header = _find_header(name, rows[len(title_rows) :], data[0].line, url_index)
    elif not (header := next((row for row in rows if row.line == header_row), None)) and header_row:
        raise InputError(
            f"{name} has no names on line {header_row:,}. Give --header-row the header's line, "
            "counted from 1, or 0 if there is none."
        )
    title = title_rows[-1] if title_rows and not header else None
    above = header or title
    body = [row for row in rows if not above or row.line > above.line]
    is_unnamed = not (header or form.literal) and header_row is None
    if is_unnamed and 1 < len(body[0].cells) == url_index == len(data[0].cells) - 1:
        raise InputError(
            f"{name}, line {body[0].line:,} has one value fewer than the rows below it. If it is "
            "the header, add the missing name. If there is none, pass --header-row 0."
        )
    if header:
        titles = [" ".join(cell.split()) for cell in header.cells]
        titles += [""] * (url_index + 1 - len(titles))
    else:
        widths = Counter(len(row.cells) for row in data)
        titles = [""] * max(
            width for width, count in widths.items() if 4 * count >= max(widths.values())
        )
    if len(titles) > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns. Keep those you need.")
    unused = {
        index
        for index, title in enumerate(titles)
        if whole and not title and not any(_cell(row, index) for row in body)
    }
    if not header:
        _name_by_content(titles, body, places, unused)
    remark = "names moved above their values" if header and header not in written else None
    return Grid(header, distinct_names(titles, unused), url_index, title, remark)


def _aligned(row: Row, data: list[Row], url_index: int) -> Row:
    """A possible header, with each name above its values.

    A comment's "#" is a cell too many, and R gives the column of row names no cell. Where the
    rows' width does not show that, as in a sheet, the place of the name "url" does.
    """
    first, *others = row.cells
    if (mark := _COMMENT_MARK.match(first)) and first[mark.end() :]:
        return Row(row.line, [first[mark.end() :], *others])
    moved = Row(row.line, others if mark else ["", *row.cells])
    width = max(_filled_width(values) for values in data)
    before, after = _cell(row, url_index), _cell(moved, url_index)
    if _filled_width(moved) > max(len(values.cells) for values in data) or not after:
        return row
    gain = _wording(after) - _wording(before)
    is_numbered = len(others) > 0 and all(_cell(values, 0).isdigit() for values in data)
    fits = _filled_width(moved) == width and (mark or len(moved.cells) == width)
    if fits and (gain > 0 or (gain == 0 and (mark or (is_numbered and not first.isdigit())))):
        return moved
    return moved if gain == 2 and _is_only_url_word(after) else row


def _filled_width(row: Row) -> int:
    return max((place for place, cell in enumerate(row.cells, 1) if cell.strip()), default=0)


def _wording(title: str) -> int:
    """How much a name sounds like that of the URLs, from 0 to 2."""
    return 2 if _URL_WORD.search(title) else 1 if _ITEM_WORD.search(title) else 0


def _title_rows(rows: list[Row], data: list[Row], url_index: int) -> list[Row]:
    def filled(row: Row) -> list[str]:
        return list(filter(None, map(str.strip, row.cells)))

    def is_title(row: Row) -> bool:
        text, *others = filled(row)
        if others or _FAILED_URL.search(text):
            return False
        if not _cell(row, url_index):
            return True
        # Right above the URLs, it may be a header that names no other column.
        is_indented = any(_cell(data[0], index) for index in range(url_index))
        is_a_name = len(row.cells) > 1 and " " not in text and bool(_URL_WORD.search(text))
        return not (is_indented or is_a_name or _is_only_url_word(text))

    if 2 * sum(len(filled(row)) > 1 for row in data) <= len(data):
        return []
    return list(itertools.takewhile(is_title, rows[:_MAX_TITLE_ROWS]))


def _find_header(name: str, rows: list[Row], first_url: int, url_index: int) -> Row | None:
    """Above the first URL there may be titles, the header, and rows whose URL is unusable."""
    gaps = {row.line for above, row in itertools.pairwise(rows) if row.line > above.line + 1}
    candidates = [
        row
        for row in rows[:_MAX_TITLE_ROWS]
        if (title := _cell(row, url_index))
        and not _FAILED_URL.search(title)
        # Export details may cite a URL; the header then follows an empty line.
        and (row.line < first_url or (row.line in gaps and _is_only_url_word(title)))
    ]
    if not candidates:
        return None

    def likeness(row: Row) -> tuple[int, int, bool]:
        words = sum(any(map(str.isalpha, cell)) for cell in row.cells)
        nearly_full = 2 * words >= max(len(other.cells) for other in candidates)
        return _wording(_cell(row, url_index)) + 3 * nearly_full, words, row.line in gaps

    best = max(map(likeness, candidates))
    likeliest = [row for row in candidates if likeness(row) == best]
    if len(likeliest) > 1 and best[0] % 3 == 0:
        raise InputError(
            f"{name}: line {likeliest[0].line} or line {likeliest[1].line} could be the header. "
            "Give its number with --header-row, or 0 if there is none."
        )
    return likeliest[0]


def _is_only_url_word(title: str) -> bool:
    return bool(re.fullmatch(r"((image|photo|img|file)[ _]?)?(url|link)", title, re.IGNORECASE))


def _name_by_content(
    titles: list[str], body: list[Row], urls: Counter[int], unused: set[int]
) -> None:
    """Without a header, a lone URL column is `url`, and lone prose beside it `caption`."""
    used = [index for index in range(len(titles)) if index not in unused]
    counts = {index: urls[index] for index in used if index in urls}
    full = [index for index, count in counts.items() if 10 * count >= max(counts.values())]
    if len(full) != 1:
        return
    titles[full[0]] = "url"
    if len(others := [index for index in used if index != full[0]]) == 1:
        values = [_cell(row, others[0]) for row in body]
        if 2 * sum(value.count(" ") >= 2 for value in values) >= len(values):
            titles[others[0]] = "caption"


def distinct_names(titles: list[str], unused: set[int]) -> list[str | None]:
    names: list[str | None] = []
    taken = set(titles)
    firsts = {title: index for index, title in reversed(list(enumerate(titles)))}
    for index, title in enumerate(titles):
        name = title
        if not title or firsts[title] < index:
            name = f"{title or 'column'}_{index + 1}"
            while name in taken:
                name += "_"
        names.append(None if index in unused else name)
    return names


def _cell(row: Row, index: int) -> str:
    return row.cells[index].strip() if index < len(row.cells) else ""
