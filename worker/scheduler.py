"""One queue for each host behind a heap of ready times, so that a slow host blocks no other."""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from flowdc.format.outcomes import Rejected, Status
from flowdc.parc import Flight, Reading
from flowdc.urls import Origin
from flowdc.worker.job import Job
from flowdc.worker.lane import DEFERRALS, Lane, Right
from flowdc.worker.lanes import Lanes
from flowdc.worker.link import Link
from flowdc.worker.messages import Parked, Release, Want
from flowdc.worker.order import Order, Turn
from flowdc.worker.policy import is_capped
from flowdc.worker.runtime import Runtime

_JOBS_WORTH_A_TURN = 32
_SHORTEST_SLEEP = 0.001
_AWAITING_MANAGER = (Right.ASKED, Right.RECALLED)


class Scheduler:
    """Decides what is sent when. `launch` sends it, and `fail` records a row that failed."""

    def __init__(
        self,
        order: Order,
        urls: Sequence[str | None],
        runtime: Runtime,
        link: Link,
        launch: Callable[[Lane, Flight[Job]], None],
        fail: Callable[[Job, Rejected], None],
    ) -> None:
        self._order, self._link, self._launch, self._fail_row = order, link, launch, fail
        self._client, self._capacity = runtime.client, runtime.capacity
        self._loop = asyncio.get_running_loop()
        self._lanes = Lanes(order, urls, runtime.client, self._fail)
        self._heap: list[tuple[float, int, Lane]] = []
        self._sequence = itertools.count()
        self._holding: dict[Lane, None] = {}
        self._idle: dict[Lane, None] = {}
        self._parked: set[str] = set()
        self._wake = asyncio.Event()
        self._stopped = False
        self._jobs_worth_a_turn = _JOBS_WORTH_A_TURN

    def start(self, rows: Iterable[tuple[str, int]]) -> None:
        count = self._lanes.expect(rows)
        self._jobs_worth_a_turn = min(_JOBS_WORTH_A_TURN, count // 2 + 1)
        for turn in self._order.turns:
            self.on_turn(turn)

    async def run(self) -> None:
        while not self._stopped:
            self._wake.clear()
            next_time = self._pump()
            timer = None
            if next_time < math.inf:
                delay = max(_SHORTEST_SLEEP, next_time - time.monotonic())
                timer = self._loop.call_later(delay, self._wake.set)
            await self._wake.wait()
            if timer:
                timer.cancel()

    def stop(self) -> None:
        """Send nothing more, and let other tasks have the hosts."""
        self._stopped = True
        self._wake.set()
        for lane in self._lanes:
            self.update(lane)

    def close(self) -> None:
        for lane in self._lanes:
            lane.close_idle_pools()

    def redirect(self, job: Job) -> None:
        if lane := self._lanes.add(job):
            self.update(lane)

    def on_robots(self, origin: Origin, result: str | Rejected) -> None:
        if lane := self._lanes.get(origin.host):
            lane.on_robots(origin, result)
            self.update(lane)

    def on_turn(self, turn: Turn) -> None:
        if (lane := self._lanes.get(turn.host)) and lane.take_turn(turn):
            self._holding[lane] = None
            self.update(lane)

    def on_recall(self, host: str) -> None:
        if (lane := self._lanes.get(host)) and lane.right is Right.HOLDING:
            lane.right = Right.RECALLED
            self.update(lane)

    def tick(self) -> None:
        """Lanes that stayed idle give up their connections and turns."""
        idle, self._idle = self._idle, {}
        for lane in idle:
            lane.close_idle_pools()
            if lane.right is Right.HOLDING and self._order.link:
                self._release(lane)
            self._lanes.rest(lane)
        if idle and self._lanes.may_open:
            self._wake.set()

    def readings(self) -> dict[str, Reading]:
        now = time.monotonic()
        return {lane.host: lane.gate.reading(now) for lane in self._holding}

    def summaries(self) -> dict[str, dict[str, Any]]:
        return self._lanes.summaries()

    def update(self, lane: Lane) -> None:
        """Act on whatever has changed in `lane`."""
        gate = lane.gate
        if lane.right is Right.FREE and self._needs_turn(lane):
            lane.right = Right.WITHOUT_TURN
        if lane.may_send:
            lane.ask_for_robots()
        while gate.verdicts:
            job, verdict = gate.verdicts.pop()
            if verdict in DEFERRALS and lane.host not in self._parked:
                self._parked.add(lane.host)
                self._link.send(Parked(lane.host, DEFERRALS[verdict]))
            if failure := lane.failure_of(job, verdict):
                self._fail(job, failure)
        has_work = lane.has_work and not self._stopped
        now = time.monotonic()
        if lane.right is not Right.FREE:
            self._mind_turn(lane, has_work and lane.is_due(now))
        if has_work or gate.in_flight:
            self._idle.pop(lane, None)
        else:
            self._idle[lane] = None
        if has_work and lane.right not in _AWAITING_MANAGER and self._schedule(lane, now):
            self._wake.set()

    def _fail(self, job: Job, failure: Rejected) -> None:
        if not job.robots_of:
            self._fail_row(job, failure)
        elif job.redirects and failure.reason.status == Status.DISALLOWED:
            self.on_robots(job.robots_of, "")  # the objection is to another host than the rows'
        else:
            self.on_robots(job.robots_of, failure)

    def _needs_turn(self, lane: Lane) -> bool:
        is_shared = lane.jobs_seen >= self._jobs_worth_a_turn or is_capped(lane.policy)
        return is_shared and self._order.link is not None

    def _mind_turn(self, lane: Lane, is_due: bool) -> None:
        """A turn is held only while a job is due, so others send while this lane backs off."""
        # Redirects arrive in dribs and drabs, so a lane fed by them keeps its turn until a tick.
        is_through = self._stopped or (lane.has_own_rows and not is_due and self._order.link)
        must_wait = lane.policy.max_connections and lane.gate.in_flight
        if not must_wait and (
            lane.right is Right.RECALLED or (lane.right is Right.HOLDING and is_through)
        ):
            self._release(lane)
        if lane.right is Right.WITHOUT_TURN and is_due:
            lane.right = Right.ASKED
            self._link.send(Want(lane.host))

    def _release(self, lane: Lane) -> None:
        lane.right = Right.WITHOUT_TURN
        del self._holding[lane]
        if lane.policy.max_connections:
            lane.close_idle_pools()
        self._link.send(Release(lane.host, lane.gate.remember(time.monotonic()), lane.notes()))

    def _schedule(self, lane: Lane, now: float) -> bool:
        ready_at = lane.gate.ready_at() if lane.may_send else lane.gate.due_at()
        ready_at = max(ready_at, now)  # lanes that are due take turns
        if ready_at >= (math.inf if lane.scheduled_at is None else lane.scheduled_at):
            return False
        lane.scheduled_at = ready_at
        heapq.heappush(self._heap, (ready_at, next(self._sequence), lane))
        return True

    def _pump(self) -> float:
        """Launch all that may go now. Returns when to look again, unless woken before."""
        heap, short_of_sockets = self._heap, []
        while has_room := self._capacity.has_room():
            now = time.monotonic()
            if heap and heap[0][0] <= now:
                due, _, lane = heapq.heappop(heap)
                if due != lane.scheduled_at:
                    continue
                lane.scheduled_at = None
                if not lane.may_send:
                    self.update(lane)
                    continue
                if not (self._client.has_room() or lane.has_spare_connection):
                    short_of_sockets.append(lane)
                    continue
                if flight := lane.gate.take(now):
                    self._launch(lane, flight)
                if lane.gate.verdicts or lane.gate.due_at() > now:
                    self.update(lane)
                else:
                    self._schedule(lane, now if flight else now + _SHORTEST_SLEEP)
            elif self._lanes.may_open and (has_room := self._client.has_room()):
                if opened := self._lanes.open_next():
                    self.update(opened)
            else:
                break
        next_time = heap[0][0] if heap and self._capacity.has_room() else math.inf
        for lane in short_of_sockets:
            self._schedule(lane, time.monotonic())
        if short_of_sockets or not has_room:
            self._capacity.when_room(self._wake.set)
        self._wake.clear()
        return next_time
