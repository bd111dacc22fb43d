"""Which tasks may send to a host that several of them share.

Each turn is a seat with a memory of its own, which passes from one holder to the next. With one
seat, a whole run behaves as a single controller.
"""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Generic, TypeVar

from flowdc.parc.signals import Bound, Memory, Policy, Reading
from flowdc.parc.width import Survey, Width

K = TypeVar("K", bound=Any)  # ordered: the lower, the older

SURVEY_EVERY = 0.2
# A survey spans this many seconds, round trips and requests, or else LONGEST_SPAN seconds.
SHORTEST_SPAN, SPAN_ROUNDS, SPAN_REQUESTS, LONGEST_SPAN = 0.7, 4, 12, 60.0
QUORUM = 0.75


@dataclass(frozen=True)
class Grant(Generic[K]):
    task: K
    memory: Memory | None
    share: float  # of the user's caps
    is_update: bool = False  # for a task that holds the turn, and void if it has let go since


@dataclass(frozen=True)
class Recall(Generic[K]):
    task: K


@dataclass(eq=False)
class Seat:
    memory: Memory | None = None
    released_at: float | None = None
    is_taken: bool = False
    is_recalled: bool = False
    share: float = 0.0  # what its holder may still be using ...
    offered: float = 0.0  # ... and what it was last told
    first: Reading | None = None  # the readings between which it is being measured
    last: Reading | None = None
    is_busy: bool = False
    lessons: list[float] | None = None  # as they stood before the trial

    def note(self, reading: Reading) -> None:
        last, self.last = self.last, reading
        has_found_limit = last and last["bound"] == Bound.SEARCH.value != reading["bound"]
        if not self.first or has_found_limit or reading["clock"] < self.first["clock"]:
            self.first = reading

    def change(self, name: str) -> float:
        return float(self.last[name] - self.first[name]) if self.first and self.last else 0.0

    @property
    def is_measured(self) -> bool:
        rounds = SPAN_ROUNDS * self.last["duration"] if self.last else 0.0
        return self.change("clock") >= max(SHORTEST_SPAN, rounds)


class Turns(Generic[K]):
    """Call `decide` after each of the other methods, and a few times a second."""

    def __init__(self, policy: Policy, memory: Memory | None = None) -> None:
        self._policy, self._width = policy, Width(policy.max_connections)
        self._is_capped = bool(policy.max_rate or policy.fixed_rate or policy.max_connections)
        self._seats = [Seat(memory)]
        self._addresses: dict[K, str] = {}  # of the holders, and of those who wait
        self._holders: dict[K, Seat] = {}
        self._has_changed, self._survey_at = False, 0.0

    @property
    def width(self) -> int:
        return self._width.width

    @property
    def memory(self) -> Memory | None:
        return self._seats[0].memory

    def want(self, task: K, address: str, *, now: float) -> None:
        """`address` stands for the source address that the host sees."""
        self._addresses[task] = address
        self._has_changed = True

    def report(self, task: K, reading: Reading, *, busy: bool, now: float) -> None:
        """`busy` says that the task's process has no CPU to spare."""
        if seat := self._holders.get(task):
            seat.note(reading)
            seat.is_busy = busy
            if seat.share > seat.offered >= reading["share"]:
                seat.share, self._has_changed = seat.offered, True

    def release(self, task: K, memory: Memory | None, *, now: float) -> None:
        """The task has nothing due, has obeyed a recall, or has died and left no memory."""
        self._addresses.pop(task, None)
        self._has_changed = True
        if seat := self._holders.pop(task, None):
            seat.is_taken = seat.is_recalled = False
            if memory:
                seat.memory, seat.released_at = memory, now
                seat.note(memory)
            else:
                seat.first = None

    def decide(self, now: float) -> list[Grant[K] | Recall[K]]:
        orders: list[Grant[K] | Recall[K]] = []
        if now >= self._survey_at:
            self._survey_at = now + SURVEY_EVERY
            orders += self._review(now)
        if self._has_changed:
            self._has_changed = False
            orders += self._reseat(now)
        return orders

    def _review(self, now: float) -> list[Grant[K]]:
        seats = {task: seat for task, seat in self._holders.items() if not seat.is_recalled}
        if len(self._holders) > self.width or not (survey := self._survey(list(seats.values()))):
            return []
        before = (self.width, self._width.twins)
        must_restore = self._width.on_survey(survey, now)
        self._has_changed |= before != (self.width, self._width.twins)
        kept = set(self._seats[: self.width])
        orders = [
            Grant(task, {"lessons": seat.lessons}, seat.offered, is_update=True)
            for task, seat in seats.items()
            if must_restore and seat.lessons and seat in kept
        ]
        if self._width.is_widening:
            orders += [
                Grant(task, {"has_company": True}, seat.offered, is_update=True)
                for task, seat in seats.items()
            ]
        for seat in self._seats:
            seat.first = seat.last if seat.is_taken else None
            if self.width > before[0] and seat.last:
                seat.lessons = seat.last["lessons"]
        return orders

    def _survey(self, seats: list[Seat]) -> Survey | None:
        measured = [seat for seat in seats if seat.is_measured]
        if not measured or len(measured) < QUORUM * len(seats):
            return None
        rates = [max(seat.change("served"), 0) / seat.change("clock") for seat in measured]
        failed = sum(seat.change("failed") for seat in measured)
        sent = failed + sum(seat.change("served") for seat in measured)
        bounds = Counter(Bound(seat.last["bound"]) for seat in measured if seat.last)
        is_overdue = any(seat.change("clock") >= LONGEST_SPAN for seat in measured)
        if sent < SPAN_REQUESTS * min(len(seats), 4) and not (bounds[Bound.PAUSE] or is_overdue):
            return None
        return Survey(
            holders=len(seats),
            goodput=fmean(rates) * len(seats),
            failure_share=failed / max(sent, 1),
            duration=fmean(seat.last["duration"] for seat in measured if seat.last),
            bound=max(bounds, key=lambda bound: (bounds[bound], bound is Bound.PAUSE)),
            are_busy=sum(seat.is_busy for seat in measured) >= QUORUM * len(measured),
            addresses=len(set(self._addresses.values())),
            tasks=len(self._addresses),
        )

    def _deserving(self) -> list[K]:
        """The oldest task of each address, and then the oldest of the rest."""
        firsts: dict[str, K] = {}
        twins: list[K] = []
        for task in sorted(self._addresses):
            if firsts.setdefault(self._addresses[task], task) != task:
                twins.append(task)
            if len(firsts) >= self.width:
                break
        return [*firsts.values(), *twins[: self._width.twins]][: self.width]

    def _reseat(self, now: float) -> list[Grant[K] | Recall[K]]:
        orders: list[Grant[K] | Recall[K]] = []
        del self._seats[self.width :]
        self._seats += [Seat() for _ in range(self.width - len(self._seats))]
        deserving = self._deserving()
        # A share of the connections shrinks only by a recall, so it must not follow every arrival.
        sharers = self.width if self._policy.max_connections else max(len(deserving), 1)
        share = 1 / sharers if self._is_capped else 1.0
        wanted, seats = set(deserving), set(self._seats)
        for task, seat in self._holders.items():
            # Only a task that lets go has surely closed its connections.
            has_too_many = self._policy.max_connections and seat.offered > share
            if seat.is_recalled:
                continue
            if task not in wanted or seat not in seats or has_too_many:
                seat.is_recalled = True
                orders.append(Recall(task))
            elif share < seat.offered or (
                share > seat.offered and self._has_left(share - seat.share)
            ):
                seat.share, seat.offered = max(seat.share, share), share
                orders.append(Grant(task, None, share, is_update=True))
        newcomers = (task for task in deserving if task not in self._holders)
        vacant = [seat for seat in self._seats if not seat.is_taken]
        for seat, task in zip(vacant, newcomers, strict=False):
            if len(self._holders) < self.width and self._has_left(share):
                self._holders[task] = seat
                seat.is_taken, seat.share, seat.offered = True, share, share
                orders.append(Grant(task, self._memory_for(seat, now), share))
        return orders

    def _has_left(self, share: float) -> bool:
        """Whether so much of the user's caps is unused."""
        return (
            not self._is_capped or sum(s.share for s in self._holders.values()) + share < 1 + 1e-9
        )

    def _memory_for(self, seat: Seat, now: float) -> Memory | None:
        if seat.memory:
            idle = 0.0 if seat.released_at is None else now - seat.released_at
            in_flight = seat.memory["in_flight"] if idle < seat.memory["duration"] else 0
            return seat.memory | {"clock": seat.memory["clock"] + idle, "in_flight": in_flight}
        teacher = self._seats[0].last
        return {"lessons": teacher["lessons"]} if teacher else None
