"""Where tasks run. Both engines run the same worker code, and decide nothing else."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from flowdc.manager.link import Endpoint
from flowdc.worker.order import Order


@dataclass(frozen=True)
class Assignment:
    order: Order
    partition: Path
    folder: Path  # where the task's output must end up
    log: Path
    progress: Path | None  # for a task without a link
    is_light: bool  # it is expected to wait, and is given no core of its own
    is_suspect: bool  # its partition has crashed before


class Events(Protocol):
    def on_ended(self, task: str, exit_status: int) -> None: ...

    def on_broken(self, error: Exception) -> None:
        """The engine cannot go on."""

    def notify(self, text: str) -> None: ...


class Engine(Protocol):
    workers: int
    machines: int  # at most this many addresses send requests
    slots: int  # the tasks that can each have a core
    takes_light_tasks: bool
    task_disk: int | None

    async def start(self, events: Events) -> Endpoint: ...

    def submit(self, assignment: Assignment) -> None: ...

    async def close(self) -> None:
        """End whatever still runs. Follows `start`, even one that failed."""
