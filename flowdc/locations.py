"""Where a row's item lies: on the web, in a bucket or on disk.

Only a manifest may name the last two. What a host says, as in a redirect, goes to `parse_url`.
"""

import re
from urllib.parse import unquote

from flowdc.urls import MAX_URL_LENGTH, Origin, Url, parse_url

SCHEMES = ("http", "https", "s3", "file")
DISK = Origin("file", "(disk)", "(disk)", None)  # no web host can have this name

# These patterns are for both Python and Arrow, and match from a cell's start.
_BUCKET = r"[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]"
_S3 = rf"(?i:s3)://({_BUCKET})/"
_FILE = r"(?i:file:(?://(?:localhost)?)?)(/(?:[^/]|$))"
# Without "/" or "./" in front, a path needs a suffix, and may not begin like example.org/a.jpg.
_FOLDER = r"(?:[^/:.\n]+|[^/:\n]*\.[^/:.\n]*[^/:.\nA-Za-z][^/:.\n]*)/"
PATH = rf"^\s*(?:/[^/]|\.\.?/|(?:{_FOLDER}[^\n]*|[^/:\n]+)\.[0-9]?[A-Za-z][A-Za-z0-9]{{0,10}}\s*$)"
SOURCE_URL = rf"^\s*(?:{_S3}|{_FILE})"
ON_DISK = rf"^\s*{_FILE}|{PATH}"

_IS_S3, _IS_FILE, _IS_PATH = map(re.compile, (_S3, _FILE, PATH))


def parse_location(text: str | None) -> Url | None:
    """The target of a key or a path is its plain text. Only a file:// URL has escapes."""
    if (url := parse_url(text)) or not text or len(text) > MAX_URL_LENGTH:
        return url
    text = text.lstrip()
    if match := _IS_S3.match(text):
        return Url(Origin("s3", match[1], match[1], None), text[match.end() - 1 :])
    if match := _IS_FILE.match(text):
        return Url(DISK, unquote(text[match.start(1) :].rstrip(), errors="surrogateescape"))
    return Url(DISK, text.rstrip()) if _IS_PATH.match(text) else None
