"""Deadlines for requests, checked by one sweep instead of a timer for each."""

import asyncio
import math
import time

from flowdc.format.outcomes import Reason, Rejected

_MIN_BYTES_PER_SECOND = 500  # a body that is slower than this would never end
_MAX_TIMEOUTS_BEHIND = 2  # how far a body may fall behind that pace, in units of --timeout
# A body without a declared length may be a live stream. It gets this many timeouts, times the
# square root of its megabytes: by default 2 minutes at first, 20 for 100 MB, and 63 for 1 GB.
# A stream at any steady pace outgrows that in the end.
_TIMEOUTS_WITHOUT_LENGTH = 8


class NoConnection(Exception):
    """Our machine or our router had no room for one, which is no fault of a row or a host."""


class Deadline:
    """One request's clock. Time in our own queues and in name lookups does not count.

    It runs only within `with`, which turns its expiry into Rejected.
    """

    __slots__ = (
        "_answered_at",
        "_credit_ends",
        "_expires_at",
        "_gives_way",
        "_has_length",
        "_received_at",
        "_size",
        "expired",
        "has_headers",
        "sent_at",
        "task",
        "timeout",
    )

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.sent_at = self._answered_at = time.monotonic()
        self.has_headers = self.expired = self._has_length = self._gives_way = False
        self._received_at = -math.inf
        self.task: asyncio.Task[None] | None = None
        self._expires_at = self._credit_ends = math.inf
        self._size = 0

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._expires_at = math.inf
        expired, self.expired = self.expired, False
        if kind is asyncio.CancelledError and expired and self.task and not self.task.uncancel():
            if self._gives_way:
                raise NoConnection from None
            if not self.has_headers:
                raise Rejected(Reason.NO_ANSWER, "no answer in time") from None
            message = f"the body dripped, or stalled for {self.timeout:g} s"
            raise Rejected(Reason.SLOW_BODY, message) from None

    @property
    def stalled_for(self) -> float:
        """How much of the timeout the host has used up since it last sent something."""
        return max(self.timeout - (self._expires_at - time.monotonic()), 0.0)

    def connecting(self) -> None:
        self._expires_at = time.monotonic() + self.timeout

    def sending(self) -> None:
        self.sent_at = time.monotonic()
        self._expires_at = self.sent_at + self.timeout

    def answered(self, has_length: bool) -> None:
        now = self._answered_at = time.monotonic()
        self.has_headers, self._has_length = True, has_length
        self._expires_at = now + self.timeout
        self._credit_ends = now + _MAX_TIMEOUTS_BEHIND * self.timeout

    def received(self, size: int) -> None:
        """Bytes buy time, so a large, steady body finishes and a dripping one does not."""
        now = self._received_at = time.monotonic()
        earned = self._credit_ends + size / _MIN_BYTES_PER_SECOND
        self._credit_ends = min(earned, now + _MAX_TIMEOUTS_BEHIND * self.timeout)
        self._expires_at = min(self._credit_ends, now + self.timeout)
        if not self._has_length:
            self._size += size
            seconds = now - self._answered_at
            if seconds > _TIMEOUTS_WITHOUT_LENGTH * self.timeout * math.sqrt(1 + self._size / 1e6):
                message = f"the body has no length, and had not ended after {seconds:.0f} s"
                raise Rejected(Reason.ENDLESS_BODY, message)

    def is_receiving(self, since: float) -> bool:
        return self._received_at > since

    def give_way(self) -> None:
        """End the request at the next check, with NoConnection."""
        self._gives_way, self._expires_at = True, -math.inf

    def stop(self) -> None:
        self._expires_at = math.inf

    def extend(self, seconds: float) -> None:
        """For time that we have spent ourselves, which is no fault of the host."""
        self._expires_at += seconds
        self._credit_ends += seconds
        self._answered_at += seconds

    def check(self, now: float, own_delay: float) -> None:
        """`own_delay` is how long our loop has just stood still."""
        if own_delay:
            self.extend(own_delay)
        if now > self._expires_at and self.task:
            self.expired, self._expires_at = True, math.inf
            self.task.cancel()
