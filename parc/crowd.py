"""A host's cap on simultaneous requests."""

from dataclasses import dataclass, field

FIRST_HOLD = 6  # round trips at the cap before it is tested
LONGEST_HOLD = 200


@dataclass
class CrowdLimit:
    """Tells a cap from a rate limit, which also serves many requests at the crowd it refuses.

    A first refusal only suggests a cap. The cap is proven when a spell at it goes well, and the
    next refusal comes just above it again.
    """

    cap: int = 0  # 0 if none is in force
    held: int = 0  # the cap at which the last spell went well
    is_proven: bool = False
    hold: int = FIRST_HOLD
    left: int = 0  # requests until the cap is lifted, to see whether it still stands
    served_by_crowd: list[int] = field(default_factory=list)  # since the last cut

    def on_served(self, crowd: int) -> None:
        tally = self.served_by_crowd
        if crowd >= len(tally):
            tally.extend([0] * (crowd + 1 - len(tally)))
        tally[crowd] += 1

    def on_served_at_cap(self) -> bool:
        """Returns whether the cap has just been lifted."""
        self.left -= 1
        if self.left <= 0:
            self.cap, self.held = 0, self.cap
        return not self.cap

    def on_refusal(self, crowd: int) -> None:
        """For the first refusal of a bunch."""
        tally, self.served_by_crowd = self.served_by_crowd, []
        held, cap = self.held, self.cap
        if cap and self.is_proven and crowd >= cap > held - (held + 3) // 8:
            # The host counts fewer than we do while answers are on their way, which blurs a cap.
            self._impose(cap - 1)
        elif not cap and 0 < held < crowd and _is_rare(tally, held + 1):
            self.is_proven, self.hold = True, min(5 * self.hold, LONGEST_HOLD)
            self._impose(held)
        else:
            self._impose(0)
            if not cap and _is_rare(tally, crowd) and sum(tally) >= crowd + 2 * sum(tally[crowd:]):
                self._impose(crowd - 1)

    def on_late_refusal(self, crowd: int) -> None:
        if crowd <= self.cap and not self.is_proven:
            self._impose(crowd - 1 if crowd >= self.cap - 1 else 0)

    def _impose(self, cap: int) -> None:
        self.cap, self.left = cap, self.hold * cap
        if not cap:
            self.held, self.is_proven, self.hold = 0, False, FIRST_HOLD


def _is_rare(tally: list[int], crowd: int) -> bool:
    return sum(tally[crowd:]) <= max(2, crowd / 2)
