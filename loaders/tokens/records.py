"""Many tokenized records in two arrays, and a choice of such records that is not yet read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Records:
    """Record `i` lies between `offsets[i]` and `offsets[i + 1]`, which count bytes of `tokens`.

    That is the layout of Arrow's byte strings, so Arrow can gather records with one memcpy each.
    """

    tokens: Array
    offsets: NDArray[np.int64]

    @staticmethod
    def of_lengths(tokens: Array, lengths: Array) -> "Records":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths * tokens.itemsize, out=offsets[1:])
        return Records(tokens, offsets)

    @staticmethod
    def join(parts: Sequence["Records"]) -> "Records":
        tokens = np.concatenate([part.tokens for part in parts])
        return Records.of_lengths(tokens, np.concatenate([part.lengths() for part in parts]))

    def chunk(self, numbers: Array | None = None) -> "Chunk":
        """These records, or all."""
        is_whole = numbers is None
        numbers = np.arange(len(self.offsets) - 1) if numbers is None else numbers
        lengths = (self.offsets[1:][numbers] - self.offsets[numbers]) // self.tokens.itemsize
        return Chunk((self,), np.zeros(len(numbers), np.intp), numbers, lengths, is_whole)

    def lengths(self) -> Array:
        return np.diff(self.offsets) // self.tokens.itemsize

    def first_tokens(self) -> NDArray[np.bool_]:
        """For each token, whether it begins a record."""
        first = np.zeros(len(self.tokens) + 1, np.bool_)
        first[self.offsets // self.tokens.itemsize] = True
        return first[:-1]

    def take(self, numbers: Array) -> "Records":
        """A copy of these records, in this order."""
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.tokens)]
        strings = pa.Array.from_buffers(pa.large_binary(), len(self.offsets) - 1, buffers)
        _, offset_bytes, token_bytes = strings.take(numbers).buffers()
        offsets = np.frombuffer(offset_bytes, np.int64, len(numbers) + 1)
        count = offsets[-1] // self.tokens.itemsize
        return Records(np.frombuffer(token_bytes, self.tokens.dtype, count), offsets)


@dataclass(frozen=True)
class Chunk:
    """A run of records, of which `i` is number `numbers[i]` in `stores[homes[i]]`.

    A store may be a whole cache, of which only the records that are asked for are read.
    """

    stores: tuple[Records, ...]
    homes: Array
    numbers: Array
    lengths: Array
    is_whole: bool = False  # all of its one store, in order

    @staticmethod
    def join(parts: Sequence["Chunk"]) -> "Chunk":
        firsts = np.cumsum([0, *(len(part.stores) for part in parts[:-1])])
        return Chunk(
            tuple(store for part in parts for store in part.stores),
            np.concatenate([part.homes + first for part, first in zip(parts, firsts, strict=True)]),
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.lengths for part in parts]),
        )

    def pick(self, places: Array) -> "Chunk":
        return Chunk(self.stores, self.homes[places], self.numbers[places], self.lengths[places])

    def loaded(self) -> "Chunk":
        """With its own tokens and no others, to be sent to another process."""
        return self.read().chunk()

    def read(self) -> Records:
        if len(self.stores) == 1:
            return self.stores[0] if self.is_whole else self.stores[0].take(self.numbers)
        by_home = np.argsort(self.homes, kind="stable")
        groups = np.split(
            self.numbers[by_home], np.bincount(self.homes, minlength=len(self.stores)).cumsum()[:-1]
        )
        parts = [store.take(group) for store, group in zip(self.stores, groups, strict=True)]
        return Records.join(parts).take(np.argsort(by_home))

    def covering(self, starts: Array, stops: Array) -> tuple[Records, Array]:
        """The records that these stretches of the run's tokens touch, and where in those records'
        tokens each stretch starts."""
        ends, size = self.lengths.cumsum(), len(self.lengths) + 1
        firsts, lasts = ends.searchsorted(starts, "right"), ends.searchsorted(stops)
        edges = np.bincount(firsts, minlength=size) - np.bincount(lasts + 1, minlength=size)
        wanted = np.flatnonzero(edges.cumsum() > 0)
        records = (self if len(wanted) == len(ends) else self.pick(wanted)).read()
        first_ends = records.offsets[wanted.searchsorted(firsts) + 1] // records.tokens.itemsize
        return records, first_ends - (ends[firsts] - starts)
