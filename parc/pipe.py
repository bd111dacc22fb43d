"""The number of requests in flight that keeps a host busy without a long queue.

Response times are compared as means of their logarithms, round by round, and a difference counts
only if it stands out from their spread. So a heavy tail is not taken for a queue.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

FIRST_WINDOW, LEAST_WINDOW = 3.0, 2.0
GROWTH = 0.8  # for each request served while filling
GAIN = 1.25  # the response time that we aim at, over the unloaded one
JITTER = 0.002  # seconds of delay that may be our own
HARMLESS = 0.008  # a response this quick has not queued
PRECISION = 0.1
SHORTEST_ROUND, LONGEST_ROUND = 3, 120  # samples
PROBE_SECONDS, FIRST_PROBE_ROUNDS, PROBE_ROUNDS = 5.0, 8, 50  # between probes
SHALLOW_PROBE, DEEP_PROBE = 0.8, 0.55


class Round(NamedTuple):
    mean: float
    spread: float
    samples: int
    crowd: float  # the mean


@dataclass
class Pipe:
    window: float = FIRST_WINDOW
    is_filling: bool = True  # no queue has shown yet
    base: float = 0.0  # the mean log of unloaded response times
    spread: float = 0.0  # their standard deviation
    base_samples: int = 0
    base_crowd: float = 0.0  # the largest at which it was seen
    base_held_until: float = 0.0  # before then it may only fall
    # The present round.
    began: float = 0.0
    samples: int = 0
    total: float = 0.0
    squares: float = 0.0
    crowds: int = 0
    needed: float = SHORTEST_ROUND
    calm_rounds: int = 0
    # PROBE_RTT, and the round that led to it.
    probe_window: int = 0  # 0 unless probing
    loaded_mean: float = 0.0
    loaded_crowd: float = 0.0
    probe_rounds: int = FIRST_PROBE_ROUNDS
    probed_at: float = 0.0
    high_window: float = 0.0  # since the last probe

    def widen(self, seconds: float | None) -> None:
        """A request was served in `seconds` while the window was full."""
        if self.is_filling and not (
            seconds and self.base_samples and math.log(seconds) > self._aim() + 1.5 * self.spread
        ):
            self.window += GROWTH

    def expect_company(self, now: float, duration: float) -> None:
        """Another gate is on trial, and a probe would take its queue for a slower host."""
        self.base_held_until = now + max(PROBE_SECONDS, FIRST_PROBE_ROUNDS * duration)

    def excuse(self, seconds: float) -> float:
        """A time that our own lag may have stretched is no sign of a queue."""
        if self.probe_window or not self.base_samples:
            return seconds
        return min(seconds, math.exp(self._aim() + self.spread - 0.05))

    def on_sample(
        self, seconds: float, crowd: int, now: float, duration: float, crowded_at: float
    ) -> None:
        """`duration` is the usual response time, and `crowded_at` when the window was last full."""
        if now < self.began or crowd > self.probe_window > 0:
            return
        value = math.log(seconds)
        self.samples += 1
        self.total += value
        self.squares += value * value
        self.crowds += crowd
        if self.samples < self.needed or now - self.began < duration * (
            0.5 if self.is_filling else 1
        ):
            return
        is_full, last = crowded_at >= self.began, self._close_round(now)
        if self.probe_window:
            self._end_probe(last, now, duration)
        elif self.is_filling:
            self._fill(last, now, duration)
        else:
            self._steer(last, now, duration, is_full=is_full)
        precise = min((self.spread / PRECISION) ** 2, LONGEST_ROUND)
        affordable = 2 + 4 * (self.probe_window or self.window)
        self.needed = SHORTEST_ROUND + (0 if self.is_filling else min(precise, affordable))

    def _close_round(self, now: float) -> Round:
        count, mean = self.samples, self.total / self.samples
        variance = max(self.squares - count * mean * mean, 0.0) / (count - 1)
        last = Round(mean, math.sqrt(variance), count, self.crowds / count)
        self.began, self.samples, self.total, self.squares, self.crowds = now, 0, 0.0, 0.0, 0
        return last

    def _aim(self) -> float:
        """The mean log at which the host is busy and its queue short."""
        gain = GAIN + 0.5 * min(self.spread, 1.5)
        return math.log(max(gain * math.exp(self.base) + JITTER, HARMLESS))

    def _error(self, last: Round) -> float:
        """The standard error of the difference between `last` and the base."""
        spread = self.spread if self.base_samples >= 20 else max(self.spread, last.spread)
        return spread * math.sqrt(1 / last.samples + 1 / max(self.base_samples, 1))

    def _absorb(self, last: Round) -> None:
        weight = last.samples / (last.samples + self.base_samples)
        self.base += weight * (last.mean - self.base)
        self.spread += weight * (last.spread - self.spread)
        self.base_crowd = max(self.base_crowd, last.crowd) if self.base_samples else last.crowd
        self.base_samples = min(self.base_samples + last.samples, LONGEST_ROUND)

    def _fill(self, last: Round, now: float, duration: float) -> None:
        error = self._error(last)
        if self.base_samples < 20:
            self.spread = max(self.spread, 0.7 * last.spread)
        if not self.base_samples or last.mean <= self.base + 1.5 * error + 0.03:
            self._absorb(last)
        elif last.mean > self._aim() + 1.5 * error + 0.35 * self.spread:
            if 2 * last.crowd < self.window:  # the pacer binds, and a real queue would grow
                self.window = max(2 * last.crowd, FIRST_WINDOW)
                return
            self.is_filling = False
            self._begin_probe(last, DEEP_PROBE, now, duration)

    def _steer(self, last: Round, now: float, duration: float, *, is_full: bool) -> None:
        room, error = self._aim() - last.mean, self._error(last)
        if room < -error:
            cut = max(math.exp((room + error) / 2), 0.7)
            self.window = max(min(self.window, 2 * last.crowd) * cut, LEAST_WINDOW)
        elif room > 0 and is_full:
            self.window *= min(math.exp(room / 3), 1.25)
        self.high_window = max(self.high_window, self.window)
        self.calm_rounds = self.calm_rounds + 1 if last.mean < self.base + 0.05 + error else 0
        is_due = now - self.probed_at > max(PROBE_SECONDS, self.probe_rounds * duration)
        if self.calm_rounds >= 3:
            self.is_filling, self.calm_rounds = True, 0
        elif last.crowd > 0.7 * self.window and (is_due or self.window < 0.7 * self.high_window):
            self._begin_probe(last, SHALLOW_PROBE, now, duration)

    def _begin_probe(self, loaded: Round, depth: float, now: float, duration: float) -> None:
        self.probe_rounds = min(2 * self.probe_rounds, PROBE_ROUNDS)
        self.loaded_mean, self.loaded_crowd = loaded.mean, loaded.crowd
        self._probe(depth, now, duration)

    def _probe(self, depth: float, now: float, duration: float) -> None:
        unloaded = self.loaded_crowd * min(
            math.exp(self.base + self.spread**2 / 2 - self.loaded_mean), 1.0
        )
        self.probe_window = max(
            round(depth * max(unloaded, min(self.base_crowd, self.loaded_crowd))), 1
        )
        self.began = now + duration  # the queue drains first

    def _end_probe(self, last: Round, now: float, duration: float) -> None:
        error, was_narrowest = self._error(last), self.probe_window == 1
        change = last.mean - self.base
        if change < 0 or now >= self.base_held_until or not self.base_samples:
            is_new = abs(change) > error
            self.base_samples = 0 if is_new else min(self.base_samples, last.samples)
            self._absorb(last)
        self.probe_window, self.probed_at = 0, now
        if change < -max(error, 0.1) and not was_narrowest:  # the old base was loaded: is this one?
            self._probe(DEEP_PROBE, now, duration)
            return
        self.is_filling = self.loaded_mean < self.base + 0.1 + error / 2
        if not self.is_filling:
            fitting = self.loaded_crowd * math.exp(self._aim() - self.loaded_mean)
            self.window = max(fitting, LEAST_WINDOW)
        self.high_window = self.window
