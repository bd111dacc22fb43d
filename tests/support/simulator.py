"""Workers and a manager in virtual time, for PARC's tests. Everything follows from the seed."""

import heapq
import itertools
import json
import math
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from flowdc.parc import Gate, Grant, Policy, Signal, Turns
from tests.support.model_hosts import Server

TIMEOUT, BRIEF_TIMEOUT = 15.0, 2.0


@dataclass(eq=False)
class Task:
    number: int
    machine: int
    gate: Gate
    rows_left: int
    is_holding: bool = False
    is_recalled: bool = False
    has_asked: bool = False
    wake_at: float = math.inf


class Run:
    """Downloads `items` from `host`, in partitions spread over `machines`, as a worker would.

    Timers fire on whole milliseconds and up to `jitter` late. A task starts at most
    `task_rate` requests a second. With `is_live` false, a turn is only granted, and readings are
    two seconds late. Both sides freeze now and then, for up to `stall` seconds.
    """

    def __init__(
        self,
        host,
        items,
        *,
        seed=0,
        policy=None,
        partition=None,
        machines=1,
        addresses=None,
        task_rate=math.inf,
        jitter=0.0005,
        stall=0.0,
        is_live=True,
        until=36_000,
    ):
        self.host, self.items, self.policy = host, items, policy or Policy()
        self.addresses, self.task_rate = addresses or machines, task_rate
        self.jitter, self.is_live = jitter, is_live
        self.rng, self.now = random.Random(seed), 0.0
        self.verdicts, self.last_signal, self.tries = {}, {}, Counter()
        self.sent, self.stretches, self.widths = [], [], []
        self.refused = self.grants = self.in_flight = self.most_in_flight = 0
        self.last_success, self.summaries = 0.0, []
        self.turns, self.tasks = Turns(self.policy), {}
        self._stall, self._phases = stall, (self.rng.random(), self.rng.random())
        self._servers = defaultdict(lambda: Server(host, self.rng))
        self._events, self._order = [], itertools.count()
        self._free_at, self._busy_at, self._canary = Counter(), {}, None
        size = partition or items
        self._partitions = deque(range(i, min(i + size, items)) for i in range(0, items, size))
        for machine in [*range(machines)] * 2:
            self._start_task(machine)
        self._at(0.25, self._tick)
        while self.tasks and self.now < until:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)

    @property
    def stored(self):
        return sum(signal is Signal.SUCCESS for signal in self.last_signal.values())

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

    def _thaw(self, time, side):
        """Each side freezes now and then, as a process on a busy machine does."""
        turns, into = divmod(time + self._phases[side], 0.37 + 0.2 * side)
        return time + max(self._stall * (turns * 0.618 % 1) ** 2 - into, 0)

    def _at(self, time, action, *arguments):
        time = self._thaw(time, 0) if self._stall else time
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def _start_task(self, machine):
        if self._partitions:
            rows = self._partitions.popleft()
            task = Task(rows[0], machine, Gate(self.policy, now=self.now), len(rows))
            self.tasks[task.number] = task
            for row in rows:
                task.gate.add(row)
            self._update(task)

    def _tick(self):
        for task in self.tasks.values():
            if task.is_holding:
                is_busy = self.now - self._busy_at.get(task.number, -1) < 0.05
                reading = json.loads(json.dumps(task.gate.reading(self.now)))
                self._at(self.now + 2 * (not self.is_live), self._report, task, reading, is_busy)
        self.widths.append(sum(task.is_holding for task in self.tasks.values()))
        self._decide()
        self._at(self.now + 0.25, self._tick)

    def _report(self, task, reading, is_busy):
        self.turns.report(task.number, reading, busy=is_busy, now=self.now)

    def _decide(self):
        for order in self.turns.decide(self.now):
            self._at(self.now + 0.001, self._obey, order)

    def _obey(self, order):
        task = self.tasks.get(order.task)
        if not task or (task.is_holding and not self.is_live):
            return
        if isinstance(order, Grant) and task.is_holding == order.is_update:
            task.gate.resume(order.memory, now=self.now, share=order.share)
            task.gate.canary, self.grants = self._canary, self.grants + 1
            task.is_holding, task.has_asked = True, False
        elif not isinstance(order, Grant) and task.is_holding:
            task.is_recalled = True
        self._update(task)

    def _update(self, task):
        gate = task.gate
        while task.is_holding and not task.is_recalled and self._free_at[task.number] <= self.now:
            if not (flight := gate.take(self.now)):
                break
            self._send(task, flight)
        while gate.verdicts:
            row, verdict = gate.verdicts.pop()
            assert row not in self.verdicts
            self.verdicts[row] = verdict
            task.rows_left -= 1
        self._mind_turn(task)
        if not task.rows_left and not gate.in_flight and self.tasks.pop(task.number, None):
            self.summaries.append(gate.summary(self.now))
            self._start_task(task.machine)
        elif task.is_holding and not task.is_recalled and (ready := gate.ready_at()) < math.inf:
            if self._free_at[task.number] > max(ready, self.now):
                self._busy_at[task.number], wake = self.now, self._free_at[task.number]
            else:
                wake = (int(max(ready, self.now) * 1000) + 1) / 1000
                wake += self.jitter * self.rng.random() ** 4
            if wake < task.wake_at - self.jitter:
                task.wake_at = wake
                self._at(wake, self._wake, task)

    def _mind_turn(self, task):
        gate = task.gate
        must_wait = self.policy.max_connections and gate.in_flight
        is_due = gate.due_at() <= self.now + 0.02
        if task.is_holding and not must_wait and (task.is_recalled or not is_due):
            task.is_holding = task.is_recalled = False
            memory = json.loads(json.dumps(gate.remember(self.now), allow_nan=False))
            self.turns.release(task.number, memory, now=self.now)
            self._decide()
        if not is_due and gate.due_at() < task.wake_at:
            task.wake_at = gate.due_at()
            self._at(task.wake_at, self._wake, task)
        if is_due and not task.is_holding and not task.has_asked:
            task.has_asked = True
            address = str(task.machine % self.addresses)
            self.turns.want(task.number, address, now=self.now)
            self._decide()

    def _wake(self, task):
        if task.wake_at <= self.now:
            task.wake_at = math.inf
            self._update(task)

    def _send(self, task, flight):
        host, now = self.host, self.now
        self.sent.append(now)
        self.tries[flight.job] += not flight.is_canary
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        if self.task_rate < math.inf:
            self._free_at[task.number] = now + 1 / self.task_rate
        server = self._servers[task.machine % self.addresses if host.per_address else 0]
        signal, headers_at, body_at, wait, stretch = server.answer(flight.job, self._thaw(now, 1))
        end = self._thaw(max(headers_at, body_at), 1) + host.rtt
        end += self.jitter * self.rng.random() ** 4
        if signal is Signal.SILENT:
            end = now + (BRIEF_TIMEOUT if flight.is_brief else TIMEOUT)
        elif signal is Signal.SUCCESS:
            self.stretches.append(stretch)
        elif signal is host.refusal or signal is Signal.FORBIDDEN:
            self.refused += 1
        self._at(end, self._land, task, flight, signal, headers_at + host.rtt - now, wait)

    def _land(self, task, flight, signal, latency, wait):
        self.in_flight -= 1
        if not flight.is_canary:
            self.last_signal[flight.job] = signal
        if signal is Signal.SUCCESS:
            self.last_success, self._canary = self.now, flight.job
        task.gate.land(
            flight, signal, now=self.now, latency=latency, size=self.host.size, retry_after=wait
        )
        self._update(task)
