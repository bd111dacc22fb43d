"""How many connections a router between us and the hosts will track.

A full router drops the first packet of each new connection, whatever its host.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

MIN_LIMIT, MAX_LIMIT = 4.0, 1e6
PERIOD = 2.0  # seconds over which drops are compared with connections

_MIN_HOSTS = 4  # fewer may each have a limit of their own
_FIRST_SHARE, _LATER_SHARE = 0.1, 0.04  # of the hosts reached; any link loses a few packets
_CUT = 0.75  # of the connections that the router held
_BOLD_AFTER = 300.0  # seconds after a cut; by then the limit doubles each second
_REGAINING = (
    0.5  # doublings a second, back to what was safe, as the trouble may have been an outage
)
_SAFE_KEPT = 0.85  # at each cut on the way there
_HALF_LIFE = 4.0  # seconds, of the most connections held


@dataclass
class FlowLimit:
    limit: float = MAX_LIMIT
    lately_held: float = 0.0  # the most connections at once; it fades
    safe: float = 0.0  # a little under what worked before the latest run of cuts
    cut_at: float | None = None
    dropped: dict[str, float] = field(default_factory=dict)  # hosts, each with when that showed

    def on_drops(self, drops: Iterable[tuple[str, float]], now: float) -> None:
        """Takes live hosts, each with when it was dialed. A cut answers for the dials before it."""
        for host, dialed_at in drops:
            if self.cut_at is None or dialed_at > self.cut_at:
                self.dropped[host] = now

    def on_round(self, now: float, seconds: float, held: int, reached: int, is_full: bool) -> None:
        """`held` connections are open, and `reached` hosts took one in the last `PERIOD`."""
        self.lately_held = max(held, self.lately_held * 2 ** (-seconds / _HALF_LIFE))
        self.dropped = {host: at for host, at in self.dropped.items() if at > now - PERIOD}
        share = _FIRST_SHARE if self.cut_at is None else _LATER_SHARE
        if len(self.dropped) >= max(_MIN_HOSTS, share * reached):
            if self.limit >= self.safe:
                self.safe = _CUT * min(self.limit, self.lately_held)
            else:
                self.safe *= _SAFE_KEPT
            self.limit = max(MIN_LIMIT, _CUT * min(self.limit, held))
            self.cut_at, self.dropped = now, {}
        elif is_full and reached and self.cut_at is not None:
            boldness = min(1.0, (now - self.cut_at) / _BOLD_AFTER)
            if self.limit < self.safe:
                boldness = max(boldness, _REGAINING)
            self.limit = min(MAX_LIMIT, self.limit * 2 ** (boldness * seconds) + seconds)
