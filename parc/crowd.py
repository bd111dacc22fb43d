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
        is_rare_crowd = sum(tally[crowd:]) <= max(2, crowd / 2)
        # The host counts fewer than we do while answers are on their way, so a cap is blurred.
        is_near = abs(crowd - 1 - self.held) <= self.held / 8 + (self.held > 3)
        if self.cap:
            is_blur = self.is_proven and is_near and crowd >= self.cap > 1
            self._impose(self.cap - 1 if is_blur else 0)
        elif self.held and is_near and crowd > self.held and (is_rare_crowd or self.is_proven):
            self.is_proven, self.hold = True, min(5 * self.hold, LONGEST_HOLD)
            self._impose(self.held if crowd <= self.held + 2 else crowd - 1)
        else:
            self._impose(0)
            self._impose(crowd - 1 if is_rare_crowd and sum(tally) >= crowd else 0)

    def on_late_refusal(self, crowd: int) -> None:
        if crowd <= self.cap and not self.is_proven:
            self._impose(crowd - 1 if crowd >= self.cap - 1 else 0)

    def _impose(self, cap: int) -> None:
        self.cap, self.left = cap, self.hold * cap
        if not cap:
            self.held, self.is_proven, self.hold = 0, False, FIRST_HOLD
