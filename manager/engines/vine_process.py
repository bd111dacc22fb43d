"""The TaskVine manager, and the only module that imports ndcctools.

It has a process of its own because `wait()` holds the GIL and defers signals. It reads a `Setup`
and then `Submission`s, and writes `Listening`, `Census` and `Ended`, all as lines of JSON.
"""

import os
import select
import signal
import sys
import time
from dataclasses import dataclass
from typing import Any

import orjson

LOCAL_FEATURE = "flowdc-local"

_REBIND_PATIENCE = 2.0  # the process of a manager that was killed takes a second to notice
_REFILL_PATIENCE = 0.1  # `wait` cannot be interrupted, so give the next task a moment to come


@dataclass(frozen=True)
class Setup:
    ports: list[int]  # the first that is free
    run_info: str
    password_file: str
    key_and_certificate: list[str] | None
    worker_timeout: float
    local_workers: int
    code: str


@dataclass(frozen=True)
class Submission:
    task: str
    config: str
    partition: str
    outputs: dict[str, str]  # from names in the sandbox to paths here
    watched: str | None  # the output that is streamed back
    command: str
    environment: str | None
    local_only: bool
    cores: int
    memory_mb: int
    disk_mb: int


@dataclass(frozen=True)
class Listening:
    port: int | None  # None if the port is taken


@dataclass(frozen=True)
class Census:
    workers: int = 0
    cores: int = 0
    waiting: int = 0
    running: int = 0
    most_cores: int = 0
    most_memory_mb: int = 0
    most_disk_mb: int = 0


@dataclass(frozen=True)
class Ended:
    task: str
    result: str
    exit_code: int


class _Vine:
    def __init__(self, manager: Any, setup: Setup) -> None:
        self._manager = manager
        self._files: dict[str, list[Any]] = {}
        self._environments: dict[str, Any] = {}
        self._code = manager.declare_file(setup.code, cache=True)
        manager.set_password_file(setup.password_file)
        manager.disable_peer_transfers()  # they are not encrypted
        manager.set_scheduler("worst")  # spread out: a host may limit each address
        for name, value in {
            "keepalive-interval": max(1, min(2, setup.worker_timeout // 2)),
            "keepalive-timeout": setup.worker_timeout,
            "transient-error-interval": 1,
            "wait-for-workers": setup.local_workers,
            "proportional-resources": 0,
            # Lets a task that declares no cores join a worker whose cores are all taken.
            "resource-submit-multiplier": 1.001,
        }.items():
            manager.tune(name, value)

    def submit(self, wanted: Submission) -> None:
        from ndcctools.taskvine import Task

        manager, task = self._manager, Task(wanted.command)
        task.set_tag(wanted.task)
        task.set_cores(wanted.cores)
        task.set_memory(wanted.memory_mb)
        task.set_disk(wanted.disk_mb)
        # A buffer, unlike a command line or a variable, stays out of TaskVine's logs.
        config = manager.declare_buffer(wanted.config, cache=False, peer_transfer=False)
        partition = manager.declare_file(wanted.partition)
        files = self._files[wanted.task] = [config, partition]
        task.add_input(self._code, "flowdc.pyz")
        task.add_input(config, "config.json")
        task.add_input(partition, "partition.parquet")
        for name, path in wanted.outputs.items():
            files.append(manager.declare_file(path))
            task.add_output(files[-1], name, watch=name == wanted.watched)
        if wanted.local_only:
            task.add_feature(LOCAL_FEATURE)
        if path := wanted.environment or "":
            if path not in self._environments:
                self._environments[path] = manager.declare_poncho(path, cache=True)
            task.add_environment(self._environments[path])
        manager.submit(task)

    def wait(self) -> Ended | None:
        if not (task := self._manager.wait(1)):
            return None
        for file in self._files.pop(task.tag):
            self._manager.undeclare_file(file)
        return Ended(task.tag, task.result, task.exit_code)

    def census(self) -> Census:
        stats = self._manager.stats
        return Census(
            workers=stats.workers_connected,
            cores=stats.total_cores,
            waiting=stats.tasks_waiting,
            running=stats.tasks_on_workers,
            most_cores=stats.max_cores,
            most_memory_mb=stats.max_memory,
            most_disk_mb=stats.max_disk,
        )


class _Pipes:
    def __init__(self) -> None:
        self._output = os.dup(1)
        os.dup2(2, 1)  # whatever TaskVine prints goes to the log
        self._unread = b""

    def say(self, message: Listening | Census | Ended) -> None:
        os.write(self._output, orjson.dumps([type(message).__name__, message]) + b"\n")

    def hear(self, patience: float) -> list[dict[str, Any]]:
        """Raises EOFError once the manager is done or gone."""
        while select.select([sys.stdin], [], [], patience)[0]:
            if not (data := os.read(0, 1 << 20)):
                raise EOFError
            self._unread += data
            patience = 0.005 if data.endswith(b"\n") else 1
        *lines, self._unread = self._unread.split(b"\n")
        return [orjson.loads(line) for line in lines]


def _listen(setup: Setup) -> Any:
    from ndcctools.taskvine import Manager

    deadline = time.monotonic() + _REBIND_PATIENCE
    for port in setup.ports:
        while True:
            try:
                # Without a name, the manager reports to no catalog.
                return Manager(port, run_info_path=setup.run_info, ssl=setup.key_and_certificate)
            except Exception:  # TaskVine raises nothing finer
                if time.monotonic() > deadline:
                    break
                time.sleep(0.25)
    return None


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the manager decides how to stop
        signal.signal(number, signal.SIG_IGN)
    pipes = _Pipes()
    try:
        setup = Setup(**pipes.hear(60)[0])
        manager = _listen(setup)
        vine = manager and _Vine(manager, setup)
        pipes.say(Listening(manager and manager.port))
        census, patience = Census(), _REFILL_PATIENCE
        while vine:
            for fields in pipes.hear(patience):
                vine.submit(Submission(**fields))
            if ended := vine.wait():
                pipes.say(ended)
            before, census = census, vine.census()
            pipes.say(census)
            patience = _REFILL_PATIENCE if ended or census.cores > before.cores else 0
    except (EOFError, BrokenPipeError):
        pass
    os._exit(0)  # workers take a dropped connection in their stride; cancelling tasks can hang
