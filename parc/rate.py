"""The rate at which a host starts to refuse, and the pacing rate that follows from it.

A refusal shows that the host's bucket is empty. The requests served between two refusals, over the
time between them, therefore give its refill rate, or less if it overflowed meanwhile. We go on just
under that estimate and climb in growing steps, so that the next refusal measures it again. The
more requests an estimate rests on, the smaller are the steps and the rarer the refusals.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from flowdc.parc.runs import Runs
from flowdc.parc.signals import Flight

FIRST_RATE, LEAST_RATE = 16.0, 0.02
MOST_GROWTH = 6.0  # e-folds a second
STARTUP_CUT = 0.45

# Confidence is a number of requests. Each time that many are served, the climb grows e-fold.
LEAST_CONFIDENCE, MOST_CONFIDENCE = 4.0, 50.0
QUICKEST_CLIMB = 0.25  # seconds for each e-fold
UNDERCUT, STEP = 0.6, 0.12  # shares of the estimate, times the confidence
OLD_EVIDENCE = 30.0  # the most requests that count from before the previous refusal
FADE = 0.8

# Where a refusal costs a pause, the climb takes this many pauses for each e-fold.
UNSURE_PATIENCE, SURE_PATIENCE, MOST_PATIENCE = 1.0, 6.0, 15.0
AFTER_PAUSE, AFTER_BAN = 0.96, 0.8


@dataclass
class RateLimit:
    rate: float = FIRST_RATE
    estimate: float = 0.0  # 0 until the host has refused
    confidence: float = LEAST_CONFIDENCE
    climb: float = 0.0
    patience: float = 0.0  # the least seconds for each e-fold of the climb
    floor: float = 0.0  # the lowest that the present bunch of refusals may push the estimate
    # The evidence: requests served between refusals, and the time that took.
    served: float = 0.0
    seconds: float = 0.0
    refused_serial: int = -1
    refused_at: float = 0.0
    runs: Runs = field(default_factory=Runs)
    sure_pauses: int = 0

    @property
    def is_known(self) -> bool:
        """False again once the climb has left the estimate far behind."""
        return self.rate < 2 * self.estimate

    def grow(self, duration: float) -> None:
        """A request was served in `duration` seconds while the pacer held others back."""
        rate = self.rate + min(MOST_GROWTH, 1 / duration, self.rate / 2)
        if self.estimate:
            seconds = max(2 * duration, QUICKEST_CLIMB, self.patience)
            self.climb = min(self.climb + 1 / max(self.confidence, self.rate * seconds), 30.0)
            lead = (STEP * math.expm1(self.climb) - UNDERCUT) / self.confidence
            rate = min(rate, self.estimate * (1 + lead))
        self.rate = rate

    def restart(self, estimate: float, confidence: float) -> None:
        self.estimate, self.climb = max(estimate, LEAST_RATE), 0.0
        self.confidence = min(max(confidence, LEAST_CONFIDENCE), MOST_CONFIDENCE)
        self.rate = self.estimate * (1 - UNDERCUT / self.confidence)

    def assume(self, estimate: float, confidence: float) -> None:
        """Go on from an estimate that does not start at an empty bucket."""
        self.restart(estimate, confidence)
        self.refused_serial = -1
        self.runs.begin()

    def cut(self, flight: Flight[Any], hit: float) -> None:
        """`flight` left at the rate `hit`, after the last cut, and was refused."""
        runs, is_anchored = self.runs, self.refused_serial >= 0
        is_telling = runs.end(flight, hit)
        runs.begin()
        self.patience *= FADE
        if is_telling and runs.is_first:
            estimate = max(hit * STARTUP_CUT, self.estimate if self.estimate < hit else 0)
            self._anchor(flight, estimate, 1.0)
            self.floor = 0.0
            self.restart(estimate, LEAST_CONFIDENCE)
            return
        if is_anchored:
            self._add_evidence(flight)
        else:
            self._anchor(flight, min(self.estimate, hit * 0.9), self.confidence)
        estimate = min(self.served / self.seconds, hit)
        confidence = min(max(self.served / 2, LEAST_CONFIDENCE), MOST_CONFIDENCE)
        if is_telling:
            refill = runs.refill_rate(estimate) * (1 - 1.5 / confidence)
            if refill > estimate:  # the bucket overflowed, and the evidence falls short
                confidence = min(confidence, 4 / (refill / estimate - 1))
                estimate, self.seconds = refill, self.served / refill
        self.floor = estimate * (1 - 4 / confidence)
        self.restart(estimate, confidence)

    def refine(self, flight: Flight[Any]) -> None:
        """`flight` was refused, but had left before the last cut."""
        if self.refused_serial >= 0:
            self._add_evidence(flight)
            measured = min(self.served / self.seconds, flight.rate)
            self.restart(max(measured, self.floor), self.confidence)

    def discount(self) -> None:
        """A request failed for a reason of its own, and must not count as served."""
        if self.refused_serial >= 0:
            self.refused_serial += 1

    def come_back(self, pause: float, average: float, *, was_ban: bool) -> None:
        """After a pause. `average` was served from the end of the last pause to the end of this.

        A quota allows just that average, and any other limit more.
        """
        runs, hit = self.runs, self.runs.last_hit
        least = min(max(average, LEAST_RATE), hit)
        if runs.is_first:
            estimate, is_sure = max(least, hit * STARTUP_CUT), False
        else:
            estimate = runs.refill_rate(least)
            # A short run is no ground for a deep cut.
            gentlest = hit * min(4 / max(runs.last[0][0], 1), STARTUP_CUT)
            estimate, is_sure = max(estimate, gentlest), estimate > gentlest
        self.sure_pauses = self.sure_pauses + 1 if is_sure else 0
        patience = min(SURE_PATIENCE * self.sure_pauses, MOST_PATIENCE) or UNSURE_PATIENCE
        self.patience, runs.last = patience * pause, []
        estimate = min(estimate * AFTER_PAUSE, hit * AFTER_BAN if was_ban else hit)
        self.assume(estimate, MOST_CONFIDENCE / 3 if is_sure else LEAST_CONFIDENCE)

    def _anchor(self, flight: Flight[Any], estimate: float, weight: float) -> None:
        self.served, self.seconds = weight, weight / max(estimate, LEAST_RATE)
        self.refused_serial, self.refused_at = flight.serial, flight.sent_at

    def _add_evidence(self, flight: Flight[Any]) -> None:
        fade = FADE * min(1.0, OLD_EVIDENCE / self.served)
        # A refusal that a later one overtook was counted as served then.
        served = max(flight.serial - self.refused_serial - 1, -1)
        self.served = max(self.served * fade + served, 0.1)
        self.seconds = self.seconds * fade + max(flight.sent_at - self.refused_at, 1e-6)
        self.refused_serial = max(self.refused_serial, flight.serial)
        self.refused_at = max(self.refused_at, flight.sent_at)
