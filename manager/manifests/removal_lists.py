"""The lists that `flowdc remove` takes, as files or as Python values."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.encoding import decode_text
from flowdc.errors import InputError
from flowdc.format.ledger import own_names
from flowdc.manager.manifests import open_manifest
from flowdc.settings import Settings

Listed = str | os.PathLike[str] | Iterable[str]  # a file's name, or the values themselves

_DIGEST = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")


def read_urls(listed: Listed, url_column: str = "url") -> pa.Array:
    """A file is read as a manifest is: a list of URLs, or a table with a column of them.

    That is the dataset's own `url_column`, if the table has it.
    """
    if isinstance(listed, str | os.PathLike):
        try:
            own = own_names([url_column]).get(url_column, url_column)
            manifest = open_manifest(listed, Settings(url_col=own))
        except InputError:
            manifest = open_manifest(listed, Settings())
        batches = manifest.batches([manifest.columns.url])
        urls = pa.chunked_array([batch[0] for batch in batches], pa.string())
    else:
        urls = pa.chunked_array([list(listed)], pa.string())
    urls = pc.utf8_trim_whitespace(urls.drop_null())
    return pc.unique(urls.filter(pc.not_equal(urls, "")))


def read_digests(listed: Listed) -> pa.Array:
    """A file has one on each line, beside anything else, as `sha256sum` or a CSV file has it."""
    if isinstance(listed, str | os.PathLike):
        name = os.fspath(listed)
        try:
            lines = decode_text(Path(name).expanduser().read_bytes()).splitlines()
        except OSError as error:
            raise InputError(
                f"{name}: {error.strerror}. Give --sha256 a file of digests."
            ) from None
        if lines and not re.search("[0-9a-f]{16}", lines[0].lower()):
            lines[0] = ""  # a header
    else:
        name, lines = "sha256", list(listed)
    digests = []
    for number, line in enumerate(lines, 1):
        if match := _DIGEST.search(line.lower()):
            digests.append(match[0])
        elif line.strip() and not line.startswith("#"):
            raise InputError(
                f"Line {number} of {name} has no sha256 digest. Write 64 hex digits on each line."
            )
    if not digests:
        raise InputError(f"{name} has no sha256 digest. Write 64 hex digits on each line.")
    return pc.unique(pa.array(digests, pa.string()))
