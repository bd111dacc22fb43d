"""One queue for each host behind a heap of ready times, so that a slow host blocks no other."""

import heapq
import itertools
import math
from collections.abc import Callable

from flowdc.parc import Request
from flowdc.worker.hosts.backpressure import Backpressure
from flowdc.worker.hosts.bandwidth import Bandwidth
from flowdc.worker.hosts.job import Job
from flowdc.worker.hosts.lease import LeaseState
from flowdc.worker.hosts.session import HostSession
from flowdc.worker.hosts.sharing import TaskLeases
from flowdc.worker.hosts.table import HostTable
from flowdc.worker.hosts.transport import Transport
from flowdc.worker.process.network import PROBE_INTERVAL, NetworkMonitor

MAX_RESTARTS = 12  # a row that is sent to another mirror each time never uses up its tries

MIN_SLEEP = 0.001  # seconds
_LARGE = 4  # rows waiting
# A TLS connection costs as much CPU as several requests. While there is other work, a host gets
# another only for this many waiting rows.
_ROWS_PER_CONNECTION = 16
_HANGS_AFTER = 2.0  # seconds; nobody should wait for a connection that has been in use so long

_Start = Callable[[HostSession, Request[Job]], None]


class Scheduler:
    """Decides what is sent when. Call `send_next` at `next_due`, and whenever `wake` is called."""

    def __init__(
        self,
        table: HostTable,
        leases: TaskLeases,
        bandwidth: Bandwidth,
        transport: Transport,
        network: NetworkMonitor,
        wake: Callable[[], None],
    ) -> None:
        self.is_paused = False
        self.next_due = math.inf  # as of the last time that `send_next` returned False
        self._table, self._leases, self._bandwidth = table, leases, bandwidth
        self._transport, self._network, self._wake = transport, network, wake
        self._backpressure: Backpressure[HostSession] = Backpressure()
        # Heaps of ready times. A small host goes first, and so soon gives its socket back.
        self._small: list[tuple[float, int, HostSession]] = []
        self._large: list[tuple[float, int, HostSession]] = []
        self._sequence = itertools.count()
        self._idle: dict[HostSession, None] = {}
        self._changed: dict[HostSession, None] = {}
        self._blocked: dict[HostSession, None] = {}  # to look at again at each tick
        self._short_of_sockets: dict[HostSession, None] = {}  # due, and in line for one
        self._next_trial = 0.0
        self._turns = transport.turns
        self._stopped = self._is_busy = False

    def send_next(self, start: _Start, now: float) -> bool:
        """Starts at most one request. Returns False once there is nothing more to do for now.

        Each step takes a moment, so the caller reads its clock again before the next.
        """
        small, large, table, transport = self._small, self._large, self._table, self._transport
        line, turns = self._short_of_sockets, self._turns
        if not self._may_send(now):
            return self._end_round(math.inf)
        is_urgent = small and small[0][0] <= now
        is_due = is_urgent or (large and large[0][0] <= now)
        # While hosts stand in line for sockets, new ones join it at once, and it takes their turns.
        is_newcomers_turn = not is_due or (turns.openings_due and not is_urgent)
        if table.may_open and (line or (is_newcomers_turn and transport.can_connect())):
            if not line:
                turns.on_opening()
            if opened := table.open_next(now):
                self.update(opened, now)
        elif line and is_newcomers_turn and transport.can_connect():
            turns.on_opening()
            self._send(next(iter(line)), start, now)
        elif is_due and not is_urgent and self._is_another_tasks_turn():
            return self._end_round(now + MIN_SLEEP)
        elif is_due:
            due, _, session = heapq.heappop(small if is_urgent else large)
            if due != session.scheduled_at:
                return True
            session.scheduled_at = None
            # A new socket may cost another host its idle one, so those that have one go first.
            if transport.has_spare_connection(session.host) or (
                not line and transport.can_connect()
            ):
                self._send(session, start, now)
            else:
                line[session] = None
        else:
            return self._end_round(min(heap[0][0] if heap else math.inf for heap in (small, large)))
        return True

    def stop(self, now: float) -> None:
        """Send nothing more, and let other tasks have the hosts."""
        self._stopped = True
        self._turns.set_newcomers(self, False)
        for session in self._table:
            self.update(session, now)

    def add(self, job: Job, now: float) -> None:
        """Queue `job` at its URL's host. If that is not its first, the first feels the wait."""
        if target := self._table.add(job, now):
            source = self._table.peek(job.route.first_url.origin.host) if job.route else None
            if source and source is not target:
                self._backpressure.on_forwarded(job, source, target, now)
            self.update(target, now)
        else:
            self._wake()

    def stop_waiting(self, job: Job, now: float) -> None:
        """For a redirected job that is sent, or has failed without being sent."""
        if job.route and (left := self._backpressure.on_left(job, now)):
            source, job.route.waited = left
            if source in self._blocked:
                self.update(source, now)

    def target_of(self, session: HostSession) -> HostSession | None:
        """A host at which `session`'s redirected rows wait."""
        return self._backpressure.target_of(session)

    def recheck(self, now: float) -> None:
        """Something that held requests back may have gone."""
        blocked, self._blocked = self._blocked, {}
        for session in blocked:
            self.update(session, now)
        self._wake()

    def tick(self, now: float) -> None:
        """Sessions that stayed idle since the last tick give up their connections and leases."""
        self.update_changed(now)
        self._is_busy = self._transport.is_busy()
        idle, self._idle = self._idle, {}
        for session in idle:
            self._transport.close_connections(session.host, idle_only=True)
            if self._leases.is_in_doubt(session):
                self._idle[session] = None
                continue
            self._leases.release_idle(session, now)
            self._backpressure.forget(session)
            self._table.rest(session)
        self.recheck(now)

    def update_soon(self, session: HostSession) -> None:
        """So that one update serves all the requests that end in one turn of the event loop."""
        if not self._changed:
            self._wake()
        self._changed[session] = None

    def update_changed(self, now: float) -> None:
        changed, self._changed = self._changed, {}
        for session in changed:
            self.update(session, now)

    def update(self, session: HostSession, now: float) -> None:
        """Act on whatever has changed in `session`."""
        queue, lease = session.queue, session.lease
        if session.admission.held or session.admission.next_slice < math.inf:
            self._consult_robots(session, now)
        if lease.state is LeaseState.NOT_NEEDED:
            self._leases.require_if_shared(session)
        if queue.verdicts or session.objection:
            session.collect_failures()
        if lease.state is not LeaseState.NOT_NEEDED:
            # The task that has the target's lease may be waiting for this one.
            is_stalled = self._backpressure.is_stalled(session, now)
            self._leases.review(session, now, self._stopped or is_stalled)
        has_work = session.has_work and not self._stopped
        if has_work or queue.in_flight:
            self._idle.pop(session, None)
        else:
            self._idle[session] = None
        if has_work and self._is_held_back(session, now):
            self._blocked[session] = None
        elif has_work and not lease.awaits_manager and self._schedule(session, now):
            self._wake()
        if self._table.failures:
            self._wake()

    def _send(self, session: HostSession, start: _Start, now: float) -> None:
        self._short_of_sockets.pop(session, None)
        session.scheduled_at = None
        if request := self._next_request(session, now):
            self._next_trial, session.sent_at = now + PROBE_INTERVAL, now
            start(session, request)
            self._reschedule(session, now, now)

    def _is_held_back(self, session: HostSession, now: float) -> bool:
        return self._backpressure.holds_back(session, now, session.queue.in_flight)

    @property
    def _has_newcomers(self) -> bool:
        return bool(self._short_of_sockets) or self._table.may_open

    def _is_another_tasks_turn(self) -> bool:
        """The order matters only while the tasks compete for the CPU."""
        is_owed = self._is_busy and self._turns.are_overdue and not self._has_newcomers
        return is_owed and self._transport.can_connect()

    def _end_round(self, next_due: float) -> bool:
        self.next_due = next_due
        self._turns.set_newcomers(self, self._has_newcomers and not self._stopped)
        if self._has_newcomers or not self._transport.can_send():
            self._transport.when_room(self._wake)
        return False

    def _consult_robots(self, session: HostSession, now: float) -> None:
        if session.lease.state is LeaseState.NOT_NEEDED:
            self._leases.require_if_shared(session)
        if session.lease.may_send:
            session.ask_for_robots()
        if session.admission.next_slice <= now:
            session.admit_held(now)
            if session.lease.may_send:  # rows that passed robots.txt may wait for a second file
                session.ask_for_robots()
        if session.admission.has_new_delay:
            session.admission.has_new_delay = False
            self._table.set_limits(session)
            self._leases.on_crawl_delay(session)

    def _may_send(self, now: float) -> bool:
        if self._stopped or self.is_paused or not self._transport.can_send():
            return False
        if self._network.holds_requests and now < self._next_trial:
            return False  # one row now and then, in case it is only the witnesses that have died
        account = self._bandwidth.whole_run
        return account is None or account.spend(0)

    def _next_request(self, session: HostSession, now: float) -> Request[Job] | None:
        """None if the session must wait. It is then scheduled again, or an event will do that."""
        queue = session.queue
        if not session.lease.may_send or self._is_held_back(session, now):
            self.update(session, now)
            return None
        if session.account and not session.account.spend(0):
            self._blocked[session] = None
            return None
        waiting = queue.waiting
        hangs = now - session.sent_at > _HANGS_AFTER
        is_worth_connecting = hangs or waiting >= _ROWS_PER_CONNECTION * queue.in_flight
        has_spare = self._transport.has_spare_connection(session.host)
        if (self._is_busy or self._has_newcomers) and not (is_worth_connecting or has_spare):
            self._blocked[session] = None
            return None
        if waiting >= _LARGE and (has_spare or not self._short_of_sockets):
            self._turns.on_large_request()
        request = queue.next_request(now)
        if request and request.job.route and not request.is_canary:
            request = self._from_the_start(session, request, now)
        if request is None:
            self._reschedule(session, now, now + MIN_SLEEP)
        return request

    def _from_the_start(
        self, session: HostSession, request: Request[Job], now: float
    ) -> Request[Job] | None:
        """A redirected job's retry begins at its first URL, and that may be another host's."""
        job = request.job
        self.stop_waiting(job, now)
        if not job.failure or job.restarts >= MAX_RESTARTS:
            return request
        job.restart()
        if job.url.origin.host == session.host:
            return request
        session.queue.withdraw(request)
        self.add(job, now)
        return None

    def _reschedule(self, session: HostSession, now: float, not_before: float) -> None:
        if session.queue.verdicts or session.queue.due_at() > now or session.admission.held:
            self.update(session, now)
        else:
            self._schedule(session, not_before)

    def _schedule(self, session: HostSession, now: float) -> bool:
        """Returns whether the session is now due sooner than it was."""
        queue, admission = session.queue, session.admission
        ready_at = queue.ready_at() if session.lease.may_send else queue.due_at()
        # Sessions that are overdue go round-robin.
        ready_at = max(min(ready_at, admission.next_slice), now)
        if ready_at >= (math.inf if session.scheduled_at is None else session.scheduled_at):
            return False
        session.scheduled_at = ready_at
        heap = self._large if queue.waiting + admission.held >= _LARGE else self._small
        heapq.heappush(heap, (ready_at, next(self._sequence), session))
        return True
