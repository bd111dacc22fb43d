"""This machine's cores: one process for each, and in each as many partitions as only wait."""

import asyncio
import contextlib
import socket
from pathlib import Path

import orjson

from flowdc.manager.engines import Assignment, Events
from flowdc.manager.engines.processes import start_python, usable_cores
from flowdc.manager.link import Endpoint
from flowdc.settings import Settings
from flowdc.worker.order import CRASHED


class _Process:
    def __init__(self, log: Path, events: Events, is_private: bool) -> None:
        self.is_private = is_private
        self.tasks: dict[str, Assignment] = {}
        self._log, self._events = log, events
        self._requests: asyncio.Queue[bytes] = asyncio.Queue()
        self.life = asyncio.create_task(self._live())

    def submit(self, assignment: Assignment) -> None:
        self.tasks[assignment.order.task] = assignment
        paths = {"partition": str(assignment.partition), "folder": str(assignment.folder)}
        self._requests.put_nowait(orjson.dumps({"order": assignment.order, **paths}) + b"\n")

    async def _live(self) -> None:
        try:
            process = await start_python("flowdc.worker.__main__", self._log)
        except OSError as error:
            self._events.on_broken(error)
            return
        assert process.stdin and process.stdout
        feeding = asyncio.create_task(self._feed(process.stdin))
        try:
            async for line in process.stdout:
                self._end(*orjson.loads(line))
                if self.is_private:
                    break
        finally:
            feeding.cancel()
            with contextlib.suppress(ProcessLookupError):
                process.kill()  # journals keep what its tasks have fetched
            await process.wait()
        for task in list(self.tasks):
            self._end(task, process.returncode or CRASHED)

    async def _feed(self, pipe: asyncio.StreamWriter) -> None:
        while (request := await self._requests.get()) and not pipe.is_closing():
            pipe.write(request)

    def _end(self, task: str, exit_status: int) -> None:
        assignment = self.tasks.pop(task)
        if exit_status:
            with contextlib.suppress(OSError):
                assignment.log.write_bytes(self._log.read_bytes()[-100_000:])
        self._events.on_ended(task, exit_status)


class LocalEngine:
    def __init__(self, settings: Settings, logs: Path) -> None:
        self.slots = settings.processes or usable_cores()
        self.workers, self.machines = 0, 1
        self.takes_light_tasks = True
        self.task_disk: int | None = None
        self._log = logs / "workers.log"
        self._processes: list[_Process] = []

    async def start(self, events: Events) -> Endpoint:
        self._events = events
        return Endpoint(socket.create_server(("127.0.0.1", 0)), "127.0.0.1")

    def submit(self, assignment: Assignment) -> None:
        self._processes = [process for process in self._processes if not process.life.done()]
        shared = [process for process in self._processes if not process.is_private]
        process = min(shared, key=lambda process: len(process.tasks), default=None)
        # A partition that may crash its process again takes no other with it.
        if assignment.is_suspect or not process or (process.tasks and len(shared) < self.slots):
            process = _Process(self._log, self._events, is_private=assignment.is_suspect)
            self._processes.append(process)
        process.submit(assignment)
        self.workers = len(self._processes)

    async def close(self) -> None:
        for process in self._processes:
            process.life.cancel()
        await asyncio.gather(*(p.life for p in self._processes), return_exceptions=True)
