"""Finding a manifest's files, on disk or on S3, and getting at their bytes."""

import bz2
import contextlib
import fnmatch
import glob
import gzip
import io
import lzma
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.format.names import INFO_FILE
from flowdc.s3 import is_s3, s3_client, s3_errors, split_s3
from flowdc.store import S3Store
from flowdc.text import format_bytes

MAX_WHOLE_BYTES = 1_000_000_000  # of a file that cannot be streamed

# What is taken from a folder. A file that is named outright may be called anything.
_MANIFEST_NAME = re.compile(
    r"(?!readme|licen[cs]e).*\.(parquet|pq|csv|tsv|txt|json|jsonl|ndjson|xlsx)(\.(gz|bz2|xz|zst))?",
    re.IGNORECASE,
)
_HIDDEN = (".", "_", "~$")  # also Spark's markers and Excel's lock files
_WILDCARD = re.compile(r"[*?\[]")
_READ_BYTES = 1 << 20

_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}


@dataclass(frozen=True)
class Source:
    name: str  # a path or an s3:// URL
    size: int

    def open_stored(self) -> BinaryIO:
        """The bytes as they are stored. It can seek."""
        if is_s3(self.name):
            return io.BufferedReader(_S3File(self), _READ_BYTES)
        return open(self.name, "rb")

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The content, decompressed if need be."""
        with self.open_stored() as file:
            start = file.read(16)
            file.seek(0)
            found = [opener for mark, opener in _DECOMPRESSORS.items() if re.match(mark, start)]
            with found[0](file) if found else file as content:
                yield content

    def read_whole(self) -> bytes:
        content = io.BytesIO()
        with self.open() as file:
            while content.write(file.read(_READ_BYTES)):
                if content.tell() > MAX_WHOLE_BYTES:
                    raise too_large(self.name)
        return content.getvalue()


def too_large(name: str) -> InputError:
    return InputError(
        f"{name} has to be read whole, and unpacks to more than {format_bytes(MAX_WHOLE_BYTES)}. "
        "Save it as plain parquet, CSV or JSON Lines, which may have any size."
    )


def find_sources(location: str) -> list[Source]:
    """The file, the folder's manifest files or the pattern's matches, sorted by name."""
    if re.match(r"(?!s3:)[a-z][a-z0-9]+://", location, re.IGNORECASE):
        raise InputError(
            f"{location}: a manifest must be on disk or on S3. Download it, and give its path."
        )
    sources = _find_on_s3(location) if is_s3(location) else _find_on_disk(location)
    if not sources:
        raise InputError(
            f"{location} does not exist, or holds no manifest. Give a parquet, CSV, TSV, text, "
            "JSON or xlsx file, a folder of them, or a pattern in quotes."
        )
    return sorted(sources, key=lambda source: source.name)


def _find_on_disk(location: str) -> list[Source]:
    path = Path(os.path.expanduser(location))
    if not location:
        return []
    if path.is_dir():
        paths = list(_walk(path))
    elif path.is_file():
        paths = [path]
    elif path.exists():
        raise InputError(
            f"{location} is a pipe or a device, and a manifest is read more than once. "
            "Save it to a file first."
        )
    else:
        paths = [Path(name) for name in glob.glob(str(path), recursive=True)]
    return [Source(str(path), path.stat().st_size) for path in paths if path.is_file()]


def _walk(folder: Path) -> Iterator[Path]:
    """The manifest files under `folder`. A dataset that was downloaded into it has none."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(_HIDDEN) and not Path(parent, name, INFO_FILE).exists()
        ]
        yield from (Path(parent, name) for name in files if _is_manifest(name))


def _is_manifest(relative_path: str) -> bool:
    names = relative_path.split("/")
    hidden = any(name.startswith(_HIDDEN) for name in names)
    return not hidden and bool(_MANIFEST_NAME.fullmatch(names[-1]))


def _find_on_s3(location: str) -> list[Source]:
    bucket, key = split_s3(location)
    folder = f"{key}/" if key else ""
    with s3_errors(location):
        if key:  # reading one object needs no right to list the bucket
            with contextlib.suppress(s3_client().exceptions.ClientError):
                head = s3_client().head_object(Bucket=bucket, Key=key)
                return [Source(f"s3://{bucket}/{key}", head["ContentLength"])]
        pattern = _WILDCARD.search(key)
        listing = s3_client().get_paginator("list_objects_v2")
        pages = listing.paginate(
            Bucket=bucket, Prefix=key[: pattern.start()] if pattern else folder
        )
        return [
            Source(f"s3://{bucket}/{entry['Key']}", entry["Size"])
            for page in pages
            for entry in page.get("Contents", ())
            if (
                _matches(entry["Key"], key)
                if pattern
                else _is_manifest(entry["Key"][len(folder) :])
            )
        ]


def _matches(key: str, pattern: str) -> bool:
    """As on disk, only `**` reaches into folders."""
    if "**" in pattern:
        return fnmatch.fnmatchcase(key, pattern.replace("**/", "*"))
    return key.count("/") == pattern.count("/") and fnmatch.fnmatchcase(key, pattern)


class _S3File(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        folder, _, self._name = source.name.rpartition("/")
        self._store = S3Store(folder)
        self._size = source.size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = max(0, min(len(buffer), self._size - self._position))
        content = self._store.read(self._name, self._position, size)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position)) or b""
