"""How many of a scheduler's workers would help, and whether the first one can work at all."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Collection

from flowdc.background import spawn
from flowdc.locations import DISK
from flowdc.manager.engines.batch.pool import Demand, WorkerPool
from flowdc.manager.monitor.progress import Progress
from flowdc.manager.scheduling.connectivity import Connectivity
from flowdc.manager.scheduling.health import WorkerHealth
from flowdc.manager.scheduling.task import RunningTask
from flowdc.manager.sharing.holders import LEAP
from flowdc.manager.stages.pending import Pending
from flowdc.protocol.progress import HostBound
from flowdc.settings.run import DEFAULT_WORKERS

_SHORTEST_PERIOD, _LONGEST_PERIOD = 2.0, 30.0  # between two questions to the scheduler
_FULL_FOR = 15.0  # longer than a trial of more leases, which makes every worker busy
# The other limits hold for all workers together, so further workers would only wait.
_OPEN_BOUNDS = {HostBound.SEARCH, HostBound.REFUSALS, HostBound.QUEUE, HostBound.WORKER}


def workers_that_help(busy: int, ready: int, behind: int, is_full: bool) -> int:
    """`ready` workers could begin at once. `behind` could if their host took more of them.

    Whether a host takes more shows only by trying, so some workers are kept spare for that. When
    it has taken them all, the pool grows as fast as the leases do.
    """
    spares = (LEAP - 1) * busy if is_full else 1 + busy // 4
    return busy + ready + max(0, min(behind, spares))


class WorkerSupply:
    def __init__(
        self,
        pool: WorkerPool,
        pending: Pending,
        health: WorkerHealth,
        connectivity: Connectivity,
        notify: Callable[[str], None],
    ) -> None:
        self._pool, self._pending, self._health = pool, pending, health
        self._connectivity, self._notify = connectivity, notify
        self._patience = 2 * pool.options.worker_timeout  # before a job counts as not needed
        self._adjusting: asyncio.Task[None] | None = None
        self._situation: object = None
        self._changed_at = self._has_spares_at = time.monotonic()
        self._adjusted_at = self._asked_at = -math.inf
        self._wanted: deque[tuple[float, int]] = deque()
        self._idle_since: dict[str, float] = {}  # by worker

    def tick(self, tasks: Collection[RunningTask], progress: Progress | None, slots: int) -> None:
        pool, now = self._pool, time.monotonic()
        faults = {} if pool.is_proven else self._judge_first_worker(tasks)
        self._connectivity.awaits_first_answer = not pool.is_proven
        if now < self._adjusted_at + _SHORTEST_PERIOD or not self._is_free():
            return
        self._adjusted_at = now
        wanted = self._count(tasks, progress, slots, now) if pool.is_proven and progress else 1
        self._wanted.append((now, wanted))
        while self._wanted[0][0] < now - self._patience:
            self._wanted.popleft()
        idle = [w for w, since in self._idle_since.items() if since < now - self._patience]
        demand = Demand(
            workers=wanted,
            most=max(count for _, count in self._wanted),
            idle=[pool.joined[worker] for worker in idle if worker in pool.joined],
            faults=faults,
        )
        self._adjust_if_due(demand, now)

    @property
    def waiting_jobs(self) -> dict[str, int]:
        return self._pool.waiting

    async def close(self) -> None:
        if self._adjusting:
            await asyncio.wait([self._adjusting])

    def _is_free(self) -> bool:
        return self._adjusting is None or self._adjusting.done()

    def _adjust_if_due(self, demand: Demand, now: float) -> None:
        """A scheduler serves many users, so it is asked less and less while nothing changes."""
        pool, loop = self._pool, asyncio.get_running_loop()
        situation = demand, set(pool.joined), dict(pool.waiting)
        if situation != self._situation:
            self._situation, self._changed_at, self._asked_at = situation, now, -math.inf
        if now - self._asked_at >= min((now - self._changed_at) / 4, _LONGEST_PERIOD):
            self._asked_at = now

            def notify(text: str) -> None:
                loop.call_soon_threadsafe(self._notify, text)

            self._adjusting = spawn(asyncio.to_thread(pool.adjust, demand, notify))

    def _judge_first_worker(self, tasks: Collection[RunningTask]) -> dict[str, str]:
        """Its job has already tried the ports and the scratch disk. Returns the faults, by job."""
        faults = {}
        for worker, job in self._pool.joined.items():
            begun = [task for task in tasks if task.worker == worker and task.has_begun]
            if self._connectivity.has_answers(worker) or any(map(self._needs_no_web, begun)):
                self._pool.is_proven = True
            elif (cause := self._connectivity.why_unanswered(worker)) is not None:
                faults[job] = (
                    f"it reaches none of the manifest's hosts ({cause}). If the nodes reach the "
                    "web through a proxy, export https_proxy and http_proxy in a --worker-setup "
                    "file. If the hosts are down, run again later"
                )
            elif cause := self._health.idle_reason(worker):
                faults[job] = f"{cause}. Mend that, or --batch-options"
        return faults

    def _needs_no_web(self, task: RunningTask) -> bool:
        has_read_files = task.partition.main_host == DISK.host and task.progress is not None
        return self._pending.are_copies or has_read_files

    def _count(
        self, tasks: Collection[RunningTask], progress: Progress, slots: int, now: float
    ) -> int:
        joined = self._pool.joined
        busy = {w.name for w in progress.worker_details if not w.idle and w.name in joined}
        self._idle_since = {w: self._idle_since.get(w, now) for w in joined if w not in busy}
        if len(self._idle_since) > len(busy) // 8:
            self._has_spares_at = now
        ready, behind = self._count_partitions(tasks, progress, now)
        slots_each = max(1, slots // max(1, len(joined)))
        is_full = now - self._has_spares_at > _FULL_FOR
        wanted = workers_that_help(len(busy), math.ceil(ready / slots_each), behind, is_full)
        most = 1 if progress.paused else self._pool.options.workers or DEFAULT_WORKERS
        return max(1, min(wanted, most))

    def _count_partitions(
        self, tasks: Collection[RunningTask], progress: Progress, now: float
    ) -> tuple[int, int]:
        """Those that could begin at once, and those that wait for a host which may take more."""
        stalled = Counter(
            task.partition.main_host
            for task in tasks
            if task.has_begun and self._idle_since.get(task.worker or "", now) < now - _FULL_FOR
        )
        queued = self._pending.count_by_host()
        # Partitions of many hosts can all run at once, unless they wait for each other's leases.
        ready = 0 if stalled[None] else queued.pop(None, 0)
        ready += sum(task.worker is None for task in tasks)
        untouched = len(queued.keys() - {task.partition.main_host for task in tasks})
        # A host whose bound is not known yet may turn out to have such a limit.
        fixed = (host.name for host in progress.hosts if host.bound not in _OPEN_BOUNDS)
        behind = stalled.total() + sum(queued.values()) - untouched
        return ready + untouched, behind - sum(stalled[h] + queued.get(h, 0) for h in fixed)
