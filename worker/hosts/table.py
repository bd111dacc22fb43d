"""A task's hosts. A partition may name 100,000, so only some have a session at a time."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flowdc.format.outcomes import Reason, Rejected
from flowdc.locations import parse_location
from flowdc.parc import Policy
from flowdc.protocol.task_spec import TaskSpec
from flowdc.settings import Settings
from flowdc.settings.hosts import matches_any
from flowdc.worker.hosts.bandwidth import Bandwidth
from flowdc.worker.hosts.findings import Findings
from flowdc.worker.hosts.job import Failure, Job
from flowdc.worker.hosts.policy import policy_for
from flowdc.worker.hosts.session import HostSession
from flowdc.worker.hosts.transport import Transport

MAX_AT_WORK = 2500  # more than there are sockets
MAX_RESTING = 1000  # kept for what they have learned, as a redirect may lead back to them
LOOK_AHEAD = 2000  # hosts whose names are looked up before their sessions open

_USUAL_RATE = 50.0  # requests a second; only decides which hosts open first


class HostTable:
    """A row is only a position in `urls` until its session opens. A closed one leaves a record."""

    def __init__(
        self, spec: TaskSpec, urls: Sequence[str | None], transport: Transport, bandwidth: Bandwidth
    ) -> None:
        self.settings = spec.settings
        self.failures: list[Failure] = []  # for the judge to drain
        self.findings = Findings(spec)
        self._spec, self._urls, self._bandwidth = spec, urls, bandwidth
        self._transport, self._large_hosts = transport, frozenset(spec.large_hosts)
        self._unopened: dict[str, list[int]] = {}  # the next to open is the last
        self._unresolved: list[str] = []  # likewise
        self._open: dict[str, HostSession] = {}
        self._at_work: set[str] = set()
        self._resting: OrderedDict[str, HostSession] = OrderedDict()
        self._closed: dict[str, dict[str, Any]] = {}

    def __iter__(self) -> Iterator[HostSession]:
        return iter(list(self._open.values()))

    @property
    def may_open(self) -> bool:
        return bool(self._unopened) and len(self._at_work) < MAX_AT_WORK

    def expect(self, rows: Iterable[tuple[str, int]]) -> dict[str, int]:
        """Returns each host's count of rows, in the order of opening: the longest job first."""
        positions: defaultdict[str, list[int]] = defaultdict(list)
        for host, position in rows:
            positions[host].append(position)
        counts = {host: len(found) for host, found in positions.items()}
        longest_first = sorted(counts, key=lambda host: -counts[host] / self._rate_of(host))
        self._unresolved = longest_first[::-1]
        self._unopened = {host: positions[host] for host in self._unresolved}
        return {host: counts[host] for host in longest_first}

    def open_next(self, now: float) -> HostSession | None:
        while self._unresolved and len(self._unopened) - len(self._unresolved) < LOOK_AHEAD:
            self._look_ahead(self._unresolved.pop())
        return self._open_with_rows(*self._unopened.popitem(), now)

    def peek(self, host: str) -> HostSession | None:
        return self._open.get(host)

    def get(self, host: str, now: float) -> HostSession | None:
        """Opens the session if rows wait for it."""
        if host in self._unopened:
            return self._open_with_rows(host, self._unopened.pop(host), now)
        return self._open.get(host)

    def add(self, job: Job, now: float) -> HostSession | None:
        """None if the job has failed at once."""
        host = job.url.origin.host
        if not (session := self.get(host, now)):
            if objection := self.objection_to(host):
                self.failures.append((job, objection))
                return None
            session = self._new_session(host, now)
        self.put_to_work(session)
        session.add(job)
        return session

    def group(self, name: str, now: float) -> HostSession:
        """A session for the rows of several hosts. `name` is a pattern, so it is no host's."""
        if not (group := self._open.get(name)):
            group = self._open_empty(name, policy_for("", self.settings), now)
            group.is_group = group.has_own_rows = True
        self.put_to_work(group)
        return group

    def put_to_work(self, session: HostSession) -> None:
        self._resting.pop(session.host, None)
        self._at_work.add(session.host)

    def rest(self, session: HostSession) -> None:
        """`session` has no jobs left. It may have been closed already."""
        if self._open.get(session.host) is not session:
            return
        self._at_work.discard(session.host)
        if session.is_spent:
            self._resting[session.host] = session
        if len(self._resting) > MAX_RESTING:
            self._close(next(iter(self._resting)))

    def apply(self, settings: Settings) -> None:
        self.settings = settings
        for session in self:
            if not session.is_group:
                self.set_limits(session)
                session.objection = self.denial_of(session.host)

    def set_limits(self, session: HostSession) -> None:
        host = session.host
        policy = policy_for(host, self.settings, session.admission.crawl_delay)
        if policy.max_connections != session.queue.policy.max_connections:
            self._transport.close_connections(host, idle_only=False)
        session.queue.set_policy(policy)
        session.account = self._bandwidth.account(host)

    def objection_to(self, host: str) -> Rejected | None:
        if reason := self._spec.parked.get(host):
            return self.denial_of(host) or Rejected(Reason.named(reason), "the host is parked")
        return self.denial_of(host)

    def summaries(self, to_unix_time: float) -> dict[str, dict[str, Any]]:
        """Adding `to_unix_time` to a monotonic time gives the seconds since 1970."""
        records = self._closed | {session.host: self._summary(session) for session in self}
        return {
            host: record | {"started_at": record["started_at"] + to_unix_time}
            for host, record in records.items()
        }

    def _rate_of(self, host: str) -> float:
        if not (self.settings.max_rate or self.settings.fixed_rate):
            return _USUAL_RATE
        return min(_USUAL_RATE, policy_for(host, self.settings).rate_cap)

    def _look_ahead(self, host: str) -> None:
        positions = self._unopened.get(host)
        url = parse_location(self._urls[positions[0]]) if positions else None
        if url and not self.objection_to(host):
            self._transport.look_ahead(url.origin)

    def _open_with_rows(self, host: str, positions: list[int], now: float) -> HostSession | None:
        urls = ((parse_location(self._urls[position]), position) for position in positions)
        jobs = (Job(url=url, position=position) for url, position in urls if url)
        if objection := self.objection_to(host):
            self.failures.extend((job, objection) for job in jobs)
            return None
        session = self._new_session(host, now)
        session.has_own_rows = True
        self._at_work.add(host)
        for job in jobs:
            session.add(job)
        return session

    def _new_session(self, host: str, now: float) -> HostSession:
        session = self._open_empty(host, policy_for(host, self.settings), now)
        session.account = self._bandwidth.account(host)
        if known := self._spec.known_hosts.get(host):
            if canary := parse_location(known.canary):
                session.queue.set_known_good(Job(url=canary))
            if known.learned:
                session.queue.recall(known.learned)
            session.queue.starts_slowly = known.starts_slowly
            session.parked_by = {url for text in known.parked_by if (url := parse_location(text))}
        return session

    def _open_empty(self, name: str, policy: Policy, now: float) -> HostSession:
        session = HostSession(
            name, policy, self.settings, self._transport, self.failures, now, self._large_hosts
        )
        if self._spec.is_audit:
            session.queue.calm_down(self._spec.earlier_audits)
        self._open[name] = session
        return session

    def _close(self, host: str) -> None:
        self._resting.pop(host, None)
        self._closed[host] = self._summary(session := self._open.pop(host))
        session.close()

    def denial_of(self, host: str) -> Rejected | None:
        if self.settings.deny_host and matches_any(self.settings.deny_host, host):
            return Rejected(Reason.DENIED_HOST, f"{host} matches --deny-host")
        return None

    def _summary(self, session: HostSession) -> dict[str, Any]:
        """A host with two sessions keeps the busier one's record, with the counts of both."""
        summary = {"started_at": session.started_at} | session.queue.summary()
        if not (earlier := self._closed.get(session.host)):
            return summary
        totals = {name: earlier[name] + summary[name] for name in ("requests", "refusals")}
        return max(earlier, summary, key=lambda record: record["requests"]) | totals
