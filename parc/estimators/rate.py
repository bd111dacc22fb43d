"""The rate at which a host starts to refuse, and the pacing rate that follows from it.

A refusal shows that the host's bucket is empty. The requests served between two refusals, over the
time between them, therefore give its refill rate, or less if it overflowed meanwhile. We go on just
under that estimate and climb in growing steps, so that the next refusal measures it again. The
more requests an estimate rests on, the smaller are the steps and the rarer the refusals.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from flowdc.parc.estimators.evidence import Evidence
from flowdc.parc.estimators.period import BACK_OFF, Period
from flowdc.parc.estimators.runs import RISEN, Runs
from flowdc.parc.events import Request

FIRST_RATE = 16.0  # about what a browser asks of a host as it loads a page
MIN_RATE = 0.05
FEW_SERVED = 3  # n requests before the first refusal suggest at most n * n over this a second
EARLY_GROWTH = 1 / 6  # the most that one answer adds to the rate
MAX_GROWTH, LATE_GROWTH = 6.0, 2.5  # e-folds a second: at first, and with many in flight
MANY_IN_FLIGHT = 12  # when a limit is met, all of them are refused
ROUND_GROWTH = 0.7  # for each round trip; what a last round overshoots is all refused
STARTUP_CUT = 0.45  # the first refusal comes when a burst is used up, far above the limit
DEEPEST_CUT = 0.33  # the least that one refusal leaves of the estimate
ADOPTED_SHARE = 3  # a controller starts at one part in so many of another's rate

# Confidence is a number of requests. Each time that many are served, the climb grows e-fold.
MIN_CONFIDENCE, MAX_CONFIDENCE = 4.0, 50.0
FAIR_CONFIDENCE = 16.0  # in an estimate that was worked out, not counted
QUICKEST_CLIMB = 0.25  # seconds for each e-fold
UNDERCUT, STEP = 0.6, 0.12  # shares of the estimate, times the confidence
BREAK_EVEN = 2.4  # e-folds; until about then, a climb has sent no more than the estimate allows
MAX_CLIMB = 30.0  # e-folds; keeps exp() finite
# How far an estimate may be off, in requests: over the confidence, each gives a share.
DOUBT, REFILL_DOUBT, OVERFLOW_DOUBT = 4, 1.5, 6
MIN_OVERFLOW = 0.2  # a refusal that is less far above the evidence shows no overflow
SAME_RATE = 0.08  # refusals at rates within this share of each other show a host without a burst

# Where a refusal costs a pause, the climb takes this many pauses for each e-fold.
SURE_PATIENCE, MAX_PATIENCE = 6.0, 15.0
PATIENCE_FADE = 0.8  # with each refusal that costs none
AFTER_LATE_BAN = 0.75  # of the rate before it
SAME_COMEBACK = 0.2  # two pauses that lead to rates within this share make the estimate sure
GOOD_RUN = 3.0  # seconds, in which the start's climb has mostly ended
QUOTA_RUN = 8  # requests; a lockout after fewer is nothing but a slow refill


@dataclass(slots=True)
class RateLimit:
    pace: float = FIRST_RATE  # requests a second
    estimate: float = 0.0  # 0 until the host has refused
    confidence: float = MIN_CONFIDENCE
    climb: float = 0.0
    patience: float = 0.0  # the least seconds for each e-fold of the climb
    floor: float = 0.0  # the lowest that the present bunch of refusals may push the estimate
    least: float = MIN_RATE
    evidence: Evidence = field(default_factory=Evidence)
    runs: Runs = field(default_factory=Runs)
    period: Period = field(default_factory=Period)
    fell_short: bool = False  # the last refusal came far above the evidence
    too_high: float = 0.0  # a rate that was refused before its climb had begun
    comeback: float = 0.0  # the estimate after the last pause
    sure_pauses: int = 0

    @property
    def is_known(self) -> bool:
        """False again once the climb has left the estimate far behind."""
        return self.pace < 2 * self.estimate

    @property
    def is_early(self) -> bool:
        """Whether the climb has yet to use up what its slow start left in the host's bucket."""
        return self.estimate > 0 and self.climb < BREAK_EVEN

    @property
    def is_used_up(self) -> bool:
        """Whether the host counts requests in a period, and will refuse all for a while."""
        return bool(self.runs.last) and self.period.is_used_up(self.runs.last)

    def on_send(self, request: Request[Any]) -> None:
        if request.rate > self.runs.marked_rate:
            self.runs.mark(request)

    def discount(self) -> None:
        """A request failed for a reason of its own, and must not count as served."""
        self.evidence.discount()

    def on_shut_out(self, request: Request[Any], hit: float) -> None:
        """The host has begun to fail everything, as `request` found."""
        self.runs.end(request, hit)

    def adopt(self, pace: float, estimate: float, confidence: float, patience: float) -> None:
        pace = self.pace = max(self.pace, pace / ADOPTED_SHARE)
        if estimate:
            self.assume(estimate, confidence)
            self.pace, self.patience = min(pace, self.pace), patience
        self.runs.forget_last()

    def recall(self, estimate: float) -> None:
        """Head for the limit that an earlier run found. It may have changed, either way."""
        self.adopt(estimate, estimate, FAIR_CONFIDENCE, 0.0)

    def grow(self, duration: float) -> None:
        """A request was served in `duration` seconds while the pacer held others back."""
        growth = MAX_GROWTH if self.pace * duration < MANY_IN_FLIGHT else LATE_GROWTH
        rate = self.pace + min(growth, ROUND_GROWTH / duration, self.pace * EARLY_GROWTH)
        if self.estimate:
            seconds = max(2 * duration, QUICKEST_CLIMB, self.patience)
            self.climb = min(self.climb + 1 / max(self.confidence, self.pace * seconds), MAX_CLIMB)
            lead = (STEP * math.expm1(self.climb) - UNDERCUT) / self.confidence
            rate = min(rate, self.estimate * (1 + lead))
        self.pace = rate

    def restart(self, estimate: float, confidence: float) -> None:
        self.estimate, self.climb = max(estimate, self.least), 0.0
        self.confidence = _bounded(confidence)
        self.pace = self.estimate * (1 - UNDERCUT / self.confidence)

    def assume(self, estimate: float, confidence: float) -> None:
        """Go on from an estimate that does not start at an empty bucket."""
        self.restart(estimate, confidence)
        self.evidence = Evidence()
        self.runs.begin()

    def cut(self, request: Request[Any], hit: float, delay: float = 0.0) -> None:
        """`request` left at the rate `hit`, after the last cut, and was refused.

        We learned that `delay` seconds later, and a climb must be slow enough for that.
        """
        runs, evidence, last_hit = self.runs, self.evidence, self.runs.last_hit or hit
        if self.period.count and not self.is_known:  # we have long been far above it
            self.period = Period()
        is_telling = runs.end(request, hit)
        runs.begin()
        self.patience = max(self.patience * PATIENCE_FADE, 2 * delay)
        if is_telling and runs.is_first:
            # A tiny burst means a tiny rate, unless another controller has found a higher one.
            tiny = max(1 + runs.last[0][0] ** 2 / FEW_SERVED, DEEPEST_CUT**2 * self.estimate)
            guess = min(hit * STARTUP_CUT, tiny)
            estimate = max(guess, self.estimate if self.estimate < hit else 0)
            evidence.guess(request, estimate, 1.0)
            self._settle(estimate, MIN_CONFIDENCE)
            if estimate == tiny:  # this guess is more often far too low than too high
                self.climb = BREAK_EVEN
            return
        if self.is_early and self.fell_short:
            self.too_high = hit
        if evidence.is_anchored:
            evidence.fade()
            evidence.add(request)
        else:
            evidence.guess(request, min(self.estimate or hit, hit), self.confidence / 2)
        estimate = min(max(evidence.rate, DEEPEST_CUT * min(self.estimate, hit)), hit)
        confidence = _bounded(evidence.served / 2)
        evidence.trim()
        better = self._allow_for_overflow(estimate, confidence) if is_telling else 0.0
        if better <= estimate:
            self._settle(estimate, confidence)
            return
        confidence = min(confidence, DOUBT / (better / estimate - 1))
        if abs(hit / last_hit - 1) < SAME_RATE:
            confidence = max(confidence, 2 * self.confidence)
        evidence.guess(request, better, _bounded(confidence) / 3)
        self._settle(better, confidence)

    def refine(self, request: Request[Any]) -> None:
        """`request` was refused, but had left before the last cut."""
        if (evidence := self.evidence).covers(request):
            evidence.add(request)
            estimate = max(min(evidence.rate, request.rate), self.floor)
            self.restart(estimate, max(self.confidence, evidence.fresh / 2))

    def come_back(
        self, pause: float, duration: float, served: int, probes: int, *, was_told: bool
    ) -> None:
        """The host has shut us out for `pause` seconds, in which `probes` failed.

        `was_told` by a Retry-After. `duration` is the usual response time.
        """
        runs, period, hit = self.runs, self.period, self.runs.last_hit
        requests, seconds = runs.last[0]
        if requests < QUOTA_RUN and not (was_told or period.count):
            if probes:  # a bucket that is slow to refill
                slow = max((requests + 1) / (seconds + pause), DEEPEST_CUT * self.pace)
                self._settle(min(slow, self.pace), MIN_CONFIDENCE)
            return
        # A quota allows just this much, and most other limits more.
        vouched = min(max(MIN_RATE, *(n / (t + pause) for n, t in runs.last)), hit)
        # A first ban after a good run may be a mere outage, however long it lasts.
        is_late = not was_told and seconds > (pause if self.comeback else min(pause, GOOD_RUN))
        # If the guess is too high, all that is in flight will be refused.
        affordable = (MIN_CONFIDENCE + requests / MAX_CONFIDENCE) / duration
        guess = min(hit * (AFTER_LATE_BAN if is_late else STARTUP_CUT), affordable)
        # A bucket would have had a token again long before.
        is_long = pause * vouched >= 2 * QUOTA_RUN and pause * MAX_PATIENCE > seconds
        # A cap on connections shuts us out too, but only until the requests in flight have ended.
        if period.count or (requests >= QUOTA_RUN and pause > 3 * duration):
            is_likely = is_long and vouched >= guess and not was_told
            period.on_pause(runs.last, served, vouched, pause, probes, is_likely=is_likely)
        if period.count:
            estimate, is_sure = max(period.safe_rate, MIN_RATE), True
        else:
            estimate = runs.refill_rate(vouched) if runs.is_gentle else vouched
            estimate = max(estimate, guess) * BACK_OFF
            # A deep cut is a guess, until the next pause leads to the same rate.
            is_repeated = abs(estimate - self.comeback) < SAME_COMEBACK * estimate
            is_sure = self.comeback > 0 and (estimate > AFTER_LATE_BAN * hit or is_repeated)
        self.sure_pauses = self.sure_pauses + 1 if is_sure else 0
        patience = (min(SURE_PATIENCE * self.sure_pauses, MAX_PATIENCE) or 1) * pause
        if is_late and not self.comeback:
            patience = min(patience, 2 * GOOD_RUN)
        # Where the host counts, a rise shows only after a period.
        self.patience = max(period.count / estimate, patience / 3) if period.count else patience
        self.comeback = estimate
        runs.forget_last()
        confidence = min(FAIR_CONFIDENCE, max(requests, period.count))
        self.assume(estimate, confidence if is_sure else MIN_CONFIDENCE)

    def stay_under(self, estimate: float, pause: float) -> None:
        """A ban of `pause` seconds has followed refusals that led to `estimate`.

        More of them may bring another, so the climb slows down with each ban.
        """
        self.patience = (min(SURE_PATIENCE * self.sure_pauses, MAX_PATIENCE) or 1) * pause
        self.sure_pauses += 1
        self.runs.forget_last()
        self.assume(BACK_OFF * estimate, min(self.confidence, FAIR_CONFIDENCE))

    def _allow_for_overflow(self, measured: float, confidence: float) -> float:
        """A shallow bucket overflows during a climb, and then the evidence falls short."""
        hit, was_short = self.runs.last_hit, self.fell_short
        self.fell_short = hit > measured * (1 + max(MIN_OVERFLOW, OVERFLOW_DOUBT / confidence))
        halfway = math.sqrt(hit * measured) if was_short and self.fell_short else 0.0
        better = max(self.runs.refill_rate(measured) * (1 - REFILL_DOUBT / confidence), halfway)
        if measured > self.too_high or hit > RISEN * self.too_high:  # the limit has risen
            self.too_high = 0.0
        return min(better, math.sqrt(measured * self.too_high) or better)

    def _settle(self, estimate: float, confidence: float) -> None:
        self.restart(estimate, confidence)
        self.floor = DEEPEST_CUT * estimate


def _bounded(confidence: float) -> float:
    return min(max(confidence, MIN_CONFIDENCE), MAX_CONFIDENCE)
