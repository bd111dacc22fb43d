"""Which tasks may send to a host that several of them share.

Each lease has a memory of its own, which passes from one holder to the next. With one lease, a
whole run behaves as a single controller.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean

from flowdc.manager.sharing.holders import HolderCount, Performance
from flowdc.parc import Bound, Lessons, Memory, Policy, Reading
from flowdc.protocol.leases import Lease, Revoke

Decision = tuple[int, Lease | Revoke]  # a message, and the task that it is for

REVIEW_EVERY = 0.2
# A review spans this many seconds, round trips and requests, or else MAX_SPAN seconds.
MIN_SPAN, SPAN_ROUNDS, SPAN_REQUESTS, MAX_SPAN = 0.7, 4, 12, 60.0
STARVED, LIFTED = 1 / 16, 1 / 5  # of the usual holder's rate
QUORUM = 0.75


@dataclass(eq=False)
class _Slot:
    """One lease on the host, held or vacant."""

    memory: Memory | None = None
    released_at: float = 0.0
    is_taken: bool = False
    is_revoked: bool = False
    share: float = 0.0  # what its holder may still be using ...
    offered: float = 0.0  # ... and what it was last told
    first: Reading | None = None  # the readings between which it is being measured
    last: Reading | None = None
    is_busy: bool = False
    lifted: int | None = None  # once for each holder, in case its address has a lower limit
    lessons: Lessons | None = None  # as they stood before the trial

    def note(self, reading: Reading) -> None:
        last, self.last = self.last, reading
        has_found_limit = last and last.bound == Bound.SEARCH != reading.bound
        if not self.first or has_found_limit or reading.clock < self.first.clock:
            self.first = reading

    def change(self, name: str) -> float:
        if not (self.first and self.last):
            return 0.0
        return float(getattr(self.last, name) - getattr(self.first, name))

    @property
    def is_measured(self) -> bool:
        rounds = SPAN_ROUNDS * self.last.duration if self.last else 0.0
        return self.change("clock") >= max(MIN_SPAN, rounds)


class Leases:
    """Tasks are known by their numbers; the lower, the older.

    Call `decide` after each of the other methods, and a few times a second.
    """

    def __init__(
        self, host: str, policy: Policy, memory: Memory | None = None, released_at: float = 0.0
    ) -> None:
        self._host, self._policy = host, policy
        self._count = HolderCount(policy.max_connections)
        self._is_announced = False  # the host has told us its limit, which holds for us all
        self._slots = [_Slot(memory, released_at)]
        self._addresses: dict[int, str] = {}  # of the holders, and of those who wait
        self._holders: dict[int, _Slot] = {}
        self._has_changed, self._review_at = False, 0.0

    @property
    def max_holders(self) -> int:
        return self._count.max_holders

    @property
    def memory(self) -> Memory | None:
        return self._slots[0].memory

    @property
    def holders(self) -> int:
        return len(self._holders)

    def set_policy(self, policy: Policy) -> None:
        self._policy, self._has_changed = policy, True
        self._count.set_ceiling(1 if self._is_announced else policy.max_connections)

    def want(self, task: int, address: str) -> None:
        """`address` stands for the source address that the host sees."""
        self._addresses[task] = address
        self._has_changed = True

    def report(self, task: int, reading: Reading, *, busy: bool) -> None:
        """`busy` says that the task's process has no CPU to spare."""
        if slot := self._holders.get(task):
            slot.note(reading)
            slot.is_busy = busy
            if reading.is_announced and not self._is_announced:
                self._is_announced = True
                self.set_policy(self._policy)
            if slot.share > slot.offered >= reading.share:
                slot.share, self._has_changed = slot.offered, True

    def release(self, task: int, memory: Memory | None, *, now: float) -> None:
        """The task has nothing due, has obeyed a Revoke, or has died and left no memory."""
        self._addresses.pop(task, None)
        self._has_changed = True
        if slot := self._holders.pop(task, None):
            slot.is_taken = slot.is_revoked = False
            if memory:
                slot.memory, slot.released_at = memory, now
                slot.note(memory.reading)
            else:
                slot.first = None

    def decide(self, now: float) -> list[Decision]:
        decisions: list[Decision] = []
        if now >= self._review_at:
            self._review_at = now + REVIEW_EVERY
            decisions += self._review(now)
        if self._has_changed:
            self._has_changed = False
            decisions += self._reassign(now)
        return decisions

    def _review(self, now: float) -> list[Decision]:
        slots = {task: slot for task, slot in self._holders.items() if not slot.is_revoked}
        if len(self._holders) > self.max_holders:
            return []
        if not (lately := self._performance(list(slots.values()))):
            return self._lift_starved(slots)  # a starved holder sends too little to be measured
        before = (self.max_holders, self._count.twins)
        must_restore = self._count.on_review(lately, now)
        self._has_changed |= before != (self.max_holders, self._count.twins)
        kept = set(self._slots[: self.max_holders])
        decisions: list[Decision] = [
            (task, Lease(self._host, slot.offered, lessons=slot.lessons, is_update=True))
            for task, slot in slots.items()
            if must_restore and slot.lessons and slot in kept
        ]
        decisions += self._lift_starved(slots)
        if self._count.is_widening:
            decisions += [
                (task, Lease(self._host, slot.offered, is_update=True, has_company=True))
                for task, slot in slots.items()
            ]
        for slot in self._slots:
            slot.first = slot.last if slot.is_taken else None
            if self.max_holders > before[0] and slot.last:
                slot.lessons = slot.last.lessons
        return decisions

    def _lift_starved(self, slots: dict[int, _Slot]) -> list[Decision]:
        """Holders that share a limit can push one of them so low that it holds up the run."""
        readings = {task: slot.last for task, slot in slots.items() if slot.last}
        if not readings or (self._count.trial and len(readings) > 1):
            return []
        # The holder that did the pushing may have finished since.
        lately = (slot.last.lessons for slot in {*self._slots, *slots.values()} if slot.last)
        usual = sorted(lately, key=lambda lessons: lessons.rate)
        median = usual[len(usual) // 2]
        lessons = replace(median, rate=median.rate * LIFTED, estimate=median.rate * LIFTED)
        decisions: list[Decision] = []
        for task, reading in readings.items():
            is_starved = reading.lessons.rate < STARVED * median.rate
            if is_starved and reading.bound is Bound.REFUSALS and slots[task].lifted != task:
                slots[task].lifted = task
                update = Lease(self._host, slots[task].offered, lessons=lessons, is_update=True)
                decisions.append((task, update))
        return decisions

    def _performance(self, slots: list[_Slot]) -> Performance | None:
        measured = [slot for slot in slots if slot.is_measured]
        if not measured or len(measured) < QUORUM * len(slots):
            return None
        rates = [max(slot.change("served"), 0) / slot.change("clock") for slot in measured]
        failed = sum(slot.change("failed") for slot in measured)
        sent = failed + sum(slot.change("served") for slot in measured)
        bounds = Counter(slot.last.bound for slot in measured if slot.last)
        is_overdue = any(slot.change("clock") >= MAX_SPAN for slot in measured)
        if sent < SPAN_REQUESTS * min(len(slots), 4) and not (bounds[Bound.PAUSE] or is_overdue):
            return None
        return Performance(
            holders=len(slots),
            goodput=fmean(rates) * len(slots),
            failure_share=failed / max(sent, 1),
            duration=fmean(slot.last.duration for slot in measured if slot.last),
            bound=max(bounds, key=lambda bound: (bounds[bound], bound is Bound.PAUSE)),
            are_busy=sum(slot.is_busy for slot in measured) >= QUORUM * len(measured),
            addresses=len(set(self._addresses.values())),
            tasks=len(self._addresses),
        )

    def _deserving(self) -> list[int]:
        """The oldest task of each address, and then the oldest of the rest."""
        firsts: dict[str, int] = {}
        twins: list[int] = []
        for task in sorted(self._addresses):
            if firsts.setdefault(self._addresses[task], task) != task:
                twins.append(task)
            if len(firsts) >= self.max_holders:
                break
        return [*firsts.values(), *twins[: self._count.twins]][: self.max_holders]

    def _reassign(self, now: float) -> list[Decision]:
        decisions: list[Decision] = []
        del self._slots[self.max_holders :]
        self._slots += [_Slot() for _ in range(self.max_holders - len(self._slots))]
        deserving = self._deserving()
        # A share of the connections shrinks only by a Revoke, so it must not follow every arrival.
        sharers = self.max_holders if self._policy.max_connections else max(len(deserving), 1)
        share = 1 / sharers if self._policy.is_capped else 1.0
        wanted, slots = set(deserving), set(self._slots)
        unused = 1 + 1e-9 - sum(slot.share for slot in self._holders.values())  # of the user's caps
        unused = unused if self._policy.is_capped else math.inf
        for task, slot in self._holders.items():
            # Only a task that lets go has surely closed its connections.
            has_too_many = self._policy.max_connections and slot.offered > share
            if slot.is_revoked:
                continue
            if task not in wanted or slot not in slots or has_too_many:
                slot.is_revoked = True
                decisions.append((task, Revoke(self._host)))
            elif share < slot.offered or (share > slot.offered and share - slot.share < unused):
                unused -= max(0, share - slot.share)
                slot.share, slot.offered = max(slot.share, share), share
                decisions.append((task, Lease(self._host, share, is_update=True)))
        newcomers = (task for task in deserving if task not in self._holders)
        vacant = [slot for slot in self._slots if not slot.is_taken]
        for slot, task in zip(vacant, newcomers, strict=False):
            if len(self._holders) < self.max_holders and share < unused:
                unused -= share
                self._holders[task] = slot
                slot.is_taken, slot.share, slot.offered = True, share, share
                decisions.append((task, self._lease_for(slot, now)))
        return decisions

    def _lease_for(self, slot: _Slot, now: float) -> Lease:
        if slot.memory:
            return Lease(self._host, slot.share, aged(slot.memory, now - slot.released_at))
        teacher = self._slots[0].last
        return Lease(self._host, slot.share, lessons=teacher.lessons if teacher else None)


def aged(memory: Memory, idle: float) -> Memory:
    """The memory as it stands `idle` seconds after its holder let go."""
    reading = memory.reading
    in_flight = memory.in_flight if idle < reading.duration else 0
    return replace(
        memory, reading=replace(reading, clock=reading.clock + idle), in_flight=in_flight
    )
