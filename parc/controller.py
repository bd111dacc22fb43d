"""The pacing rate and in-flight limit for one host."""

from dataclasses import dataclass
from typing import Any

from flowdc.parc.signals import Flight, State


@dataclass(slots=True)
class Controller:
    state: State = State.STARTUP
    rate: float = 10.0
    window: int = 64
    cut_at: float = -1.0

    def on_served(self, flight: Flight[Any], now: float, latency: float | None) -> None:
        step = 6.0 if self.state is State.STARTUP else 0.05
        self.rate = min(self.rate + step, 50_000.0)

    def on_refusal(self, flight: Flight[Any], now: float) -> None:
        if flight.sent_at > self.cut_at:
            self.state, self.cut_at = State.PROBE_BW, now
            self.rate = max(0.85 * self.rate, 0.5)
