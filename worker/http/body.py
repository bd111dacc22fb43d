"""A downloaded item's bytes: in memory, or in a nameless file once they are many."""

import io
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from flowdc.worker.process.write_clock import write_clock

_CHUNK = 1 << 20


class Spool:
    """Slices like bytes. Its file has no name, so not even a crash leaves it behind."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._size = 0
        self.close = weakref.finalize(self, self._file.close)  # or once nobody holds it

    def append(self, chunk: bytes) -> None:
        write_all(self._file.fileno(), [chunk])
        self._size += len(chunk)

    def reader(self) -> BinaryIO:
        """Nothing may be appended from now on."""
        self._file.seek(0)
        return open(self._file.fileno(), "rb", closefd=False)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        return os.pread(self._file.fileno(), max(0, stop - start), start)

    def find(self, marker: bytes, start: int) -> int:
        for offset in range(start, self._size, _CHUNK):
            if (found := self[offset : offset + _CHUNK + len(marker)].find(marker)) >= 0:
                return offset + found
        return -1


Body = bytes | Spool


def as_file(body: Body) -> BinaryIO:
    return io.BytesIO(body) if isinstance(body, bytes) else body.reader()


def chunks_of(body: Body) -> Iterator[bytes]:
    return (body[offset : offset + _CHUNK] for offset in range(0, len(body), _CHUNK))


def write_all(descriptor: int, buffers: list[bytes]) -> None:
    with write_clock:
        written = os.writev(descriptor, buffers)
        if written < sum(map(len, buffers)):
            rest = memoryview(b"".join(buffers))[written:]
            while rest:
                rest = rest[os.write(descriptor, rest) :]
