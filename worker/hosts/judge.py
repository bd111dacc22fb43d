"""Whose fault a failure is, as far as that takes more than one host to tell.

A host's queue tells a row's fault from our pace and from the host's own fault. Before its verdict
stands, the judge asks whether the network was up, and whether a redirect was really a refusal.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator

from flowdc.format.outcomes import Reason, Rejected
from flowdc.parc import Request, Signal
from flowdc.parc.events import DEAD_ENDS
from flowdc.protocol.messages import Parked
from flowdc.worker.hosts.admission import cache_file, cached_file, means_no_file
from flowdc.worker.hosts.block_page import BlockPage
from flowdc.worker.hosts.findings import placeholder
from flowdc.worker.hosts.job import Failure, Job
from flowdc.worker.hosts.scheduler import MAX_RESTARTS, Scheduler
from flowdc.worker.hosts.session import HostSession
from flowdc.worker.hosts.siblings import Siblings
from flowdc.worker.hosts.signals import signal_for
from flowdc.worker.hosts.table import HostTable
from flowdc.worker.hosts.transport import Answer, Transport, Trip
from flowdc.worker.http.tdmrep import TDMREP_TARGET
from flowdc.worker.process.network import NetworkMonitor, is_network_failure

# A signed URL may expire while it waits in our queue. That is suspected once it has waited nearly
# as long as any row that the host has served, within these bounds in seconds.
_MIN_STALE_AFTER, _MAX_STALE_AFTER, _NEARLY = 0.25, 2.0, 0.8
_EXPIRED = (Reason.EXPIRED, Reason.FORBIDDEN, Reason.CLIENT_ERROR, Reason.NOT_FOUND)
_PAGES = (Reason.ERROR_PAGE, Reason.CHALLENGE)
_BLOCK_PAGE = (*_PAGES, Reason.FORBIDDEN, Reason.RATE_LIMITED)
_LIMITS = (Reason.RATE_LIMITED, Reason.CHALLENGE)
_TDMREP_TRIES = 3
_HARMLESS = (Signal.ANSWERED, Signal.PENDING, *DEAD_ENDS)  # to a host's siblings

log = logging.getLogger(__name__)


class Judge:
    def __init__(
        self,
        table: HostTable,
        scheduler: Scheduler,
        siblings: Siblings,
        transport: Transport,
        network: NetworkMonitor,
        send: Callable[[Parked], None],
    ) -> None:
        self._siblings, self._findings = siblings, table.findings
        self._table, self._scheduler, self._send = table, scheduler, send
        self._transport, self._network = transport, network
        self._recovered_at = self._network.recovered_at
        # Failed rows, each with the time up to which the network must prove to have been up.
        self._withheld: deque[tuple[float, Job, Rejected]] = deque()
        self._parked: set[str] = set()

    def on_answer(
        self, session: HostSession, request: Request[Job], answer: Answer, trip: Trip, now: float
    ) -> None:
        """Tell the host's queue what a request met, and send a redirected job on.

        If the answer still has a content type afterwards, its item is to be stored.
        """
        if self._blames_network(session, answer, trip, now):
            return self.take_back(session, request)
        job = request.job
        if job.decoy_for and not _goes_on(answer):
            session.queue.withdraw(request)
            answer.content_type = ""
            return self._on_decoy(job, answer.digest or None, now)
        if job.robots_of and self._sets_aside_tdmrep(session, request, answer.failure, now):
            return None
        if answer.refuses_token:
            _on_token_refused(session, request, answer)
        signal = self._signal_of(session, request, answer, now)
        failure = answer.failure
        if not request.is_canary:
            job.attempts += signal is not Signal.UNSENT
            job.http_status, job.failure = answer.http_status, failure
            if answer.location:
                signal = self._follow(session, request, answer, now)
            elif failure and job.route:
                self._note_page(job, failure, now)
                if self._is_not_the_targets(session, job, failure, now):
                    answer.content_type = ""
                    return session.queue.withdraw(request)
            if job.failure and signal is not Signal.PENDING:
                job.failed_with |= {job.failure.reason}
        elif failure and job.digest:
            self._findings.on_good_row_failed(job, failure.reason)
        refusals = session.queue.refusals
        is_over = session.queue.on_response(
            request,
            signal,
            now=now,
            latency=answer.latency,
            size=trip.size,
            retry_after=answer.retry_after or answer.row_retry_after,
            quota=answer.quota,
            lagged=trip.lagged,
            has_item=bool(answer.content_type),
        )
        if failure and answer.content_type:
            if is_over and not request.is_canary:
                answer.failure = job.failure = None  # a true twin, as far as we can tell
            else:
                answer.content_type = ""
        if answer.content_type and not request.is_canary:
            self._findings.hand_to(job)
        is_refusal = signal is Signal.REFUSED or session.queue.refusals > refusals
        if failure and (is_refusal or signal not in _HARMLESS):
            self._siblings.on_failure(session, request, is_refusal, now)
        elif answer.location and not (request.is_canary or job.failure):
            if job.robots_of and (text := cached_file(self._transport.robots, job.url)) is not None:
                return self.on_robots(job, text, now)
            self._scheduler.add(job, now)
        return None

    def on_robots(self, job: Job, result: str | Rejected, now: float) -> None:
        if isinstance(result, str):
            cache_file(self._transport.robots, job, result)
        if session := self._table.get(job.first_url.origin.host, now):
            session.admission.on_file(job.first_url, result)
            self._scheduler.update(session, now)

    def take_back(self, session: HostSession, request: Request[Job]) -> None:
        """The request failed through no fault of its row or its host."""
        session.queue.withdraw(request)
        if not request.is_canary:
            session.queue.add(request.job, first=True)

    def failed_rows(self, now: float) -> Iterator[Failure]:
        """The rows whose failure has come to stand since the last call."""
        network, failures, withheld = self._network, self._table.failures, self._withheld
        if network.recovered_at != self._recovered_at:
            self._forgive(now)
        while withheld and withheld[0][0] <= network.cleared_until:
            yield self._final(*withheld.popleft()[1:])
        while failures:
            job, failure = failures.pop()
            self._scheduler.stop_waiting(job, now)
            if job.robots_of:
                self.on_robots(job, "" if means_no_file(job, failure) else failure, now)
            elif job.decoy_for:
                self._on_decoy(job, None, now)
            elif failure.reason is Reason.ROBOTS_TXT and self._blames_source(job, failure, now):
                continue  # block pages are often closed to robots
            elif failure.reason.retryable and network.is_in_doubt and job.restarts < MAX_RESTARTS:
                withheld.append((network.failed_at, job, failure))
            else:
                yield self._final(job, failure)

    def _sets_aside_tdmrep(
        self, session: HostSession, request: Request[Job], failure: Rejected | None, now: float
    ) -> bool:
        """Some hosts fail on every path that they do not know, which must not count as an outage.

        After a few tries this task goes on without the file, and the next one asks again.
        """
        job = request.job
        if job.first_url.target != TDMREP_TARGET or not (failure and failure.reason.retryable):
            return False
        is_limit = failure.reason is Reason.RATE_LIMITED
        if is_limit and job.attempts < _TDMREP_TRIES:
            return False  # the host's queue waits, as for any refusal
        job.attempts += 1
        if job.attempts < _TDMREP_TRIES:
            self.take_back(session, request)
            return True
        session.queue.withdraw(request)
        self._scheduler.stop_waiting(job, now)
        if source := self._table.get(job.first_url.origin.host, now):
            source.admission.on_file(job.first_url, "")
            self._scheduler.update(source, now)
        return True

    def _signal_of(
        self, session: HostSession, request: Request[Job], answer: Answer, now: float
    ) -> Signal:
        """Repeated bytes get a failure here, and keep their content type if they may be twins."""
        job = request.job
        if failure := answer.failure:
            session.last_failure = failure
            if answer.refuses_token:  # unlike a URL's own signature, it concerns the whole host
                return Signal.FORBIDDEN
            rows = session.queue.waiting + session.queue.at_stake
            return signal_for(failure.reason, job.robots_of is not None, rows)
        if not answer.content_type:
            return Signal.REDIRECTED if answer.location else Signal.ANSWERED
        session.has_lost_token = False
        if job.route and (source := self._table.peek(job.route.first_url.origin.host)):
            source.leads_to_items = True
            session.longest_wait_served = max(session.longest_wait_served, job.route.waited)
        weigh = self._findings.on_canary_item if request.is_canary else self._findings.on_item
        if (signal := weigh(job, answer.digest)) is Signal.SUCCESS:
            return signal
        repeats = self._findings.repeats_of(job)
        answer.failure = session.last_failure = placeholder(answer.digest)
        for canary in [job for job in session.queue.canaries if job.digest == answer.digest]:
            session.queue.drop_canary(canary)
        if answer.digest in repeats.placeholders:
            answer.content_type = ""
        elif not request.is_canary:
            is_in_doubt = self._findings.is_in_doubt(job)
            if decoy := repeats.first_decoy(answer.digest, is_in_doubt=is_in_doubt):
                self._scheduler.add(Job(url=decoy, decoy_for=answer.digest), now)
                return Signal.PENDING
        return signal

    def _on_decoy(self, job: Job, brought: str | None, now: float) -> None:
        if decoy := self._findings.on_decoy(job, brought):
            self._scheduler.add(Job(url=decoy, decoy_for=job.decoy_for), now)

    def _blames_network(self, session: HostSession, answer: Answer, trip: Trip, now: float) -> bool:
        """Takes note of how a request fared. True if it failed in an outage that is now over."""
        network, failure, status = self._network, answer.failure, answer.http_status
        if failure and is_network_failure(failure, status, trip.is_proxied):
            if trip.sent_at < network.recovered_at:
                return True
            session.unreachable_at = now
            network.on_failure(trip.origin, failure, now)
        elif status:
            network.on_answer(trip.origin, trip.sent_at, answer.latency, now, trip.has_connected)
        return False

    def _final(self, job: Job, failure: Rejected) -> Failure:
        self._findings.on_failed(job, failure.reason)
        self._findings.hand_to(job)
        host = job.url.origin.host
        is_parked = failure.reason in (Reason.BANNED, Reason.LONG_WAIT)
        if is_parked and host not in self._parked:
            log.info("%s: %s", host, failure.message)
            self._parked.add(host)
            self._send(Parked(host, failure.reason))
        return job, failure

    def _forgive(self, now: float) -> None:
        """The network is back. All that failed since it was last seen to work goes again."""
        self._recovered_at = self._network.recovered_at
        self._transport.forget_failed_lookups()
        unjudged = self._table.failures
        jobs = [job for _, job, _ in self._withheld]
        jobs += [job for job, failure in unjudged if failure.reason.retryable]
        unjudged[:] = [(job, failure) for job, failure in unjudged if not failure.reason.retryable]
        self._withheld.clear()
        for session in self._table:
            if session.unreachable_at > self._network.outage_began:
                session.forgive(now)
                self._scheduler.update(session, now)
        for job in jobs:
            self._scheduler.stop_waiting(job, now)
            job.restart()
            self._scheduler.add(job, now)

    def _follow(
        self, session: HostSession, request: Request[Job], answer: Answer, now: float
    ) -> Signal:
        job = request.job
        try:
            job.follow(answer.location or "", answer.cookies)
        except Rejected as rejection:
            job.failure = rejection
            return Signal.ANSWERED
        page = session.block_page
        if page and (failure := page.failure_at(job.url, now)):
            job.failure = session.last_failure = failure
            return Signal.REPEATED if failure.reason is Reason.PLACEHOLDER else Signal.PAGE
        if job.route and job.route.redirects == 1 and not job.robots_of:
            job.route.first_request = request
        return Signal.REDIRECTED if job.url.origin.host == session.host else Signal.FORWARDED

    def _is_stand_in(self, job: Job, failure: Rejected) -> bool:
        is_repeat = failure.reason is Reason.PLACEHOLDER
        return is_repeat and job.repeated in self._findings.repeats_of(job).placeholders

    def _note_page(self, job: Job, failure: Rejected, now: float) -> None:
        is_page = failure.reason in _PAGES or self._is_stand_in(job, failure)
        if is_page and (source := self._table.peek(job.first_url.origin.host)):
            source.block_page = source.block_page or BlockPage()
            source.block_page.on_seen(job.url, job.position, failure, now)

    def _is_not_the_targets(
        self, target: HostSession, job: Job, failure: Rejected, now: float
    ) -> bool:
        """If so, the job has gone back to the host that redirected it."""
        if failure.reason is Reason.EXPIRED and not job.restarts:
            job.restart()
            self._scheduler.add(job, now)
            return True
        if job.first_url.origin.host == target.host or not job.route or job.robots_of:
            return False
        is_block_page = failure.reason in _BLOCK_PAGE and not target.queue.served
        if self._is_stand_in(job, failure):
            is_block_page = target.queue.served <= 1  # its first copy has counted as served
        if is_block_page and self._blames_source(job, failure, now):
            return True
        stale_after = max(_MIN_STALE_AFTER, _NEARLY * target.longest_wait_served)
        is_stale = job.route.waited > min(stale_after, _MAX_STALE_AFTER)
        if is_stale and failure.reason in _EXPIRED and job.restarts < MAX_RESTARTS:
            job.restart()
            self._scheduler.add(job, now)
            return True
        return False

    def _blames_source(self, job: Job, failure: Rejected, now: float) -> bool:
        """A host whose other rows arrive, and that sends this one to a page, may be refusing it."""
        if not (job.route and (request := job.route.first_request)):
            return False
        source = self._table.peek(job.first_url.origin.host)
        if not (source and (source.queue.served or source.leads_to_items)) or source.group:
            return False
        job.route.first_request, job.failure = None, failure
        source.last_failure = failure
        self._table.put_to_work(source)
        source.queue.on_late_failure(request, Signal.PAGE, now=now)
        self._scheduler.update(source, now)
        return True


def _goes_on(answer: Answer) -> bool:
    """Whether a decoy has yet to get its real answer."""
    return bool(answer.location) or bool(answer.failure and answer.failure.reason in _LIMITS)


def _on_token_refused(session: HostSession, request: Request[Job], answer: Answer) -> None:
    """A host that refuses the token for a URL that it has served may not say why."""
    session.has_lost_token |= request.is_canary
    if answer.failure and answer.failure.reason is Reason.EXPIRED:
        if session.queue.is_down:
            session.objection = answer.failure  # waiting renews no token
    elif session.has_lost_token:
        answer.failure = Rejected(Reason.EXPIRED, "HTTP 401: the host no longer takes the token")
