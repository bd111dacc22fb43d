"""The requests that a host served between its refusals, and the time that took."""

from dataclasses import dataclass
from typing import Any

from flowdc.parc.signals import Flight

OLD_EVIDENCE = 30.0  # the most requests that count from before the last cut
FADE, QUICK_FADE = 0.8, 0.3


@dataclass
class Evidence:
    served: float = 0.0
    seconds: float = 0.0
    refused_serial: int = -1
    refused_at: float = 0.0
    fresh: int = 0  # of the requests served, those since the last cut
    was_early: bool = False  # the last cut came much sooner than expected

    @property
    def is_anchored(self) -> bool:
        """Whether there is a refusal to count from."""
        return self.refused_serial >= 0

    @property
    def rate(self) -> float:
        return self.served / self.seconds

    def guess(self, flight: Flight[Any], rate: float, weight: float) -> None:
        """Count from `flight`, as if `weight` requests had shown `rate`."""
        self.served, self.seconds, self.fresh = weight, weight / rate, 0
        self.refused_serial, self.refused_at = flight.serial, flight.sent_at

    def add(self, flight: Flight[Any]) -> None:
        # A refusal that a later one overtook was counted as served then.
        served = max(flight.serial - self.refused_serial - 1, -1)
        self.served, self.fresh = max(self.served + served, 0.1), self.fresh + served
        self.seconds += max(flight.sent_at - self.refused_at, 1e-6)
        self.refused_serial = max(self.refused_serial, flight.serial)
        self.refused_at = max(self.refused_at, flight.sent_at)

    def discount(self) -> None:
        """A request failed for a reason of its own, and must not count as served."""
        self.refused_serial += self.is_anchored

    def fade(self, flight: Flight[Any]) -> None:
        """One early refusal may be chance. Two in a row mean that the limit has dropped."""
        self.trim()
        is_early = flight.serial - self.refused_serial - 1 < self.served / 8
        self._scale(QUICK_FADE if is_early and self.was_early and self.served > 4 else FADE)
        self.was_early = is_early

    def trim(self) -> None:
        self.fresh = 0
        self._scale(min(OLD_EVIDENCE / self.served, 1.0))

    def _scale(self, factor: float) -> None:
        self.served *= factor
        self.seconds *= factor
