"""Where a shard's samples lie, in about ten bytes for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from flowdc.loaders.shards.tar import BLOCK

Ids = npt.NDArray[np.integer[Any]]


class ShardIndex:
    """One line for each sample, by rising id. A sample's id is its row in the manifest; in a
    plain tar, its place in that tar. Arrays hold it all, so forked workers share the memory."""

    def __init__(self, name: str, table: pa.Table) -> None:
        self.name, self.table = name, table.combine_chunks()
        self.ids: Ids = self.table["id"].to_numpy()
        self._first_blocks: Ids = self.table["first_block"].to_numpy()
        self._blocks: Ids = self.table["blocks"].to_numpy()

    @classmethod
    def build(
        cls, name: str, ids: Ids, starts: Ids, ends: Ids, more: dict[str, Any]
    ) -> "ShardIndex":
        columns = {
            "id": narrowest(ids),
            "first_block": narrowest(starts // BLOCK),
            "blocks": narrowest(-((starts - ends) // BLOCK)),
        }
        return cls(name, pa.table(columns | more).take(np.argsort(ids)))

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> "ShardIndex":
        return cls(name, pa.ipc.open_stream(content).read_all())

    def to_bytes(self) -> bytes:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return bytes(sink.getvalue())

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardIndex, (self.name, self.table)

    def span(self, line: int) -> tuple[int, int]:
        """The offset and size of the stretch of the tar that holds a sample's members."""
        return self._first_blocks.item(line) * BLOCK, self._blocks.item(line) * BLOCK

    def extra(self, column: str, line: int) -> Any:
        return self.table[column][line].as_py()

    def keep(self, mask: npt.NDArray[np.bool_]) -> "ShardIndex":
        return self if mask.all() else ShardIndex(self.name, self.table.filter(mask))


def narrowest(numbers: Ids | Sequence[int]) -> Ids:
    """The same numbers, none negative, in the smallest type that holds them."""
    array = np.asarray(numbers)
    return array.astype(np.min_scalar_type(int(array.max(initial=0))))
