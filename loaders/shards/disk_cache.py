"""A size-bounded cache on the local disk, which any number of processes may share."""

import functools
import hashlib
import os
import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from flowdc.caches import note_copy
from flowdc.files import cache_folder
from flowdc.storage.locks import holding_lock

DEFAULT_CACHE_BYTES = 10_000_000_000

_LAYOUT = "samples-v3"  # another layout gets another folder, so releases can share a cache
_FILL_AFTER_EVICTION = 0.8
_DISK_BLOCK = 4096


@dataclass(frozen=True)
class DiskCache:
    """Entries appear by renaming, so readers need no lock. The least recently used go first."""

    root: Path
    max_bytes: int
    dataset: str = ""  # the identity of the one whose entries these are, if any

    @classmethod
    def at(
        cls, folder: str | os.PathLike[str] | None, max_bytes: int = DEFAULT_CACHE_BYTES
    ) -> "DiskCache":
        return cls(Path(folder or cache_folder()).expanduser().absolute(), int(max_bytes))

    def of(self, dataset: str) -> "DiskCache":
        """The part for the dataset with this identity, which a takedown there deletes."""
        part = replace(self, dataset=dataset)
        part.note(part._folder)
        return part

    def note(self, path: Path) -> None:
        """Have a takedown in this part's dataset delete `path`."""
        if self.dataset:
            note_copy(self.dataset, path)

    def get(self, key: str, start: int = 0, size: int = -1) -> bytes | None:
        try:
            with self._path(key).open("rb") as file:
                file.seek(start)
                content = file.read(size)
                os.utime(file.fileno())
        except OSError:
            return None
        return content

    def put(self, key: str, content: bytes) -> None:
        self.put_all({key: content})

    def put_all(self, entries: Mapping[str, bytes | memoryview]) -> None:
        """Taking the lock costs as much as writing a megabyte, so these share it."""
        needed = sum(_footprint(len(content)) for content in entries.values())
        if needed > self.max_bytes:
            return
        try:
            self._put({self._path(key): content for key, content in entries.items()}, needed)
        except OSError as error:
            warn_unwritable(self.root, error)

    def _put(self, files: Mapping[Path, bytes | memoryview], needed: int) -> None:
        usage, draft = self.root / _LAYOUT / "usage", self.root / _LAYOUT / "draft"
        with _thread_lock(os.getpid()), holding_lock(self.root / _LAYOUT / "lock"):
            # Not truncated: ext4 would then write it to the disk as it is closed.
            with open(os.open(usage, os.O_RDWR | os.O_CREAT, 0o666), "r+b", 0) as file:
                used = int.from_bytes(counter := file.read())
                if not counter or used + needed > self.max_bytes:
                    used = self._evict(int(self.max_bytes * _FILL_AFTER_EVICTION) - needed)
                # Counted first: after a crash the count is too high, until the next eviction.
                os.pwrite(file.fileno(), (used + needed).to_bytes(8), 0)
            for path, content in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(content)
                draft.replace(path)

    def _evict(self, target: int) -> int:
        """Delete entries until at most `target` bytes are left, and return how many are."""
        found = ((path.stat(), path) for path in (self.root / _LAYOUT).glob("*/??/*"))
        entries = sorted((stat.st_mtime_ns, _footprint(stat.st_size), path) for stat, path in found)
        used = sum(size for _, size, _ in entries)
        for _, size, path in entries:
            if used <= target:
                break
            path.unlink()
            used -= size
        return used

    def _path(self, key: str) -> Path:
        digest = hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()
        return self._folder / digest[:2] / digest[2:32]

    @property
    def _folder(self) -> Path:
        return self.root / _LAYOUT / (self.dataset or "other")


@functools.cache
def _thread_lock(pid: int) -> threading.Lock:
    """The file lock is polled, which is slow among threads. A forked child gets a new one."""
    return threading.Lock()


def warn_unwritable(root: Path, error: OSError) -> None:
    warnings.warn(
        f"Cannot write the cache in {root} ({error.strerror}), so reading is slower. "
        "Pass another cache_dir.",
        stacklevel=1,
    )


def _footprint(size: int) -> int:
    return size + -size % _DISK_BLOCK
