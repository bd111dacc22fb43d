"""All that one task knows of one host: its queue, robots.txt and lease."""

import math
from collections.abc import Collection

from flowdc.format.outcomes import Reason, Rejected
from flowdc.locations import parse_location
from flowdc.parc import Policy, Verdict
from flowdc.protocol.leases import HostNotes, Lease
from flowdc.settings.http import HttpOptions
from flowdc.urls import Url
from flowdc.worker.hosts.admission import Admission, cached_file
from flowdc.worker.hosts.bandwidth import Account
from flowdc.worker.hosts.block_page import BlockPage
from flowdc.worker.hosts.job import Failure, Job
from flowdc.worker.hosts.lease import HostLease, LeaseState
from flowdc.worker.hosts.queue import HostQueue
from flowdc.worker.hosts.transport import Transport
from flowdc.worker.http.robots import RobotsFile
from flowdc.worker.http.tdmrep import RULE_FILES

_DEFERRALS = {Verdict.BANNED: Reason.BANNED, Verdict.LONG_WAIT: Reason.LONG_WAIT}
_MAX_NOTED_ROBOTS = 32_768
_NEVER_ANSWERED = Rejected(Reason.NO_ANSWER, "the host never answered")


class HostSession:
    def __init__(
        self,
        host: str,
        policy: Policy,
        options: HttpOptions,
        transport: Transport,
        failures: list[Failure],
        now: float,
        large_hosts: Collection[str] = (),
    ) -> None:
        """Jobs that fail are appended to `failures`."""
        self.host = host
        self.started_at = self.sent_at = now
        self.queue: HostQueue[Job] = HostQueue(policy, now=now, name=host)
        self.lease = HostLease(host, self.queue, self.notes)
        self.admission = Admission(options, large_hosts)
        self.account: Account | None = None  # if its bandwidth is capped
        self.objection: Rejected | None = None  # if it was denied, or says that our token expired
        self.has_lost_token = False  # since its last item, it has refused a canary's token
        self.group: HostSession | None = None  # the session that sends its rows, if not itself
        self.is_group = False
        self.parked_by: Collection[Url] = ()  # the rows that parked it in an earlier run
        self.block_page: BlockPage | None = None
        self.jobs_seen = 0
        self.has_own_rows = False
        self.leads_to_items = False  # by its redirects
        self.longest_wait_served = 0.0  # seconds that a redirected row waited here, and then came
        self.scheduled_at: float | None = None
        self.last_failure = _NEVER_ANSWERED
        self.unreachable_at = -math.inf  # its latest failure that the network may have caused
        self._transport, self._failures = transport, failures

    @property
    def has_work(self) -> bool:
        return bool(self.queue.waiting or self.admission.held or self.group)

    @property
    def is_spent(self) -> bool:
        """Whether it could be forgotten. One that is parked must go on deferring what comes."""
        has_no_lease = self.lease.state in (LeaseState.NOT_NEEDED, LeaseState.RELEASED)
        is_in_use = self.has_work or self._transport.has_connections(self.host)
        return has_no_lease and not (is_in_use or self.queue.parked)

    def add(self, job: Job) -> None:
        self.jobs_seen += 1
        if job.robots_of:
            self.queue.add(job, first=True)
        elif self.admission.holds(job):
            self.queue.at_stake = self.admission.held
        else:
            self._admit(job)

    def ask_for_robots(self) -> None:
        """Call only once we may send: a lease may bring the file along, and save the request."""
        for url in self.admission.files_to_get():
            if (text := cached_file(self._transport.robots, url)) is None:
                self.queue.add(Job(url=url, robots_of=url.origin), first=True)
            else:
                self.admission.on_file(url, text)

    def admit_held(self, now: float) -> None:
        for job in self.admission.release(self._transport.stopwatch(), now):
            self._admit(job)
        self.queue.at_stake = self.admission.held

    def collect_failures(self) -> None:
        """Pass on the jobs that the queue is finished with, unless they succeeded."""
        if self.objection:
            jobs = self.queue.drain() + self.admission.drain()
            self._failures.extend((job, self.objection) for job in jobs)
        verdicts = self.queue.verdicts
        while verdicts:
            job, verdict = verdicts.pop()
            if failure := job.failure if verdict is Verdict.DONE else self._shared(job, verdict):
                self._failures.append((job, failure))

    def forgive(self, now: float) -> None:
        """The network was to blame for the host's latest failures."""
        self.unreachable_at = -math.inf
        self.admission.forget_failures()
        self.queue.forgive(now)

    def take_lease(self, lease: Lease, now: float) -> bool:
        """False for an update that crossed our release."""
        if not self.lease.on_lease(lease, now):
            return False
        notes = lease.notes
        if notes.failure:
            self.last_failure = Rejected(Reason.named(notes.failure[0]), notes.failure[1])
        for url, file in notes.robots.items():
            self._transport.robots.put(url, RobotsFile(*file))
        for text, digest in notes.canaries.items():
            if canary := parse_location(text):
                self.queue.canaries.append(Job(url=canary, digest=digest))
        return True

    def notes(self) -> HostNotes:
        urls = (f"{s}://{self.host}{target}" for s in ("http", "https") for target in RULE_FILES)
        files = {url: self._transport.robots.get(url) for url in urls}
        canaries = [job for job in self.queue.canaries if not job.first_url.origin.login]
        return HostNotes(
            robots={
                url: (file.text, file.fetched_at)
                for url, file in files.items()
                if file and len(file.text) <= _MAX_NOTED_ROBOTS
            },
            failure=(str(self.last_failure.reason), self.last_failure.message),
            canaries={str(job.first_url): job.digest for job in canaries},
        )

    def close(self) -> None:
        """The lease refers back to us. The garbage collector would let thousands pile up."""
        self.lease = HostLease(self.host, self.queue)

    def _admit(self, job: Job) -> None:
        if objection := self.admission.objection(job):
            self._failures.append((job, objection))
        else:
            has_parked = bool(self.parked_by) and job.first_url in self.parked_by
            # A redirected row goes ahead of the host's own rows, but not of others like it,
            # unless its signature may have expired in this queue before.
            goes_ahead = job.route is not None and (self.has_own_rows or job.restarts > 0)
            is_urgent = bool(job.decoy_for) or goes_ahead
            self.queue.add(job, first=is_urgent, has_parked=has_parked)

    def _shared(self, job: Job, verdict: Verdict) -> Rejected:
        """The failure of a row that shares the fate of its whole host. It can always be retried."""
        last = self.last_failure
        if verdict in _DEFERRALS and last.reason is not Reason.EXPIRED:
            return Rejected(_DEFERRALS[verdict], f"the host is parked: {last.message}")
        if job.failure and job.failure.reason.retryable:
            return job.failure
        reason = last.reason if last.reason.retryable else Reason.HOST_REFUSES
        return Rejected(reason, f"gave up on the host: {last.message}")
