"""Finding the rows that repeat an earlier row's URL, by 128-bit hashes kept on disk."""

from collections import defaultdict
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

_RECORD = np.dtype([("high", "<u8"), ("low", "<u8"), ("row", "<i8")])
_BUCKETS = 256
HELD_RECORDS = 1 << 20


class Duplicates:
    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._held: list[NDArray[np.void]] = []
        self._pieces: dict[int, list[tuple[int, int]]] = defaultdict(list)  # offset and size

    def add(self, urls: pa.ChunkedArray, rows: NDArray[np.int64]) -> None:
        hashes = np.frombuffer(b"".join(map(_hashes, urls.chunks)), "<u8")
        records = np.empty(len(rows), _RECORD)
        records["high"], records["low"], records["row"] = hashes[::2], hashes[1::2], rows
        self._held.append(records)
        if sum(map(len, self._held)) > HELD_RECORDS:
            self._spill()

    def find(self, rows: int) -> "RowSet":
        found = RowSet(rows)
        if self._held and self._pieces:
            self._spill()
        elif self._held:
            found.add(_repeats(np.concatenate(self._held)))
        for pieces in self._pieces.values():
            content = bytearray()
            for offset, size in pieces:
                self._scratch.seek(offset)
                content += self._scratch.read(size)
            found.add(_repeats(np.frombuffer(content, _RECORD)))
        return found

    def _spill(self) -> None:
        records = np.concatenate(self._held)
        self._held.clear()
        buckets = (records["low"] % _BUCKETS).astype(np.uint8)
        records = records.take(np.argsort(buckets, kind="stable"))
        for bucket, piece in enumerate(np.split(records, np.cumsum(np.bincount(buckets))[:-1])):
            offset = self._scratch.tell()
            self._pieces[bucket].append((offset, self._scratch.write(piece.tobytes())))


class RowSet:
    """A set of row numbers, at one bit for each row of the manifest."""

    def __init__(self, rows: int) -> None:
        self._bits = np.zeros(rows // 8 + 1, np.uint8)
        self.count = 0

    def add(self, new_rows: NDArray[np.int64]) -> None:
        np.bitwise_or.at(self._bits, new_rows >> 3, (1 << (new_rows & 7)).astype(np.uint8))
        self.count += len(new_rows)

    def has(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.asarray(self._bits[rows >> 3] >> (rows & 7) & 1, np.bool_)


def _hashes(urls: pa.Array) -> bytes:
    texts = pc.ascii_trim_whitespace(urls).cast(pa.binary()).to_numpy(zero_copy_only=False)
    return b"".join(map(xxhash.xxh3_128_digest, texts))


def _repeats(records: NDArray[np.void]) -> NDArray[np.int64]:
    """The rows whose hash an earlier record has too."""
    high = np.sort(records["high"])  # far quicker than the full sort, and leaves few for it
    repeated = high[1:][high[1:] == high[:-1]]
    if not len(repeated):
        return np.empty(0, np.int64)
    nearest = np.searchsorted(repeated, records["high"]).clip(max=len(repeated) - 1)
    records = records[repeated[nearest] == records["high"]]
    records = records[np.lexsort((records["low"], records["high"]))]
    hashes = records[["high", "low"]]
    return np.asarray(records["row"][1:][hashes[1:] == hashes[:-1]], np.int64)
