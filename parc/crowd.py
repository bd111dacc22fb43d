"""A host's cap on simultaneous requests."""

from dataclasses import dataclass, field

FIRST_HOLD = 8  # round trips at the cap before it is tested
LONGEST_HOLD = 200


@dataclass
class CrowdLimit:
    """Tells a cap from a rate limit, which also serves many requests at the crowd it refuses."""

    cap: int = 0  # 0 if none is in force
    last_cap: int = 0
    hold: int = FIRST_HOLD
    left: int = 0  # requests until the cap is lifted, to see whether it still stands
    served_by_crowd: list[int] = field(default_factory=list)  # since the last cut

    def on_served(self, crowd: int) -> None:
        tally = self.served_by_crowd
        if crowd >= len(tally):
            tally.extend([0] * (crowd + 1 - len(tally)))
        tally[crowd] += 1

    def on_refusal(self, crowd: int) -> bool:
        """Returns whether the refusal bears out a cap that was found before."""
        as_crowded, served = sum(self.served_by_crowd[crowd:]), sum(self.served_by_crowd)
        self.served_by_crowd = []
        is_at_cap = 0 < self.cap <= crowd
        if crowd < 2 or as_crowded > max(2, crowd / 2) or not (is_at_cap or served >= crowd):
            self.cap = self.last_cap = 0
            return False
        is_borne_out = self.last_cap > 0 and abs(crowd - 1 - self.last_cap) <= self.last_cap / 8
        self.hold = min(4 * self.hold, LONGEST_HOLD) if is_borne_out else FIRST_HOLD
        self.cap = self.last_cap = crowd - 1
        self.left = self.hold * self.cap
        return is_borne_out
