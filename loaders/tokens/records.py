"""Many tokenized records in two arrays."""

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
