"""Workers and a manager in virtual time. Everything follows from the seed.

The decisions are the real ones: each task has a `Dispatcher`, and the manager has `Leases` and a
`ByteBudget`. Only the clock, the sockets and the hosts are models.
"""

import heapq
import itertools
import math
import random
from collections import Counter, defaultdict, deque
from dataclasses import replace

from flowdc.format.info import Columns
from flowdc.format.outcomes import Reason
from flowdc.manager.sharing.leases import Leases
from flowdc.parc import Policy, Signal
from flowdc.protocol.bandwidth import GrantBytes, WantBytes
from flowdc.protocol.leases import HostNotes, Lease, Release, Want
from flowdc.protocol.messages import FROM_TASK
from flowdc.protocol.task_spec import TaskSpec
from flowdc.settings import Settings
from flowdc.worker.hosts.byte_budget import ByteBudget
from flowdc.worker.hosts.policy import policy_for
from flowdc.worker.http.robots import ROBOTS_TARGET
from tests.support.model_hosts import Reply, Server
from tests.support.simulated_audit import Audit
from tests.support.simulated_task import TICK, Sent, Task

SLOW_DOWN, REMOVED = "slow down", "no longer available"


class Simulation:
    """Downloads `urls`, in partitions spread over `machines`, two tasks to each.

    `web(url, now, machine)` gives each `Reply`, and `dns` the address of a name. `messages` are
    pairs of a time and what the manager then tells all tasks. With `audits`, the
    manager's audit follows. Other options are `Settings`.

    Timers fire on whole milliseconds and up to `jitter` late. A task starts at most `task_rate`
    requests a second, on `sockets` connections. With `is_live` false, a lease is only granted, and
    readings are two seconds late. Both sides freeze now and then, for up to `stall` seconds.
    """

    def __init__(
        self,
        web,
        urls,
        *,
        seed=0,
        dns=None,
        messages=(),
        known_hosts=None,
        partition=None,
        machines=1,
        addresses=None,
        task_rate=math.inf,
        sockets=1536,
        rtt=0.0002,
        jitter=0.0005,
        stall=0.0,
        is_live=True,
        audits=False,
        until=36_000,
        **settings,
    ):
        self.urls, self.dns, self.spec = urls, dns or {}, _spec(Settings(**settings), known_hosts)
        self.addresses, self.task_rate, self.sockets = addresses or machines, task_rate, sockets
        self.rng, self.now, self.jitter = random.Random(seed), 0.0, jitter
        self.outcomes, self.tries = {}, Counter()  # by row: its reason, and its requests
        self.digests = {}  # by row, of its item
        self.requests, self.holders, self.summaries = [], [], []
        self.notices = []  # what tasks told the manager, apart from leases and bandwidth
        self.reports = []  # the time, and a task's progress on each host
        self.grants = self.shared_fates = self.in_flight = self.most_in_flight = 0
        self.last_success, self.tasks, self.soon = 0.0, {}, deque()
        self._web, self._rtt, self._is_live = web, rtt, is_live
        self._stall, self._phases = stall, (self.rng.random(), self.rng.random())
        self._leases, self._notes, self._budget = {}, {}, ByteBudget(self.spec.settings)
        self._audit = Audit() if audits else None
        self._events, self._order = [], itertools.count()
        rows, size = range(len(urls)), partition or len(urls)
        self._partitions = deque((rows[n : n + size], self.spec) for n in rows[::size])
        for machine in [*range(machines)] * 2:
            self._start_task(machine)
        self.at(TICK, self._tick)
        for time, message in messages:
            self.at(time, self._tell_all, message)
        while self.tasks and self.now < until:
            if self.soon:
                self.soon.popleft()()
            else:
                self.now, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)

    @property
    def reasons(self):
        """Each row's outcome, or None."""
        return [self.outcomes.get(row) for row in range(len(self.urls))]

    def requests_to(self, host):
        """Apart from those for robots.txt."""
        to_host = (sent for sent in self.requests if sent.url.origin.host == host)
        return [sent for sent in to_host if sent.url.target != ROBOTS_TARGET]

    def at(self, time, action, *arguments):
        time = self._thaw(time, 0) if self._stall else time
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def lateness(self):
        return self.jitter * self.rng.random() ** 4

    def ask(self, url, machine, timeout):
        """The reply, when its headers arrive, and when the request ends."""
        reply = self._web(url, self._thaw(self.now, 1), machine % self.addresses)
        self.requests.append(Sent(self.now, url, reply))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        if reply.signal is Signal.SILENT:
            return reply, math.inf, self.now + timeout
        end = self._thaw(max(reply.headers_at, reply.body_at), 1) + self._rtt + self.lateness()
        return reply, reply.headers_at + self._rtt, end

    def to_manager(self, task, message):
        match message:
            case Want(host):
                if host not in self._leases:
                    self._leases[host] = Leases(host, policy_for(host, self.spec.settings))
                self._leases[host].want(task.number, str(task.machine % self.addresses))
                self._decide(host)
            case Release(host):
                message = FROM_TASK.decode(FROM_TASK.encode(message))
                task.leased.discard(host)
                self._notes[host] = message.notes or self._notes.get(host)
                self._leases[host].release(task.number, message.memory, now=self.now)
                self._decide(host)
            case WantBytes(host, size):
                delay = self._budget.delay(message, self.now)
                self.at(self.now + delay + 0.001, task.on_message, GrantBytes(host, size))
            case _:
                self.notices.append(message)

    def on_outcome(self, job, reason, digest):
        self.outcomes[job.position], self.digests[job.position] = reason, digest
        if self._audit:
            self._audit.on_outcome(job, reason, digest, self.now)

    def end_task(self, task):
        task.dispatcher.scheduler.stop(self.now)
        self.summaries.append(task.dispatcher.table.summaries(0))
        del self.tasks[task.number]
        for host, leases in self._leases.items():
            leases.release(task.number, None, now=self.now)
            self._decide(host)
        if self._audit:
            self._audit.on_summary(self.summaries[-1])
            rows, spec = self._audit.seal(task.ended, task.spec)
            if rows:
                self._partitions.appendleft((rows, spec))
            if not (self.tasks or self._partitions):
                self._review()
        self._start_task(task.machine)

    def _review(self):
        rows, spec = self._audit.next_task(self.spec)
        if rows:
            self._partitions.append((rows, spec))
        for answer in self._audit.standing():
            self.outcomes[answer.row], self.digests[answer.row] = answer.reason, answer.digest

    def _thaw(self, time, side):
        """Each side freezes now and then, as a process on a busy machine does."""
        cycles, into = divmod(time + self._phases[side], 0.37 + 0.2 * side)
        return time + max(self._stall * (cycles * 0.618 % 1) ** 2 - into, 0)

    def _start_task(self, machine):
        if self._partitions:
            task = Task(self, next(self._order), *self._partitions.popleft(), machine)
            self.tasks[task.number] = task

    def _tick(self):
        for task in self.tasks.values():
            task.tick()
            self.reports.append((self.now, task.dispatcher.progress.report(self.now)))
            if readings := task.dispatcher.leases.readings(self.now):
                arrival = self.now + 2 * (not self._is_live)
                self.at(arrival, self._report, task, readings, task.is_busy())
        self.holders.append(sum(bool(task.leased) for task in self.tasks.values()))
        for host in self._leases:
            self._decide(host)
        self.at(self.now + TICK, self._tick)

    def _report(self, task, readings, is_busy):
        for host, reading in readings.items():
            self._leases[host].report(task.number, reading, busy=is_busy)

    def _decide(self, host):
        for number, message in self._leases[host].decide(self.now):
            if isinstance(message, Lease) and not message.is_update:
                message = replace(message, notes=self._notes.get(host) or HostNotes())
            self.at(self.now + 0.001, self._deliver, number, message)

    def _deliver(self, number, message):
        task = self.tasks.get(number)
        if task and (self._is_live or message.host not in task.leased):
            self.grants += isinstance(message, Lease)
            task.on_message(message)

    def _tell_all(self, message):
        for task in self.tasks.values():
            task.on_message(message)


def _spec(settings, known_hosts):
    return TaskSpec(
        task="simulated",
        partition=0,
        generation=0,
        positions=None,
        kind="image",
        columns=Columns("url"),
        settings=settings,
        certificates=None,
        parked={},
        disk=None,
        channel=None,
        leases=[],
        known_hosts=known_hosts or {},
    )


class Run(Simulation):
    """Downloads `items` from one model `host`, and measures how well that went.

    Where the host's signal is REPEATED, it sends a stand-in picture: one for its private items and
    for URLs that do not exist, and another in all other cases. The share `twins` of the items truly
    have one and the same picture.
    """

    def __init__(self, host, items, *, policy=None, twins=0.0, **options):
        self.host, self.items, self._policy = host, items, policy or Policy()
        self._twins = twins
        self._servers = defaultdict(lambda: Server(host, self.rng))
        for cap in ("max_rate", "max_connections", "fixed_rate"):
            if value := getattr(self._policy, cap):
                options[cap] = {"host.test": value}
        super().__init__(
            self._reply,
            [f"http://host.test/{item}" for item in range(items)],
            rtt=host.rtt,
            retries=self._policy.retries,
            ignore_robots_txt=not self._policy.crawl_delay,
            **options,
        )
        asked = self.requests_to("host.test")
        self.sent = [sent.time for sent in asked]
        self.refused = sum(sent.reply.is_refusal for sent in asked)
        self.stretches = [s.reply.stretch for s in asked if s.reply.signal is Signal.SUCCESS]

    @property
    def has_own_outcomes(self):
        """Whether every row ended by its own answers, and none by the fate of the whole host."""
        return len(self.outcomes) == self.items and not self.shared_fates

    @property
    def stored(self):
        return self.reasons.count(Reason.OK)

    @property
    def lost(self):
        """The rows that the host would have served, and that we do not have."""
        host = self.host
        good = (n for n in range(self.items) if n not in host.broken and not host.is_private(n))
        return sum(self.outcomes.get(row) is not Reason.OK for row in good)

    @property
    def false_items(self):
        """The stored items that are not their rows' own."""
        return sum(digest in (SLOW_DOWN, REMOVED) for digest in self.digests.values())

    @property
    def pace(self):
        return self.host.ideal_seconds(self.items) / self.last_success

    @property
    def refused_share(self):
        return self.refused / len(self.sent)

    @property
    def stretch(self):
        """The 95th percentile of response time over unloaded response time."""
        return sorted(self.stretches)[int(0.95 * len(self.stretches))]

    def _reply(self, url, now, address):
        answered_at = now + self.host.latency
        if url.target == ROBOTS_TARGET:
            if self.host.outage[0] <= now < self.host.outage[1]:
                return Reply(self.host.outage_signal, answered_at)
            text = f"User-agent: *\nCrawl-delay: {self._policy.crawl_delay}"
            return Reply(Signal.SUCCESS, answered_at, text=text)
        if url.target == "/blocked":
            return Reply(Signal.PAGE, answered_at)
        server = self._servers[address if self.host.per_address else 0]
        item = int(url.target[1:].replace("/", ""))
        reply = server.answer(item, now)
        is_served = reply.size > 0
        if is_served and item >= self.items:
            has_placeholder = self.host.private_signal is Signal.REPEATED
            reply = reply._replace(signal=Signal.REPEATED if has_placeholder else Signal.MISSING)
        if reply.signal is Signal.REPEATED:
            return reply._replace(signal=Signal.SUCCESS, text=REMOVED if is_served else SLOW_DOWN)
        if reply.signal is Signal.SUCCESS and item * 0.618034 % 1 < self._twins:
            return reply._replace(text="twin")
        return reply._replace(location="/blocked") if reply.signal is Signal.REDIRECTED else reply
