"""Marks: the digests by which a dataset keeps out the URLs and items that were taken down.

They are published, so they must never change. An item's mark is a digest of its sha256, since a
list of known-bad sha256 values is not the publisher's to pass on.
"""

import hashlib
import posixpath
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowdc.format.secrets import public_urls
from flowdc.urls import parse_url

Marks = NDArray[np.bytes_]

MARK_SIZE = 32
MARK_TYPE = np.dtype(f"S{MARK_SIZE}")
NO_MARK = b""  # that of a blank cell

_TELLS_NOTHING = re.compile(r"[-+.0-9]{0,9}|removed-[0-9a-f]{12}")
_ESCAPE = re.compile("%([0-9A-Fa-f]{2})")
_MEANS_MORE_UNESCAPED = "/?#&=%+"


def url_marks(urls: pa.Array | pa.ChunkedArray) -> Marks:
    """Equal for all spellings of a URL, with any login or signature."""
    return _marks(public_urls(urls.cast(pa.string())), _url_mark)


def item_marks(sha256s: pa.Array | pa.ChunkedArray) -> Marks:
    return _marks(sha256s, item_mark)


def item_mark(sha256: str) -> bytes:
    return hashlib.sha256(f"flowdc item {sha256}".encode(errors="replace")).digest()


def hidden_name(class_name: str) -> str:
    """What stands for a class whose rows were all taken down. A number tells nothing, and stays."""
    if _TELLS_NOTHING.fullmatch(class_name):
        return class_name
    return f"removed-{hashlib.sha256(f'flowdc class {class_name}'.encode()).hexdigest()[:12]}"


def hidden_condition(where: str | None) -> str | None:
    """What is published of a --where. It is no valid SQL, so no user's condition looks like it."""
    if not where or re.fullmatch("digest [0-9a-f]{32}", where):
        return where
    return f"digest {hashlib.sha256(f'flowdc condition {where!a}'.encode()).hexdigest()[:32]}"


def _url_mark(url: str) -> bytes:
    return hashlib.sha256(f"flowdc url {_normal_form(url)}".encode()).digest()


def _marks(texts: pa.Array | pa.ChunkedArray, mark: Callable[[str], bytes]) -> Marks:
    starts = range(0, len(texts), 10_000)
    blocks = (texts.slice(start, starts.step).cast(pa.binary()).to_pylist() for start in starts)
    cells = (cell and cell.decode(errors="replace").strip() for block in blocks for cell in block)
    return np.fromiter((mark(cell) if cell else NO_MARK for cell in cells), MARK_TYPE, len(texts))


def _normal_form(text: str) -> str:
    """Without the scheme, a default port, the fragment, dot segments and needless escapes."""
    if not (url := parse_url(text, keeps_dots=True)):
        return text
    path, _, query = _ESCAPE.sub(_unescaped, url.target).partition("?")
    if "/." in path:
        path = posixpath.normpath(path) + "/" * path.endswith(("/", "/.", "/.."))
    return (
        f"{url.origin.host.removesuffix('.')}{path.replace('%2B', '+')}?{query.replace('+', ' ')}"
    )


def _unescaped(escape: re.Match[str]) -> str:
    character = chr(int(escape[1], 16))
    return escape[0].upper() if character in _MEANS_MORE_UNESCAPED else character
