"""Reading stretches of tars, from a folder or from S3. A reader knows nothing of samples."""

import functools
import logging
import os
import resource
from dataclasses import dataclass
from pathlib import Path
from time import sleep
from typing import Any

from flowdc.format.names import tar_name
from flowdc.format.summary import Summary
from flowdc.loaders.shards.disk_cache import DiskCache
from flowdc.storage import FolderStore, Store
from flowdc.storage.interface import OutageError
from flowdc.storage.patience import pauses

log = logging.getLogger(__name__)

_MAX_OPEN_FILES = 512
_PAGE = 1 << 20  # an entry of the disk cache
_REMOTE_BLOCK = 4 * _PAGE  # what is fetched around a single sample


@dataclass(frozen=True)
class TarFile:
    name: str
    size: int
    version: str  # changes when the content does, so that no cache serves stale bytes
    ledger_sha256: str = ""
    former_names: tuple[str, ...] = ()  # an update or a removal rewrites a tar under a new name
    partition: int = -1
    revision: int = 0  # of its partition

    @classmethod
    def of(cls, summary: Summary) -> "TarFile":
        sha256, former = summary.ledger_sha256, tuple(map(tar_name, summary.replaces))
        name, size = tar_name(summary.stem), summary.tar_size
        return cls(name, size, sha256, sha256, former, summary.partition, summary.revision)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.former_names)


class FolderReader:
    """`pread` has no file position, so threads and forked children can share descriptors."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = min(_MAX_OPEN_FILES, allowed // 8) if allowed > 0 else _MAX_OPEN_FILES
        self._open = functools.lru_cache(limit)(functools.partial(_Descriptor, str(folder)))

    def __reduce__(self) -> tuple[Any, ...]:
        return FolderReader, (self._folder,)

    def read(self, tar: TarFile, start: int, size: int) -> bytes:
        """Fewer bytes than `size` only where the tar ends."""
        file = self._open(tar.name, tar.version)
        content = os.pread(file.number, size, start)
        while len(content) < size:  # one call reads 2 GB at most
            if not (more := os.pread(file.number, size - len(content), start + len(content))):
                break
            content += more
        return content

    read_run = read

    def close_files(self) -> None:
        """A deleted tar takes up its space for as long as it is open."""
        self._open.cache_clear()


class _Descriptor:
    """Closes when its last user lets go, so eviction never cuts off another thread's read."""

    number = -1

    def __init__(self, folder: str, name: str, version: str) -> None:
        """`version` only keys the cache: after a repair, a new tar may get a lost one's name."""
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
    fits_cache: bool

    def read(self, tar: TarFile, start: int, size: int) -> bytes:
        if start >= (end := min(start + size, tar.size)):
            return b""
        if self.fits_cache:
            return bytes(self._from_pages(tar, start, end, _REMOTE_BLOCK))
        content = self.cache.get(key := self._key(tar, start, end))
        if content is None or len(content) != end - start:
            self.cache.put(key, content := self._fetch(tar, start, end))
        return content

    def read_run(self, tar: TarFile, start: int, size: int) -> bytes | memoryview:
        """As `read`, for a run of many samples, around which little else is fetched."""
        if start >= (end := min(start + size, tar.size)):
            return b""
        if self.fits_cache:
            return self._from_pages(tar, start, end, _PAGE)
        # An epoch reads each run once, so a cache that cannot hold them all would never be hit.
        return self._fetch(tar, start, end)

    def close_files(self) -> None:
        """It keeps none open."""

    def _from_pages(self, tar: TarFile, start: int, end: int, alignment: int) -> bytes | memoryview:
        """The pages that the cache lacks come in one request, widened to `alignment`."""
        parts: dict[int, bytes | memoryview] = {}
        missing = []
        for page in range(start - start % _PAGE, end, _PAGE):
            first, stop = max(start, page), min(end, page + _PAGE)
            key = self._key(tar, page, page + _PAGE)
            parts[page] = self.cache.get(key, first - page, stop - first) or b""
            if len(parts[page]) < stop - first:
                missing.append(page)
        if missing:
            first = missing[0] - missing[0] % alignment
            stop = min(missing[-1] - missing[-1] % alignment + alignment, tar.size)
            fetched, entries = memoryview(self._fetch(tar, first, stop)), {}
            for page in range(first, stop, _PAGE):
                content = fetched[page - first : page - first + _PAGE]
                entries[self._key(tar, page, page + _PAGE)] = content
                if page in parts:
                    parts[page] = content[max(start - page, 0) : end - page]
            self.cache.put_all(entries)
            if first <= start and end <= stop:
                return fetched[start - first : end - first]
        return b"".join(parts.values())

    def _key(self, tar: TarFile, start: int, end: int) -> str:
        return f"{self.store.location}/{tar.name} {tar.version} {start} {end}"

    def _fetch(self, tar: TarFile, start: int, end: int) -> bytes:
        """The storage answered when the dataset was opened, so an outage is worth waiting out."""
        waits = pauses()
        while True:
            try:
                return self.store.read(tar.name, start, end - start)
            except OutageError as error:
                if (pause := next(waits, None)) is None:
                    raise
                log.info("Trying again: %s", error)
                sleep(pause)


Reader = FolderReader | RemoteReader


def open_reader(store: Store, cache: DiskCache, total_bytes: int) -> Reader:
    if isinstance(store, FolderStore):
        return FolderReader(store.folder)
    return RemoteReader(store, cache, fits_cache=total_bytes <= cache.max_bytes // 2)
