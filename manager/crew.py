"""The tasks under way, and what they say while they run."""

import asyncio
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from flowdc.files import is_disk_full
from flowdc.format.outcomes import Reason
from flowdc.manager.backlog import Part
from flowdc.manager.hosts import Hosts
from flowdc.manager.link import Endpoint, LinkServer, ProgressFile
from flowdc.manager.shelf import Shelf
from flowdc.settings import Settings
from flowdc.worker.messages import (
    GiveBack,
    Hello,
    Message,
    Numbered,
    Parked,
    Progress,
    Release,
    Sealed,
    Stop,
    Want,
)
from flowdc.worker.order import Turn

_LEDGER_ROOM = 1_000_000


@dataclass
class RunningTask:
    name: str
    number: int
    part: Part
    is_light: bool
    log: Path
    progress_file: ProgressFile | None  # instead of a link
    turns: list[Turn] = field(default_factory=list)  # those given with the order
    address: str | None = None  # known once it has begun
    progress: Progress | None = None
    sealed: Sealed | None = None
    has_ended: bool = False

    @property
    def is_fetching(self) -> bool:
        done = sum(self.progress.reasons.values()) if self.progress else 0
        return not (self.has_ended or self.sealed) and done < self.part.rows_left


class Crew:
    def __init__(
        self,
        endpoint: Endpoint,
        settings: Settings,
        shelf: Shelf,
        work: Path,
        notify: Callable[[str], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self.tasks: dict[str, RunningTask] = {}
        self.hosts = Hosts(settings, self._send_turn)
        self.link = LinkServer(endpoint, self, settings.worker_timeout)
        self.changed = asyncio.Event()
        self.is_stopping = False
        self._by_number: dict[int, RunningTask] = {}
        self._shelf, self._work, self._notify, self._on_error = shelf, work, notify, on_error

    def add(self, task: RunningTask) -> None:
        self.tasks[task.name] = self._by_number[task.number] = task

    def end(self, task: RunningTask) -> None:
        self._read_progress_file(task)
        self.link.drop(task.name)
        self.hosts.leave(task.number)
        task.has_ended = True

    def remove(self, task: RunningTask) -> None:
        del self.tasks[task.name], self._by_number[task.number]

    def stop(self) -> None:
        self.is_stopping = True
        for name in self.tasks:
            self.link.send(name, Stop())

    def tick(self) -> None:
        for task in self.tasks.values():
            if not task.has_ended:
                self._read_progress_file(task)
        self.hosts.tick()

    def live_counts(self) -> tuple[Counter[str], int]:
        """The reasons and item bytes of the rows that are not in an accepted shard yet."""
        reasons: Counter[str] = Counter()
        reports = [task.progress for task in self.tasks.values() if task.progress]
        for report in reports:
            reasons.update(report.reasons)
        return reasons, sum(report.item_bytes for report in reports)

    def on_hello(self, hello: Hello) -> bool:
        if (task := self.tasks.get(hello.task)) is None or task.has_ended:
            return False
        if task.sealed:  # TaskVine runs a task again, for ever, when it cannot store its output
            self._guarded(_reserve, self._work, task.sealed.travelling + _LEDGER_ROOM)
        task.address, task.progress, task.sealed = hello.address, None, None
        return not self.is_stopping

    def on_message(self, name: str, message: Message) -> None:
        if (task := self.tasks.get(name)) and not task.has_ended:
            self._guarded(self._handle, task, message)

    def on_unlinked(self, name: str) -> None:
        if task := self.tasks.get(name):
            self.hosts.leave(task.number)

    def _handle(self, task: RunningTask, message: Message) -> None:
        match message:
            case Hello():
                self.on_hello(message)
            case Progress():
                task.progress = message
                self.hosts.report(task.number, message)
            case Want(host):
                self.hosts.want(task.number, host, task.address or "")
            case Release():
                self.hosts.release(task.number, message)
            case Parked(host, reason) if host not in self.hosts.parked:
                self.hosts.parked[host] = reason
                self._notify(f"{host} is parked. {Reason.named(reason).advice}")
            case Sealed():
                task.sealed = message
                self.changed.set()
                if message.travelling > shutil.disk_usage(self._work).free:
                    _reserve(self._work, message.travelling)
                if message.wants_number and not task.progress_file:
                    stem = self._shelf.new_stem(task.part.index, for_upload=True)
                    self.link.send(task.name, Numbered(stem))

    def _guarded(self, action: Callable[..., None], *arguments: object) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._on_error(error)

    def _send_turn(self, number: int, message: Turn | GiveBack) -> None:
        task = self._by_number[number]
        if not task.progress_file:
            self.link.send(task.name, message)
        elif isinstance(message, Turn):
            task.turns.append(message)

    def _read_progress_file(self, task: RunningTask) -> None:
        for message in task.progress_file.new_messages() if task.progress_file else ():
            self.on_message(task.name, message)


def _reserve(folder: Path, size: int) -> None:
    """Raises the disk's own error unless it has room, quotas included."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except (AttributeError, OSError) as error:  # not every system can allocate
            if is_disk_full(error):
                raise
