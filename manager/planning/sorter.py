"""Grouping more rows than fit in memory, with one scratch file."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

MEMORY_BYTES = 64 << 20

_KEY = "flowdc:key"


class Sorter:
    """Takes rows with keys in `range(keys)`, and gives each key's rows in the order they came.

    When memory is full, the rows are cut into bands of neighbouring keys and appended to `scratch`.
    The bands are as wide as lets all the pieces of one fit in memory again.
    """

    def __init__(self, scratch: IO[bytes], *, keys: int, rows: int) -> None:
        self._scratch = scratch
        self._keys = keys
        self._rows = rows
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._band_width = 0
        self._pieces: dict[int, list[tuple[int, int]]] = defaultdict(list)  # offset and size

    def add(self, batch: pa.RecordBatch, keys: NDArray[np.int64]) -> None:
        narrow = keys.astype(np.min_scalar_type(self._keys))  # numpy sorts 16 bits by radix
        self._held.append(batch.append_column(_KEY, pa.array(narrow)))
        self._held_bytes += self._held[-1].nbytes
        if self._held_bytes > MEMORY_BYTES:
            self._spill()

    def groups(self) -> Iterator[pa.Table]:
        """The rows of each key that has any, by ascending key."""
        if self._pieces and self._held:
            self._spill()
        bands = map(self._read, sorted(self._pieces)) if self._pieces else [self._held]
        for batches in filter(None, bands):
            for _, group in _cut(batches, 1):
                yield group.drop_columns(_KEY)

    def _spill(self) -> None:
        if not self._band_width:
            share_held = sum(map(len, self._held)) / self._rows
            self._band_width = max(1, min(self._keys, int(self._keys * share_held)))
        for band, piece in _cut(self._held, self._band_width):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, piece.schema) as writer:
                writer.write_table(piece)
            self._pieces[band].append((self._scratch.tell(), self._scratch.write(sink.getvalue())))
        self._held_bytes = 0

    def _read(self, band: int) -> list[pa.RecordBatch]:
        batches: list[pa.RecordBatch] = []
        for offset, size in self._pieces[band]:
            self._scratch.seek(offset)
            batches.extend(pa.ipc.open_stream(self._scratch.read(size)))
        return batches


def _cut(batches: list[pa.RecordBatch], width: int) -> Iterator[tuple[int, pa.Table]]:
    """The rows of each band of `width` keys. It empties `batches`, to free their memory."""
    table = pa.Table.from_batches(batches).combine_chunks()
    batches.clear()
    bands = table[_KEY].to_numpy() // width
    order = np.argsort(bands, kind="stable")
    bands = bands[order]
    edges = [0, *(np.flatnonzero(bands[1:] != bands[:-1]) + 1).tolist(), len(bands)]
    for start, end in itertools.pairwise(edges):
        yield int(bands[start]), table.take(order[start:end])
