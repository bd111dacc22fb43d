"""Holds back a host whose redirects pile up at a slower one, where signed URLs would expire."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Generic, TypeVar

H = TypeVar("H")

MIN_BACKLOG = 2  # rows, so that the target never has to wait for the source
HORIZON = 1.0  # seconds; about this long a redirected row waits at its target


@dataclass(slots=True)
class _Outflow:
    waiting: int = 0
    sent: float = 0.0  # rows that stopped waiting, fading over HORIZON
    sent_at: float = 0.0
    is_late: bool = False  # the latest row to leave had waited longer than HORIZON

    def sent_lately(self, now: float) -> float:
        return self.sent * math.exp((self.sent_at - now) / HORIZON)


class Backpressure(Generic[H]):
    """A source may have as many rows waiting at its targets as they took in the last second.

    Rows that waited longer do not count, and let the queue run empty. They may have expired, and a
    target that refuses such rows quickly must not look fast.
    """

    def __init__(self) -> None:
        self._outflows: dict[H, _Outflow] = {}
        self._guests: Counter[H] = Counter()
        self._waiting: dict[object, tuple[H, H, float]] = {}

    def on_forwarded(self, job: object, source: H, target: H, now: float) -> None:
        self.on_left(job, now)  # it may have been moved between queues
        self._waiting[job] = source, target, now
        if source not in self._outflows:
            self._outflows[source] = _Outflow(sent_at=now)
        self._outflows[source].waiting += 1
        self._guests[target] += 1

    def on_left(self, job: object, now: float) -> tuple[H, float] | None:
        """`job` was sent or has failed. If it was waiting, returns its source and how long."""
        if not (entry := self._waiting.pop(job, None)):
            return None
        source, target, since = entry
        outflow = self._outflows[source]
        outflow.waiting -= 1
        outflow.is_late = now - since > HORIZON
        outflow.sent, outflow.sent_at = outflow.sent_lately(now) + (not outflow.is_late), now
        self._guests[target] -= 1
        if not self._guests[target]:
            del self._guests[target]
        return source, now - since

    def holds_back(self, host: H, now: float, in_flight: int = 0) -> bool:
        """Never while others' rows wait at `host`, or two hosts could hold back each other."""
        if not (outflow := self._outflows.get(host)) or host in self._guests:
            return False
        # Requests on their way will join a queue that there is.
        backlog = outflow.waiting and outflow.waiting + in_flight
        return backlog >= (1 if outflow.is_late else MIN_BACKLOG + outflow.sent_lately(now))

    def is_stalled(self, host: H, now: float) -> bool:
        return self.holds_back(host, now) and now - self._outflows[host].sent_at > HORIZON

    def target_of(self, source: H) -> H | None:
        """Where the row of `source` that has waited longest is."""
        if source not in self._outflows:
            return None
        return next((to for host, to, _ in self._waiting.values() if host is source), None)

    def forget(self, host: H) -> None:
        if host in self._outflows and not self._outflows[host].waiting:
            del self._outflows[host]
