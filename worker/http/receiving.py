"""Collecting a body within the limits of size, memory and disk."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from flowdc.format.outcomes import Reason, Rejected
from flowdc.worker.http.body import Body, Spool
from flowdc.worker.process.load_limiter import LoadLimiter

_MAX_IN_MEMORY = 8_000_000
_ALWAYS_IN_MEMORY = 32_768


class OutOfRoom(Exception):
    """The body would take the task beyond the disk that it declared."""


class Meter(Protocol):
    """A limit on bandwidth."""

    def spend(self, size: int, /) -> bool:
        """False if reading must wait now."""

    async def wait(self) -> None: ...


class DiskAllowance:
    """A body on its way is counted twice: in its spool, and in the tar that it will join."""

    def __init__(self, folder: Path, size: int | None, used: Callable[[], int]) -> None:
        self.folder = folder
        self.claimed = 0
        self._size = size or math.inf
        self._used = used

    def claim(self, size: int) -> None:
        if self._used() + 2 * (self.claimed + size) > self._size:
            raise OutOfRoom
        self.claimed += size


class Receiver:
    """Gathers and hashes one body. `release` must follow, whatever happens."""

    __slots__ = (
        "_chunks",
        "_claimed",
        "_disk",
        "_held",
        "_limiter",
        "_max_bytes",
        "_spool",
        "digests",
        "link",
        "meter",
        "size",
    )

    def __init__(self, limiter: LoadLimiter, disk: DiskAllowance, max_bytes: int) -> None:
        self.size = 0
        self.link = limiter.link
        self.meter: Meter | None = None
        self.digests: list[Any] = [hashlib.sha256()]
        self._limiter, self._disk, self._max_bytes = limiter, disk, max_bytes
        self._chunks: list[bytes] = []
        self._spool: Spool | None = None
        self._claimed = self._held = 0

    def expect(self, size: int) -> None:
        if size > self._max_bytes:
            message = f"{size} bytes, over the limit of {self._max_bytes}"
            raise Rejected(Reason.TOO_MANY_BYTES, message, declared_size=size)
        self._claim(size)

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size > self._claimed:
            if self.size > self._max_bytes:
                raise Rejected(Reason.TOO_MANY_BYTES, f"over the limit of {self._max_bytes} bytes")
            self._claim(self.size)
        for digest in self.digests:
            digest.update(chunk)
        if self._spool is not None:
            self._spool.append(chunk)
            return
        self._chunks.append(chunk)
        self._held += len(chunk)
        self._limiter.buffered += len(chunk)
        if self.size > _ALWAYS_IN_MEMORY and (
            self._claimed > _MAX_IN_MEMORY or not self._limiter.may_buffer()
        ):
            self._spool = Spool(self._disk.folder)
            self._spool.append(b"".join(self._chunks))
            self._drop_chunks()

    def body(self) -> Body:
        if self._spool is None and len(self._chunks) != 1:
            self._chunks = [b"".join(self._chunks)]
        return self._chunks[0] if self._spool is None else self._spool

    def release(self) -> None:
        self._drop_chunks()
        self._disk.claimed -= self._claimed
        if self._spool is not None:
            self._spool.close()

    def _claim(self, size: int) -> None:
        self._disk.claim(size - self._claimed)
        self._claimed = size

    def _drop_chunks(self) -> None:
        self._limiter.buffered -= self._held
        self._chunks, self._held = [], 0
