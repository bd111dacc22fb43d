"""Where a shard's samples lie, in about a dozen bytes for each."""

import bisect
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from flowdc.format.cells import python_values
from flowdc.format.tar import BLOCK

Ids = npt.NDArray[np.integer[Any]]


class ShardIndex:
    """One line for each sample, by rising id. A sample's id is its row in the manifest; in a
    plain tar, its place in that tar. Arrays hold it all, so forked workers share the memory.

    `arrays` has `id`, `first_block`, `blocks` and, if there are labels, `class_id`. `extras` has
    any further columns. Given in Arrow's stream format, they stay untouched until they are needed.
    """

    def __init__(
        self, name: str, arrays: Mapping[str, Ids], extras: pa.Table | pa.Buffer | None = None
    ) -> None:
        self.name, self.arrays, self._extras = name, arrays, extras
        self.ids = arrays["id"]
        self._first_blocks, self._blocks = arrays["first_block"], arrays["blocks"]

    @classmethod
    def build(
        cls, name: str, ids: Ids, starts: Ids, ends: Ids, more: Mapping[str, Any]
    ) -> "ShardIndex":
        """Of `more`, numpy arrays join `arrays`, and Arrow arrays become `extras`."""
        order = np.argsort(ids)
        numbers = {"id": ids, "first_block": starts // BLOCK, "blocks": -((starts - ends) // BLOCK)}
        numbers |= {key: values for key, values in more.items() if isinstance(values, np.ndarray)}
        extras = {key: values for key, values in more.items() if key not in numbers}
        arrays = {key: narrowest(values[order]) for key, values in numbers.items()}
        return cls(name, arrays, pa.table(extras).take(order) if extras else None)

    @functools.cached_property
    def extras(self) -> pa.Table | None:
        if isinstance(self._extras, pa.Buffer):
            return pa.ipc.open_stream(self._extras).read_all()
        return self._extras

    def serialized_extras(self) -> bytes:
        if self.extras is None:
            return b""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.extras.schema) as writer:
            writer.write_table(self.extras)
        return bytes(sink.getvalue())

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardIndex, (self.name, self.arrays, self._extras)

    def span(self, line: int) -> tuple[int, int]:
        """The offset and size of the stretch of the tar that holds a sample's members."""
        return self._first_blocks.item(line) * BLOCK, self._blocks.item(line) * BLOCK

    def spans(self, lines: Ids) -> tuple[Ids, Ids]:
        starts, sizes = self._first_blocks[lines], self._blocks[lines]
        return starts.astype(np.int64) * BLOCK, sizes.astype(np.int64) * BLOCK

    def lines_of(self, ids: Ids) -> tuple[npt.NDArray[np.bool_], Ids]:
        """Which of these ids it has, and their lines."""
        lines = np.searchsorted(self.ids, ids)
        has = np.searchsorted(self.ids, ids, "right") > lines
        return has, lines[has]

    def file_order(self) -> Ids:
        """The lines, in the order in which their samples lie in the tar."""
        return np.argsort(self._first_blocks)

    def extra(self, column: str, line: int) -> Any:
        assert self.extras is not None
        return python_values(self.extras[column].slice(line, 1))[0]

    def keep(self, mask: npt.NDArray[np.bool_]) -> "ShardIndex":
        if mask.all():
            return self
        arrays = {key: values[mask] for key, values in self.arrays.items()}
        extras = None if self.extras is None else self.extras.filter(mask)
        return ShardIndex(self.name, arrays, extras)


def locate(index: int, starts: Sequence[int]) -> tuple[int, int]:
    """The part that holds a sample, and its place there. `starts` ends with the total."""
    index, size = operator.index(index), starts[-1]
    if not -size <= index < size:
        raise IndexError(f"There is no sample {index} among {size}.")
    part = bisect.bisect_right(starts, index % size) - 1
    return part, index % size - starts[part]


def narrowest(numbers: Ids | Sequence[int]) -> Ids:
    """The same numbers in the smallest type that holds them."""
    array = np.asarray(numbers)
    highest, lowest = int(array.max(initial=0)), int(array.min(initial=0))
    return array.astype(np.min_scalar_type(min(lowest, -highest - 1) if lowest else highest))
