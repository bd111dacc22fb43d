"""One host's jobs: those that wait, those that back off, and those whose failure is provisional."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic

from flowdc.parc.events import Request, Signal, T

MAX_EXTRA_TRIES = 8  # so that a URL that brings on a ban whenever it is asked for still ends
PROVISIONAL = 256  # the latest failures, which what comes next may yet excuse
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, however many are taken


@dataclass(slots=True)
class Record(Generic[T]):
    """What has happened to a job that did not end with its first request."""

    failures: Counter[Signal] = field(default_factory=Counter)  # those that cost it a try
    extra_tries: int = 0
    repeats: int = 0  # answers with bytes that may be its own, though another row had them too
    # Of its latest failure:
    signal: Signal | None = None
    serial: int = 0
    sent_at: float = 0.0
    failed_at: float = 0.0
    unweighed: Request[T] | None = None  # a failure that means overload if the job succeeds
    is_confirmed: bool = False  # the controller has been told that it fails again and again
    has_parked: bool = False  # the host, in an earlier run
    first_hop: Request[T] | None = None  # if its present try has been redirected
    was_forwarded: bool = False  # it failed at another host that this one had sent it to
    pauses: int = 0  # of the whole host, that its answers have asked for
    waited: float = 0.0  # seconds that its answers have asked it to wait

    def take_extra_try(self) -> bool:
        self.extra_tries += 1
        return self.extra_tries <= MAX_EXTRA_TRIES


class WaitingJobs(Generic[T]):
    __slots__ = ("_picks", "delayed", "fresh", "held", "last", "records", "worked_at")

    def __init__(self) -> None:
        self.fresh: deque[T] = deque()
        self.last: list[T] = []  # jobs that parked the host in an earlier run
        self.delayed: list[tuple[float, int, T]] = []
        # Jobs that have failed for good, unless the host turns out to be at fault. Oldest first.
        self.held: dict[T, Record[T]] = {}
        self.records: dict[T, Record[T]] = {}
        self.worked_at = -math.inf  # when the latest request that was answered well had left
        self._picks = 0

    def __len__(self) -> int:
        return len(self.fresh) + len(self.delayed) + len(self.held) + len(self.last)

    @property
    def has_worked_since_failures(self) -> bool:
        return all(record.failed_at <= self.worked_at for record in self.held.values())

    def record(self, job: T) -> Record[T]:
        if (record := self.records.get(job)) is None:
            record = self.records[job] = Record()
        return record

    def has_due_retry(self, now: float) -> bool:
        """Retries go first, so that they do not pile up at the end of a partition."""
        return bool(self.delayed) and (not self.fresh or self.delayed[0][0] <= now)

    def pop_retry(self) -> T:
        return heapq.heappop(self.delayed)[2]

    def pop_spread(self) -> T:
        """Bad URLs come in stretches, so a fair sample is taken from all over the queue."""
        if not self.fresh:
            return self.pop_retry() if self.delayed else self._unhold(next(iter(self.held)))
        self._picks += 1
        job = self.fresh[index := int(self._picks * _GOLDEN % 1 * len(self.fresh))]
        del self.fresh[index]
        return job

    def delay(self, job: T, until: float) -> None:
        self._picks += 1
        heapq.heappush(self.delayed, (until, self._picks, job))

    def hold(self, job: T) -> None:
        self.held[job] = self.records[job]

    def reopen(self, is_excused: Callable[[Record[T]], bool]) -> None:
        """Give another try to the held jobs whose last failure may not have been their own."""
        for job, record in list(self.held.items()):
            if is_excused(record) and record.take_extra_try():
                self.delay(self._unhold(job), record.failed_at)

    def reopen_since(self, time: float) -> None:
        """The host, or our network, has been down since `time`."""
        self.reopen(lambda record: record.sent_at >= time)

    def confirm(self, before: float = math.inf, keep: int = 0) -> list[T]:
        """Give up the held jobs that failed `before`, except for the latest `keep`."""
        jobs: list[T] = []
        for job, record in self.held.items():
            if record.failed_at > before or len(self.held) - len(jobs) <= keep:
                break
            jobs.append(job)
        for job in jobs:
            del self.held[job], self.records[job]
        return jobs

    def drain(self) -> list[T]:
        jobs = [*self.held, *(job for _, _, job in self.delayed), *self.fresh, *self.last]
        self.last.clear()
        self.held.clear()
        self.delayed.clear()
        self.fresh.clear()
        return jobs

    def shift(self, seconds: float) -> None:
        """Follow a jump of the clock."""
        self.worked_at += seconds
        self.delayed = [(due + seconds, order, job) for due, order, job in self.delayed]
        for record in self.records.values():
            record.sent_at += seconds
            record.failed_at += seconds

    def _unhold(self, job: T) -> T:
        del self.held[job]
        return job
