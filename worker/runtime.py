"""What the tasks in one process share."""

import time
from concurrent.futures import ThreadPoolExecutor

from flowdc.worker.capacity import Capacity
from flowdc.worker.http.client import Client
from flowdc.worker.order import Order

_LOAD_PERIOD = 0.2
_BUSY_CPU = 0.8
_BUSY_LAG = 0.005  # a process that competes for its core is late before it is at full load


class Runtime:
    def __init__(self, order: Order) -> None:
        self.capacity = Capacity()
        self.client = Client(order.settings, order.certificates)
        self.client.on_room = self.capacity.wake
        self.decoder = ThreadPoolExecutor(order.settings.task_cores, "decode")
        self.tasks = 0
        self._cpu = 1.0
        self._measured = time.monotonic(), time.process_time()

    def cpu(self) -> float:
        """The share of a core that this process has used lately."""
        now, used = time.monotonic(), time.process_time()
        if (elapsed := now - self._measured[0]) >= _LOAD_PERIOD:
            self._cpu, self._measured = (used - self._measured[1]) / elapsed, (now, used)
        return self._cpu

    def is_busy(self) -> bool:
        cpu = self.cpu()
        return cpu > _BUSY_CPU or (cpu > _BUSY_CPU / 2 and self.capacity.lag > _BUSY_LAG)

    async def close(self) -> None:
        self.capacity.close()
        self.decoder.shutdown(wait=False, cancel_futures=True)
        await self.client.close()
