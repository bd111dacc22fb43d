"""Grouping whole rows, more than fit in memory, with a scratch file.

Keys and digests are sorted by DuckDB. A user's own columns come here instead: DuckDB changes some
Arrow types, and runs out of 400 MB of memory when it sorts rows of 2 kB.
"""

import itertools
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

MEMORY_BYTES = 48 << 20

_TIGHT_BYTES = 500_000_000  # of Arrow's memory, as when the reader holds huge parquet pages
# 32 partitions of the usual size fit in memory, so that such a band need not be spilled again.
_KEYS_PER_BAND, _LEAST_BANDS, _MOST_BANDS = 32, 64, 512
_KEY = "flowdc:key"
_CODEC = pa.Codec("lz4")  # a large manifest's scratch file outgrows the page cache


class Sorter:
    """Takes rows with keys in `range(keys)`, and gives each key's rows in the order they came.

    When memory is full, the rows are cut into bands of neighbouring keys and appended to a file in
    `folder`. Then each band is read back into a sorter of its own.
    """

    def __init__(self, folder: Path, keys: int) -> None:
        self._folder = folder
        self._scratch = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._keys = keys
        bands = min(max(keys // _KEYS_PER_BAND, _LEAST_BANDS), _MOST_BANDS)
        self._band_width = -(-keys // bands)
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._allocated_before = pa.total_allocated_bytes()
        self._schema = pa.schema([])
        # By band, each piece's offset and its two sizes. Two billion rows make two million pieces.
        self._pieces: dict[int, array[int]] = defaultdict(lambda: array("q"))

    def close(self) -> None:
        self._scratch.close()

    def add(self, rows: pa.RecordBatch | pa.Table, keys: NDArray[np.integer]) -> None:
        narrow = keys.astype(np.min_scalar_type(self._keys))  # numpy sorts 16 bits by radix
        keyed = rows.append_column(_KEY, pa.array(narrow))
        self._held += filter(len, keyed.to_batches() if isinstance(keyed, pa.Table) else [keyed])
        self._held_bytes += keyed.nbytes
        is_tight = pa.total_allocated_bytes() - self._allocated_before > _TIGHT_BYTES
        if is_tight or self._held_bytes > MEMORY_BYTES:
            self._spill()
        if is_tight:
            pa.default_memory_pool().release_unused()

    def tables(self) -> Iterator[tuple[int, pa.Table]]:
        """Each key that has rows, ascending, with all of them. Call this or `batches`, once."""
        for key, group in itertools.groupby(self.batches(), lambda pair: pair[0]):
            yield key, pa.Table.from_batches(batch for _, batch in group)

    def batches(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Like `tables`, but a key with many rows comes several times, so memory stays flat."""
        if not self._pieces:
            yield from ((key, batch.drop_columns(_KEY)) for key, batch in self._cut(1))
            return
        self._spill()
        for band, pieces in sorted(self._pieces.items()):
            first_key = band * self._band_width
            batches = map(self._read, pieces[::3], pieces[1::3], pieces[2::3])
            if self._band_width == 1:
                yield from ((first_key, batch.drop_columns(_KEY)) for batch in batches)
                continue
            with closing(Sorter(self._folder, self._band_width)) as inner:
                for batch in batches:
                    inner.add(batch.drop_columns(_KEY), batch[_KEY].to_numpy() - first_key)
                yield from ((first_key + key, batch) for key, batch in inner.batches())

    def _spill(self) -> None:
        for band, batch in self._cut(self._band_width):
            self._schema = batch.schema
            content = memoryview(_CODEC.compress(plain := batch.serialize(), asbytes=True))
            self._pieces[band].extend((self._scratch.tell(), len(content), len(plain)))
            while content:
                content = content[self._scratch.write(content) :]

    def _read(self, offset: int, size: int, plain_size: int) -> pa.RecordBatch:
        content = pa.allocate_buffer(size)
        self._scratch.seek(offset)
        self._scratch.readinto(content)
        return pa.ipc.read_record_batch(_CODEC.decompress(content, plain_size), self._schema)

    def _cut(self, width: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The held rows of each band of `width` keys. They are held no longer."""
        if not self._held:
            return
        [rows] = pa.Table.from_batches(self._held).combine_chunks().to_batches()
        self._held, self._held_bytes = [], 0
        bands = rows[_KEY].to_numpy() // width
        order = np.argsort(bands, kind="stable")
        bands = bands[order]
        edges = [0, *(np.flatnonzero(bands[1:] != bands[:-1]) + 1).tolist(), len(bands)]
        for start, end in itertools.pairwise(edges):
            yield int(bands[start]), rows.take(order[start:end])
