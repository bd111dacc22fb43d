"""A byte-bounded cache in memory."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

from flowdc.errors import InputError

_ENTRY_OVERHEAD = 256  # what Python spends on a key, a bytes object and their slot


class DataStore:
    """Holds up to `max_bytes` of samples as they were read, in each process that uses it.

    Once full it keeps what it has. An epoch visits each sample once, so evicting the least
    recently used would drop samples just before they are needed again.
    """

    def __init__(self, max_bytes: int) -> None:
        if max_bytes < 0:
            raise InputError(f"A DataStore cannot hold {max_bytes} bytes. Give 0 or more.")
        self.max_bytes = max_bytes
        self.used_bytes = self.hits = self.misses = 0
        self._entries: dict[Hashable, bytes] = {}
        self._locks: dict[int, threading.Lock] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return DataStore, (self.max_bytes,)

    def get(self, key: Hashable) -> bytes | None:
        if (content := self._entries.get(key)) is None:
            self.misses += 1
        else:
            self.hits += 1
        return content

    def discard(self, is_stale: Callable[[Any], bool]) -> None:
        """Make room by dropping the entries with such keys."""
        with self._lock:
            for key in list(filter(is_stale, self._entries)):
                self.used_bytes -= len(self._entries.pop(key)) + _ENTRY_OVERHEAD

    def put(self, key: Hashable, content: bytes) -> None:
        with self._lock:
            used = self.used_bytes + len(content) + _ENTRY_OVERHEAD
            if used <= self.max_bytes and key not in self._entries:
                self._entries[key], self.used_bytes = content, used

    @property
    def _lock(self) -> threading.Lock:
        """One for each process, as a forked child may have inherited its parent's held."""
        return self._locks.setdefault(os.getpid(), threading.Lock())
