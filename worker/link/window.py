"""How many bytes may be on their way, over all hosts, before they only queue on our own link.

Such a queue delays every host, so it shows in the shortest round trip to any of them. It also
keeps the link busy. While the machine receives less than it lately could, a long round trip
therefore means that the hosts are far away, and we learn it as the usual one.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

TARGET_DELAY = 0.05  # seconds in the queue; enough to keep the link busy
FIRST_SIZE, MIN_SIZE, MAX_SIZE = 4e6, 1e5, 1e11  # bytes

_BUSY = 0.85  # of the peak rate; below this, the link stood idle for a part of the round
_RATE_ROUNDS = 5  # that a rate must last to be a peak
_PEAK_KEPT = 0.995  # in each round, so a link that has narrowed to a half is known in 20 s
_DEEPEST_CUT, _GAIN = 0.85, 0.04  # in one round
_MOST_AHEAD = 0.7  # of the bytes on their way
_STANDING_ROUNDS = 3  # a queue that empties within so many was only a burst
_FARTHEST = 0.35  # seconds; no host on earth is farther than this beyond the nearest
_DISTANCE_LEARNED = 0.1  # of the difference, in a round in which the link was not busy
_DISTANCE_KEPT = 0.99  # in a busy one, in case a queue was taken for distance
_DELAY_KEPT = 0.8  # in a busy round that measured nothing
_LEAPS_AFTER = 25  # full rounds without a queue, after which the link has evidently widened


@dataclass
class ByteWindow:
    size: float = FIRST_SIZE
    delay: float = 0.0  # seconds that every packet now spends in the link's queue
    nearest: float = 0.0  # the shortest round trip of all; 0 before the first
    distance: float = 0.0  # by how much a round's shortest is longer, even without a queue
    shortest: list[float] = field(default_factory=list)  # of the latest rounds
    rates: list[float] = field(default_factory=list)  # of the latest rounds
    peak: float = 0.0
    calm_rounds: int = _LEAPS_AFTER

    @property
    def has_queue(self) -> bool:
        return self.delay > TARGET_DELAY / 2

    def on_round(
        self, round_trips: Collection[float], rate: float, on_way: float, begun: float
    ) -> None:
        """Takes each host's shortest round trip, and the bytes received a second.

        `on_way` is the most bytes at any one time, and `begun` those whose answers have begun.
        """
        self._measure(round_trips, self._is_busy(rate))
        if self.has_queue:
            self.calm_rounds = 0
        step = 1 + _GAIN * (1 - self.delay / TARGET_DELAY)
        if step < 1:
            cut = max(step, _DEEPEST_CUT) * min(self.size, on_way)
            # A cut acts only as requests end, so further ones must not run far ahead of that.
            self.size = max(MIN_SIZE, cut, min(self.size, _MOST_AHEAD * on_way))
        elif on_way >= self.size:
            self.calm_rounds += 1
            # As in TCP's slow start: only bytes that have come show that there is room for more.
            leap = min(begun, self.size) * (self.calm_rounds > _LEAPS_AFTER)
            self.size = min(MAX_SIZE, step * self.size + leap)

    def _is_busy(self, rate: float) -> bool:
        self.rates = [*self.rates, rate][-_RATE_ROUNDS:]
        self.peak = max(_PEAK_KEPT * self.peak, sum(self.rates) / _RATE_ROUNDS)
        return rate > _BUSY * self.peak

    def _measure(self, round_trips: Collection[float], is_busy: bool) -> None:
        self.delay *= _DELAY_KEPT * is_busy
        if not round_trips:
            return
        self.shortest = [*self.shortest, min(round_trips)][-_STANDING_ROUNDS:]
        shortest = min(self.shortest)
        self.nearest = min(self.nearest or shortest, shortest)
        self.distance = min(self.distance, extra := shortest - self.nearest)
        if extra > _FARTHEST and len(round_trips) > 1:  # a queue, so the link has narrowed
            self.peak, is_busy = sum(self.rates) / _RATE_ROUNDS, True
        # At the smallest size, it is others who keep the link busy, and we must not starve.
        if not is_busy or self.size <= MIN_SIZE:
            self.distance += _DISTANCE_LEARNED * (extra - self.distance)
        else:
            self.distance *= _DISTANCE_KEPT
        if is_busy and len(round_trips) > 1:  # one host's queue is PARC's business
            self.delay = extra - self.distance
