"""A limit that counts bytes, so that a large item must take more places in the pace.

The request just before a refusal is the one that emptied the host's bucket. If the host counts
requests, it is as large as any other. If it counts bytes, an item of five times the mean size is
five times as likely to be that one. So each refusal multiplies the odds by that item's weight.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from flowdc.parc.events import Request

SAMPLES = 4096  # items over which the mean size is taken
RECENT = 16  # items over which the other means are taken, and whose weights are kept
CHANCE = 0.2  # the share of refusals that may follow any item, even where bytes are counted
SURE_ODDS, MAX_ODDS = 4.0, 8.0  # logarithms
LATE, LATE_JITTERS = 1.25, 3  # of the time that a small item takes, and of its deviation


@dataclass(slots=True)
class Sizes:
    """An item's weight is its size over the mean size."""

    odds: float = 0.0  # the log of the odds that the host counts bytes
    items: int = 0
    mean_size: float = 0.0
    small_seconds: float = 0.0  # the time that an item below the mean size takes
    jitter: float = 0.0  # its mean deviation
    late_weight: float = 1.0  # of the items that take much longer than that
    recent: dict[int, float] = field(default_factory=dict)  # weights, by serial number
    before_refusal: int = 0  # the serial number of a request whose weight we wait for

    @property
    def are_counted(self) -> bool:
        return self.odds > SURE_ODDS

    @property
    def late_after(self) -> float:
        return max(LATE * self.small_seconds, self.small_seconds + LATE_JITTERS * self.jitter)

    def on_item(self, serial: int, size: int, seconds: float) -> float:
        """Returns its weight."""
        self.items += 1
        self.mean_size += (size + 1 - self.mean_size) / min(self.items, SAMPLES)
        weight = (size + 1) / self.mean_size
        if weight <= 1:
            self.jitter += (abs(seconds - self.small_seconds) - self.jitter) / RECENT
            self.small_seconds += (seconds - self.small_seconds) / min(self.items, RECENT)
        if seconds > self.late_after:
            self.late_weight += (weight - self.late_weight) / RECENT
        self.recent[serial] = weight
        if len(self.recent) > RECENT:
            del self.recent[next(iter(self.recent))]
        if serial == self.before_refusal:
            self.on_refusal(serial + 1)
        return weight

    def on_refusal(self, serial: int) -> None:
        if weight := self.recent.pop(serial - 1, 0.0):
            odds = self.odds + math.log(CHANCE + (1 - CHANCE) * weight)
            self.odds, self.before_refusal = min(max(odds, 0.0), MAX_ODDS), 0
        elif serial > self.before_refusal + RECENT:
            self.before_refusal = serial - 1


class Charges:
    """The places that requests in flight have taken, where bytes are counted.

    A request takes one when it leaves. Its size shows only at its end, but by then the host has
    long counted it. So one that is late takes as many places as late ones have weighed so far.
    """

    __slots__ = ("_late", "_on_time")

    def __init__(self) -> None:
        self._on_time: dict[Request[Any], float] = {}  # oldest first
        self._late: dict[Request[Any], float] = {}

    def on_send(self, request: Request[Any]) -> None:
        self._on_time[request] = 1.0

    def check_at(self, sizes: Sizes) -> float:
        return next(iter(self._on_time)).sent_at + sizes.late_after if self._on_time else math.inf

    def newly_due(self, now: float, sizes: Sizes) -> float:
        """The further places for requests that have become late."""
        places = 0.0
        while self.check_at(sizes) <= now:
            request = next(iter(self._on_time))
            del self._on_time[request]
            self._late[request] = sizes.late_weight
            places += sizes.late_weight - 1
        return places

    def on_end(self, request: Request[Any]) -> float:
        """Returns the places that it has taken, or 0 if it left before bytes were counted."""
        return self._on_time.pop(request, 0.0) or self._late.pop(request, 0.0)
