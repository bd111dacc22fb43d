"""Each worker's rate and failures, and why it is idle."""

from collections import defaultdict
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field

from flowdc.manager.monitor.progress import PAUSED, WorkerStatus
from flowdc.manager.monitor.rates import RECENT_WINDOW, Rate
from flowdc.manager.monitor.snapshot import Snapshot, TaskState, WorkerState
from flowdc.protocol.progress import HostBound

_WORKERS_PER_STEP = 100


@dataclass
class _Worker:
    rows: Rate = field(default_factory=lambda: Rate(RECENT_WINDOW))
    bytes: Rate = field(default_factory=lambda: Rate(RECENT_WINDOW))
    failures: int = 0

    def observe(
        self, tasks: list[TaskState], earlier: Mapping[str, TaskState], seconds: float
    ) -> None:
        before = [earlier[task.name] for task in tasks if task.name in earlier]

        def growth(count: str) -> int:
            now, then = (sum(getattr(task, count) for task in some) for some in (tasks, before))
            return max(0, int(now - then))  # a task that starts again counts from nothing

        self.rows.add(growth("done"), seconds)
        self.bytes.add(growth("item_bytes"), seconds)
        self.failures += growth("failed")


class WorkerMonitor:
    def __init__(self) -> None:
        self._workers: dict[str, _Worker] = {}
        self._ended: list[TaskState] = []  # since the last snapshot

    def on_task_ended(self, task: TaskState) -> None:
        self._ended.append(task)

    def observe(
        self, snapshot: Snapshot, earlier: Mapping[str, TaskState], seconds: float, is_paused: bool
    ) -> Generator[None, None, list[WorkerStatus]]:
        states = {state.name: state for state in snapshot.worker_states}
        running, ended = _by_worker(list(snapshot.tasks)), _by_worker(self._ended)
        states = {name: WorkerState(name) for name in running} | states
        self._workers = {name: self._workers.get(name) or _Worker() for name in sorted(states)}
        self._ended = []
        is_one_starting = any(task.worker is None for task in snapshot.tasks)
        statuses = []
        for number, (name, worker) in enumerate(self._workers.items()):
            if not number % _WORKERS_PER_STEP:
                yield
            worker.observe(running[name] + ended[name], earlier, seconds)
            idle = PAUSED if is_paused else states[name].idle_reason
            idle = idle or _why_idle(running[name], snapshot, is_one_starting)
            statuses.append(
                WorkerStatus(
                    name=name,
                    tasks=len(running[name]),
                    rows_per_second=0.0 if idle else worker.rows.per_second,
                    bytes_per_second=0.0 if idle else worker.bytes.per_second,
                    failures=worker.failures,
                    idle=idle,
                    relays_tars=states[name].relays_tars,
                )
            )
        return statuses


def _by_worker(tasks: list[TaskState]) -> defaultdict[str, list[TaskState]]:
    groups = defaultdict(list)
    for task in tasks:
        if task.worker:
            groups[task.worker].append(task)
    return groups


def _why_idle(tasks: list[TaskState], snapshot: Snapshot, is_one_starting: bool) -> str | None:
    if snapshot.is_offline:
        return "the network is down"
    if not tasks:
        if is_one_starting:
            return "its next task is starting"
        if snapshot.waiting:
            return "the partitions left are for hosts that other workers keep at their limit"
        return "too few partitions are left for it to get one"
    if all(task.is_delivering for task in tasks):
        return "it is delivering a shard"
    if any(task.is_cut_off for task in tasks):
        return "it reaches no host"
    hosts = [(name, host) for task in tasks for name, host in task.hosts.items() if host.left]
    if not hosts or any(host.bound not in (None, HostBound.WAIT) for _, host in hosts):
        return None
    if pausing := [name for name, host in hosts if host.bound]:
        return f"{pausing[0]} imposes a pause"
    return f"other workers keep {hosts[0][0]} at its limit"
