"""Failures that have nothing to do with load.

A limit refuses us once we have climbed above it. Failures that keep coming below the estimate,
with successes between them, may be chance instead. A trial tells which: we excuse that share of
failures and let the rate grow. A limit then refuses far more, within a few requests.
"""

from dataclasses import dataclass

MAX_CREDIT, TRIAL_CREDIT = 6.0, 2.0  # failures that may be excused in a row
USUAL_ERRORS = 0.25  # for each request served
MAX_SHARE = 0.5
DISTRUST = 0.4  # what is left of the share after a failure that it did not excuse
HALF_LIFE = 5000  # requests served
SPACED = 4  # requests served since the last failure; those of an overload come closer together
FIRST_SUSPICION, SUSPICION_GROWTH = 3, 4  # early failures before a trial, and after one that failed
TRIAL_SERVED = 24  # requests; a trial passes once it has served these, and doubled the rate


@dataclass(slots=True)
class Trial:
    estimate: float  # the limit that is in doubt
    share: float  # the background share from before
    served: int  # the controller's count when it began
    spaced_failures: int = 0


@dataclass(slots=True)
class BackgroundErrors:
    """Excuses failures up to a background share, and learns that share."""

    usual: float = 0.0  # the share to which it returns in time
    share: float = 0.0  # excused failures for each request served
    credit: float = 0.0
    served: int = 0  # the controller's count at the last failure
    is_spaced: bool = False  # the last failure, from the one before
    suspicion: int = 0  # failures that came too early for a limit, less those that did not
    enough_suspicion: int = FIRST_SUSPICION
    suspect_estimate: float = 0.0  # when the suspicion began
    suspect_served: int = 0  # since then
    suspect_failures: int = 0
    trial: Trial | None = None

    @classmethod
    def lenient(cls) -> "BackgroundErrors":
        """Errors, unlike refusals, are taken for background until there are many."""
        return cls(USUAL_ERRORS, USUAL_ERRORS, MAX_CREDIT)

    @property
    def is_load(self) -> bool:
        return self.share < self.usual / 2

    @property
    def seen(self) -> float:
        return self.suspect_failures / self.suspect_served

    def excuses(self, served: int) -> bool:
        since, self.served = max(served - self.served, 0), served
        if not self.suspicion:
            self.suspect_served = self.suspect_failures = 0
        self.suspect_served += since
        self.suspect_failures += since > 0
        self.is_spaced = since >= SPACED
        if self.trial:
            self.trial.spaced_failures += self.is_spaced
        self.share += (self.usual - self.share) * (1 - 0.5 ** (since / HALF_LIFE))
        self.credit = min(self.credit + since * self.share, MAX_CREDIT)
        if self.credit >= 1:
            self.credit -= 1
            return True
        if self.share <= self.usual:  # here errors mean overload
            self.share *= DISTRUST
        return False

    def is_suspected(self, estimate: float, was_early: bool, is_explained: bool) -> bool:
        """A failure has cut the rate to `estimate`. `was_early` if it came low in the climb."""
        if not self.suspicion:
            self.suspect_estimate = estimate
        self.suspicion = max(self.suspicion + (self.is_spaced if was_early else -1), 0)
        if is_explained:  # by something other than chance, so a trial needs much more
            has_halved = 2 * estimate < self.suspect_estimate
            return has_halved and self.suspicion >= self.enough_suspicion * SUSPICION_GROWTH
        return self.suspicion >= self.enough_suspicion

    def begin_trial(self, estimate: float, served: int, seen: float) -> None:
        """`seen` is the failures for each request served that we take for chance."""
        self.trial = Trial(estimate, self.share, served)
        self.share = min(max(self.share, self.usual, 2 * seen), MAX_SHARE)
        self.suspicion, self.credit = 0, TRIAL_CREDIT

    def end_trial(self, rate: float, served: int) -> float:
        """The host has failed more than we excuse. Returns the estimate if it stands, or 0."""
        trial, self.trial = self.trial, None
        if not trial:
            return 0.0
        served -= trial.served
        if served >= TRIAL_SERVED and rate > 2 * trial.estimate:
            # A few failures show nothing: the limit may have risen, or only now be reached.
            seen = max(trial.spaced_failures - FIRST_SUSPICION, 0) / served
            self.share = max(trial.share, min(self.share, SPACED * seen))
            return 0.0
        self.share = trial.share
        self.enough_suspicion *= SUSPICION_GROWTH
        return trial.estimate
