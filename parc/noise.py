"""Failures that have nothing to do with load."""

from dataclasses import dataclass

MOST_CREDIT = 10.0
STAGE_FAILURES = range(4, 25)
STAGES = 3
FORGOTTEN_AFTER = 3000  # requests served


@dataclass
class Noise:
    """Excuses failures up to a background share, and learns that share.

    Overload ends when we slow down. Failures that go on among successes while the rate halves
    again and again are the background.
    """

    share: float = 0.0  # excused failures for each request served
    credit: float = 0.0
    served: int = 0  # the controller's count at the last failure
    stage: int = 0
    stage_rate: float = 0.0
    stage_served: int = 0
    stage_failures: int = 0
    is_learned: bool = False

    def excuses(self, served: int) -> bool:
        since, self.served = max(served - self.served, 0), served
        self.stage_served += since
        self.credit = min(self.credit + since * self.share, MOST_CREDIT)
        if self.is_learned:
            self.share *= 0.5 ** (since / FORGOTTEN_AFTER)
        if self.credit >= 1:
            self.credit -= 1
            return True
        self.share = self.share if self.is_learned else 0.0
        return False

    def is_unmoved_by(self, rate: float) -> bool:
        """Told the rate after each failure that was not excused."""
        self.stage_failures += 1
        has_halved = rate <= self.stage_rate / 2
        if has_halved and self.stage_failures in STAGE_FAILURES:
            self.stage = self.stage + 1 if self.stage_served >= 2 * self.stage_failures else 0
        elif rate > self.stage_rate or self.stage_failures >= STAGE_FAILURES.stop:
            self.stage = 0
        else:
            return False
        is_background = self.stage >= STAGES
        if is_background:
            self.share += 2.5 * self.stage_failures / self.stage_served
            self.stage, self.credit, self.is_learned = 0, MOST_CREDIT, True
        self.stage_rate, self.stage_served, self.stage_failures = rate, 0, 0
        return is_background
