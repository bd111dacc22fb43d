"""How many tasks may send to one host at once, settled by trying it and measuring the goodput.

Where the host is the limit, a trial adds other addresses, and is repeated rarely if it fails. Where
the workers are, the trial is eager: it leaps, and takes further tasks of the same address.
"""

from dataclasses import dataclass

from flowdc.parc.events import Bound

LEAP = 4  # the factor by which the number of holders grows while that pays
PAYING = 0.7  # the share of its due that an added holder must bring
FIRST_REST, MAX_REST = 30.0, 900.0
EAGER_REST = 4.0
TRIAL_REVIEWS, EAGER_REVIEWS, NARROWING_REVIEWS = 3, 4, 6
_NEGOTIABLE = (Bound.SEARCH, Bound.REFUSALS, Bound.QUEUE, Bound.WORKER)
BRISK = 1000.0  # requests a second that by themselves explain a busy process


@dataclass(frozen=True)
class Performance:
    """How the holders of leases have fared lately, all together."""

    holders: int
    goodput: float
    failure_share: float
    duration: float  # of a request
    bound: Bound  # of most of them
    are_busy: bool
    addresses: int  # among all the tasks that want a lease
    tasks: int


@dataclass(slots=True)
class Trial:
    max_holders: int  # to fall back to
    twins: int
    before: Performance
    is_eager: bool
    reviews: int = 0


class HolderCount:
    def __init__(self, ceiling: int | None) -> None:
        self.max_holders = 1
        self.twins = 0  # how many of the leases may go to an address that has one already
        self.trial: Trial | None = None
        self._ceiling = ceiling
        self._last_goodput = self._goodput_of_one = 0.0
        self._is_paying = self._is_narrowing = False
        self._rest, self._widen_at, self._narrow_at = FIRST_REST, 0.0, 0.0
        self._eager_rest, self._eager_at = EAGER_REST, 0.0

    def set_ceiling(self, ceiling: int | None) -> None:
        self._ceiling = ceiling
        if ceiling and self.max_holders > ceiling:
            self.max_holders, self.twins, self.trial = ceiling, min(self.twins, ceiling - 1), None

    @property
    def is_widening(self) -> bool:
        return self.trial is not None and self.max_holders > self.trial.max_holders

    def on_review(self, lately: Performance, now: float) -> bool:
        """Returns whether a wider trial has failed, having disturbed the earlier holders."""
        if (trial := self.trial) and self.max_holders < trial.max_holders:
            self._judge_narrower(trial, lately, now)
        elif trial and not self._judge_wider(trial, lately, now):
            return True
        if not self.trial and lately.goodput:
            if lately.bound in _NEGOTIABLE:
                self._consider(lately, now)
            elif lately.bound is Bound.PAUSE and lately.holders > 1 and self._last_goodput:
                self._narrow(lately, by=2)  # some are shut out, perhaps by the others
        self._last_goodput = lately.goodput
        return False

    def _consider(self, lately: Performance, now: float) -> None:
        is_rising = lately.goodput > 1.3 * self._last_goodput
        is_ramping = lately.bound is Bound.SEARCH and is_rising
        is_eager = lately.bound is Bound.WORKER or (
            lately.are_busy
            and lately.bound is not Bound.REFUSALS
            and (not is_ramping or lately.goodput > BRISK * lately.holders)
        )
        step = self.max_holders + 1 + self.max_holders // 8
        if is_eager:
            if now >= self._eager_at:
                wanted = LEAP * self.max_holders if self._eager_rest == EAGER_REST else step
                self._widen(lately, lately.tasks, wanted, is_eager=True)
        elif not is_ramping:
            if now >= self._widen_at:
                wanted = LEAP * self.max_holders if self._is_paying else step
                self._widen(lately, lately.addresses + self.twins, wanted, is_eager=False)
            has_fallen = lately.goodput < 0.6 * self._goodput_of_one * lately.holders
            if not self.trial and lately.holders > 1 and (has_fallen or now >= self._narrow_at):
                self._narrow(lately, by=2 if has_fallen or self._is_narrowing else 4)

    def _widen(self, lately: Performance, candidates: int, wanted: int, *, is_eager: bool) -> None:
        count = min(wanted, candidates, self._ceiling or wanted)
        if count > self.max_holders and lately.holders >= 0.75 * self.max_holders:
            self.trial = Trial(self.max_holders, self.twins, lately, is_eager)
            self.max_holders, self.twins = count, count - 1 if is_eager else self.twins

    def _narrow(self, lately: Performance, *, by: int) -> None:
        self.trial = Trial(self.max_holders, self.twins, lately, is_eager=False)
        count = lately.holders - max(lately.holders // by, 1)
        self.max_holders, self.twins = count, min(self.twins, count - 1)

    def _judge_wider(self, trial: Trial, lately: Performance, now: float) -> bool:
        """False once the trial has failed."""
        before = trial.before
        trial.reviews += 1
        # How many holders, each as fast as before, the goodput is worth.
        worth = lately.goodput / before.goodput * before.holders
        is_hurting = (
            lately.bound is Bound.PAUSE or lately.failure_share > before.failure_share + 0.1
        )
        is_hurting |= lately.duration > 2 * before.duration and not lately.are_busy
        has_paid = (
            worth >= before.holders + PAYING * (self.max_holders - before.holders)
            and not is_hurting
        )
        is_over = trial.reviews >= (EAGER_REVIEWS if trial.is_eager else TRIAL_REVIEWS)
        if not (has_paid or is_hurting or is_over):
            return True
        if trial.is_eager and lately.are_busy and not is_hurting:
            has_paid |= worth > 1.15 * before.holders  # cores may be shared, and still all help
        self.trial, self._is_paying, self._is_narrowing = None, has_paid, False
        if has_paid:
            self._rest, self._eager_rest = FIRST_REST, EAGER_REST
        else:
            justified = int(worth + (0.85 if trial.is_eager and not is_hurting else 0.3))
            self.max_holders = min(max(justified, trial.max_holders), self.max_holders)
            self.twins = self.max_holders - 1 if trial.is_eager else trial.twins
            self._widen_at, self._rest = now + self._rest, min(4 * self._rest, MAX_REST)
            self._eager_at = now + self._eager_rest
            self._eager_rest = min(3 * self._eager_rest, MAX_REST)
        self._narrow_at = now + (2 * FIRST_REST if has_paid else self._rest / 16)
        self._goodput_of_one = lately.goodput / self.max_holders
        return has_paid or self.max_holders > trial.max_holders

    def _judge_narrower(self, trial: Trial, lately: Performance, now: float) -> None:
        before = trial.before
        trial.reviews += 1
        share_dropped = 1 - self.max_holders / before.holders
        is_as_good = lately.goodput >= before.goodput * (1 - (1 - PAYING) * share_dropped)
        if not is_as_good and trial.reviews < NARROWING_REVIEWS:
            return
        self.trial, self._is_paying, self._is_narrowing = None, False, is_as_good
        self._widen_at = max(self._widen_at, now + FIRST_REST)
        self._narrow_at = now if is_as_good else now + MAX_REST
        if not is_as_good:
            self.max_holders, self.twins = trial.max_holders, trial.twins
        self._goodput_of_one = before.goodput / self.max_holders
