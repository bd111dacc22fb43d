"""Plain measurements of the requests to a host, which the other estimators read."""

from dataclasses import dataclass

MIN_DURATION = 1e-4  # seconds; a clock may give a request no time at all
DURATION_SAMPLES = 32  # enough to even out a heavy tail
FADE = 0.999  # what each answer leaves of the longest wait so far


@dataclass(slots=True)
class Traffic:
    sent: int = 0
    served: int = 0
    failed: int = 0
    duration: float = 0.0  # the recent mean time from sending a request to the end of its answer
    longest: float = 0.0  # the longest recent wait for an item's headers
    paced_at: float = -1.0  # when the pacer last held a request back
    window_full_at: float = -1.0

    def on_send(self, now: float, fills_window: bool, is_paced: bool) -> int:
        """Returns the request's serial number."""
        if fills_window:
            self.window_full_at = now
        elif is_paced:
            self.paced_at = now
        self.sent += 1
        return self.sent

    def on_paced(self, now: float) -> None:
        self.paced_at = now

    def on_served(self, seconds: float) -> None:
        self.served += 1
        weight = 1 / self.served if self.served < DURATION_SAMPLES else 1 / DURATION_SAMPLES
        self.duration += (seconds + MIN_DURATION - self.duration) * weight

    def on_item(self, latency: float) -> None:
        faded = self.longest * FADE
        self.longest = latency + MIN_DURATION if latency >= faded else faded

    def on_failure(self) -> None:
        self.failed += 1
