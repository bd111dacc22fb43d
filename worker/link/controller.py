"""A machine's one controller. Each process reports its use of the link, and takes an equal share.

A share that one process leaves unused is not lost: the limits grow until the others fill the link.
"""

import heapq
from dataclasses import dataclass, field

from flowdc.worker.link.flows import FlowLimit
from flowdc.worker.link.window import ByteWindow

ROUND = 0.2  # seconds

_GONE_AFTER = 1.0  # seconds without a report


@dataclass
class Usage:
    """One process's, since its last report."""

    at: float
    on_way: int  # the most bytes at any one time
    begun: int  # the bytes whose answers have begun
    held: int  # open connections
    reached: int  # hosts that lately took a connection
    lacks_flows: bool  # its share of the connections held a request back


@dataclass
class LinkController:
    round_began: float
    received: int  # the machine's count of bytes, as the round began
    window: ByteWindow = field(default_factory=ByteWindow)
    flows: FlowLimit = field(default_factory=FlowLimit)
    processes: dict[int, Usage] = field(default_factory=dict)
    round_trips: dict[str, float] = field(default_factory=dict)  # of this round's nearest hosts

    @property
    def bytes_each(self) -> float:
        return self.window.size / max(1, len(self.processes))

    @property
    def flows_each(self) -> float:
        return self.flows.limit / max(1, len(self.processes))

    def on_report(
        self,
        process: int,
        usage: Usage,
        round_trips: list[tuple[float, str]],
        drops: list[tuple[str, float]],
        received: int,
    ) -> None:
        """Each process that has requests under way reports once in a `ROUND`."""
        now = usage.at
        self.processes[process] = usage
        self.flows.on_drops(drops, now)
        for seconds, host in round_trips:
            self.round_trips[host] = min(seconds, self.round_trips.get(host, seconds))
        # The nearest host gives the delay, and a second shows that it is not that host's own.
        self.round_trips = dict(heapq.nsmallest(2, self.round_trips.items(), key=lambda i: i[1]))
        if now - self.round_began >= ROUND:
            self._end_round(now, received)

    def _end_round(self, now: float, received: int) -> None:
        self.processes = {n: use for n, use in self.processes.items() if use.at > now - _GONE_AFTER}
        usages, seconds = self.processes.values(), now - self.round_began
        self.window.on_round(
            self.round_trips.values(),
            rate=(received - self.received) / seconds,
            on_way=len(usages) * max(usage.on_way for usage in usages),
            begun=sum(usage.begun for usage in usages),
        )
        self.flows.on_round(
            now,
            min(seconds, _GONE_AFTER),
            held=sum(usage.held for usage in usages),
            reached=sum(usage.reached for usage in usages),
            is_full=any(usage.lacks_flows for usage in usages),
        )
        self.round_began, self.received, self.round_trips = now, received, {}
