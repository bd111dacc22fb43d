"""The marks of what no task may store, as one file: raw digests in ascending order, each
followed by the number of its rule.

A task maps the file and searches it, so a million marks cost it no time to load, and the tasks
of one machine share the 36 MB.
"""

import bisect
import functools
import mmap
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowdc.files import replacing
from flowdc.format.marks import MARK_SIZE, MARK_TYPE, Marks, item_mark, url_marks

_ENTRY = np.dtype([("mark", MARK_TYPE), ("rule", ">i4")])


def write_blocklist(path: Path, marks: Marks, rules: NDArray[np.int32]) -> None:
    order = np.argsort(marks)
    with replacing(path) as draft:
        np.rec.fromarrays([marks[order], rules[order]], _ENTRY).tofile(draft)


class Blocklist:
    def __init__(self, path: Path) -> None:
        """The file must hold at least one mark."""
        with path.open("rb") as file:
            self._marks = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._starts = range(0, len(self._marks), _ENTRY.itemsize)

    def rule_against(self, url: str | None, *sha256s: str | None) -> int:
        """The number of a rule that bars the URL or one of the items, or else 0."""
        marks = [item_mark(sha256) for sha256 in sha256s if sha256]
        marks += [url_marks(pa.array([url])).tobytes()] if url else []
        for mark in marks:
            place = bisect.bisect_left(self._starts, mark, key=self._mark_at)
            if place < len(self._starts) and self._mark_at(start := self._starts[place]) == mark:
                return int.from_bytes(self._marks[start + MARK_SIZE : start + _ENTRY.itemsize])
        return 0

    def _mark_at(self, start: int) -> bytes:
        return self._marks[start : start + MARK_SIZE]


@functools.lru_cache(maxsize=1)
def open_blocklist(path: Path) -> Blocklist:
    """The tasks of a process share one mapping. Each of several would count as memory in use."""
    return Blocklist(path)
