"""Whose fault a kind of failure is on this host, as the rows that were asked again have shown.

A 404 may mean a dead link or a limit, and a 429 may belong to a single URL. The row tells us
which when it is asked again: if it now succeeds, the first failure was not its own.
"""

import math
from dataclasses import dataclass, field

from flowdc.parc.events import DEAD_ENDS, DENIALS, Signal

SAMPLE = 8  # this many denials of a kind are asked again before the sample thins out
EARLY = 256  # requests, in which most limits are met; their 403s and pages get a larger sample
REQUESTS_PER_RETEST = 128  # the sample never gets thinner than this
ROWS_PER_DEAD_LINK_RETEST = 64  # dead links are so common that a small host gets no sample
TRUST = 3.0  # other failures begin as if this many rows had recovered from them
DOUBT = 256  # after a denial that proved wrong, this many must be confirmed before we sample again
FADE = 0.99  # what each retest leaves of the weight of earlier ones


@dataclass(slots=True)
class Retests:
    recovered: float = 0.0
    confirmed: float = 0.0
    doubt: int = 0
    seen: int = 0  # rows that have been denied this way
    sampled: int = 0  # of those, the ones that were asked again


@dataclass(slots=True)
class Blame:
    kinds: dict[str, Retests] = field(default_factory=dict)  # by the signal's name

    def is_passing(self, signal: Signal) -> bool:
        """Whether such failures mostly pass, so that we react without waiting for the retest."""
        retests = self._of(signal)
        return retests.recovered > (SAMPLE if signal in DENIALS else 1) * retests.confirmed

    def is_doubted(self, signal: Signal) -> bool:
        """Whether good rows have lately failed in this way."""
        return self._of(signal).doubt > 0

    def is_mostly_true(self, signal: Signal) -> bool:
        """Whether most rows that failed this way failed again."""
        retests = self._of(signal)
        return retests.confirmed > retests.recovered

    def samples(self, signal: Signal, served: int, waiting: int) -> bool:
        """Whether to ask again for a row that has just been denied, though we believe its kind.

        Of 1,000 dead links among 5,000 rows, about 47 are.
        """
        retests = self._of(signal)
        retests.seen += 1
        size = SAMPLE + max(math.isqrt(retests.seen), served // REQUESTS_PER_RETEST)
        is_likely_limit = signal not in DEAD_ENDS and served < EARLY and retests.seen <= 4 * SAMPLE
        if is_likely_limit or retests.confirmed < SAMPLE - 1:  # or the sample has yet to answer
            size = retests.seen
        if signal is Signal.MISSING:
            size = min(size, (served + waiting) // ROWS_PER_DEAD_LINK_RETEST)
        is_sampled = retests.sampled < size
        retests.sampled += is_sampled
        return is_sampled

    def on_retest(self, signal: Signal, *, has_recovered: bool) -> None:
        retests = self._of(signal)
        retests.recovered = FADE * retests.recovered + has_recovered
        retests.confirmed = FADE * retests.confirmed + (not has_recovered)
        retests.doubt = DOUBT if has_recovered else max(retests.doubt - 1, 0)

    def retract(self, signal: Signal) -> None:
        """A row that we took for broken has succeeded after all."""
        retests = self._of(signal)
        retests.confirmed = max(retests.confirmed - 1, 0.0)

    def doubted(self) -> tuple[str, ...]:
        return tuple(name for name, retests in self.kinds.items() if retests.doubt)

    def doubt(self, names: tuple[str, ...]) -> None:
        """Take over what another controller, or an earlier run, has found."""
        for name in names:
            if name in Signal.__members__ and not self.is_doubted(Signal[name]):
                self._of(Signal[name]).doubt = DOUBT

    def _of(self, signal: Signal) -> Retests:
        if (retests := self.kinds.get(signal.name)) is None:
            retests = self.kinds[signal.name] = Retests(0.0 if signal in DENIALS else TRUST)
        return retests
