"""Finding a text file's delimiter. URLs make it hard: they may hold commas and semicolons."""

import re
from collections import Counter

from flowdc.errors import InputError
from flowdc.manager.manifests.content import UrlTest, ends_in_suffix
from flowdc.manager.manifests.grid import Row
from flowdc.manager.manifests.splitting import BACKSLASH, NO_DELIMITER, split_plainly, split_quoted

DELIMITER_NAMES = {
    "\t": "tab",
    ",": "comma",
    ";": "semicolon",
    "|": "pipe",
    " ": "space",
    NO_DELIMITER: "none",
}


def named_delimiter(option: str) -> str:
    by_name = {name: mark for mark, name in DELIMITER_NAMES.items()} | {"\\t": "\t"}
    mark = by_name.get(option.lower(), option)
    if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
        raise InputError(
            f'--delimiter cannot be "{option}". Give one punctuation mark, or one of '
            f"{', '.join(DELIMITER_NAMES.values())}."
        )
    return mark


def find_delimiter(name: str, sample: str, is_url: UrlTest) -> str:
    """A mark that stands only between URLs is inside one value, unless every line has it."""
    for mark in "|,; ":
        unjoined = re.sub(rf"(?i)(https?://[^\s{mark}]*+) *[{mark}] *(?=https?://)", r"\1/", sample)
        is_ragged = any(mark not in line for line in sample.split("\n") if line)
        if mark not in unjoined and (mark == "|" or is_ragged):
            sample = unjoined
    readings = {mark: best_reading(sample, mark, is_url) for mark in "\t,;| " if mark in sample}
    as_list = best_reading(sample, NO_DELIMITER, is_url)
    most_urls = max(_lines_with_urls(rows, is_url) for rows in [as_list, *readings.values()])
    verdicts = {
        mark: _separates(rows, mark, is_url)
        for mark, rows in readings.items()
        if 2 * _lines_with_urls(rows, is_url) > most_urls
    }
    if likely := [mark for mark, verdict in verdicts.items() if verdict]:
        return max(likely, key=lambda mark: (mark != " ", _regular_rows(readings[mark])))
    if unclear := [mark for mark, verdict in verdicts.items() if verdict is None]:
        word = DELIMITER_NAMES[unclear[0]]
        raise InputError(
            f"{name} has no header, and a {word} in its lines may end the URL or belong to it. "
            f"Pass --delimiter {word} if they are columns, or --delimiter none if they are URLs."
        )
    return NO_DELIMITER


def best_reading(sample: str, delimiter: str, is_url: UrlTest) -> list[Row]:
    """The sample's rows, with quotes as quotes unless it is more regular without."""
    readings = []
    for escape in ('"', BACKSLASH) if '\\"' in sample else '"':
        quoted = split_quoted(sample, delimiter, escape=escape)
        after = sample.count("\n") - quoted.rest.count("\n") + 1
        rest = split_plainly(quoted.rest, delimiter, after).rows if quoted.malformed else []
        readings.append((quoted.malformed, quoted.rows + rest))
    readings.sort(key=lambda reading: reading[0])
    choices = [*(rows for _, rows in readings), split_plainly(sample, delimiter).rows]
    return max(choices, key=lambda rows: (_lines_with_urls(rows, is_url), _regular_rows(rows)))


def _separates(rows: list[Row], mark: str, is_url: UrlTest) -> bool | None:
    """Whether `mark` stands between columns, and not inside URLs. None if there is no telling."""
    urls = [row for row in rows if any(map(is_url, row.cells))]
    cut = [row.cells for row in urls if len(row.cells) > 1]
    widths = set(map(len, cut))
    above = [[c.strip().lower() for c in row.cells] for row in rows if row.line < urls[0].line]
    above = list(filter(any, above))
    if mark == " ":
        if len(cut) < len(urls) or len(widths) > 1 or not all(map(all, cut)):
            return False
    elif any(len(c) > 1 and "url" in c for c in above) or (above and len(above[-1]) in widths):
        return True  # the header has it too
    if mark == "\t":  # no URL holds one, but a list's lines may end in one
        return any("".join(cells[1:]).strip() for cells in cut)
    votes = Counter(_ends_url(cells, mark, is_url) for cells in cut)
    if 2 * len(cut) <= len(urls) or votes[False] > votes[True]:
        return False
    if votes[True]:
        return True
    return None if len(cut) == len(urls) and mark != " " and ["url"] not in above else False


def _ends_url(cells: list[str], mark: str, is_url: UrlTest) -> bool | None:
    """Whether this row's first `mark` is outside its URL."""
    if not is_url(cells[0]):
        return True
    if ends_in_suffix(cells[0]):
        return not re.match(r"\w+=", cells[1])  # as in photo.jpg;jsessionid=1
    rest = mark.join(cells[1:]).rstrip()
    like_text = mark != " " and (" " in rest or is_url(cells[1]))
    like_url = ends_in_suffix(rest) or bool(re.search("[/=&?]", rest))
    return None if like_text == like_url else like_text


def _lines_with_urls(rows: list[Row], is_url: UrlTest) -> int:
    """A quoted cell may have one on each of its lines."""
    cells = (next(filter(is_url, row.cells), None) for row in rows)
    return sum(max(1, sum(map(is_url, cell.split("\n")))) for cell in cells if cell)


def _regular_rows(rows: list[Row]) -> int:
    """How many rows have the commonest width above one."""
    return max(Counter(len(row.cells) for row in rows if len(row.cells) > 1).values(), default=0)
