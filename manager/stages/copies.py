"""Stages whose tasks copy stored items and outcomes, and send no request."""

import functools
import secrets
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flowdc.format.ledger import OUTCOME_FIELDS
from flowdc.format.outcomes import Reason
from flowdc.format.summary import Summary
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.planning.rebuilding import with_column
from flowdc.manager.stages.pending import Pending, PendingPartition, PendingPartitions
from flowdc.protocol.copies import (
    CopyOrder,
    carried_columns,
    copy_hints,
    hint,
    with_order,
)
from flowdc.worker.shard.partition import read_partition

_KEPT_OF_A_REMOVED_ROW = ("http_status", "attempts", "fetched_at")


class PendingCopies(Pending):
    """Each is one task, which makes one shard or nothing."""

    are_copies = True

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._makers: dict[PendingPartition, Callable[[], pa.Table]] = {}
        self._files: dict[PendingPartition, Path] = {}

    def add(
        self, partition: int, rows: int, generation: int, make: Callable[[], pa.Table] | None
    ) -> None:
        """`make` gives the task's rows. Without it, the plan's own partition file has them."""
        self._add(part := PendingPartition(partition, None, rows, generation))
        if make:
            self._makers[part] = make
        self.rows += rows

    def count(self, part: PendingPartition, summary: Summary) -> None:
        super().count(part, summary)
        self.rows -= part.rows_left  # left out on purpose
        part.rows_left = 0
        if file := self._files.pop(part, None):
            file.unlink()

    def next_generation(self, part: PendingPartition) -> int:
        return part.first_generation

    def partition_file(self, part: PendingPartition) -> Path:
        if part not in self._files and (make := self._makers.get(part)):
            self._writer.state.scratch.mkdir(exist_ok=True)
            self._files[part] = self._writer.state.scratch / f"copy-{secrets.token_hex(8)}.parquet"
            pq.write_table(make(), self._files[part], write_statistics=False)
        return self._files.get(part) or super().partition_file(part)


def pending_exports(writer: Writer) -> PendingCopies:
    """In an export, a task for each partition without a shard. Its plan names the items."""
    pending = PendingCopies(writer)
    for index, rows in enumerate(writer.info.partition_rows if writer.is_export else ()):
        if rows and not writer.shards.of(index):
            make = functools.partial(_exported, writer, index) if writer.takedowns else None
            pending.add(index, rows, 0, make)
    return pending


def pending_takedowns(writer: Writer) -> PendingCopies:
    """A task for each partition with rows that are taken down, and that no ledger has."""
    pending = PendingCopies(writer)
    pending.suits_cluster = False
    if not len(writer.takedowns.removed_rows):
        return pending
    for part in (to_fetch := PendingPartitions(writer)):
        rows = pq.read_table(writer.partition_path(part.index), columns=["row"])["row"]
        positions = np.flatnonzero(writer.takedowns.has_rows(rows))
        if len(positions) and (left := to_fetch.positions(part)) is not None:
            positions = np.intersect1d(positions, left)
        if len(positions):
            make = functools.partial(_taken_down, writer, part.index, positions)
            pending.add(part.index, len(positions), part.first_generation, make)
    return pending


def with_takedowns(copy: pa.Table, is_removed: Mask) -> pa.Table:
    """These rows of `copy` lose their item, and get the outcome `taken_down`."""
    if not is_removed.any():
        return copy
    outcome = {hint("reason"): Reason.TAKEN_DOWN.value}
    for name in carried_columns(copy):
        if name not in _KEPT_OF_A_REMOVED_ROW:
            values = pc.if_else(is_removed, outcome.get(hint(name)), copy[hint(name)])
            copy = with_column(copy, hint(name), values)
    return copy


def _taken_down(writer: Writer, partition: int, positions: NDArray[np.int64]) -> pa.Table:
    rows = writer.rows(partition).take(positions)
    blank = pa.table({field.name: pa.nulls(len(rows), field.type) for field in OUTCOME_FIELDS})
    rows = with_hints(rows, copy_hints(blank, str(writer.folder), ""))
    return with_order(with_takedowns(rows, np.ones(len(rows), np.bool_)), CopyOrder("rewrite"))


def _exported(writer: Writer, partition: int) -> pa.Table:
    rows = read_partition(writer.partition_path(partition))
    return with_takedowns(rows, writer.takedowns.has_rows(rows["row"]))


def with_hints(rows: pa.Table, hints: dict[str, pa.Array | pa.ChunkedArray]) -> pa.Table:
    """An export's partition has hints of its own, which these replace."""
    for name, values in hints.items():
        rows = with_column(rows, name, values)
    return rows
