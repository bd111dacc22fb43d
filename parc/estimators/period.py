"""A limit that counts requests in a period, fixed or sliding, and then refuses all for a while.

Such a host serves the same number of requests however fast they come. Once that count is known,
the time that the last so many requests took before a refusal is the period, or a little less.
"""

from dataclasses import dataclass

from flowdc.parc.estimators.evidence import MIN_SECONDS
from flowdc.parc.estimators.runs import Run

SAME_COUNT = 0.03  # runs that differ by this share, and two requests, had the same count
SAME_TIME = 1.25  # a run that took this much longer than the last was sent at another rate
BACK_OFF = 0.96  # of the rate that used up the count
SHORT_RUN_CUT = 0.8  # where far fewer were served, and the count may be wrong


@dataclass(slots=True)
class Period:
    count: float = 0.0  # requests in each period; 0 unless the host is known to count them
    last_count: float = 0.0  # of the run that ended in the last pause
    last_seconds: float = 0.0  # and the time that it took
    safe_rate: float = 0.0  # the rate to come back at

    def is_used_up(self, run: Run) -> bool:
        """Whether the refusal that ended `run` will be followed by many more."""
        return self.count > 0 or self._is_repeated(run[0][0], 0)

    def on_pause(
        self, run: Run, served: int, vouched: float, pause: float, probes: int, *, is_likely: bool
    ) -> None:
        """`run` ended in a pause, and the two together vouch for the rate `vouched`.

        `served` are all requests so far. They are the first count, as a second limit may have
        refused some on the way, and so have cut `run` short.
        `is_likely` if this one run is enough to believe that the host counts.
        """
        requests, seconds = run[0]
        # Long climbs to the limit of a bucket are alike as well, but then in their time too.
        is_telling = seconds < 2 * pause or seconds > SAME_TIME * self.last_seconds
        is_same = is_telling and self._is_repeated(requests, probes)
        self.last_count, self.last_seconds = requests if self.last_count else served, seconds
        if is_same or (is_likely and not self.count):
            self.count = requests
        if not self.count:
            self.safe_rate = vouched
        elif requests < self.count / 2:
            self.safe_rate *= SHORT_RUN_CUT
        else:
            refused_rate = min(self.count, requests) / _seconds_for(run, self.count)
            has_outlasted_period = requests > self.count + _leeway(requests, probes)
            rate = BACK_OFF * refused_rate
            self.safe_rate = max(
                rate if has_outlasted_period else min(self.safe_rate, rate), vouched
            )

    def _is_repeated(self, requests: float, probes: int) -> bool:
        return abs(requests - self.last_count) <= _leeway(requests, probes) < requests


def _leeway(requests: float, probes: int) -> float:
    """Failed probes may count too."""
    return SAME_COUNT * requests + 2 + min(probes, requests / 4)


def _seconds_for(run: Run, count: float) -> float:
    """How long the last `count` requests of the run took."""
    fewer, sooner = 0.0, MIN_SECONDS
    for requests, seconds in reversed(run):
        if requests >= count:
            return sooner + (seconds - sooner) * (count - fewer) / (requests - fewer)
        fewer, sooner = requests, max(seconds, MIN_SECONDS)
    return sooner
