"""Even spacing of requests, on timers that are coarse and often late."""

import math
from dataclasses import dataclass

MAX_SLACK = 0.025  # seconds; about the longest that a busy event loop is late
MIN_SLACK = 0.0002  # above zero, so that it can grow again
EARLY_GAP = 0.9  # a request that follows the last within this share of the interval is early
IDLE_GAP = 4 * MAX_SLACK  # a longer gap was no late timer, and is not made up for
SLACK_GROWTH = 1.05  # with each early request that is served; a refused one halves the slack


@dataclass(slots=True)
class Pacer:
    """A late request lets the next ones leave early, by `slack` seconds at most.

    A host that allows no burst refuses such early requests, and the slack shrinks.
    """

    next_at: float = 0.0
    last_at: float = -1e9
    slack: float = MAX_SLACK

    def on_send(self, now: float, interval: float, max_slack: float) -> bool:
        """Returns whether the request is early."""
        is_early = now - self.last_at < EARLY_GAP * interval
        slack = self.slack if self.slack < max_slack else max_slack
        if (lost := now - slack - self.next_at) > 0:
            if lost > IDLE_GAP:
                slack = 0.0
            self.next_at = now - slack
        self.next_at += interval
        self.last_at = now
        return is_early

    def on_early_served(self) -> None:
        self.slack = min(self.slack * SLACK_GROWTH, MAX_SLACK)

    def on_cut(self, interval: float, *, was_early: bool) -> None:
        """The rate was cut: make up for nothing that came before."""
        self.hold_until(self.last_at + interval)
        if was_early:
            self.slack = max(self.slack / 2, MIN_SLACK)

    def shift(self, seconds: float, least_gap: float) -> None:
        """Move the next request either way, but no nearer to the last than `least_gap`."""
        earliest = min(self.next_at, self.last_at + least_gap) if least_gap else -math.inf
        self.next_at = max(self.next_at + seconds, earliest)

    def on_rise(self, interval: float) -> None:
        self.next_at = min(self.next_at, self.last_at + interval)

    def hold_until(self, time: float) -> None:
        self.next_at = max(self.next_at, time)
