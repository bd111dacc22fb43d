"""What every task does beside its work: it reports to the manager, and obeys it."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from flowdc.background import spawn
from flowdc.protocol.messages import Evict, Evicted, Numbered, Progress, Stop, WindDown
from flowdc.protocol.network import Reach
from flowdc.protocol.progress import REPORT_PERIOD, Reporting
from flowdc.protocol.task_spec import TaskExit, TaskSpec
from flowdc.worker.process.control_channel import ControlChannel
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.work import Work

_TICK = 0.25
_EVICTION_PATIENCE = 3.0  # for the requests under way; the rest of a grace period is for the tar


class Output(Protocol):
    """The rows that are done."""

    reasons: Counter[str]
    item_bytes: int

    def flush(self) -> None: ...


class ReportingTask:
    def __init__(
        self,
        spec: TaskSpec,
        work: Work,
        output: Output,
        runtime: Runtime,
        channel: ControlChannel,
        is_evicted: Callable[[], bool],
    ) -> None:
        self._spec, self._work, self._output = spec, work, output
        self._runtime, self._channel = runtime, channel
        self._stems: asyncio.Queue[str | None] = asyncio.Queue()  # None once we are to stop
        self._reporting, self._reach = Reporting(), Reach.UNKNOWN
        self._reported_at = self._read_at = self._next_host_report = 0.0
        self._worker_is_gone = is_evicted
        self._is_evicted = self._is_stopped = False

    async def run(self) -> TaskExit:
        with contextlib.ExitStack() as closing:
            await self._attend(self._work.run(), closing)
            if self._notice_eviction():
                return TaskExit.EVICTED
            self._main.result()
            self._report()
            return TaskExit.DONE

    async def _attend(self, main: Coroutine[Any, Any, Any], closing: contextlib.ExitStack) -> None:
        """Returns once `main` has ended. Reports go on until `closing` closes."""
        self._main = asyncio.create_task(main)
        for task in (self._main, spawn(self._listen()), spawn(self._tick())):
            closing.callback(task.cancel)
        await asyncio.wait([self._main])

    async def _listen(self) -> None:
        async for message in self._channel.messages():
            match message:
                case Numbered(stem):
                    self._stems.put_nowait(stem)
                case Reporting():
                    self._reporting = message
                case WindDown():
                    self._work.wind_down()
                case Evict():
                    self._evict()
                case Stop():
                    self._stop()
                case _:
                    self._work.on_message(message)
        self._stop()  # the manager is gone

    def _stop(self) -> None:
        self._work.stop()
        self._is_stopped = True
        self._stems.put_nowait(None)

    async def _tick(self) -> None:
        deadline = time.monotonic() + self._spec.settings.max_task_time
        while True:
            await asyncio.sleep(_TICK)
            self._notice_eviction()
            self._output.flush()
            self._work.tick()
            is_due = time.monotonic() >= self._reported_at + self._reporting.period
            if is_due or self._work.network_report().reach is not self._reach:
                self._report()
            # With nothing to show, starting again would only lose the requests under way.
            if time.monotonic() > deadline and self._output.reasons:
                self._work.wind_down()

    def _notice_eviction(self) -> bool:
        if self._worker_is_gone():
            self._evict()
        return self._is_evicted

    def _evict(self) -> None:
        if not self._is_evicted:
            self._is_evicted = True
            self._channel.send(Evicted())
            self._work.wind_down()
            asyncio.get_running_loop().call_later(_EVICTION_PATIENCE, self._main.cancel)

    def _report(self) -> None:
        output, runtime, work = self._output, self._runtime, self._work
        is_busy, now = runtime.is_busy(), time.monotonic()
        if now >= self._next_host_report:
            self._host_report = work.report().shortened(self._reporting.hosts)
            self._next_host_report = now + REPORT_PERIOD
        if has_readings := now >= self._read_at + self._reporting.readings_period:
            self._read_at = now
        progress = Progress(
            reasons={str(reason): count for reason, count in output.reasons.items()},
            item_bytes=output.item_bytes,
            cpu=(1.0 if is_busy else runtime.cpu()) / runtime.tasks,
            busy=is_busy,
            readings=work.readings() if has_readings else {},
            network=work.network_report(),
            report=self._host_report,
        )
        self._reported_at, self._reach = now, progress.network.reach
        work.flush()
        self._channel.send(progress)
