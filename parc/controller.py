"""The pacing rate and the in-flight limit for one host, from all that its answers show."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flowdc.parc.crowd import CrowdLimit
from flowdc.parc.noise import Noise, error_noise
from flowdc.parc.pipe import FIRST_WINDOW, Pipe
from flowdc.parc.rate import MOST_CONFIDENCE, RateLimit
from flowdc.parc.signals import Flight, Shutout, State

HEADROOM = 4.0  # how far the pacing rate may run ahead of what the window allows
ADOPTED_HOLD = 32  # round trips
SHORTEST = 1e-4  # seconds; a clock may give a request no time at all


class Lessons(NamedTuple):
    """The little that is worth telling a gate at another address."""

    rate: float
    estimate: float
    confidence: float
    patience: float
    cap: int
    window: float
    base: float
    spread: float
    base_samples: int


@dataclass
class Controller:
    limit: RateLimit = field(default_factory=RateLimit)
    crowd: CrowdLimit = field(default_factory=CrowdLimit)
    pipe: Pipe = field(default_factory=Pipe)
    refusals: Noise = field(default_factory=Noise)
    errors: Noise = field(default_factory=error_noise)
    window: int = int(FIRST_WINDOW)
    duration: float = 0.0  # the recent mean time from sending a request to the end of its answer
    served: int = 0
    cut_at: float = -1.0
    is_draining: bool = False  # no request has been served since the last cut
    paced_at: float = -1.0  # when the pacer last held a request back
    crowded_at: float = -1.0  # when the window was last full

    @property
    def state(self) -> State:
        if self.is_draining:
            return State.DRAIN
        if self.pipe.probe_window:
            return State.PROBE_RTT
        return State.PROBE_BW if self.is_refused or not self.pipe.is_filling else State.STARTUP

    @property
    def is_refused(self) -> bool:
        return self.limit.is_known or self.crowd.cap > 0

    @property
    def rate(self) -> float:
        """What the pacer and the window allow together."""
        return min(self.limit.rate, self.window / self.duration if self.duration else math.inf)

    def on_served(
        self, flight: Flight[Any], now: float, seconds: float | None, lagged: bool
    ) -> None:
        """`seconds` is the response time, if it is an item's. If `lagged`, it may be too long."""
        limit, pipe, crowd, sent_at = self.limit, self.pipe, self.crowd, flight.sent_at
        self.served += 1
        weight = 1 / self.served if self.served < 32 else 1 / 32
        self.duration += (now - sent_at + SHORTEST - self.duration) * weight
        duration = self.duration
        if seconds is not None:
            seconds = pipe.excuse(seconds + SHORTEST) if lagged else seconds + SHORTEST
            pipe.on_sample(seconds, flight.crowd, now, duration, self.crowded_at)
        if sent_at >= self.cut_at:
            self.is_draining = False
            crowd.on_served(flight.crowd)
            if self.paced_at >= sent_at and limit.rate * duration < HEADROOM * self.window:
                limit.grow(duration)
        if self.crowded_at >= sent_at:
            if not 0 < crowd.cap <= self.window:
                pipe.widen(seconds)
            elif crowd.on_served_at_cap() and limit.rate * duration > 1.1 * crowd.held:
                # Climb from the present goodput, until a refusal shows the cap again.
                known = 0.0 if crowd.is_proven else limit.estimate
                limit.restart(max(crowd.held / duration, known), MOST_CONFIDENCE / 4)
        self._fit_window()

    def on_trouble(self, flight: Flight[Any], now: float, *, is_refusal: bool) -> bool:
        """A refusal, or an error that may mean overload. Returns whether the rate was cut."""
        limit, crowd = self.limit, self.crowd
        noise = self.refusals if is_refusal else self.errors
        if noise.excuses(self.served):
            return False
        if is_news := flight.sent_at > self.cut_at:
            hit = self._hit(flight)
            self.cut_at, self.is_draining = now, True
            if crowd.is_proven and crowd.cap:
                limit.assume(hit, MOST_CONFIDENCE / 4)  # in case this refusal disproves the cap
            crowd.on_refusal(flight.crowd)
            if crowd.is_proven:
                limit.assume(HEADROOM * crowd.cap / self.duration, MOST_CONFIDENCE)
            else:
                limit.cut(flight, hit)
        else:
            crowd.on_late_refusal(flight.crowd)
            if not crowd.is_proven:
                limit.refine(flight)
        if noise.is_unmoved_by(limit.estimate):
            self.limit, self.crowd = RateLimit(limit.rate), CrowdLimit()
        self._fit_window()
        return is_news

    def on_shut_out(self, flight: Flight[Any]) -> None:
        """The host has begun to fail everything, as `flight` found."""
        self.limit.runs.end(flight, min(flight.rate, self.rate))

    def on_pause_over(self, now: float, pause: float, cause: Shutout) -> None:
        if self.limit.runs.last and not self.crowd.is_proven:
            self.limit.come_back(pause, cause)
            self.cut_at = now

    def lessons(self) -> Lessons:
        limit, pipe = self.limit, self.pipe
        estimate = limit.estimate if limit.is_known else 0.0
        return Lessons(
            *(self.rate, estimate, limit.confidence, limit.patience, self.crowd.cap),
            *(pipe.window, pipe.base, pipe.spread, pipe.base_samples),
        )

    def adopt(self, lessons: Lessons, now: float) -> None:
        """Head for what another gate found, or this one before it was disturbed."""
        limit = self.limit
        rate = limit.rate = max(limit.rate, lessons.rate / 3)
        if lessons.estimate:
            limit.assume(lessons.estimate, lessons.confidence)
            limit.rate, limit.patience = min(rate, limit.rate), lessons.patience
        self.crowd = CrowdLimit(lessons.cap, left=lessons.cap * ADOPTED_HOLD)
        self.pipe = Pipe(lessons.window, began=now + self.duration, base=lessons.base)
        self.pipe.spread, self.pipe.base_samples = lessons.spread, lessons.base_samples
        self.pipe.expect_company(now, self.duration)
        self.cut_at, limit.runs.last = now, []
        self._fit_window()

    def _hit(self, flight: Flight[Any]) -> float:
        """The rate at which `flight` left, which a full window may have kept below the pacer's."""
        if self.crowded_at < flight.sent_at - self.duration or not self.duration:
            return flight.rate
        return min(flight.rate, 1.25 * max(self.window, flight.crowd) / self.duration)

    def _fit_window(self) -> None:
        window = self.pipe.probe_window or int(self.pipe.window + 0.7)
        self.window = self.crowd.cap if 0 < self.crowd.cap < window else window
