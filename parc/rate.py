"""The rate at which a host starts to refuse, and the pacing rate that follows from it.

A refusal shows that the host's bucket is empty. The requests served between two refusals, over the
time between them, therefore give its refill rate, or less if it overflowed meanwhile. We go on just
under that estimate and climb in growing steps, so that the next refusal measures it again. The
more requests an estimate rests on, the smaller are the steps and the rarer the refusals.
"""

import math
from dataclasses import dataclass
from typing import Any

from flowdc.parc.signals import Flight

FIRST_RATE = 16.0
LEAST_RATE = 0.02
MOST_GROWTH = 6.0  # e-folds a second
STARTUP_CUT = 0.5

# Confidence is a number of requests. Each time that many are served, the climb grows e-fold.
LEAST_CONFIDENCE, MOST_CONFIDENCE = 3.0, 50.0
QUICKEST_CLIMB = 0.25  # seconds for each e-fold
UNDERCUT = 0.6  # this and STEP are shares of the estimate, times the confidence
STEP = 0.12
OLD_EVIDENCE = 30.0  # the most requests that count from before the previous refusal
FADE = 0.8


@dataclass
class RateLimit:
    rate: float = FIRST_RATE
    estimate: float = 0.0  # 0 until the host has refused
    confidence: float = LEAST_CONFIDENCE
    climb: float = 0.0
    patience: float = 0.0  # seconds for each e-fold of the climb, where a refusal costs a pause
    step: float = 0.0
    undercut: float = 0.0
    floor: float = 0.0  # the lowest that the present episode of refusals may push the estimate
    served: float = 0.0  # the evidence: requests served between refusals ...
    seconds: float = 0.0  # ... and the time that took
    refused_serial: int = -1
    refused_at: float = 0.0

    @property
    def is_known(self) -> bool:
        """False again once the climb has left the estimate far behind."""
        return self.rate < 2 * self.estimate

    def grow(self, duration: float) -> None:
        """A request was served in `duration` seconds while the pacer held others back."""
        rate = self.rate + min(MOST_GROWTH, 1 / duration, self.rate / 2)
        if self.estimate:
            seconds = max(2 * duration, QUICKEST_CLIMB, self.patience)
            requests = max(self.confidence, self.rate * seconds)
            self.climb = min(self.climb + 1 / requests, 30.0)
            rate = min(
                rate, self.estimate * (1 - self.undercut + self.step * math.expm1(self.climb))
            )
        self.rate = rate

    def on_refusal(self, flight: Flight[Any], *, is_news: bool) -> None:
        """`is_news` if the request left after the last cut. Others only refine that cut."""
        hit = flight.rate
        if self.refused_serial < 0:
            self._guess(hit, flight)
        else:
            self._add_evidence(flight)
        measured = self.served / self.seconds
        if is_news and hit > 2 * measured and self.served > 2 * LEAST_CONFIDENCE:
            measured = self._guess(hit, flight)  # the limit has risen, and the bucket overflowed
        if is_news:
            doubt = max(hit / measured - 1, 0.01)
            self.confidence = _within(min(self.served / 2, 4 / doubt))
            self.floor = hit * (1 - 4 / self.confidence)
            # A host that allows no burst serves less than its limit over any climb.
            measured = max(measured, (measured + hit) / 2 * (1 - 1.5 / self.confidence))
        self.restart(max(min(measured, hit), self.floor), self.confidence)

    def restart(self, estimate: float, confidence: float) -> None:
        self.estimate, self.confidence, self.climb = max(estimate, LEAST_RATE), confidence, 0.0
        self.step, self.undercut = STEP / confidence, UNDERCUT / confidence
        self.rate, self.patience = self.estimate * (1 - self.undercut), 0.0

    def restart_gently(self, estimate: float, step: float, patience: float) -> None:
        """After a pause, in which the bucket filled, so that the evidence no longer holds."""
        self.restart(estimate, LEAST_CONFIDENCE)
        self.rate, self.undercut, self.step, self.patience = self.estimate, 0.0, step, patience
        self.refused_serial = -1

    def _guess(self, hit: float, flight: Flight[Any]) -> float:
        guess = hit * (0.9 if self.patience else STARTUP_CUT)
        self.served, self.seconds = 1.0, 1 / guess
        self.refused_serial, self.refused_at = flight.serial, flight.sent_at
        return guess

    def _add_evidence(self, flight: Flight[Any]) -> None:
        fade = FADE * min(1.0, OLD_EVIDENCE / self.served)
        self.served *= fade
        self.seconds *= fade
        if flight.serial > self.refused_serial:
            self.served += flight.serial - self.refused_serial - 1
            self.seconds += flight.sent_at - self.refused_at
            self.refused_serial, self.refused_at = flight.serial, flight.sent_at
        else:  # overtaken by a later refusal, which counted this request as served
            self.served -= 1
        self.served, self.seconds = max(self.served, 0.1), max(self.seconds, 1e-6)


def _within(confidence: float) -> float:
    return min(max(confidence, LEAST_CONFIDENCE), MOST_CONFIDENCE)
