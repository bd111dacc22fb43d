"""One task of the simulator: the real `Dispatcher`, with a model in place of its sockets."""

import functools
import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from flowdc.format.outcomes import Reason, Rejected
from flowdc.parc import Signal
from flowdc.protocol.leases import Lease
from flowdc.protocol.network import KnownGood
from flowdc.urls import Url, parse_url
from flowdc.worker.hosts.dispatcher import Dispatcher
from flowdc.worker.hosts.job import Job
from flowdc.worker.hosts.transport import Answer, Trip
from flowdc.worker.hosts.turns import Turns
from flowdc.worker.http.robots import ROBOTS_TARGET, RobotsCache
from flowdc.worker.process.network import NetworkMonitor
from tests.support.model_hosts import Reply

TICK = 0.25
PROBE_TIMEOUT = 2.0

# The HTTP status and the reason that stand for each of a model's signals.
_FAILURES = {
    Signal.ANSWERED: (404, Reason.NOT_FOUND),
    Signal.MISSING: (404, Reason.NOT_FOUND),
    Signal.DAMAGED: (200, Reason.TRUNCATED),
    Signal.PENDING: (202, Reason.NOT_READY),
    Signal.REFUSED: (429, Reason.RATE_LIMITED),
    Signal.FORBIDDEN: (403, Reason.FORBIDDEN),
    Signal.PAGE: (200, Reason.ERROR_PAGE),
    Signal.ERROR: (500, Reason.SERVER_ERROR),
    Signal.RESET: (None, Reason.CONNECTION_LOST),
    Signal.UNREACHABLE: (None, Reason.CONNECT_FAILED),
    Signal.NO_SUCH_HOST: (None, Reason.UNKNOWN_HOST),
    Signal.SILENT: (None, Reason.NO_ANSWER),
}
_SHARED_FATES = ("gave up on the host", "the host is parked")


class Sent(NamedTuple):
    time: float
    url: Url
    reply: Reply


@dataclass
class Transfer:
    world: object
    headers_at: float
    stalls: bool

    @property
    def stalled_for(self):
        return (self.world.now - self.headers_at) * self.stalls

    @property
    def has_headers(self):
        return self.world.now >= self.headers_at


class Task:
    """Plays `Batch` and `Fetcher` for one dispatcher, and is its `Transport`."""

    def __init__(self, world, number, rows, spec, machine):
        self.number, self.machine, self.rows_left = number, machine, len(rows)
        self.spec, self.ended = spec, set()
        self.world, self.robots, self.network = world, RobotsCache(), NetworkMonitor()
        self.leased, self.turns = set(), Turns()
        self._active, self._sockets, self._waiters = Counter(), {}, set()
        self._wake_at, self._free_at, self._busy_at = math.inf, -math.inf, -math.inf
        self._is_woken = False
        self.dispatcher = Dispatcher(
            spec,
            world.urls,
            self,
            self.network,
            send=functools.partial(world.to_manager, self),
            wake=self._wake,
            grants_leases=True,
        )
        self.dispatcher.expect((parse_url(world.urls[row]).origin.host, row) for row in rows)
        self.on_message(KnownGood([]))
        self._wake()

    def can_send(self):
        return self.world.now >= self._free_at

    def can_connect(self):
        for host in list(self._sockets):
            if sum(self._sockets.values()) >= self.world.sockets:
                self.close_connections(host, idle_only=True)
        return sum(self._sockets.values()) < self.world.sockets

    def when_room(self, callback):
        self._waiters.add(callback)

    def is_busy(self):
        return self.world.now - self._busy_at < 0.05

    def stopwatch(self):
        return lambda: 0.0

    def has_connections(self, host):
        return host in self._sockets

    def has_spare_connection(self, host):
        return self._active[host] < self._sockets.get(host, 0)

    def close_connections(self, host, *, idle_only):
        if not (idle_only and self._active[host]) and self._sockets.pop(host, None):
            self._on_room()

    def look_ahead(self, origin):
        pass

    def address_of(self, hostname):
        return self.world.dns.get(hostname)

    def forget_failed_lookups(self):
        pass

    def on_message(self, message):
        if isinstance(message, Lease) and not message.is_update:
            self.leased.add(message.host)
        self.dispatcher.on_message(message, self.world.now)

    def tick(self):
        self.dispatcher.tick(self.world.now)
        self._send_probes()

    def _wake(self):
        if not self._is_woken:
            self._is_woken = True
            self.world.soon.append(self._send_requests)

    def _on_room(self):
        while self._waiters:
            self._waiters.pop()()

    def _on_timer(self):
        if self._wake_at <= self.world.now:
            self._wake_at = math.inf
            self._wake()

    def _send_requests(self):
        world, dispatcher = self.world, self.dispatcher
        for job, failure in dispatcher.judge.failed_rows(world.now):
            world.shared_fates += failure.message.startswith(_SHARED_FATES)
            self._end_row(job, failure.reason)
        while dispatcher.scheduler.send_next(self._start, world.now):
            pass
        self._is_woken = False
        if dispatcher.table.failures:
            self._wake()
        elif (due := dispatcher.scheduler.next_due) < math.inf:
            wake_at = (int(due * 1000) + 1) / 1000 + world.lateness()
            if wake_at < self._wake_at - world.jitter:
                self._wake_at = wake_at
                world.at(wake_at, self._on_timer)

    def _start(self, session, request):
        world, host, job = self.world, session.host, request.job
        if world.task_rate < math.inf:
            self._busy_at = world.now if world.now <= self._free_at else self._busy_at
            self._free_at = world.now + 1 / world.task_rate
            world.at(self._free_at, self._on_room)
        has_connected = not self.has_spare_connection(host)
        self._active[host] += 1
        self._sockets[host] = self._sockets.get(host, 0) + has_connected
        world.tries[job.position] += not request.is_canary
        meter = self.dispatcher.bandwidth.meter(session.account)
        hop = Job(url=job.first_url) if request.is_canary else job
        self._fetch(session, request, hop, meter, has_connected)

    def _fetch(self, session, request, hop, meter, has_connected):
        world = self.world
        timeout = min(request.timeout or math.inf, world.spec.settings.timeout)
        reply, headers_at, end = world.ask(hop.url, self.machine, timeout)
        request.transfer = Transfer(world, headers_at, stalls=reply.signal is Signal.ERROR)
        answer = answer_of(reply, headers_at - world.now, hop.robots_of is not None)
        if answer.content_type:
            answer.digest = reply.text or str(hop.url)
        trip = Trip(hop.url.origin, world.now, reply.size, has_connected)
        world.at(end, self._on_answer, session, request, hop, meter, answer, trip, reply.text)

    def _on_answer(self, session, request, hop, meter, answer, trip, text):
        dispatcher, now = self.dispatcher, self.world.now
        self.world.in_flight -= 1
        if request.is_canary and answer.location:  # it goes through all its redirects at once
            hop.follow(answer.location, ())
            return self._fetch(session, request, hop, meter, trip.has_connected)
        dispatcher.judge.on_answer(session, request, answer, trip, now)
        if answer.content_type and not request.is_canary:
            if self.spec.held.get(hop.position) == answer.digest:
                self._end_row(hop, Reason.UNCHANGED)
            else:
                self.world.last_success = now
                self._end_row(hop, Reason.OK, answer.digest)
        elif hop.robots_of and not (answer.failure or answer.location):
            dispatcher.judge.on_robots(hop, text, now)
        if meter:
            meter.spend(trip.size)
            meter.close()
        self._active[session.host] -= 1
        self._on_room()
        return dispatcher.scheduler.update(session, now)

    def _send_probes(self):
        world = self.world
        for origin, _ in self.network.due_probes(world.now):
            reply, _, end = world.ask(Url(origin, ROBOTS_TARGET), self.machine, PROBE_TIMEOUT)
            world.at(end, self._on_probe, origin, answer_of(reply, 0, True), world.now)

    def _on_probe(self, origin, answer, sent_at):
        now = self.world.now
        self.world.in_flight -= 1
        if answer.http_status:
            self.network.on_answer(origin, sent_at, now - sent_at, now)
        else:
            self.network.on_probe_failed(origin, sent_at, now)
        self.network.on_probe_ended(origin)
        if self.rows_left:
            self._send_probes()

    def _end_row(self, job, reason, digest=None):
        assert job.position not in self.ended, "a row has two outcomes"
        self.ended.add(job.position)
        self.world.on_outcome(job, reason, digest)
        self.dispatcher.progress.count(job.first_url.origin.host)
        self.rows_left -= 1
        if not self.rows_left:
            self.world.soon.append(functools.partial(self.world.end_task, self))


def answer_of(reply, latency, is_robots):
    if reply.location:
        return Answer(302, latency, location=reply.location)
    if reply.signal is Signal.SUCCESS:
        content_type = "" if is_robots else "image/jpeg"
        return Answer(200, latency, quota=reply.quota, content_type=content_type)
    status, reason = _FAILURES[reply.signal]
    answer = Answer(status, latency, Rejected(reason, reply.signal.name), quota=reply.quota)
    answer.retry_after = reply.retry_after
    return answer
