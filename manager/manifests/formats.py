"""Telling a file's format by its content. Each reader is imported when a file needs it."""

import contextlib

from flowdc.errors import InputError
from flowdc.manager.manifests.parquet import PARQUET_MARK, ParquetReader
from flowdc.manager.manifests.reader import Reader
from flowdc.manager.manifests.reading import Form
from flowdc.manager.manifests.sources import Source
from flowdc.manager.manifests.spool import Spool

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TAR_MARK = slice(257, 262)


def open_reader(source: Source, form: Form, spool: Spool) -> Reader:
    with source.open() as file:
        start = file.read(512)
    if start.startswith(PARQUET_MARK):
        return ParquetReader(source)
    if start.startswith(WORKBOOKS):
        from flowdc.manager.manifests.spreadsheet import SpreadsheetReader

        return SpreadsheetReader(source, form, spool)
    if start[_TAR_MARK] == b"ustar" and b"\0" in start:
        raise InputError(f"{source.name} is a tar archive. Unpack it, and give the manifest in it.")
    return _open_text(source, form, spool)


def _open_text(source: Source, form: Form, spool: Spool) -> Reader:
    from flowdc.manager.manifests.delimited import DelimitedReader
    from flowdc.manager.manifests.json_rows import JSON_START, JsonReader
    from flowdc.manager.manifests.text import TextFile

    file = TextFile(source, form.encoding)
    with contextlib.closing(file.pieces()) as pieces:
        start = next((piece for piece in pieces if piece.strip()), "")
    if not start:
        return Reader(source.name)
    if start.startswith("version https://git-lfs"):
        raise InputError(f"{file.name} is only a Git LFS pointer. Fetch it with: git lfs pull")
    if start.lstrip()[:9].lower().startswith(("<!doctype", "<html", "<?xml")):
        raise InputError(
            f"{file.name} is a web page or XML, not a manifest. If you downloaded it, "
            "fetch the raw file instead."
        )
    # A caption may start like JSON, but JSON never has a bare URL after a tab.
    if JSON_START.match(start) and "\thttp" not in start and not form.delimiter:
        return JsonReader(file, start, spool, form)
    # A zip file's notes may name files, and are no manifest for that.
    return DelimitedReader(file, form, takes_paths=not (source.member or form.literal))
