"""Finding the URLs in a cell: joined by marks, printed as a list, or inside JSON."""

import json
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.manager.manifests.content import BESIDE_ITEMS, ENCLOSED, OPENER, WEB
from flowdc.manager.manifests.sizes import text_bytes

_CUT = "\x1f"
_GAP = r"[\s,;|]"
_DOUBLE, _SINGLE = r'(?:[^"\\]|\\.)*', r"(?:[^'\\]|\\.)*"
_QUOTED = f"\"{_DOUBLE}\"|'{_SINGLE}'"
_OBJECT = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_CODE_POINTS = r"(?:\\u[0-9a-fA-F]{4})+"


class Syntax(NamedTuple):
    """A cell that matches `several` is cut up, and the pieces that start as URLs are trimmed."""

    several: str
    cuts: tuple[tuple[str, str], ...]  # patterns, and what replaces them
    trims: tuple[tuple[str, str], ...] = ()


ANY_LIST = Syntax(
    # A bare comma is no joint once a URL has another in its query, as in ?of=http://a,http://b.
    rf"(?s){ENCLOSED}|^\s*{WEB}(?:.*[\s|]|(?:[^:]|:[^/]|/{WEB})*[,;]){WEB}",
    (
        (rf"""["'][^"']*(?i:{BESIDE_ITEMS})[^"']*["']\s*:\s*(?:{_QUOTED}|{_OBJECT})""", ""),
        (rf"(?s)^({OPENER}.*?)[\s\]}}]+$", r"\1"),
        (rf"(?:{_GAP}|[\[{{(:])({_QUOTED})|(?:^[\s\[{{(]+|{_GAP})({WEB})", _CUT + r"\1\2"),
    ),
    (
        (rf"(?:{_GAP}+(?i:null|none|nan))*{_GAP}*$", ""),
        (rf"""(?s)^(?:"({_DOUBLE})"|'({_SINGLE})').*""", r"\1\2"),
        (r"""\\(["'/])""", r"\1"),
    ),
)
# All that a literal reading takes apart: a|b and ['a', 'b'].
PIPES_AND_BRACKETS = Syntax(
    r"""^\s*(?i:https?)://.*\|\s*(?i:https?)://|^\[\s*["'](?i:https?)://.*["']\s*\]$""",
    (
        (r"""^\[\s*["']|["']\s*\]$|[\s|]+$""", ""),
        (r"""(?:\s*\|[\s|]*|["']\s*,\s*["'])((?i:https?)://)""", _CUT + r"\1"),
    ),
)


def url_lists(texts: pa.Array, syntax: Syntax) -> pa.Array | None:
    """Each text's URLs, or the text alone if it is no list. None if no text is one."""
    if texts.type != pa.string() or not len(rows := _with_inner_scheme(texts)):
        return None
    rows = rows[np.asarray(pc.match_substring_regex(texts.take(rows), syntax.several), np.bool_)]
    if not len(rows):
        return None
    pieces = pc.split_pattern(_replaced(texts.take(rows), syntax.cuts), _CUT)
    is_url = pc.match_substring_regex(pieces.values, rf"""^\s*["']?{WEB}""")
    urls = _replaced(pc.if_else(is_url, pieces.values, None), syntax.trims)
    lists = pa.ListArray.from_arrays(pieces.offsets, _decoded(urls) if syntax.trims else urls)
    alone = pa.ListArray.from_arrays(np.arange(len(texts) + 1, dtype=np.int32), texts)
    picks = np.arange(len(texts))
    picks[rows] = len(texts) + np.arange(len(rows))
    return pa.concat_arrays([alone, lists]).take(picks)


def _with_inner_scheme(texts: pa.Array) -> NDArray[np.int64]:
    """The rows with a ":/" other than that of a leading http. It is far quicker than a pattern."""
    offsets, content = text_bytes(texts)
    is_colon = content[:-1] == ord(":")
    starts = offsets[:-1][offsets[:-1] < len(is_colon) - len("https")]
    starts = starts[content[starts] == ord("h")]
    is_colon[starts + len("http")] = is_colon[starts + len("https")] = False
    colons = np.flatnonzero(is_colon)
    colons = colons[np.isin(content[colons + 1], list(b"/\\"))]
    return np.unique(np.searchsorted(offsets, colons, "right") - 1)


def _replaced(texts: pa.Array, steps: tuple[tuple[str, str], ...]) -> pa.Array:
    for pattern, replacement in steps:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _decoded(urls: pa.Array) -> pa.Array:
    r"""JSON may write & as \u0026."""
    has_codes = pc.match_substring_regex(urls, _CODE_POINTS).fill_null(False)
    decoded = [
        re.sub(
            _CODE_POINTS, lambda codes: json.loads(f'"{codes[0]}"'), url.decode(errors="replace")
        )
        for url in urls.filter(has_codes).cast(pa.binary()).to_pylist()
    ]
    encoded = pa.array([url.encode(errors="replace") for url in decoded], pa.string())
    return pc.replace_with_mask(urls, has_codes, encoded)
