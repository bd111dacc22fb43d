"""The rate to come back at after a Retry-After, a lockout or a ban.

The host's bucket fills during a pause, so refusals no longer measure its refill rate. But every run
that ends in a pause has overdrawn the same bucket by the same depth, and two runs at different
paces leave only one refill rate for which that is true.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from flowdc.parc.signals import Flight

MARK_EVERY = 1.1  # a run is noted each time its rate has grown by this factor
FIRST_CUT = 0.4
MARGIN = 0.95

# A run, as [requests, seconds] from each of its marks to the refusal. The longest comes first.
Run = list[list[float]]


@dataclass
class Pauses:
    count: int = 0
    marks: list[list[float]] = field(default_factory=list)  # [serial, sent at], of this run
    marked_rate: float = 0.0
    ended: Run = field(default_factory=list)  # the run that the latest trouble ended
    hit: float = 0.0  # the rate that it had reached
    shortest: Run = field(default_factory=list)  # of those that ended in a pause

    def mark(self, flight: Flight[Any]) -> None:
        self.marks.append([flight.serial, flight.sent_at])
        self.marked_rate = flight.rate * MARK_EVERY

    def end_run(self, flight: Flight[Any], hit: float) -> None:
        self.note_ban(flight, hit)
        self.marks, self.marked_rate = [], 0.0

    def note_ban(self, flight: Flight[Any], hit: float) -> None:
        run = [[flight.serial - n, flight.sent_at - t] for n, t in self.marks if t < flight.sent_at]
        if run or not self.ended:
            self.ended, self.hit = run or [[0.0, 1 / hit]], hit

    def rate_after(self, pause: float) -> float:
        run, hit, self.ended = self.ended, self.hit, []
        self.count += 1
        self.marks, self.marked_rate = [], 0.0
        requests, seconds = run[0]
        # A quota allows this much, and any other limit more.
        least = min(requests / (seconds + pause), hit)
        other = self.shortest or run
        short, long = (run, other) if seconds < other[0][1] else (other, run)
        self.shortest = short
        if short is long:
            return max(least * MARGIN, hit * FIRST_CUT)
        low, high = least, hit
        for _ in range(16):
            middle = (low + high) / 2
            if _overdraft(long, middle) >= _overdraft(short, middle):
                low = middle
            else:
                high = middle
        return MARGIN * max(low, math.sqrt(least * hit) / 2, hit / 20)


def _overdraft(run: Run, refill: float) -> float:
    return max(0.0, *(requests - refill * seconds for requests, seconds in run))
