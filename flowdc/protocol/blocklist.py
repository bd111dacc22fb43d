"""The marks of what no task may store, as one file: raw digests in ascending order.

A task maps the file and searches it, so a million marks cost it no time to load, and the tasks
of one machine share the 32 MB.
"""

import bisect
import functools
import mmap
from pathlib import Path

import numpy as np
import pyarrow as pa

from flowdc.files import replacing
from flowdc.format.marks import MARK_SIZE, Marks, item_mark, url_marks


def write_blocklist(path: Path, marks: Marks) -> None:
    with replacing(path) as draft:
        np.sort(marks).tofile(draft)


class Blocklist:
    def __init__(self, path: Path) -> None:
        """The file must hold at least one mark."""
        with path.open("rb") as file:
            self._marks = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._starts = range(0, len(self._marks), MARK_SIZE)

    def __contains__(self, sha256: str) -> bool:
        return self._has(item_mark(sha256))

    def has_url(self, url: str | None) -> bool:
        return bool(url) and self._has(url_marks(pa.array([url])).tobytes())

    def _has(self, mark: bytes) -> bool:
        place = bisect.bisect_left(self._starts, mark, key=self._mark_at)
        return place < len(self._starts) and self._mark_at(self._starts[place]) == mark

    def _mark_at(self, start: int) -> bytes:
        return self._marks[start : start + MARK_SIZE]


@functools.lru_cache(maxsize=1)
def open_blocklist(path: Path) -> Blocklist:
    """The tasks of a process share one mapping. Each of several would count as memory in use."""
    return Blocklist(path)
