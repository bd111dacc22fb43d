"""The requests that a host served between its refusals, and the time that took."""

from dataclasses import dataclass
from typing import Any

from flowdc.parc.events import Request

OLD_EVIDENCE = 30.0  # the most requests that count from before the last cut
FADE = 0.8  # what each cut leaves of it
MIN_SERVED, MIN_SECONDS = 0.1, 1e-6  # keep the rate finite and above zero


@dataclass(slots=True)
class Evidence:
    served: float = 0.0
    seconds: float = 0.0
    refused_serial: int = -1
    refused_at: float = 0.0
    fresh: float = 0.0  # of the requests served, those since the last cut
    extra: float = 0.0  # places beyond one each that items have taken since the last refusal

    @property
    def is_anchored(self) -> bool:
        """Whether there is a refusal to count from."""
        return self.refused_serial >= 0

    @property
    def rate(self) -> float:
        return self.served / self.seconds

    def covers(self, request: Request[Any]) -> bool:
        """Whether `request` left within the time that still counts, or after it."""
        return self.is_anchored and request.sent_at >= self.refused_at - self.seconds

    def guess(self, request: Request[Any], rate: float, weight: float) -> None:
        """Count from `request`, as if `weight` requests had shown `rate`."""
        self.served, self.seconds, self.fresh = weight, weight / rate, 0
        self.extra = 0.0
        self.refused_serial, self.refused_at = request.serial, request.sent_at

    def add(self, request: Request[Any]) -> None:
        # A refusal that a later one overtook was counted as served then.
        served = max(request.serial - self.refused_serial - 1 + self.extra, -1)
        self.extra = 0.0
        self.served, self.fresh = max(self.served + served, MIN_SERVED), self.fresh + served
        self.seconds += max(request.sent_at - self.refused_at, MIN_SECONDS)
        self.refused_serial = max(self.refused_serial, request.serial)
        self.refused_at = max(self.refused_at, request.sent_at)

    def discount(self) -> None:
        """A request failed for a reason of its own, and must not count as served."""
        self.refused_serial += self.is_anchored

    def fade(self) -> None:
        self.trim()
        self._scale(FADE)

    def trim(self) -> None:
        self.fresh = 0
        self._scale(min(OLD_EVIDENCE / self.served, 1.0))

    def _scale(self, factor: float) -> None:
        self.served *= factor
        self.seconds *= factor
