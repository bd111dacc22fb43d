"""The number of requests in flight that keeps a host busy without a long queue.

Response times are compared as means of their logarithms, over rounds that are long enough for
their spread, so a heavy tail is not taken for a queue.
"""

import math
from dataclasses import dataclass

FIRST_WINDOW, LEAST_WINDOW = 4.0, 2.0
GAIN = 1.3  # the response time that we aim at, over the unloaded one
JITTER = 0.002  # seconds of delay that may be our own
HARMLESS = 0.008  # a response this quick has not queued
PRECISION = 0.1
LONGEST_ROUND = 120  # samples
PROBE_SECONDS, PROBE_ROUNDS = 5.0, 50
SHALLOW_PROBE, DEEP_PROBE = 0.8, 0.55


@dataclass
class Pipe:
    window: float = FIRST_WINDOW
    is_filling: bool = True  # no queue has shown yet
    base: float = 0.0  # the mean log of unloaded response times
    base_samples: int = 0
    spread: float = 0.0  # their standard deviation
    # The present round.
    began: float = 0.0
    samples: int = 0
    total: float = 0.0
    squares: float = 0.0
    widest: int = 0
    needed: int = 3
    calm_rounds: int = 0
    # PROBE_RTT.
    probe_window: int = 0  # 0 unless probing
    loaded: float = 0.0  # the mean log before the probe
    probed_at: float = 0.0
    high_window: float = 0.0  # since the last probe

    def on_sample(
        self, seconds: float, crowd: int, now: float, duration: float, crowded_at: float
    ) -> None:
        """`duration` is the recent mean response time, and the window was last full at `crowded_at`."""
        if now < self.began or crowd > self.probe_window > 0:
            return
        value = math.log(seconds)
        self.samples += 1
        self.total += value
        self.squares += value * value
        if crowd > self.widest:
            self.widest = crowd
        if self.samples >= self.needed and now - self.began >= duration:
            self._end_round(now, duration, is_full=crowded_at >= self.began)

    def _end_round(self, now: float, duration: float, *, is_full: bool) -> None:
        mean, samples, widest = self.total / self.samples, self.samples, self.widest
        spread = math.sqrt(max(self.squares / samples - mean * mean, 0) * samples / (samples - 1))
        self.began, self.samples, self.total, self.squares, self.widest = now, 0, 0.0, 0.0, 0
        if self.probe_window:
            self._end_probe(mean, spread, samples, now, duration)
        elif self.is_filling:
            self._fill(mean, spread, samples, widest, now, duration)
        else:
            self._steer(mean, widest, now, duration, is_full=is_full)
        precise = min(int((self.spread / PRECISION) ** 2), LONGEST_ROUND)
        self.needed = 4 if self.is_filling else max(4, precise)

    def _aim(self) -> float:
        """The mean log at which the host is busy and its queue short."""
        gain = GAIN + 0.4 * min(self.spread, 1.5)
        return math.log(max(gain * math.exp(self.base) + JITTER, HARMLESS))

    def _fill(
        self, mean: float, spread: float, samples: int, widest: int, now: float, duration: float
    ) -> None:
        known = self.base_samples
        noise = self.spread if known >= 10 else max(spread, self.spread)
        error = noise * math.sqrt(1 / samples + 1 / max(known, 1))
        if not known or mean <= self.base + error + 0.03:
            weight = samples / (samples + known)
            self.base += weight * (mean - self.base)
            self.spread += weight * (spread - self.spread)
            self.base_samples = min(known + samples, LONGEST_ROUND)
        elif mean > self._aim() + 2 * error:
            self.is_filling, self.window = False, min(self.window, widest)
            self._begin_probe(mean, DEEP_PROBE, now, duration)

    def _steer(
        self, mean: float, widest: int, now: float, duration: float, *, is_full: bool
    ) -> None:
        room = self._aim() - mean
        if room < 0:
            self.window = min(self.window, 2 * widest) * max(math.exp(room / 2), 0.7)
        elif is_full:
            self.window *= min(math.exp(room / 2), 1.25)
        self.window = max(self.window, LEAST_WINDOW)
        self.high_window = max(self.high_window, self.window)
        self.calm_rounds = self.calm_rounds + 1 if mean < self.base + 0.05 else 0
        is_due = now - self.probed_at > max(PROBE_SECONDS, PROBE_ROUNDS * duration)
        if self.calm_rounds >= 4:
            self.is_filling, self.calm_rounds = True, 0
        elif self.window < 0.7 * self.high_window or (is_due and (is_full or room < 0)):
            self.window = min(self.window, max(widest, LEAST_WINDOW))
            self._begin_probe(mean, SHALLOW_PROBE, now, duration)

    def _begin_probe(self, mean: float, depth: float, now: float, duration: float) -> None:
        unloaded = self.window * min(math.exp(self.base - mean), 1.0)
        self.probe_window, self.loaded = max(int(depth * unloaded), 1), mean
        self.began = now + duration  # the queue drains first

    def _end_probe(
        self, mean: float, spread: float, samples: int, now: float, duration: float
    ) -> None:
        has_fallen = mean < self.base - 0.1 and self.probe_window > 1
        self.base, self.spread, self.base_samples = mean, spread, min(samples, LONGEST_ROUND)
        self.probe_window, self.probed_at = 0, now
        if has_fallen:  # so the old base was loaded, and this one may be too
            self._begin_probe(self.loaded, DEEP_PROBE, now, duration)
            return
        self.window = max(self.window * min(math.exp(self._aim() - self.loaded), 1.5), LEAST_WINDOW)
        self.high_window = self.window
        self.is_filling = self.loaded < self.base + 0.1
