"""This machine's cores: one process for each, and in each as many partitions as only wait."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Mapping
from pathlib import Path

from flowdc.background import spawn
from flowdc.manager.engines import Assignment, Endpoint, Events
from flowdc.manager.engines.fork_server import WorkerProcess
from flowdc.manager.monitor.run_log import RunLogger
from flowdc.protocol.task_spec import CRASHED, RunTask
from flowdc.resources import usable_cores
from flowdc.settings import Settings

_LOG_TAIL = 100_000
_EXIT_PATIENCE = 2.0

log = RunLogger(__name__)


class _Process:
    def __init__(self, log_file: Path, events: Events, is_private: bool) -> None:
        self.is_private = is_private
        self.is_open = True
        self.tasks: dict[str, Assignment] = {}
        self.python = WorkerProcess(log_file)
        self._log, self._events = log_file, events
        self.life = spawn(self._live())

    def submit(self, assignment: Assignment) -> None:
        self.tasks[assignment.spec.task] = assignment
        self.python.send(
            RunTask(assignment.spec, assignment.partition, assignment.folder, self._log)
        )

    async def _live(self) -> None:
        try:
            log.info("worker process %d started", pid := await self.python.start())
            async for ended in self.python.messages():
                self._end(ended.task, ended.exit_status)
                if self.is_private:
                    break
            self.is_open = False
            status = await self.python.close(_EXIT_PATIENCE)
        finally:
            await self.python.close()  # journals keep what its tasks have fetched
        log.info("worker process %d ended with status %s", pid, status)
        for task in list(self.tasks):
            self._end(task, status or CRASHED)

    def _end(self, task: str, exit_status: int) -> None:
        assignment = self.tasks.pop(task)
        if exit_status:
            with contextlib.suppress(OSError), self._log.open("rb") as shared:
                shared.seek(max(0, shared.seek(0, os.SEEK_END) - _LOG_TAIL))
                assignment.log.write_bytes(shared.read())
        self._events.on_ended(task, exit_status)


class LocalEngine:
    """Its one worker is this machine, because the processes share a Python and a network."""

    def __init__(self, settings: Settings, logs: Path) -> None:
        self._name = socket.gethostname()
        self.workers: Mapping[str, str | None] = {self._name: None}
        self.is_cluster, self.machines = False, 1
        self.slots = settings.processes or usable_cores()
        self.takes_coreless_tasks = True
        self.task_disk: int | None = None
        self._log = logs / "workers.log"
        self._processes: list[_Process] = []

    async def start(self, events: Events) -> Endpoint:
        self._events = events
        return Endpoint(socket.create_server(("127.0.0.1", 0)), "127.0.0.1")

    def submit(self, assignment: Assignment) -> None:
        self._processes = [process for process in self._processes if not process.life.done()]
        shared = [p for p in self._processes if p.is_open and not p.is_private]
        process = min(shared, key=lambda process: len(process.tasks), default=None)
        # A partition that may crash its process again takes no other with it.
        if assignment.is_suspect or not process or (process.tasks and len(shared) < self.slots):
            process = _Process(self._log, self._events, is_private=assignment.is_suspect)
            self._processes.append(process)
        process.submit(assignment)
        self._events.on_placed(assignment.spec.task, self._name)

    def cancel(self, task: str) -> None:
        for process in self._processes:
            if task in process.tasks:
                process.python.kill()

    def set_aside(self, worker: str, seconds: float) -> None:
        """There is no other to prefer, and nothing is submitted while all are set aside."""

    async def close(self) -> None:
        for process in self._processes:
            process.life.cancel()
        await asyncio.gather(*(p.life for p in self._processes), return_exceptions=True)
