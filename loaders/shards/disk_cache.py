"""A size-bounded cache on the local disk, which any number of processes may share."""

import fcntl
import hashlib
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

_LAYOUT = "samples-v1"  # another layout gets another folder, so releases can share a cache
_FILL_AFTER_EVICTION = 0.8
_DISK_BLOCK = 4096


@dataclass(frozen=True)
class DiskCache:
    """Entries appear by renaming, so readers need no lock. The least recently used go first."""

    root: Path
    max_bytes: int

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
        if _footprint(len(content)) > self.max_bytes:
            return
        try:
            self._put(self._path(key), content)
        except OSError as error:
            warnings.warn(
                f"Cannot write the cache in {self.root} ({error.strerror}), so reading is slower. "
                "Pass another cache_dir.",
                stacklevel=1,
            )

    def _put(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        needed = _footprint(len(content))
        usage = os.open(self.root / _LAYOUT / "usage", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(usage, fcntl.LOCK_EX)
            counter = os.pread(usage, 8, 0)
            used = int.from_bytes(counter)
            if not counter or used + needed > self.max_bytes:
                used = self._evict(int(self.max_bytes * _FILL_AFTER_EVICTION) - needed)
            # Counted first: after a crash the count is too high, and the next eviction mends it.
            os.pwrite(usage, (used + needed).to_bytes(8), 0)
            draft = self.root / _LAYOUT / "draft"
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            fcntl.flock(usage, fcntl.LOCK_UN)  # a child forked meanwhile would keep the lock
            os.close(usage)

    def _evict(self, target: int) -> int:
        """Delete entries until at most `target` bytes are left, and return how many are."""
        found = ((path.stat(), path) for path in (self.root / _LAYOUT).glob("??/*"))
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
        return self.root / _LAYOUT / digest[:2] / digest[2:32]


def _footprint(size: int) -> int:
    return size + -size % _DISK_BLOCK
