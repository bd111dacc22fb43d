"""Turns the dispatcher's snapshots into rates, the time left, and the reasons for both."""

import math
from collections import Counter, deque
from collections.abc import Generator

from flowdc.manager.monitor import bounds
from flowdc.manager.monitor.hosts import SETTLED_AFTER, HostMonitor, time_needed
from flowdc.manager.monitor.progress import HostStatus, Progress
from flowdc.manager.monitor.rates import RECENT_WINDOW, STEADY_WINDOW, Rate
from flowdc.manager.monitor.snapshot import Snapshot, TaskState
from flowdc.manager.monitor.waiting_rows import WaitingRows
from flowdc.manager.monitor.workers import WorkerMonitor
from flowdc.protocol.progress import HostBound
from flowdc.protocol.steering import Steering
from flowdc.settings import Settings

_HOSTS_LISTED = 10
_BOUND_WINDOW = 4.0  # the bound shown is the most frequent one of this many seconds
_BRIEF_DELIVERY = 3.0  # seconds; every task ends by delivering its shard
_DECISIVE_SHARE = 0.5  # a host that needs this much of the run's time left bounds the run


class Monitor:
    def __init__(
        self, settings: Settings, waiting_rows: WaitingRows, are_copies: bool = False
    ) -> None:
        self._settings, self._waiting_rows, self._are_copies = settings, waiting_rows, are_copies
        self._observed_at: float | None = None
        self._tasks: dict[str, TaskState] = {}  # those that had begun, as they last stood
        self._done = self._bytes = 0
        self._fetched_at = math.inf  # when at most half of the tasks were last delivering
        self._workers = WorkerMonitor()
        self.steer(Steering.of(settings))

    def steer(self, steering: Steering) -> None:
        """What was measured under the old limits predicts nothing, so measuring starts afresh."""
        self._settings, self._is_paused = steering.applied_to(self._settings), steering.paused
        self._row_rate, self._byte_rate = Rate(RECENT_WINDOW), Rate(RECENT_WINDOW)
        self._steady_rate = Rate(STEADY_WINDOW)
        self._hosts = HostMonitor(self._waiting_rows, self._settings, self._is_paused)
        self._recent_bounds: deque[tuple[float, bounds.Bound]] = deque()

    def on_task_ended(self, task: TaskState) -> None:
        self._workers.on_task_ended(task)

    def observe(self, snapshot: Snapshot, now: float) -> Generator[None, None, Progress]:
        """Yields between its steps, so that the caller can do other work meanwhile."""
        done, seconds = snapshot.reasons.total(), 0.0
        if self._observed_at is not None and not self._is_paused:
            seconds = now - self._observed_at
            self._row_rate.add(done - self._done, seconds)
            self._byte_rate.add(snapshot.item_bytes - self._bytes, seconds)
            if self._tasks:  # the wait for the first worker says nothing of the speed
                self._steady_rate.add(done - self._done, seconds)
        hosts: list[HostStatus] = []
        if not self._are_copies:
            hosts = yield from self._hosts.observe(snapshot, self._tasks, seconds)
        yield
        workers = yield from self._workers.observe(snapshot, self._tasks, seconds, self._is_paused)
        yield
        self._observed_at, self._done, self._bytes = now, done, snapshot.item_bytes
        self._tasks = {task.name: task for task in snapshot.tasks if task.progress}
        seconds_left = self._seconds_left(snapshot.rows - done, hosts)
        bound = self._bound(snapshot, hosts, seconds_left, now)
        return Progress(
            rows=snapshot.rows,
            done=done,
            reasons={str(reason): count for reason, count in snapshot.reasons.items()},
            bytes=snapshot.item_bytes,
            rows_per_second=self._row_rate.per_second,
            bytes_per_second=self._byte_rate.per_second,
            seconds_left=seconds_left,
            workers=snapshot.workers,
            paused=self._is_paused,
            bound=bound.name,
            explanation=bound.sentence,
            hosts=hosts[:_HOSTS_LISTED],
            worker_details=workers,
            waiting_jobs=dict(snapshot.waiting_jobs),
        )

    def close(self) -> None:
        self._waiting_rows.close()

    def _seconds_left(self, rows_left: int, hosts: list[HostStatus]) -> float | None:
        if not (rate := self._steady_rate.per_second):
            return None
        # A host that only our side holds back gets faster as the other hosts finish.
        is_ours = any(bound in bounds.OURS for _, bound in self._recent_bounds)
        held_back = bounds.UNLIMITED if is_ours else (HostBound.WORKER,)
        limiting = (host for host in hosts if host.bound not in held_back)
        seconds = max([rows_left / rate, *(host.seconds_left or 0.0 for host in limiting)])
        # At first a slow host may be only starting. No figure is better than one that will jump.
        is_in_doubt = self._steady_rate.age < SETTLED_AFTER and any(
            host.bound
            and not host.seconds_left
            and host.rows_left > 2 * seconds * host.rows_per_second
            for host in hosts
        )
        return None if is_in_doubt else seconds

    def _bound(
        self, snapshot: Snapshot, hosts: list[HostStatus], seconds_left: float | None, now: float
    ) -> bounds.Bound:
        if self._is_paused:
            return bounds.PAUSED
        if snapshot.tasks and all(task.is_audit for task in snapshot.tasks):
            return bounds.AUDITING
        long_enough = _DECISIVE_SHARE * (seconds_left or math.inf)
        decisive = next((h for h in hosts if h.bound and time_needed(h) >= long_enough), None)
        delivering = sum(task.is_delivering for task in self._tasks.values())
        is_fetching = 2 * delivering <= len(self._tasks)
        self._fetched_at = now if is_fetching else min(now, self._fetched_at)
        is_delivery_slow = now - self._fetched_at > _BRIEF_DELIVERY
        bound = bounds.find_bound(snapshot, hosts, decisive, self._settings, is_delivery_slow)
        if self._are_copies and self._tasks and bound is bounds.STARTING:
            return bounds.COPYING
        recent = self._recent_bounds
        if bound is not bounds.STARTING:  # as also between one task and the next
            recent.appendleft((now, bound))
            while now - recent[-1][0] > _BOUND_WINDOW:
                recent.pop()
        return Counter(bound for _, bound in recent).most_common(1)[0][0] if recent else bound
