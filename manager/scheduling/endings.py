"""After a task: keep what it fetched, decide whose fault a failure was, and queue the rest."""

import asyncio
import contextlib
import os
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from flowdc.format.summary import Summary
from flowdc.manager.dataset.salvage import BrokenShard, file_size
from flowdc.manager.engines import Engine
from flowdc.manager.monitor.run_log import RunLogger
from flowdc.manager.scheduling.health import WorkerHealth
from flowdc.manager.scheduling.task import RunningTask
from flowdc.manager.stages.pending import Pending, PendingPartition
from flowdc.protocol.task_spec import TaskExit
from flowdc.protocol.work_folder import WorkFolder
from flowdc.text import printable

MAX_CRASHES = 3  # in a row, of one partition

_EVICTIONS = {TaskExit.EVICTED} | {
    status for n in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP) for status in (-n, 128 + n)
}
_LONGEST_QUOTE = 200

log = RunLogger(__name__)


class Run(Protocol):
    def on_shard(self, summary: Summary) -> None: ...

    def on_no_channel(self, task: RunningTask) -> None: ...

    def on_partition_lost(self, problem: str) -> None: ...

    def give_up(self, problem: str) -> None: ...


class TaskEndings:
    def __init__(
        self,
        work: Path,
        pending: Pending,
        engine: Engine,
        health: WorkerHealth,
        run: Run,
    ) -> None:
        self._work, self._pending = work, pending
        self._engine, self._health, self._run = engine, health, run
        self._disk_thread = ThreadPoolExecutor(1, "commit")
        self._crashes: Counter[PendingPartition] = Counter()

    async def conclude(self, task: RunningTask) -> None:
        partition = task.partition
        log.info("task %s: ended with status %s", task.name, task.exit_status)
        fault, is_blamed_on_worker = self._fault_of(task), False
        if fault and task.worker:  # at once, before the worker is given another task
            is_blamed_on_worker = self._blames_worker(task, task.worker, fault)
        loop, summary = asyncio.get_running_loop(), None
        try:
            summary = await loop.run_in_executor(self._disk_thread, self._commit, task)
        except BrokenShard as error:
            fault = fault or str(error)
        if summary:
            log.info("task %s: %d rows in shard %s", task.name, summary.count, summary.stem)
            self._pending.count(partition, summary)
            self._run.on_shard(summary)
            partition.is_suspect = False
            del self._crashes[partition]
            if fault:  # it hit a task that made progress, so the partitions are not to blame
                self._crashes.clear()
            if task.worker and not (fault or task.was_stopped or task.is_evicted):
                self._health.on_success(task.worker)
        elif task.exit_status == TaskExit.DONE and not (task.was_stopped or task.is_evicted):
            fault = fault or ("its output did not arrive" if task.sealed else "it fetched no row")
        if fault:
            log.info("task %s: %s", task.name, fault)
            if not is_blamed_on_worker:
                partition.is_suspect = True
                self._crashes[partition] += 1
        elif task.log.exists() and not task.log.stat().st_size:
            task.log.unlink()
        if self._is_walled(task):
            self._run.on_no_channel(task)
        if self._crashes[partition] < MAX_CRASHES or not partition.rows_left:
            self._pending.put_back(partition)
        else:
            self._run.on_partition_lost(
                f"Partition {partition.index} failed {MAX_CRASHES} times: {fault}. See {task.log}"
            )

    def discard(self, name: str) -> None:
        """What the engine brought back of a task that had handed its shard over."""
        self._disk_thread.submit(shutil.rmtree, self._work / name, ignore_errors=True)

    def close(self) -> None:
        self._disk_thread.shutdown()

    def _is_walled(self, task: RunningTask) -> bool:
        """Whether a firewall kept the task from the control server."""
        return task.exit_status == TaskExit.NO_CHANNEL and self._engine.is_cluster

    def _fault_of(self, task: RunningTask) -> str | None:
        status = task.exit_status
        if status == TaskExit.DISK_FULL:
            return "its disk is full"
        if status == TaskExit.OUT_OF_ROOM:
            return "a task's disk is full. Raise --task-disk"
        if status is None or status in (TaskExit.DONE, *_EVICTIONS) or self._is_walled(task):
            return None
        if task.has_hung:
            return "it was silent for longer than --worker-timeout"
        if task.is_evicted or task.was_stopped:
            return None
        ending = f"signal {-status}" if status < 0 else f"exit status {status}"
        return f"{ending}, {quote}" if (quote := _last_line(task.log)) else ending

    def _blames_worker(self, task: RunningTask, worker: str, fault: str) -> bool:
        health = self._health
        if task.exit_status == TaskExit.DISK_FULL:
            # Local workers write to the manager's disk, so that all of them will find it full.
            if health.others_work(worker):
                health.set_aside(worker, fault)
            else:
                whose = "A worker's disk" if self._engine.is_cluster else "The disk"
                self._run.give_up(f"{whose} is full. Make room, then run the same command again.")
        elif not task.has_begun:  # it had not looked at its partition yet
            health.set_aside(worker, f"its Python cannot start a task ({fault})", cannot_start=True)
        elif health.is_to_blame_for_crash(worker):
            health.set_aside(worker, f"tasks keep crashing there ({fault})")
        else:
            return False
        return True

    def _commit(self, task: RunningTask) -> Summary | None:
        """A task writes to one of these folders, but an evicted one may leave its shard in two."""
        paths = list(self._work.glob(f"{task.name}.*"))
        if task.exit_status is not None:  # or else the engine may still be writing there
            paths.append(self._work / task.name)
        folders = sorted(map(WorkFolder, paths), key=_fullness, reverse=True)
        try:
            return self._pending.collect(folders[0]) if folders else None
        finally:
            for folder in folders[1:]:
                shutil.rmtree(folder.path, ignore_errors=True)


def _fullness(folder: WorkFolder) -> tuple[int, int]:
    """An uploaded shard ranks first. Of the others the largest does, and then the sealed one."""
    if folder.summary.exists() and folder.uploaded_mark.exists():
        return 1, 0
    return 0, sum(map(file_size, (folder.tar, folder.journal, folder.values, folder.summary)))


def _last_line(path: Path) -> str:
    with contextlib.suppress(OSError, IndexError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
        line = file.read().decode(errors="replace").strip().splitlines()[-1]
        return printable(line[:_LONGEST_QUOTE])
    return ""
