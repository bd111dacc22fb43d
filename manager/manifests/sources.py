"""One file of a manifest, on disk, on S3 or in a zip file, and how to get at its bytes."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, cast

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.storage import S3Store, is_s3
from flowdc.storage.ranged import RangedFile
from flowdc.text import format_bytes

MAX_UNPACKED_BYTES = 1_000_000_000  # of a compressed file that cannot be read from front to back

_READ_BYTES = 1 << 20

_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}


@dataclass(frozen=True)
class Source:
    location: str  # a path or an s3:// URL
    size: int  # of the file there
    folder_values: dict[str, str | None] = field(default_factory=dict)  # from name=value folders
    member: str | None = None  # its name inside, if the file is a zip file

    @property
    def name(self) -> str:
        location = os.fsencode(self.location).decode(errors="replace")
        return f"{location}/{self.member}" if self.member else location

    @contextlib.contextmanager
    def open_stored(self) -> Iterator[BinaryIO]:
        """The bytes of the file, or of the member."""
        with contextlib.ExitStack() as stack:
            if is_s3(self.location):
                folder, _, name = self.location.rpartition("/")
                ranged = RangedFile(S3Store(folder), name, self.size)
                file: Any = stack.enter_context(io.BufferedReader(ranged, _READ_BYTES))
            else:
                file = stack.enter_context(open(self.location, "rb"))
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(file))
                file = stack.enter_context(archive.open(self.member))
            yield file

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The content, decompressed if need be."""
        with self.open_stored() as file:
            decompressor = _decompressor(file)
            with decompressor(file) if decompressor else file as content:
                yield content

    @contextlib.contextmanager
    def open_unpacked(self) -> Iterator[BinaryIO]:
        """The content, for reading in any order. If it is compressed, it is unpacked to disk."""
        with self.open_stored() as file:
            if not (self.member or _decompressor(file)):
                yield file
                return
        with self.open() as file, tempfile.TemporaryFile() as copy:
            while copy.write(file.read(_READ_BYTES)):
                if copy.tell() > MAX_UNPACKED_BYTES:
                    raise InputError(
                        f"{self.name} unpacks to more than {format_bytes(MAX_UNPACKED_BYTES)}, the "
                        "limit for parquet or a workbook inside another file. Unpack it first."
                    )
            copy.seek(0)
            yield cast(BinaryIO, copy)


def _decompressor(file: BinaryIO) -> Callable[[BinaryIO], Any] | None:
    start = file.read(16)
    file.seek(0)
    return next((opener for mark, opener in _DECOMPRESSORS.items() if re.match(mark, start)), None)
