"""Deadlines for requests, checked by one sweep instead of a timer for each."""

import asyncio
import math
import time
from contextvars import ContextVar

_LEAST_PACE = 500  # bytes a second: anything slower is a drip
_CREDIT = 2  # how many timeouts a body may fall behind that pace


class Watch:
    """One request's clock. It starts at `connecting`: time in our own queues does not count."""

    __slots__ = ("_credit_ends", "deadline", "expired", "sent_at", "task", "timeout")

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.deadline = self._credit_ends = math.inf
        self.sent_at = time.monotonic()
        self.expired = False
        self.task: asyncio.Task[None] | None = None

    def connecting(self) -> None:
        self.deadline = time.monotonic() + self.timeout

    def sending(self) -> None:
        self.sent_at = time.monotonic()
        self.deadline = self.sent_at + self.timeout

    def received(self, size: int) -> None:
        """Bytes buy time, so a large, steady body finishes and a dripping one does not."""
        now = time.monotonic()
        earned = self._credit_ends + size / _LEAST_PACE
        self._credit_ends = min(earned, now + _CREDIT * self.timeout)
        self.deadline = min(self._credit_ends, now + self.timeout)

    def stop(self) -> None:
        self.deadline = math.inf

    def check(self, now: float, own_delay: float) -> None:
        """`own_delay` is how long our loop has just stood still, which is no fault of the host."""
        self.deadline += own_delay
        self._credit_ends += own_delay
        if now > self.deadline and self.task:
            self.expired, self.deadline = True, math.inf
            self.task.cancel()


current_watch: ContextVar[Watch] = ContextVar("current_watch")
