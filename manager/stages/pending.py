"""What is left to do in this run: which partitions, and which of their rows."""

import functools
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flowdc.format.outcomes import Reason
from flowdc.format.summary import Summary
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.planning.refetching import Refetching
from flowdc.manager.sharing.known_hosts import find_known_hosts
from flowdc.protocol.leases import KnownHost
from flowdc.protocol.work_folder import WorkFolder

_TELLING_ANSWERS = 8  # this many of the wrong kind, and none of the right, put the kind in doubt


@dataclass(eq=False)
class PendingPartition:
    """A partition with rows left."""

    index: int
    main_host: str | None
    rows_left: int
    first_generation: int  # the generation of the first shard that this run makes for it
    is_suspect: bool = False  # a task of it has crashed since it last advanced
    piece: NDArray[np.int64] | None = None  # its positions, where several tasks share the partition
    is_audit: bool = False  # its rows have an outcome, and are asked again

    @property
    def is_piece(self) -> bool:
        return self.piece is not None


@dataclass(frozen=True)
class Brief:
    """What a task is told of its hosts and its rows' past. `TaskSpec` explains the fields."""

    known_hosts: dict[str, KnownHost]
    repeated: dict[str, str | None] = field(default_factory=dict)
    stand_ins: list[str] = field(default_factory=list)
    earlier_audits: int = 0
    held: dict[int, str] = field(default_factory=dict)
    annotation: Path | None = None


class Pending:
    """The work of one stage of a run, queued by host. Its methods may be called from threads."""

    are_copies = False  # or any other tasks that read stored items, and ask no host
    suits_cluster = True  # otherwise only this machine can reach what its tasks read

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._queues: dict[str | None, deque[PendingPartition]] = {}
        self.waiting: dict[int, int] = {}  # the rows in the queues, by partition
        self._changed: set[int] = set()
        self.rows = 0  # those that `reasons` counts once the stage is done
        self.reasons: Counter[str] = Counter()  # of the rows that this run will not fetch (again)
        self.item_bytes = 0

    @functools.cached_property
    def known_hosts(self) -> dict[str, KnownHost]:
        """What earlier shards tell of the hosts that its tasks ask."""
        return {}

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def __bool__(self) -> bool:
        return bool(self._queues)

    def __iter__(self) -> Iterator[PendingPartition]:
        return iter([part for queue in self._queues.values() for part in queue])

    def take_changes(self) -> set[int]:
        """The partitions whose `waiting` rows have changed since they were first queued, or since
        the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def count_by_host(self) -> dict[str | None, int]:
        """The queued partitions of each main host. None stands for those of many hosts."""
        return {host: len(queue) for host, queue in self._queues.items()}

    def is_in_vain(self, reasons: Counter[str]) -> bool:
        """Whether the outcomes so far call for ending this stage early."""
        return False

    def next_review(self, busy: Collection[int]) -> Callable[[], None] | None:
        """A blocking step that may queue more work. `busy` are the partitions that have a task."""
        return None

    def has_waited_enough(
        self, part: PendingPartition, done: Mapping[str, int], seconds: float
    ) -> bool:
        """Whether to stop its task, which has `done` these outcomes in `seconds`."""
        return False

    def brief(self, part: PendingPartition) -> Brief:
        return Brief(self.known_hosts)

    def take(
        self, active: Counter[str | None], admits: Callable[[PendingPartition], bool]
    ) -> PendingPartition | None:
        """The next partition of the host with the fewest `active` tasks, so that no host waits."""
        best = None
        for host, queue in self._queues.items():
            if (best is None or active[host] < active[best.main_host]) and admits(queue[0]):
                best = queue[0]
                if not active[host]:
                    break
        if best:
            self._queues[best.main_host].popleft()
            if not self._queues[best.main_host]:
                del self._queues[best.main_host]
            self._count_waiting(best.index, -best.rows_left)
        return best

    def put_back(self, part: PendingPartition) -> None:
        if part.rows_left:
            self._queues.setdefault(part.main_host, deque()).appendleft(part)
            self._count_waiting(part.index, part.rows_left)

    def collect(self, folder: WorkFolder) -> Summary | None:
        """Commit what a task has left in `folder`. Blocks."""
        return self._writer.shards.collect(folder)

    def count(self, part: PendingPartition, summary: Summary) -> None:
        part.rows_left -= summary.count
        self.reasons.update({Reason.OK: summary.successes, **summary.failures})
        self.item_bytes += summary.bytes

    def next_generation(self, part: PendingPartition) -> int:
        return self._writer.shards.next_generation(part.index)

    def partition_file(self, part: PendingPartition) -> Path:
        """The file to give its next task. May block."""
        return self._writer.partition_path(part.index)

    def positions(self, part: PendingPartition) -> list[int] | None:
        """The rows left, by their place in the partition. None stands for all. May block."""
        return None

    def hosts(self, part: PendingPartition, positions: list[int] | None) -> set[str | None]:
        """The hosts that its next task would ask. None is among them if a row needs no host."""
        return {None}

    def split(self, part: PendingPartition, count: int) -> PendingPartition:
        """Returns the first of up to `count` pieces of a taken `part`, and queues the others."""
        return part

    def _add(self, part: PendingPartition) -> None:
        self._queues.setdefault(part.main_host, deque()).append(part)
        self.waiting[part.index] = self.waiting.get(part.index, 0) + part.rows_left

    def _count_waiting(self, index: int, added: int) -> None:
        if rows := self.waiting.pop(index, 0) + added:
            self.waiting[index] = rows
        self._changed.add(index)


class PendingFetches(Pending, ABC):
    """Rows to fetch. A subclass says which."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._refetching = Refetching(writer.settings)

    @functools.cached_property
    def known_hosts(self) -> dict[str, KnownHost]:
        return find_known_hosts(self._writer)

    def split(self, part: PendingPartition, count: int) -> PendingPartition:
        """A host stays in one piece, unless it has more than a piece's share of the rows."""
        positions = self.positions(part)
        hosts = self._column(part.index, "host")
        left = np.arange(len(hosts)) if positions is None else np.array(positions, np.int64)
        by_host: dict[str | None, list[int]] = {}
        for position, host in zip(left.tolist(), hosts[left], strict=True):
            by_host.setdefault(host, []).append(position)
        pieces: list[list[int]] = [[] for _ in range(count)]
        for rows in sorted(by_host.values(), key=len, reverse=True):
            if len(rows) * count > len(left):
                for number, piece in enumerate(pieces):
                    piece += rows[number::count]
            else:
                min(pieces, key=len).extend(rows)
        parts = [replace(part, rows_left=len(p), piece=np.sort(p)) for p in pieces if p]
        for other in parts[1:]:
            self.put_back(other)
        return parts[0] if parts else part

    def positions(self, part: PendingPartition) -> list[int] | None:
        if not self._writer.shards.of(part.index):
            return None if part.piece is None else list(part.piece.tolist())
        left = self._is_left(part)
        return list(
            (np.flatnonzero(left) if part.piece is None else part.piece[left[part.piece]]).tolist()
        )

    def hosts(self, part: PendingPartition, positions: list[int] | None) -> set[str | None]:
        hosts = self._column(part.index, "host")
        return set(hosts if positions is None else hosts[positions])

    @abstractmethod
    def _is_left(self, part: PendingPartition) -> NDArray[np.bool_]:
        """For each row of a partition that has shards, whether it is still to be fetched."""

    def _column(self, partition: int, name: str) -> np.ndarray:
        with pq.ParquetFile(self._writer.partition_path(partition)) as file:
            return np.asarray(file.read([name], use_threads=False)[name])


class PendingPartitions(PendingFetches):
    """The rows without an outcome that this run lets stand."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self.rows = writer.info.rows
        self.item_bytes = sum(summary.bytes for summary in writer.shards.summaries())
        self.doubts_kind = self.was_in_vain = False
        for index, partition in enumerate(writer.plan.partitions):
            kept = self._refetching.kept_reasons(writer.dataset, writer.shards.of(index))
            self.reasons.update(kept)
            if rows_left := partition.rows - sum(kept.values()):
                generation = writer.shards.next_generation(index)
                self._add(PendingPartition(index, partition.main_host, rows_left, generation))

    @property
    def is_kind_in_doubt(self) -> bool:
        reasons = self.reasons
        return self.doubts_kind and not reasons[Reason.OK] and reasons[Reason.WRONG_KIND] > 0

    def is_in_vain(self, reasons: Counter[str]) -> bool:
        wrong = reasons[Reason.WRONG_KIND]
        self.was_in_vain |= (
            self.doubts_kind and not reasons[Reason.OK] and wrong >= _TELLING_ANSWERS
        )
        return self.was_in_vain

    def _is_left(self, part: PendingPartition) -> NDArray[np.bool_]:
        dataset, shards = self._writer.dataset, self._writer.shards.of(part.index)
        done = [
            dataset.ledger(summary.stem, ["row"])["row"].to_numpy()
            for summary in shards
            if summary.generation >= part.first_generation
        ]
        done.append(self._refetching.kept_lines(dataset, shards)["row"].to_numpy())
        return np.isin(self._column(part.index, "row"), np.concatenate(done), invert=True)
