"""How many tasks may send to one host at once, settled by trying it and measuring the goodput.

Where the host is the limit, a trial adds other addresses, and is repeated rarely if it fails. Where
the workers are, the trial is eager: it leaps, and takes further tasks of the same address.
"""

from dataclasses import dataclass

from flowdc.parc.signals import Bound

LEAP = 4  # the factor by which the width grows while that pays
PAYING = 0.7  # the share of its due that an added holder must bring
FIRST_REST, LONGEST_REST = 30.0, 900.0
EAGER_REST = 4.0
TRIAL_SURVEYS, EAGER_SURVEYS, NARROWING_SURVEYS = 3, 4, 6
BRISK = 1000.0  # requests a second that by themselves explain a busy process


@dataclass(frozen=True)
class Survey:
    """How the holders of turns have fared lately, all together."""

    holders: int
    goodput: float
    failure_share: float
    duration: float  # of a request
    bound: Bound  # of most of them
    are_busy: bool
    addresses: int  # among all the tasks that want a turn
    tasks: int


@dataclass
class Trial:
    width: int  # to fall back to
    twins: int
    before: Survey
    is_eager: bool
    surveys: int = 0


class Width:
    def __init__(self, most: int | None) -> None:
        self.width = 1
        self.twins = 0  # how many of the turns may go to an address that has one already
        self.trial: Trial | None = None
        self._most = most
        self._last_goodput = self._goodput_of_one = 0.0
        self._is_paying = self._is_narrowing = False
        self._rest, self._widen_at, self._narrow_at = FIRST_REST, 0.0, 0.0
        self._eager_rest, self._eager_at = EAGER_REST, 0.0

    @property
    def is_widening(self) -> bool:
        return self.trial is not None and self.width > self.trial.width

    def on_survey(self, survey: Survey, now: float) -> bool:
        """Returns whether a wider trial has failed, having disturbed the earlier holders."""
        if (trial := self.trial) and self.width < trial.width:
            self._judge_narrower(trial, survey, now)
        elif trial and not self._judge_wider(trial, survey, now):
            return True
        if not self.trial and survey.bound not in (Bound.PAUSE, Bound.USER) and survey.goodput:
            self._consider(survey, now)
        self._last_goodput = survey.goodput
        return False

    def _consider(self, survey: Survey, now: float) -> None:
        is_rising = survey.goodput > 1.3 * self._last_goodput
        is_ramping = survey.bound is Bound.SEARCH and is_rising
        is_eager = survey.bound is Bound.WORKER or (
            survey.are_busy
            and survey.bound is not Bound.REFUSALS
            and (not is_ramping or survey.goodput > BRISK * survey.holders)
        )
        step = self.width + 1 + self.width // 8
        if is_eager:
            if now >= self._eager_at:
                wanted = LEAP * self.width if self._eager_rest == EAGER_REST else step
                self._widen(survey, survey.tasks, wanted, is_eager=True)
        elif not is_ramping:
            if now >= self._widen_at:
                wanted = LEAP * self.width if self._is_paying else step
                self._widen(survey, survey.addresses + self.twins, wanted, is_eager=False)
            has_fallen = survey.goodput < 0.6 * self._goodput_of_one * survey.holders
            if not self.trial and survey.holders > 1 and (has_fallen or now >= self._narrow_at):
                self._narrow(survey, by=2 if has_fallen or self._is_narrowing else 4)

    def _widen(self, survey: Survey, candidates: int, wanted: int, *, is_eager: bool) -> None:
        width = min(wanted, candidates, self._most or wanted)
        if width > self.width and survey.holders >= 0.75 * self.width:
            self.trial = Trial(self.width, self.twins, survey, is_eager)
            self.width, self.twins = width, width - 1 if is_eager else self.twins

    def _narrow(self, survey: Survey, *, by: int) -> None:
        self.trial = Trial(self.width, self.twins, survey, is_eager=False)
        width = survey.holders - max(survey.holders // by, 1)
        self.width, self.twins = width, min(self.twins, width - 1)

    def _judge_wider(self, trial: Trial, survey: Survey, now: float) -> bool:
        """False once the trial has failed."""
        before = trial.before
        trial.surveys += 1
        # How many holders, each as fast as before, the goodput is worth.
        worth = survey.goodput / before.goodput * before.holders
        is_hurting = (
            survey.bound is Bound.PAUSE or survey.failure_share > before.failure_share + 0.1
        )
        is_hurting |= survey.duration > 2 * before.duration and not survey.are_busy
        has_paid = (
            worth >= before.holders + PAYING * (self.width - before.holders) and not is_hurting
        )
        is_over = trial.surveys >= (EAGER_SURVEYS if trial.is_eager else TRIAL_SURVEYS)
        if not (has_paid or is_hurting or is_over):
            return True
        if trial.is_eager and survey.are_busy and not is_hurting:
            has_paid |= worth > 1.15 * before.holders  # cores may be shared, and still all help
        self.trial, self._is_paying, self._is_narrowing = None, has_paid, False
        if has_paid:
            self._rest, self._eager_rest = FIRST_REST, EAGER_REST
        else:
            justified = int(worth + (0.85 if trial.is_eager and not is_hurting else 0.3))
            self.width = min(max(justified, trial.width), self.width)
            self.twins = self.width - 1 if trial.is_eager else trial.twins
            self._widen_at, self._rest = now + self._rest, min(4 * self._rest, LONGEST_REST)
            self._eager_at = now + self._eager_rest
            self._eager_rest = min(3 * self._eager_rest, LONGEST_REST)
        self._narrow_at = now + (2 * FIRST_REST if has_paid else self._rest / 16)
        self._goodput_of_one = survey.goodput / self.width
        return has_paid or self.width > trial.width

    def _judge_narrower(self, trial: Trial, survey: Survey, now: float) -> None:
        before = trial.before
        trial.surveys += 1
        share_dropped = 1 - self.width / before.holders
        is_as_good = survey.goodput >= before.goodput * (1 - (1 - PAYING) * share_dropped)
        if not is_as_good and trial.surveys < NARROWING_SURVEYS:
            return
        self.trial, self._is_paying, self._is_narrowing = None, False, is_as_good
        self._widen_at = max(self._widen_at, now + FIRST_REST)
        self._narrow_at = now if is_as_good else now + LONGEST_REST
        if not is_as_good:
            self.width, self.twins = trial.width, trial.twins
        self._goodput_of_one = before.goodput / self.width
