"""Workers that ruin tasks: each is named, set aside, and tried again after longer and longer."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from flowdc.manager.engines import Engine
from flowdc.manager.monitor.run_log import RunLogger
from flowdc.text import format_duration

FIRST_REST, LONGEST_REST = 10.0, 640.0  # each is four times the one before
LOCAL_REST = 1.0  # this machine has no rival to make way for

_MAX_FAILED_STARTS = 3  # in a row
_CRASHES_TO_SUSPECT = 2  # in a row
_MAX_NAMED = 10

log = RunLogger(__name__)


@dataclass
class _Fault:
    cause: str  # a clause, such as "its disk is full"
    since: float  # when its present series of failed starts began
    times: int = 0
    until: float = 0.0
    failed_starts: int = 0


class WorkerHealth:
    def __init__(self, engine: Engine, notify: Callable[[str], None]) -> None:
        self._engine, self._notify = engine, notify
        self._faults: dict[str, _Fault] = {}
        self._crashes: Counter[str] = Counter()

    @property
    def usable(self) -> list[str]:
        """The connected workers that could take a task now."""
        return [worker for worker in self._engine.workers if not self.idle_reason(worker)]

    @property
    def are_all_set_aside(self) -> bool:
        return bool(self._faults) and all(map(self.is_set_aside, self._engine.workers or [""]))

    def is_set_aside(self, worker: str) -> bool:
        return worker in self._faults and time.monotonic() < self._faults[worker].until

    def idle_reason(self, worker: str) -> str | None:
        if not self.is_set_aside(worker):
            return self._engine.workers.get(worker)
        fault = self._faults[worker]
        return f"set aside for {format_duration(fault.until - time.monotonic())}: {fault.cause}"

    def others_work(self, worker: str) -> bool:
        return any(
            other != worker and other not in self._faults and not self._crashes[other]
            for other in self.usable
        )

    def set_aside(self, worker: str, cause: str, *, cannot_start: bool = False) -> None:
        """The tasks that fail together on one worker count as one failure."""
        now = time.monotonic()
        if self.is_set_aside(worker):
            return
        fault = self._faults.setdefault(worker, _Fault(cause, now))
        is_cluster = self._engine.is_cluster
        rest = (
            min(FIRST_REST * 4 ** min(fault.times, 8), LONGEST_REST) if is_cluster else LOCAL_REST
        )
        if not fault.failed_starts:
            fault.since = now
        fault.cause, fault.until = cause, now + rest
        fault.failed_starts += cannot_start
        fault.times += 1
        self._engine.set_aside(worker, rest)
        if fault.times == 1 and is_cluster:
            self._notify(
                f"Worker {worker} is set aside: {cause}. Its rows go back unspent, and it is "
                "tried again later."
            )
        else:
            log.info("worker %s is set aside for %.0f s: %s", worker, rest, cause)

    def on_begun(self, worker: str) -> None:
        if worker in self._faults:
            self._faults[worker].failed_starts = 0

    def on_success(self, worker: str) -> None:
        del self._crashes[worker]
        if worker in self._faults and not self.is_set_aside(worker):
            del self._faults[worker]
            if self._engine.is_cluster:
                self._notify(f"Worker {worker} works again.")

    def is_to_blame_for_crash(self, worker: str) -> bool:
        """Counts the crash. It is the worker's if tasks keep crashing there, and not elsewhere."""
        self._crashes[worker] += 1
        return self._crashes[worker] >= _CRASHES_TO_SUSPECT and self.others_work(worker)

    def hopeless(self, max_wait: float) -> str | None:
        """The problem, once no worker can start a task and a better one is no longer expected."""
        faults = [self._faults.get(worker) for worker in self._engine.workers]
        failing = [fault for fault in faults if fault and fault.failed_starts]
        if not faults or len(failing) < len(faults):
            return None
        latest = max(failing, key=lambda fault: fault.since)
        if self._engine.is_cluster:
            is_hopeless = latest.failed_starts > 1 and time.monotonic() > latest.since + max_wait
        else:
            is_hopeless = latest.failed_starts >= _MAX_FAILED_STARTS
        if not is_hopeless:
            return None
        return f"No worker can run a task: {latest.cause}. Mend that, then run again."

    def advice(self) -> list[str]:
        """For the end of the run: the workers that never recovered."""
        named = [
            f"Worker {worker} was set aside {fault.times} time(s): {fault.cause}. "
            "Mend it, or leave it out of the next run."
            for worker, fault in self._faults.items()
            if self._engine.is_cluster
        ]
        others = len(named) - _MAX_NAMED
        return named[:_MAX_NAMED] + [f"So were {others} more: see manager.log."] * (others > 0)
