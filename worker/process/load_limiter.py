"""How much this process and its link can take on, whatever the hosts would allow."""

import asyncio
import time
from collections.abc import Callable

from flowdc.worker.http.deadlines import Deadline
from flowdc.worker.link.controller import ROUND
from flowdc.worker.link.watch import LinkWatch

_BEAT = 0.02  # seconds between measurements of the lag
_SWEEP = ROUND  # seconds between checks of the deadlines
_TIMER_SLACK = 0.002  # even an idle loop runs a timer this late
_TOLERABLE_LAG = 0.025
_DORMANT_AFTER = 1.0  # a request this old costs the loop nothing, so it leaves the limit
_MIN_LIMIT, _MAX_LIMIT = 48, 4096  # requests in flight that are not dormant
_MAX_DECODING = 16  # images that wait for the decoder
_MAX_BUFFERED = 64_000_000  # bytes; further bodies are spooled to disk


class LoadLimiter:
    """Measures the event loop's lag, limits requests while it lags, and enforces deadlines."""

    def __init__(self) -> None:
        self.link = LinkWatch()
        self.lag = 0.0
        self.buffered = 0  # bytes of unfinished bodies in memory
        self.decoding = 0
        self._limit = 4.0 * _MIN_LIMIT
        self._young: set[Deadline] = set()
        self._dormant: set[Deadline] = set()
        self._waiters: dict[Callable[[], None], None] = {}
        self._stalled_at = self._stall = self._unswept_delay = 0.0
        self._own_lag, self._cpu = 0.0, time.thread_time()
        self._swept_at = self._due = time.monotonic()
        self._timer: asyncio.Handle = asyncio.get_running_loop().call_soon(self._beat)

    def has_room(self) -> bool:
        has_time = len(self._young) < self._limit and self.decoding < _MAX_DECODING
        return has_time and self.link.has_room()

    def may_buffer(self) -> bool:
        return self.buffered < _MAX_BUFFERED

    def enter(self, deadline: Deadline) -> None:
        self._young.add(deadline)
        self.link.enter(deadline)

    def leave(self, deadline: Deadline) -> None:
        self._young.discard(deadline)
        self._dormant.discard(deadline)
        self.link.leave(deadline)
        self.wake()

    def when_room(self, callback: Callable[[], None]) -> None:
        self._waiters[callback] = None

    def wake(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, {}
            for callback in waiters:
                callback()

    def distorted(self, sent_at: float, latency: float) -> bool:
        """Whether our own lag, or a queue on our link, may be a good part of this latency."""
        if self.link.queued_at > sent_at - _SWEEP:
            return True
        overdue = time.monotonic() - self._due - _TIMER_SLACK
        return max(self.lag, overdue, self._stall * (self._stalled_at > sent_at)) > latency / 4

    def close(self) -> None:
        self._timer.cancel()

    def _beat(self) -> None:
        now = time.monotonic()
        late = max(0.0, now - self._due - _TIMER_SLACK)
        self.lag += (late - self.lag) / 4
        if late > _TOLERABLE_LAG:
            self._stalled_at, self._stall = now, late
        if late > _SWEEP:
            self._unswept_delay += late
        # Fewer requests cure only the lag that our own work causes, not that of a busy machine.
        used, self._cpu = time.thread_time() - self._cpu, time.thread_time()
        self._own_lag += (min(late, used) - self._own_lag) / 4
        if self._own_lag > _TOLERABLE_LAG:
            self._limit = max(_MIN_LIMIT, 0.85 * self._limit)
        elif len(self._young) > 0.8 * self._limit:
            self._limit = min(_MAX_LIMIT, 1.05 * self._limit)
        if now - self._swept_at >= _SWEEP:
            self._sweep(now)
        self.wake()
        self._due = now + _BEAT
        self._timer = asyncio.get_running_loop().call_later(_BEAT, self._beat)

    def _sweep(self, now: float) -> None:
        self.link.report(now)
        for deadline in (*self._young, *self._dormant):
            deadline.check(now, self._unswept_delay)
        old = {deadline for deadline in self._young if now - deadline.sent_at > _DORMANT_AFTER}
        for deadline in old:
            self.link.on_dormant(deadline)
        self._young -= old
        self._dormant |= old
        self._swept_at, self._unswept_delay = now, 0.0
