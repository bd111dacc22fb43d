"""One host's jobs: those that wait, those that back off, and what each has used up."""

import heapq
import math
from collections import deque
from dataclasses import dataclass
from typing import Generic

from flowdc.parc.signals import T


@dataclass(slots=True)
class Record:
    """The troubles of one job."""

    failures: int = 0
    refusals: int = 0
    pardons: int = 0  # failures that were put down to the host
    refused_at: float = -math.inf
    first_refused_at: float = math.inf


class Backlog(Generic[T]):
    __slots__ = ("_delayed", "_delays", "fresh", "records")

    def __init__(self) -> None:
        self.fresh: deque[T] = deque()
        self.records: dict[T, Record] = {}
        self._delayed: list[tuple[float, int, T]] = []
        self._delays = 0

    def __len__(self) -> int:
        return len(self.fresh) + len(self._delayed)

    def record(self, job: T) -> Record:
        return self.records.setdefault(job, Record())

    def delay(self, job: T, until: float) -> None:
        self._delays += 1
        heapq.heappush(self._delayed, (until, self._delays, job))

    def due_at(self) -> float:
        if self.fresh:
            return -math.inf
        return self._delayed[0][0] if self._delayed else math.inf

    def pop(self, now: float, *, prefer_fresh: bool = False) -> T:
        """Retries go first, so that they do not pile up at the end of a partition."""
        is_retry_due = self._delayed and self._delayed[0][0] <= now and not prefer_fresh
        if is_retry_due or not self.fresh:
            return heapq.heappop(self._delayed)[2]
        return self.fresh.popleft()

    def drain(self) -> list[T]:
        jobs = [job for _, _, job in self._delayed] + list(self.fresh)
        self._delayed.clear()
        self.fresh.clear()
        return jobs

    def shift(self, seconds: float) -> None:
        """Follow a jump of the clock."""
        self._delayed = [(due + seconds, order, job) for due, order, job in self._delayed]
        for record in self.records.values():
            record.refused_at += seconds
            record.first_refused_at += seconds
