"""The run: keep tasks going, collect what comes back, and decide when to stop."""

import asyncio
import contextlib
import shutil
import signal
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from flowdc.errors import FlowdcError
from flowdc.files import is_disk_full
from flowdc.format.summary import Summary
from flowdc.manager.backlog import Backlog
from flowdc.manager.crew import Crew, RunningTask
from flowdc.manager.engines import Engine
from flowdc.manager.output import Output
from flowdc.manager.progress import Display, Snapshot
from flowdc.manager.shelf import BrokenShard, Shelf
from flowdc.manager.staffing import Staffing
from flowdc.manager.uploads import Uploads
from flowdc.settings import Settings
from flowdc.worker.order import Ending
from flowdc.worker.shard.folder import WorkFolder

MOST_CRASHES = 3

_TICK = 0.25
_STOP_PATIENCE = 4.0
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
        self._disk_thread = ThreadPoolExecutor(1, "shelf")
        self._collecting: set[asyncio.Task[None]] = set()
        self._stop_at: float | None = None
        self._error: Exception | None = None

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
            self._staffing = Staffing(
                self._output, self._settings, self._backlog, crew, self._engine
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
                await self._staffing.fill()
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
        log = task.log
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
            if self._staffing.uses_links:
                self.notify(
                    f"A task cannot reach port {self._crew.link.address.port} of this machine. "
                    "The run goes on, but shares hosts more cautiously and shows progress late."
                )
            self._staffing.do_without_links()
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
