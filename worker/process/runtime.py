"""What the tasks in one process share."""

import time
from concurrent.futures import ThreadPoolExecutor

from flowdc.protocol.task_spec import TaskSpec
from flowdc.worker.http.client import Client
from flowdc.worker.process.load_limiter import LoadLimiter
from flowdc.worker.process.network import NetworkMonitor
from flowdc.worker.process.write_clock import write_clock

_LOAD_PERIOD, _DISK_PERIOD = 0.2, 0.9  # seconds
_BUSY_CPU = 0.8
_BUSY_LAG = 0.005  # a process that competes for its core is late before it is at full load


class Runtime:
    def __init__(self, spec: TaskSpec) -> None:
        self.limiter = LoadLimiter()
        self.network = NetworkMonitor()
        self.client = Client(spec.settings, spec.certificates, self.limiter.link)
        self.client.on_room = self.limiter.wake
        self.decoder = ThreadPoolExecutor(spec.settings.task_cores, "decode")
        self.tasks = 0
        self._cpu, self._disk_wait = 1.0, 0.0
        self._disk_measured = time.monotonic(), write_clock.blocked
        self._measured = time.monotonic(), time.process_time()

    def cpu(self) -> float:
        """The share of a core that this process has used lately."""
        now, used = time.monotonic(), time.process_time()
        if (elapsed := now - self._measured[0]) >= _LOAD_PERIOD:
            self._cpu, self._measured = (used - self._measured[1]) / elapsed, (now, used)
        return self._cpu

    def disk_wait(self) -> float:
        """The share of the time that this process has lately spent blocked on writes."""
        now, waited = time.monotonic(), write_clock.blocked
        if (elapsed := now - self._disk_measured[0]) >= _DISK_PERIOD:
            self._disk_wait = (waited - self._disk_measured[1]) / elapsed
            self._disk_measured = now, waited
        return self._disk_wait

    def is_busy(self) -> bool:
        cpu = self.cpu()
        return cpu > _BUSY_CPU or (cpu > _BUSY_CPU / 2 and self.limiter.lag > _BUSY_LAG)

    async def close(self) -> None:
        self.limiter.close()
        self.decoder.shutdown(wait=False, cancel_futures=True)
        await self.client.close()
