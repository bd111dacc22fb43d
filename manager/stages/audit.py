"""The stage of a run's downloads, with their audit beside them.

Partitions are audited in batches. When no task has work in a batch, `suspects.review` reads its
answers, and the rows to ask again go to the front of the queue. That repeats until there are none.
"""

import functools
import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from flowdc.format.audit import AuditCounts
from flowdc.format.summary import Summary
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.sharing.known_hosts import find_stand_ins, learned_in, stand_ins_of
from flowdc.manager.stages.answers import Answers, as_answers
from flowdc.manager.stages.crosscheck import Crosscheck
from flowdc.manager.stages.pending import Brief, PendingPartition, PendingPartitions
from flowdc.manager.stages.suspects import Answer, Review, review
from flowdc.protocol.leases import KnownHost

BATCH_ROWS = 50_000  # a batch is held in memory, and the last one is waited for
_STAND_INS_TOLD = 256  # to every task
# A sample waits for silent hosts this many seconds, or this share of the run so far. On a slow
# machine or link it waits longer: as long again as its other rows took.
_LEAST_PATIENCE, _PATIENCE_SHARE = 2.0, 0.02


@dataclass(eq=False)
class _Batch:
    number: int
    partitions: list[int] = field(default_factory=list)
    parts: list["_AuditPart"] = field(default_factory=list)  # those of its last review
    silent: Counter[int] = field(default_factory=Counter)  # by row, how often it did not answer
    held_back: set[int] = field(default_factory=set)  # rows that this run cannot ask
    counts: AuditCounts = field(default_factory=AuditCounts)
    withdrawn: pa.Table | None = None


@dataclass(eq=False, kw_only=True)
class _AuditPart(PendingPartition):
    brief: Brief
    left: dict[int, int]  # by row, its position
    silent: dict[int, str]  # by row, its reason
    others_took: float = 0.0  # seconds, for the rows that are not silent
    is_impatient: bool = False  # its task was stopped, as only silent rows seemed to be left


class AuditedPartitions(PendingPartitions):
    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._crosscheck = Crosscheck(writer.state.scratch)
        self._began, self._evidence = time.monotonic(), self._crosscheck.evidence
        self._batch_of: list[_Batch] = []  # by partition
        self._batches, rows = [_Batch(0)], 0
        for index, count in enumerate(writer.info.partition_rows):
            if rows >= BATCH_ROWS:
                self._batches.append(_Batch(len(self._batches)))
                rows = 0
            self._batches[-1].partitions.append(index)
            self._batch_of.append(self._batches[-1])
            rows += count
        self._due = set(self._batches)  # those that have changed since their last review
        self._is_crosschecked = False
        # A heap of the numbers of the batches in which the work may have ended.
        self._to_check = [b.number for b in self._batches if not self._has_rows_waiting(b)]
        self._stand_ins = find_stand_ins(writer)[-_STAND_INS_TOLD:]
        self.stems: set[str] = set()  # of the shards that the audit's tasks made
        self._standing: dict[int, dict[str, int]] = {}  # what `reasons` has of audited partitions

    @property
    def counts(self) -> AuditCounts:
        return sum((batch.counts for batch in self._batches), AuditCounts())

    @property
    def withdrawn(self) -> list[pa.Table]:
        return [batch.withdrawn for batch in self._batches if batch.withdrawn]

    @property
    def is_complete(self) -> bool:
        return not (self._due or any(batch.held_back for batch in self._batches))

    def brief(self, part: PendingPartition) -> Brief:
        """A task that knows a stand-in does not store a first copy, which would take a rewrite."""
        known = dict.fromkeys(self._stand_ins)
        if not isinstance(part, _AuditPart):
            return Brief(self.known_hosts, repeated=known)
        stand_ins = [*known, *part.brief.stand_ins]
        return replace(part.brief, repeated=known | part.brief.repeated, stand_ins=stand_ins)

    def positions(self, part: PendingPartition) -> list[int] | None:
        if not isinstance(part, _AuditPart):
            return super().positions(part)
        return sorted(part.left.values())

    def count(self, part: PendingPartition, summary: Summary) -> None:
        known = dict.fromkeys([*self._stand_ins, *stand_ins_of(summary.hosts)])
        self._stand_ins = list(known)[-_STAND_INS_TOLD:]
        if isinstance(part, _AuditPart):
            self._count_answers(part, summary)
        else:
            super().count(part, summary)

    def _count_answers(self, part: _AuditPart, summary: Summary) -> None:
        for row in self._writer.dataset.ledger(summary.stem, ["row"])["row"].to_pylist():
            del part.left[row]
        self.stems.add(summary.stem)
        assert summary.standing
        self.reasons.subtract(self._standing[part.index])
        self.reasons.update(summary.standing.reasons)
        self._standing[part.index] = summary.standing.reasons
        self.item_bytes += summary.bytes
        part.rows_left = len(part.left)

    def take(
        self, active: Counter[str | None], admits: Callable[[PendingPartition], bool]
    ) -> PendingPartition | None:
        if part := super().take(active, admits):  # it may get no task, and never come back
            heapq.heappush(self._to_check, self._batch_of[part.index].number)
        return part

    def put_back(self, part: PendingPartition) -> None:
        heapq.heappush(self._to_check, self._batch_of[part.index].number)
        if isinstance(part, _AuditPart) and part.is_impatient:
            self._batch_of[part.index].silent.update(part.silent.keys() & part.left.keys())
            part.left = {row: place for row, place in part.left.items() if row not in part.silent}
            part.rows_left, part.silent, part.is_impatient = len(part.left), {}, False
        super().put_back(part)

    def has_waited_enough(
        self, part: PendingPartition, done: Mapping[str, int], seconds: float
    ) -> bool:
        if not isinstance(part, _AuditPart) or part.is_impatient:
            return False
        # A task reports only counts. Some silent hosts fail at once, as those without a name do.
        silent_left = len(part.silent) - sum(done.get(why, 0) for why in set(part.silent.values()))
        if not 0 < part.rows_left - sum(done.values()) <= silent_left:
            part.others_took = seconds
            return False
        patience = max(_LEAST_PATIENCE, _PATIENCE_SHARE * (time.monotonic() - self._began))
        part.is_impatient = seconds > max(patience, 2 * part.others_took)
        return part.is_impatient

    def next_review(self, busy: Collection[int]) -> Callable[[], None] | None:
        if self.is_kind_in_doubt:
            return None
        at_work = {self._batch_of[index] for index in busy} if self._to_check else set()
        while self._to_check:
            batch = self._batches[self._to_check[0]]
            if batch in self._due and not (batch in at_work or self._has_rows_waiting(batch)):
                return functools.partial(self._review, batch)
            heapq.heappop(self._to_check)
        if (is_idle := not (busy or self)) and self._due:
            self._to_check = sorted(batch.number for batch in self._due)
            return self.next_review(busy)
        return self._review_across_batches if is_idle and not self._is_crosschecked else None

    def _has_rows_waiting(self, batch: _Batch) -> bool:
        return not self.waiting.keys().isdisjoint(batch.partitions)

    def _review_across_batches(self) -> None:
        self._due.update(self._batches[number] for number in self._crosscheck.outdated_batches())
        self._is_crosschecked = True

    def _review(self, batch: _Batch) -> None:
        writer, self._is_crosschecked = self._writer, False
        self._due.remove(batch)
        for part in batch.parts:  # their hosts are parked, or their tasks keep crashing
            batch.held_back.update(part.left)
        batch.parts = []
        if not (partitions := list(filter(writer.shards.of, batch.partitions))):
            return
        source = Answers(writer, partitions, self._evidence)
        lines = source.to_review()
        answers = as_answers(lines)
        latest = {answer.row: answer for answer in answers}
        # A host that stays silent has given the same answer again.
        echoes = [latest[row] for row in batch.silent.elements() if row in latest]
        rows_in_all = sum(writer.info.partition_rows[index] for index in partitions)
        found = review(answers + echoes, self._evidence, rows_in_all, source.served)
        if len(self._batches) > 1:
            self._crosscheck.add(batch.number, source.lines)
        batch.counts = found.counts
        gone = lines.take(pa.array(found.withdrawn, pa.int64()))
        batch.withdrawn = gone.select(["partition", "ledger", "row"])
        to_ask = set(found.to_ask) - batch.held_back
        if to_ask:
            self._due.add(batch)
            canaries = source.canaries({latest[row].host for row in to_ask})
            by_partition: dict[int, list[Answer]] = defaultdict(list)
            for index, answer in zip(lines["partition"].to_numpy().tolist(), answers, strict=True):
                if answer.row in to_ask:
                    by_partition[index].append(answer)
            for index, asked in by_partition.items():
                part = self._part(index, asked, found, source, canaries)
                batch.parts.append(part)
                self.put_back(part)

    def _part(
        self,
        index: int,
        asked: list[Answer],
        found: Review,
        source: Answers,
        canaries: dict[str, str],
    ) -> _AuditPart:
        """`asked` has all the answers so far of the rows to ask."""
        writer, host_of = self._writer, {answer.row: answer.host for answer in asked}
        planned = self._column(index, "row")
        positions = np.flatnonzero(np.isin(planned, list(host_of)))
        left = dict(zip(planned[positions].tolist(), positions.tolist(), strict=True))
        held = {row: found.held[row] for row in left if row in found.held}
        hosts = {
            host: replace(
                self.known_hosts.get(host, KnownHost()),
                canary=canaries.get(host),
                learned=learned_in(source.reports.get(host, {})),
                starts_slowly=host in found.slow_hosts,
            )
            for host in set(host_of.values())
        }
        brief = Brief(
            known_hosts=self.known_hosts | hosts,
            repeated={digest: canaries.get(host_of[row]) for row, digest in held.items()},
            stand_ins=sorted(self._evidence.stand_ins.intersection(held.values())),
            earlier_audits=min(Counter(answer.row for answer in asked).values()) - 1,
            held={left[row]: digest for row, digest in held.items()},
        )
        self._standing[index] = writer.dataset.standing(writer.shards.of(index)).reasons
        return _AuditPart(
            index,
            writer.plan.partitions[index].main_host,
            len(left),
            writer.shards.next_generation(index),
            piece=positions,
            is_audit=True,
            brief=brief,
            left=left,
            silent={answer.row: answer.reason for answer in asked if answer.row in found.silent},
        )
