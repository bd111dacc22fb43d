"""A task's lanes. A partition may name 100,000 hosts, so only some lanes are open at a time."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from flowdc.format.outcomes import Reason, Rejected
from flowdc.settings.hosts import matches_any
from flowdc.urls import parse_url
from flowdc.worker.http.client import Client
from flowdc.worker.job import Job
from flowdc.worker.lane import Lane
from flowdc.worker.order import Order
from flowdc.worker.policy import policy_for

MOST_AT_WORK = 2500  # more than there are sockets
MOST_RESTING = 1000  # kept for what they have learned, as a redirect may lead back to them


class Lanes:
    """Until its lane opens, a row is only a position in `urls`. A closed lane leaves a summary."""

    def __init__(
        self,
        order: Order,
        urls: Sequence[str | None],
        client: Client,
        fail: Callable[[Job, Rejected], None],
    ) -> None:
        self._order, self._urls, self._client, self._fail = order, urls, client, fail
        self._unopened: dict[str, list[int]] = {}  # the next to open is the last
        self._open: dict[str, Lane] = {}
        self._at_work: set[str] = set()
        self._resting: OrderedDict[str, Lane] = OrderedDict()
        self._closed: dict[str, dict[str, Any]] = {}

    def __iter__(self) -> Iterator[Lane]:
        return iter(list(self._open.values()))

    @property
    def may_open(self) -> bool:
        return bool(self._unopened) and len(self._at_work) < MOST_AT_WORK

    def expect(self, rows: Iterable[tuple[str, int]]) -> int:
        """Returns how many there are. The largest hosts take longest, so they will open first."""
        positions: defaultdict[str, list[int]] = defaultdict(list)
        for host, position in rows:
            positions[host].append(position)
        largest_first = sorted(positions.items(), key=lambda item: -len(item[1]))
        self._unopened = dict(reversed(largest_first))
        return sum(map(len, positions.values()))

    def open_next(self) -> Lane | None:
        return self._open_with_rows(*self._unopened.popitem())

    def get(self, host: str) -> Lane | None:
        """Opens the lane if rows wait for it."""
        if host in self._unopened:
            return self._open_with_rows(host, self._unopened.pop(host))
        return self._open.get(host)

    def add(self, job: Job) -> Lane | None:
        """None if the job has failed at once."""
        host = job.url.origin.host
        if not (lane := self.get(host)):
            if objection := self._objection_to(host):
                self._fail(job, objection)
                return None
            lane = self._open[host] = self._new_lane(host)
        self._resting.pop(host, None)
        self._at_work.add(host)
        lane.add(job)
        return lane

    def rest(self, lane: Lane) -> None:
        """`lane` has no jobs left. It may have been closed already."""
        if self._open.get(lane.host) is not lane:
            return
        self._at_work.discard(lane.host)
        if lane.is_spent:
            self._resting[lane.host] = lane
        if len(self._resting) > MOST_RESTING:
            host, _ = self._resting.popitem(last=False)
            self._closed[host] = self._summary(self._open.pop(host))

    def summaries(self) -> dict[str, dict[str, Any]]:
        return self._closed | {lane.host: self._summary(lane) for lane in self}

    def _open_with_rows(self, host: str, positions: list[int]) -> Lane | None:
        for position in positions:
            url = parse_url(self._urls[position])
            if url and (lane := self.add(Job(url=url, position=position))):
                lane.has_own_rows = True
        return self._open.get(host)

    def _new_lane(self, host: str) -> Lane:
        settings = self._order.settings
        policy, obeys_robots = policy_for(host, settings), not settings.ignore_robots_txt
        lane = Lane(host, policy, self._client, obeys_robots, self._fail)
        if canary := parse_url(self._order.canaries.get(host)):
            lane.gate.vouch(Job(url=canary))
        return lane

    def _objection_to(self, host: str) -> Rejected | None:
        if matches_any(self._order.settings.deny_host, host):
            return Rejected(Reason.DENIED_HOST, f"{host} matches --deny-host")
        if reason := self._order.parked.get(host):
            return Rejected(Reason.named(reason), "the host is parked")
        return None

    def _summary(self, lane: Lane) -> dict[str, Any]:
        """A host that had a lane before keeps the busier one's record, with the counts of both."""
        summary = {"started_at": lane.started_at} | lane.gate.summary(time.monotonic())
        if not (earlier := self._closed.get(lane.host)):
            return summary
        totals = {name: earlier[name] + summary[name] for name in ("requests", "refusals")}
        return max(earlier, summary, key=lambda record: record["requests"]) | totals
