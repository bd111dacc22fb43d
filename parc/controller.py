"""The pacing rate and the in-flight limit for one host, from all that its answers show."""

import math
from dataclasses import dataclass, field
from typing import Any

from flowdc.parc.crowd import CrowdLimit
from flowdc.parc.noise import MOST_CREDIT, Noise
from flowdc.parc.pauses import Pauses
from flowdc.parc.pipe import Pipe
from flowdc.parc.rate import LEAST_CONFIDENCE, MOST_CONFIDENCE, RateLimit
from flowdc.parc.signals import Flight, State

USUAL_ERRORS = 0.12  # excused until errors prove to mean overload
AFTER_BAN = 0.8
MOST_PATIENCE = 15.0  # in pauses
SHORTEST = 1e-4  # seconds; a clock may give a request no time at all


@dataclass
class Controller:
    limit: RateLimit = field(default_factory=RateLimit)
    pauses: Pauses = field(default_factory=Pauses)
    crowd: CrowdLimit = field(default_factory=CrowdLimit)
    pipe: Pipe = field(default_factory=Pipe)
    refusals: Noise = field(default_factory=Noise)
    errors: Noise = field(default_factory=lambda: Noise(USUAL_ERRORS, MOST_CREDIT))
    window: int = 4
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

    def on_served(self, flight: Flight[Any], now: float, seconds: float | None) -> None:
        """`seconds` is the response time, if it says something about the host's load."""
        limit, pipe, crowd, sent_at = self.limit, self.pipe, self.crowd, flight.sent_at
        self.served += 1
        weight = 1 / self.served if self.served < 16 else 1 / 16
        self.duration += (now - sent_at + SHORTEST - self.duration) * weight
        duration = self.duration
        if seconds is not None:
            pipe.on_sample(seconds + SHORTEST, flight.crowd, now, duration, self.crowded_at)
        if sent_at >= self.cut_at:
            self.is_draining = False
            crowd.on_served(flight.crowd)
            if flight.rate > self.pauses.marked_rate:
                self.pauses.mark(flight)
            if self.paced_at >= sent_at and limit.rate * duration < 3 * self.window:
                limit.grow(duration)
        if self.crowded_at >= sent_at:
            if crowd.cap and crowd.cap <= pipe.window:
                self._hold_cap()
            elif pipe.is_filling:
                pipe.window += 0.7
        self._fit_window()

    def on_trouble(self, flight: Flight[Any], now: float, *, is_refusal: bool) -> None:
        noise = self.refusals if is_refusal else self.errors
        if noise.excuses(self.served):
            return
        is_news = flight.sent_at > self.cut_at
        if self.limit.patience and not is_news:
            return
        self.limit.on_refusal(flight, is_news=is_news)
        if is_news:
            self.cut_at, self.is_draining = now, True
            self.pauses.end_run(flight, flight.rate)
            if self.crowd.on_refusal(flight.crowd):  # then the rate was not to blame
                self.limit.restart(max(flight.rate, self.limit.estimate) * 1.25, LEAST_CONFIDENCE)
        if noise.is_unmoved_by(self.limit.estimate):
            self.limit, self.crowd = RateLimit(self.limit.rate), CrowdLimit()
        self._fit_window()

    def on_shut_out(self, flight: Flight[Any]) -> None:
        """A run of failures other than refusals began with `flight`. It may prove to be a ban."""
        self.pauses.note_ban(flight, min(flight.rate, self.rate))

    def on_pause_over(self, now: float, pause: float, *, was_ban: bool) -> None:
        if not self.pauses.ended:
            return
        hit = self.pauses.hit
        rate = min(self.pauses.rate_after(pause), hit * AFTER_BAN if was_ban else hit)
        is_first = self.pauses.count == 1
        patience = pause * min(2.5**self.pauses.count, MOST_PATIENCE)
        self.limit.restart_gently(rate, 0.15 if is_first else 0.03, patience)
        self.cut_at, self.crowd.cap = now, 0
        self._fit_window()

    def lessons(self) -> list[float]:
        limit, pipe = self.limit, self.pipe
        estimate = limit.estimate if limit.is_known else 0.0
        return [estimate, limit.step, limit.patience, self.crowd.cap, pipe.window, pipe.base]

    def adopt(self, lessons: list[float], now: float) -> None:
        """Head for what another gate found, or this one before it was disturbed."""
        estimate, step, patience, cap, window, base = lessons
        limit = self.limit = RateLimit(self.limit.rate)
        if estimate:
            rate = min(limit.rate, estimate)
            limit.restart_gently(estimate, step, patience)
            limit.rate = rate
        self.crowd = CrowdLimit(int(cap), int(cap), left=int(cap) * 32)
        self.pipe = Pipe(window, base=base, base_samples=10, began=now + self.duration)
        self.cut_at, self.pauses.ended = now, []
        self._fit_window()

    def _hold_cap(self) -> None:
        crowd = self.crowd
        crowd.left -= 1
        if crowd.left <= 0:
            # Climb from the present goodput, until a refusal shows the cap again.
            self.limit.restart(min(self.limit.rate, crowd.cap / self.duration), MOST_CONFIDENCE / 3)
            self.limit.refused_serial, crowd.cap = -1, 0

    def _fit_window(self) -> None:
        window = self.pipe.probe_window or int(self.pipe.window + 0.7)
        self.window = self.crowd.cap if 0 < self.crowd.cap < window else window
