"""The load at which a host fell over, which we then stay under.

Some hosts neither queue nor refuse: with too many requests at once they fail everything for a
while. An outage that begins just as our load sets a record is taken for such a fall. It may have
been chance, so the ceiling rises again, but slowly, and more slowly after each fall.
"""

import math
from dataclasses import dataclass

SAFE_SHARE = 0.8  # of the most requests at once that the host served
CREEP = 0.02  # the ceiling rises by this share of itself, times e to the power of the climb
CAUTION = 4  # outages' lengths for each e-fold of the climb, and so many times more after each fall
MAX_FALLS = 3  # that count towards the caution
LIFTED_AT = 5.0  # e-folds, by which the host has borne three times the load


@dataclass(slots=True)
class Ceiling:
    cap: int = 0  # requests in flight; 0 if none is in force
    safe: int = 0  # the cap right after the last fall
    falls: int = 0
    has_crashed: bool = False  # its last fall brought errors; refusals may be a quota's instead
    climb: float = 0.0
    patience: float = 0.0  # seconds at the cap for each e-fold of the climb
    # Since the last outage.
    most_sent: int = 0
    most_sent_at: float = -1.0
    most_served: int = 0

    def on_send(self, in_flight: int, now: float) -> None:
        if in_flight > self.most_sent:
            self.most_sent, self.most_sent_at = in_flight, now

    def on_served(self, in_flight: int, duration: float) -> None:
        self.most_served = max(self.most_served, in_flight)
        if in_flight >= self.cap > 0:
            self.climb += duration / self.cap / self.patience
            self.cap = int(self.safe * (1 + CREEP * math.expm1(self.climb)))
            if self.climb > LIFTED_AT:
                self.cap, self.falls, self.has_crashed = 0, 0, False

    def on_outage_over(
        self, began: float, ended: float, duration: float, was_refused: bool
    ) -> bool:
        """Returns whether it was a fall."""
        has_fallen = self.most_served > 1 and self.most_sent_at > began - 2 * duration
        if has_fallen:
            self.cap = self.safe = min(round(SAFE_SHARE * self.most_served), self.most_served - 1)
            self.falls, self.climb = min(self.falls + 1, MAX_FALLS), 0.0
            self.has_crashed = not was_refused
            self.patience = (ended - began) * CAUTION**self.falls
        self.most_sent = self.most_served = 0
        return has_fallen
