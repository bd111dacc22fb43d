"""Reading stretches of tars, from a folder or from S3. A reader knows nothing of samples."""

import functools
import os
import resource
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowdc.loaders.shards.disk_cache import DiskCache
from flowdc.storage import FolderStore, Store

_MAX_OPEN_FILES = 512
_REMOTE_BLOCK = 1 << 22


@dataclass(frozen=True)
class TarFile:
    name: str
    size: int
    version: str  # changes when the content does, so that no cache serves stale bytes
    ledger_sha256: str = ""
    former_names: tuple[str, ...] = ()  # an update or a removal rewrites a tar under a new name

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.former_names)


class FolderReader:
    """`pread` has no file position, so threads and forked children can share descriptors."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = min(_MAX_OPEN_FILES, allowed // 8) if allowed > 0 else _MAX_OPEN_FILES
        self._open = functools.lru_cache(self._limit)(functools.partial(_Descriptor, str(folder)))

    def __reduce__(self) -> tuple[Any, ...]:
        return FolderReader, (self._folder,)

    def read(self, tar: TarFile, start: int, size: int) -> bytes:
        """Fewer bytes than `size` only where the tar ends."""
        file = self._open(tar.name)
        content = os.pread(file.number, size, start)
        while len(content) < size:  # one call reads 2 GB at most
            if not (more := os.pread(file.number, size - len(content), start + len(content))):
                break
            content += more
        return content

    read_run = read

    def slowness(self, tars: int) -> str | None:
        """Why reading single samples at random from this many tars is slow, if it is."""
        if tars <= 2 * self._limit:
            return None
        return f"{tars:,} tars are too many to keep open, so most samples open a file"


class _Descriptor:
    """Closes when its last user lets go, so eviction never cuts off another thread's read."""

    number = -1

    def __init__(self, folder: str, name: str) -> None:
        self.number = os.open(f"{folder}/{name}", os.O_RDONLY)

    def __del__(self, close: Any = os.close) -> None:  # `os` may be gone at exit
        if self.number >= 0:
            close(self.number)


@dataclass(frozen=True)
class RemoteReader:
    """A dataset that fits the cache comes in large blocks, each once. Of a larger one, only the
    sample is asked for: shuffled reads would evict a block before its other samples were used."""

    store: Store
    cache: DiskCache
    whole_blocks: bool

    def read(self, tar: TarFile, start: int, size: int) -> bytes:
        end = min(start + size, tar.size)
        if start >= end:
            return b""
        if not self.whole_blocks:
            return self._part(tar, range(start, end), start, end)
        parts = []
        for first in range(start - start % _REMOTE_BLOCK, end, _REMOTE_BLOCK):
            block = range(first, min(first + _REMOTE_BLOCK, tar.size))
            parts.append(self._part(tar, block, max(start, first), min(end, block.stop)))
        return b"".join(parts)

    def read_run(self, tar: TarFile, start: int, size: int) -> bytes:
        """As `read`, for a run of many samples, which is read exactly as it is asked for."""
        if start >= (end := min(start + size, tar.size)):
            return b""
        if self.whole_blocks:
            return self._part(tar, range(start, end), start, end)
        # An epoch reads each run once, so a cache that cannot hold them all would never be hit.
        return self.store.read(tar.name, start, end - start)

    def slowness(self, tars: int) -> str | None:
        if self.whole_blocks:
            return None
        return "the dataset is larger than half of cache_bytes, so each sample is a request to S3"

    def _part(self, tar: TarFile, block: range, start: int, end: int) -> bytes:
        key = f"{self.store.location}/{tar.name} {tar.version} {block.start} {block.stop}"
        offset, size = start - block.start, end - start
        if (cached := self.cache.get(key, offset, size)) is not None and len(cached) == size:
            return cached
        content = self.store.read(tar.name, block.start, len(block))
        self.cache.put(key, content)
        return content[offset : offset + size]


Reader = FolderReader | RemoteReader


def open_reader(store: Store, cache: DiskCache, total_bytes: int) -> Reader:
    if isinstance(store, FolderStore):
        return FolderReader(store.folder)
    return RemoteReader(store, cache, whole_blocks=total_bytes <= cache.max_bytes // 2)
