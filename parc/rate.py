"""The rate at which a host starts to refuse, and the pacing rate that follows from it.

A refusal shows that the host's bucket is empty. The requests served between two refusals, over the
time between them, therefore give its refill rate, or less if it overflowed meanwhile. We go on just
under that estimate and climb in growing steps, so that the next refusal measures it again. The
more requests an estimate rests on, the smaller are the steps and the rarer the refusals.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from flowdc.parc.evidence import Evidence
from flowdc.parc.runs import Runs
from flowdc.parc.signals import Flight, Shutout

FIRST_RATE, LEAST_RATE = 16.0, 0.05
MOST_GROWTH = 6.0  # e-folds a second
ROUND_GROWTH = 0.7  # for each round trip; what a last round overshoots is all refused
STARTUP_CUT, DEEPEST_CUT = 0.45, 0.4

# Confidence is a number of requests. Each time that many are served, the climb grows e-fold.
LEAST_CONFIDENCE, MOST_CONFIDENCE = 4.0, 50.0
QUICKEST_CLIMB = 0.25  # seconds for each e-fold
UNDERCUT, STEP = 0.6, 0.12  # shares of the estimate, times the confidence

# Where a refusal costs a pause, the climb takes this many pauses for each e-fold.
UNSURE_PATIENCE, SURE_PATIENCE, MOST_PATIENCE = 1.0, 6.0, 15.0
PATIENCE_FADE = 0.8  # with each refusal that costs none
AFTER_PAUSE = 0.96  # of the estimate
AFTER_BAN, AFTER_LATE_BAN = 0.8, 0.75  # of the rate before it: at most, and after a long good run
GOOD_RUN = 3.0  # seconds, in which the start's climb has mostly ended
QUOTA_RUN = 8  # requests; a lockout after fewer is nothing but a slow refill
LONG_LOCKOUT = 3.0  # seconds; the first such may be an outage, and no quota


@dataclass
class RateLimit:
    rate: float = FIRST_RATE
    estimate: float = 0.0  # 0 until the host has refused
    confidence: float = LEAST_CONFIDENCE
    climb: float = 0.0
    patience: float = 0.0  # the least seconds for each e-fold of the climb
    floor: float = 0.0  # the lowest that the present bunch of refusals may push the estimate
    evidence: Evidence = field(default_factory=Evidence)
    runs: Runs = field(default_factory=Runs)
    fell_short: bool = False  # the last refusal came far above the evidence
    comeback: float = 0.0  # the estimate after the last pause
    sure_pauses: int = 0

    @property
    def is_known(self) -> bool:
        """False again once the climb has left the estimate far behind."""
        return self.rate < 2 * self.estimate

    def grow(self, duration: float) -> None:
        """A request was served in `duration` seconds while the pacer held others back."""
        rate = self.rate + min(MOST_GROWTH, ROUND_GROWTH / duration, self.rate / 2)
        if self.estimate:
            seconds = max(2 * duration, QUICKEST_CLIMB, self.patience)
            self.climb = min(self.climb + 1 / max(self.confidence, self.rate * seconds), 30.0)
            lead = (STEP * math.expm1(self.climb) - UNDERCUT) / self.confidence
            rate = min(rate, self.estimate * (1 + lead))
        self.rate = rate

    def restart(self, estimate: float, confidence: float) -> None:
        self.estimate, self.climb = max(estimate, LEAST_RATE), 0.0
        self.confidence = _bounded(confidence)
        self.rate = self.estimate * (1 - UNDERCUT / self.confidence)

    def assume(self, estimate: float, confidence: float) -> None:
        """Go on from an estimate that does not start at an empty bucket."""
        self.restart(estimate, confidence)
        self.evidence = Evidence()
        self.runs.begin()

    def cut(self, flight: Flight[Any], hit: float) -> None:
        """`flight` left at the rate `hit`, after the last cut, and was refused."""
        runs, evidence, last_hit = self.runs, self.evidence, self.runs.last_hit or hit
        is_telling = runs.end(flight, hit)
        runs.begin()
        self.patience *= PATIENCE_FADE
        if is_telling and runs.is_first:
            estimate = max(hit * STARTUP_CUT, self.estimate if self.estimate < hit else 0)
            evidence.guess(flight, estimate, 1.0)
            self._settle(estimate, LEAST_CONFIDENCE)
            return
        if evidence.is_anchored:
            evidence.fade(flight)
            evidence.add(flight)
        else:
            evidence.guess(flight, min(self.estimate or hit, 0.9 * hit), self.confidence / 2)
        estimate = min(max(evidence.rate, DEEPEST_CUT * min(self.estimate, hit)), hit)
        confidence = _bounded(evidence.served / 2)
        evidence.trim()
        better = self._allow_for_overflow(estimate, confidence) if is_telling else 0.0
        if better <= estimate:
            self._settle(estimate, confidence)
            return
        confidence = min(confidence, 4 / (better / estimate - 1))
        if abs(hit / last_hit - 1) < 0.08:  # refused at the same rate as before: no burst at all
            confidence = max(confidence, 2 * self.confidence)
        evidence.guess(flight, better, _bounded(confidence) / 3)
        self._settle(better, confidence)

    def refine(self, flight: Flight[Any]) -> None:
        """`flight` was refused, but had left before the last cut."""
        if (evidence := self.evidence).is_anchored:
            evidence.add(flight)
            estimate = max(min(evidence.rate, 0.97 * flight.rate), self.floor)
            self.restart(estimate, max(self.confidence, evidence.fresh / 2))

    def come_back(self, pause: float, cause: Shutout) -> None:
        runs, hit = self.runs, self.runs.last_hit
        requests, seconds = runs.last[0]
        if cause is Shutout.LOCKOUT and requests < QUOTA_RUN:
            return
        # A quota allows just this much, and most other limits more.
        least = min(max(LEAST_RATE, *(n / (t + pause) for n, t in runs.last)), 0.92 * hit)
        estimate = runs.refill_rate(least) if runs.is_gentle else least
        gentlest = hit * STARTUP_CUT
        # A first ban after a good run may be a mere outage, however long it lasts.
        good_run = pause if self.comeback else min(pause, GOOD_RUN)
        if cause is Shutout.BAN and seconds > good_run:
            gentlest = hit * AFTER_LATE_BAN
        elif cause is Shutout.LOCKOUT and (self.comeback or pause < LONG_LOCKOUT):
            gentlest = 0.0
        most = hit * AFTER_BAN if cause is Shutout.BAN else hit
        estimate = min(max(estimate, gentlest) * AFTER_PAUSE, most)
        # A deep cut is a guess, until the next pause leads to the same rate.
        is_repeated = abs(estimate - self.comeback) < 0.2 * estimate
        is_sure = self.comeback > 0 and (estimate > 0.7 * hit or is_repeated)
        self.sure_pauses = self.sure_pauses + 1 if is_sure else 0
        patience = min(SURE_PATIENCE * self.sure_pauses, MOST_PATIENCE) or UNSURE_PATIENCE
        self.comeback, self.patience, runs.last = estimate, patience * pause, []
        self.assume(estimate, min(MOST_CONFIDENCE / 3, requests) if is_sure else LEAST_CONFIDENCE)

    def _allow_for_overflow(self, measured: float, confidence: float) -> float:
        """A shallow bucket overflows during a climb, and then the evidence falls short."""
        hit, was_short = self.runs.last_hit, self.fell_short
        self.fell_short = hit > measured * (1 + max(0.2, 6 / confidence))
        halfway = math.sqrt(hit * measured) if was_short and self.fell_short else 0.0
        return max(self.runs.refill_rate(measured) * (1 - 1.5 / confidence), halfway)

    def _settle(self, estimate: float, confidence: float) -> None:
        self.restart(estimate, confidence)
        self.floor = estimate * max(1 - 4 / self.confidence, DEEPEST_CUT)


def _bounded(confidence: float) -> float:
    return min(max(confidence, LEAST_CONFIDENCE), MOST_CONFIDENCE)
