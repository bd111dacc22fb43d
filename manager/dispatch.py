"""The run: hand out partitions just in time, collect what comes back, and decide when to stop."""

import asyncio
import contextlib
import functools
import itertools
import secrets
import shutil
import signal
import time
from collections import Counter
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from flowdc.errors import FlowdcError
from flowdc.files import is_disk_full
from flowdc.format.summary import Summary
from flowdc.manager.backlog import Backlog, Part
from flowdc.manager.crew import Crew, RunningTask
from flowdc.manager.engines import Assignment, Engine
from flowdc.manager.link import ProgressFile
from flowdc.manager.output import Output
from flowdc.manager.progress import Display, Snapshot
from flowdc.manager.shelf import BrokenShard, Shelf
from flowdc.manager.uploads import Uploads
from flowdc.settings import Settings
from flowdc.worker.order import Ending, Order
from flowdc.worker.policy import is_capped, policy_for
from flowdc.worker.shard.folder import WorkFolder

MOST_CRASHES = 3

_TICK = 0.25
_STOP_PATIENCE = 4.0
_UNLINKED_FOR = 600.0
_IDLE_BELOW = 0.7  # of a core
_LIGHT_TASK_CPU = 0.15  # assumed until it reports
_MOST_TASKS_A_SLOT = 24
_MOST_ROWS_A_SLOT = 150_000
_DISK_MARGIN = 0.85  # the ledger, the journal and the sidecars of items under way need the rest
_EVICTIONS = {Ending.EVICTED} | {
    status for n in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP) for status in (-n, 128 + n)
}


class Dispatcher:
    def __init__(
        self,
        output: Output,
        settings: Settings,
        shelf: Shelf,
        engine: Engine,
        uploads: Uploads,
        display: Display,
    ) -> None:
        self.problems: list[str] = []
        self.notify = display.notify
        self._output, self._settings, self._shelf = output, settings, shelf
        self._engine, self._uploads, self._display = engine, uploads, display
        self._backlog = Backlog(output, shelf, settings)
        self._certificates = _certificates(settings.ca_file)
        self._run_name, self._numbers = secrets.token_hex(4), itertools.count()
        self._disk_thread = ThreadPoolExecutor(1, "shelf")
        self._collecting: set[asyncio.Task[None]] = set()
        self._stop_at: float | None = None
        self._error: Exception | None = None
        self._unlinked_until = 0.0

    def request_stop(self) -> None:
        """Safe in a signal handler, and from any thread."""
        self._stop_at = self._stop_at or time.monotonic() + _STOP_PATIENCE

    async def run(self) -> None:
        if not self._backlog:
            return
        async with contextlib.AsyncExitStack() as closing:
            closing.callback(self._disk_thread.shutdown)
            closing.push_async_callback(self._engine.close)
            endpoint, work = await self._engine.start(self), self._output.state.work
            crew = self._crew = Crew(
                endpoint, self._settings, self._shelf, work, self.notify, self.on_broken
            )
            await crew.link.start()
            closing.callback(crew.link.close)
            await self._loop()
            if self._collecting:
                await asyncio.wait(self._collecting)
        if self._error:
            raise self._error

    def on_ended(self, name: str, exit_status: int) -> None:
        task = self._crew.tasks[name]
        self._crew.end(task)
        self._crew.changed.set()
        collecting = asyncio.create_task(self._guarded(self._collect(task, exit_status)))
        self._collecting.add(collecting)
        collecting.add_done_callback(self._collecting.discard)

    def on_broken(self, error: Exception) -> None:
        if is_disk_full(error):
            self._give_up(f"The disk of {self._output.folder} is full. Make room, then run again.")
        elif isinstance(error, FlowdcError):
            self._give_up(str(error))
        else:
            self._error = self._error or error
            self.request_stop()

    def _give_up(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
        self.request_stop()

    async def _loop(self) -> None:
        crew = self._crew
        while self._backlog or crew.tasks:
            crew.changed.clear()
            crew.tick()
            if self._uploads.is_hopeless:
                self.request_stop()
            if self._stop_at is None:
                await self._fill()
                if not self._backlog:
                    crew.move_a_waiting_task(self._engine.machines)
            elif not crew.is_stopping:
                crew.stop()
            elif time.monotonic() > self._stop_at or not any(
                task.address and not task.progress_file for task in crew.tasks.values()
            ):
                break
            self._show()
            if self._backlog or crew.tasks:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(crew.changed.wait(), _TICK)

    def _show(self) -> None:
        reasons, item_bytes = self._crew.live_counts()
        reasons.update(self._backlog.reasons)
        item_bytes += self._backlog.item_bytes
        rows, workers = self._output.info.rows, self._engine.workers
        self._display.update(Snapshot(rows, +reasons, item_bytes, workers))

    async def _fill(self) -> None:
        """Give each core a task, and add light ones while the tasks there are only wait."""
        engine = self._engine
        postponed: list[Part] = []
        tasks = [task for task in self._crew.tasks.values() if not task.has_ended]
        active = Counter(task.part.main_host for task in tasks if task.is_fetching)
        cored = sum(not task.is_light for task in tasks)
        while self._backlog and self._stop_at is None:
            is_light = cored >= engine.slots
            if is_light and not self._has_idle_time(tasks):
                break
            part = self._backlog.take(active, functools.partial(self._admits, active, is_light))
            if part is None:
                break
            if task := await self._submit(part, is_light, postponed):
                tasks.append(task)
                active[part.main_host] += 1
                cored += not is_light
            elif postponed:
                break
        for part in postponed:
            self._backlog.put_back(part)

    def _has_idle_time(self, tasks: list[RunningTask]) -> bool:
        slots = self._engine.slots
        return (
            self._engine.takes_light_tasks
            and len(tasks) < _MOST_TASKS_A_SLOT * slots
            and sum(task.part.rows_left for task in tasks) < _MOST_ROWS_A_SLOT * slots
            and sum(map(_cpu, tasks)) < _IDLE_BELOW * slots
        )

    def _admits(self, active: Counter[str | None], is_light: bool, part: Part) -> bool:
        """Beyond a host's turns, some tasks wait warm: to take over, or to try a wider front."""
        if (host := part.main_host) is None:
            return True
        if time.monotonic() < self._unlinked_until:
            return self._crew.hosts.has_free_turn(host)
        width = self._crew.hosts.width(host)
        return active[host] < width + (1 if is_light else max(self._engine.machines, 3 * width))

    async def _submit(
        self, part: Part, is_light: bool, postponed: list[Part]
    ) -> RunningTask | None:
        crew, state, info = self._crew, self._output.state, self._output.info
        is_linked = time.monotonic() >= self._unlinked_until
        positions = await asyncio.to_thread(self._backlog.positions, part)
        hosts: set[str | None] = set()
        if crew.hosts.parked or not is_linked:
            hosts = await asyncio.to_thread(self._backlog.hosts, part, positions)
            if hosts <= crew.hosts.parked.keys():
                return None  # held back until a later run
        shared = [] if is_linked else [h for h in hosts if h and self._is_shared(h, part)]
        if not all(map(crew.hosts.has_free_turn, shared)):
            postponed.append(part)
            return None
        number = next(self._numbers)
        name = f"{part.index:05}-{self._run_name}-{number}"
        progress = None if is_linked else state.logs / f"{name}.jsonl"
        task = RunningTask(
            name, number, part, is_light, ProgressFile(progress) if progress else None
        )
        crew.add(task)
        for host in shared:
            crew.hosts.want(number, host, address=name)
        partition, disk = self._output.partition_path(part.index), self._engine.task_disk
        order = Order(
            task=name,
            partition=part.index,
            generation=self._shelf.next_generation(part.index),
            positions=positions,
            kind=info.kind,
            columns=info.columns,
            settings=self._settings,
            certificates=self._certificates,
            parked={host: why for host, why in crew.hosts.parked.items() if host in hosts},
            disk=disk and max(1, int(_DISK_MARGIN * disk) - 2 * partition.stat().st_size),
            link=crew.link.address if is_linked else None,
            turns=task.turns,
        )
        folder, log, is_suspect = state.work / name, self._log(task), part.crashes > 0
        self._engine.submit(
            Assignment(order, partition, folder, log, progress, is_light, is_suspect)
        )
        return task

    def _is_shared(self, host: str, part: Part) -> bool:
        return host == part.main_host or is_capped(policy_for(host, self._settings))

    def _log(self, task: RunningTask) -> Path:
        return self._output.state.logs / f"{task.name}.log"

    async def _collect(self, task: RunningTask, exit_status: int) -> None:
        part, fault = task.part, self._judge(exit_status)
        try:
            loop = asyncio.get_running_loop()
            if summary := await loop.run_in_executor(self._disk_thread, self._shelve, task):
                self._backlog.count(part, summary)
                self._uploads.add(summary.stem)
            elif task.sealed and exit_status == Ending.DONE:
                fault = "its output did not arrive"
        except BrokenShard as error:
            fault = str(error)
        finally:
            self._crew.remove(task)
            self._crew.changed.set()
        log = self._log(task)
        if not fault and log.exists() and not log.stat().st_size:
            log.unlink()
        part.crashes += bool(fault)
        if part.crashes < MOST_CRASHES or not part.rows_left:
            self._backlog.put_back(part)
        else:
            problem = f"Partition {part.index} failed {MOST_CRASHES} times: {fault}. See {log}"
            self.problems.append(problem)
            self.notify(problem)

    def _judge(self, exit_status: int) -> str | None:
        """Act on how a task ended. Returns what went wrong, if that costs the partition a try."""
        if exit_status == Ending.DISK_FULL:
            whose = "A worker's disk" if self._engine.task_disk else "The disk"
            self._give_up(f"{whose} is full. Make room, then run the same command again.")
        elif exit_status == Ending.ITEM_EXCEEDS_DISK:
            self._give_up("A task's disk is full with a single item. Raise --task-disk.")
        elif exit_status == Ending.UNLINKED and self._engine.task_disk:
            if not self._unlinked_until:
                self.notify(
                    f"A task cannot reach port {self._crew.link.address.port} of this machine. "
                    "The run goes on, but shares hosts more cautiously and shows progress late."
                )
            self._unlinked_until = time.monotonic() + _UNLINKED_FOR
        elif exit_status != Ending.DONE and exit_status not in _EVICTIONS:
            return f"signal {-exit_status}" if exit_status < 0 else f"exit status {exit_status}"
        return None

    def _shelve(self, task: RunningTask) -> Summary | None:
        work = self._output.state.work
        if task.progress_file:
            task.progress_file.path.unlink(missing_ok=True)
        folders = [WorkFolder(work / task.name)]
        if folders[0].forwarding_note.exists():
            folders.insert(0, WorkFolder(work / Path(folders[0].forwarding_note.read_text()).name))
        summaries = [self._shelf.collect(folder) for folder in folders]
        for earlier_execution in work.glob(f"{task.name}.*"):
            shutil.rmtree(earlier_execution, ignore_errors=True)
        return summaries[0]

    async def _guarded(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception as error:
            self.on_broken(error)


def _cpu(task: RunningTask) -> float:
    if task.progress:
        return task.progress.cpu
    return _LIGHT_TASK_CPU if task.is_light else 1.0


def _certificates(ca_file: str | None) -> str | None:
    # Bundles carry comments in any alphabet, and `ssl` takes ASCII only.
    return Path(ca_file).read_text("ascii", errors="ignore") if ca_file else None
