"""One host's jobs: those that wait, those that back off, and those whose failure is in doubt."""

import heapq
import math
from collections import deque
from dataclasses import dataclass
from typing import Generic

from flowdc.parc.signals import Signal, T

RETRY_DELAY, REFUSAL_DELAY, LONGEST_DELAY = 0.25, 0.1, 30.0
EXTRA_REFUSALS = 3  # beyond Policy.retries
MOST_PARDONS = 8  # for a URL that brings on a ban whenever it is asked for


@dataclass(slots=True)
class Record:
    failures: int = 0
    refusals: int = 0
    pardons: int = 0


class Backlog(Generic[T]):
    def __init__(self) -> None:
        self.fresh: deque[T] = deque()
        self.delayed: list[tuple[float, int, T]] = []
        # Jobs that have failed for good, unless it turns out that the host had shut us out.
        self.held: list[tuple[float, T]] = []
        self.records: dict[T, Record] = {}
        self.charged: list[tuple[Record, Signal]] = []  # since the last good answer
        self._delays = 0

    def __len__(self) -> int:
        return len(self.fresh) + len(self.delayed) + len(self.held)

    def pop(self, now: float, *, prefer_fresh: bool = False) -> T:
        """Retries go first, so that they do not pile up at the end of a partition."""
        delayed = self.delayed
        if delayed and (not self.fresh or (delayed[0][0] <= now and not prefer_fresh)):
            return heapq.heappop(delayed)[2]
        return self.fresh.popleft()

    def has_due(self, now: float) -> bool:
        return bool(self.fresh) or (bool(self.delayed) and self.delayed[0][0] <= now + 1e-6)

    def charge(self, job: T, signal: Signal, now: float, retries: int, interval: float) -> None:
        """Count a failure against `job`, which is then held, or lets a few others go first."""
        record = self.records.setdefault(job, Record())
        self.charged.append((record, signal))
        if signal is Signal.REFUSED:
            record.refusals += 1
            left, delay = retries + EXTRA_REFUSALS - record.refusals, REFUSAL_DELAY
        else:
            record.failures += 1
            left, delay = retries - record.failures, RETRY_DELAY
        if left < 0 or signal is Signal.FORBIDDEN:
            self.held.append((now, job))
        else:
            delay = max(delay, 1.5 * interval) * 2 ** min(record.failures + record.refusals - 1, 10)
            self._delays += 1
            heapq.heappush(self.delayed, (now + min(delay, LONGEST_DELAY), self._delays, job))

    def pardon(self) -> None:
        """The host was to blame for the latest failures."""
        for record, signal in self.charged:
            record.pardons += 1
            if record.pardons <= MOST_PARDONS:
                record.refusals -= signal is Signal.REFUSED
                record.failures -= signal is not Signal.REFUSED
        self.charged.clear()
        held, self.held = self.held, []
        for failed_at, job in held:
            if self.records[job].pardons <= MOST_PARDONS:
                self.fresh.append(job)
            else:
                self.held.append((failed_at, job))

    def convict(self, before: float = math.inf) -> list[T]:
        """Give up the held jobs that failed before the host was seen to work."""
        jobs = [job for failed_at, job in self.held if failed_at <= before]
        del self.held[: len(jobs)]
        for job in jobs:
            del self.records[job]
        return jobs

    def drain(self) -> list[T]:
        jobs = self.convict() + [job for _, _, job in self.delayed] + list(self.fresh)
        self.delayed.clear()
        self.fresh.clear()
        return jobs

    def shift(self, seconds: float) -> None:
        """Follow a jump of the clock."""
        self.delayed = [(due + seconds, order, job) for due, order, job in self.delayed]
        self.held = [(failed_at + seconds, job) for failed_at, job in self.held]
