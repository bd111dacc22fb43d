"""A rate that falls again and again, although the host goes on serving between its failures.

Slowing down ends the failures of any limit. If it has not, then whatever we took them for, a
period or a ban, was chance, and would bring the rate down to nothing.
"""

from dataclasses import dataclass

from flowdc.parc.estimators.traffic import Traffic

STAGE_SETBACKS = 5  # failures that lowered the rate, each with a request served before it
MIN_SERVED = 32  # requests; the search for a very low limit looks like a slump before that
STAGE_FALL, STAGES = 0.85, 2  # a slump: each stage's best rate is this far below the last, twice


@dataclass(slots=True)
class Slump:
    falls: int = 0  # stages in a row
    setbacks: int = 0  # in this stage
    best: float = 0.0
    last_best: float = 0.0
    began_at: float = 0.0  # the best rate of the first stage that fell
    served: int = 0  # the controller's counts when the stage began
    failed: int = 0
    served_at_setback: int = 0

    def on_setback(self, pace: float, traffic: Traffic) -> float:
        """If this one shows a slump, returns the failures for each request served, and else 0."""
        if traffic.served - self.served_at_setback < 1:
            return 0.0
        self.served_at_setback, self.best = traffic.served, max(self.best, pace)
        self.setbacks += 1
        if self.setbacks < STAGE_SETBACKS:
            return 0.0
        has_fallen = self.best < STAGE_FALL * self.last_best
        share = (traffic.failed - self.failed) / (traffic.served - self.served)
        self.falls = (self.falls + 1) * (has_fallen and traffic.served >= MIN_SERVED)
        if self.falls == 1:
            self.began_at = self.best
        self.setbacks, self.best, self.last_best = 0, 0.0, self.best
        self.served, self.failed = traffic.served, traffic.failed
        if self.falls < STAGES:
            return 0.0
        self.falls = 0
        return share
