"""Even spacing of requests, on timers that are coarse and often late."""

from dataclasses import dataclass

MOST_SLACK = 0.025
LEAST_SLACK = 0.0002
HASTY = 0.9  # a gap below this share of the interval


@dataclass
class Pacer:
    """A late request lets the next ones leave early, by `slack` seconds at most.

    A host that allows no burst refuses such hasty requests, and the slack withers.
    """

    next_at: float = 0.0
    last_at: float = -1e9
    slack: float = MOST_SLACK

    def on_send(self, now: float, interval: float, most_slack: float) -> bool:
        """Returns whether the request is hasty."""
        is_hasty = now - self.last_at < HASTY * interval
        slack = self.slack if self.slack < most_slack else most_slack
        if (lost := now - slack - self.next_at) > 0:
            if lost > 4 * MOST_SLACK:  # after a silence there is nothing to make up for
                slack = 0.0
            elif lost > interval / 5:
                self.slack = min(self.slack * 1.03, MOST_SLACK)
            self.next_at = now - slack
        self.next_at += interval
        self.last_at = now
        return is_hasty

    def on_haste_served(self) -> None:
        self.slack = min(self.slack * 1.05, MOST_SLACK)

    def on_cut(self, interval: float, *, was_hasty: bool) -> None:
        """The rate was cut: make up for nothing that came before."""
        self.next_at = max(self.next_at, self.last_at + interval)
        if was_hasty:
            self.slack = max(self.slack / 2, LEAST_SLACK)
