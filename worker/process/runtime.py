"""What the tasks in one process share."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from flowdc.protocol.task_spec import TaskSpec
from flowdc.worker.hosts.turns import Turns
from flowdc.worker.process.load_limiter import LoadLimiter
from flowdc.worker.process.network import NetworkMonitor
from flowdc.worker.process.write_clock import write_clock
from flowdc.worker.sources.buckets import BucketClient

_LOAD_PERIOD, _DISK_PERIOD = 0.2, 0.9  # seconds
_BUSY_CPU = 0.8
_BUSY_LAG = 0.005  # a process that competes for its core is late before it is at full load


class _ShareOfTime:
    """How much of the time a stopwatch has lately been running, measured anew each `period`."""

    def __init__(self, stopwatch: Callable[[], float], period: float, at_first: float) -> None:
        self._stopwatch, self._period, self._share = stopwatch, period, at_first
        self._measured = time.monotonic(), stopwatch()

    def __call__(self) -> float:
        now, spent = time.monotonic(), self._stopwatch()
        if (elapsed := now - self._measured[0]) >= self._period:
            self._share, self._measured = (spent - self._measured[1]) / elapsed, (now, spent)
        return self._share


class Runtime:
    def __init__(self, spec: TaskSpec) -> None:
        self.limiter = LoadLimiter()
        self.network = NetworkMonitor()
        self.client = BucketClient(spec.settings, spec.certificates, self.limiter.link)
        self.client.on_room, self.client.is_busy = self.limiter.wake, self.is_busy
        self.decoder = ThreadPoolExecutor(spec.settings.task_cores, "decode")
        self.tasks, self.turns = 0, Turns()
        self.cpu = _ShareOfTime(time.process_time, _LOAD_PERIOD, at_first=1.0)  # of one core
        self.disk_wait = _ShareOfTime(lambda: write_clock.blocked, _DISK_PERIOD, at_first=0.0)

    def is_busy(self) -> bool:
        cpu = self.cpu()
        return cpu > _BUSY_CPU or (cpu > _BUSY_CPU / 2 and self.limiter.lag > _BUSY_LAG)

    async def close(self) -> None:
        self.limiter.close()
        self.decoder.shutdown(wait=False, cancel_futures=True)
        await self.client.close()
