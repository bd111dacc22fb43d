"""The TaskVine manager, and the only module that imports ndcctools.

It has a process of its own because `wait()` holds the GIL and defers signals. It speaks the
messages of `vine_messages`, beginning with `Setup` and `Listening`.
"""

import os
import select
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowdc.manager.engines.vine_holds import HOLD_TAG, WorkerHolds
from flowdc.manager.engines.vine_log import VineLogs
from flowdc.manager.engines.vine_messages import (
    ENVIRONMENT_FEATURE,
    FROM_VINE,
    JOB_LABEL,
    TO_VINE,
    Cancel,
    ClusterStats,
    Ended,
    FromVine,
    Listening,
    Placed,
    SetAside,
    Setup,
    Submission,
    ToVine,
    WorkerStats,
)
from flowdc.protocol.codec import parent_socket

_REBIND_PATIENCE = 2.0  # the process of a manager that was killed takes a second to notice
_REFILL_PATIENCE = 0.1  # `wait` cannot be interrupted, so give the next task a moment to come
_LOCAL_WORKERS_PATIENCE = 10.0
_STATS_PERIOD, _KEEPALIVE_PERIOD = 0.5, 2
_WORKERS_PER_PERIOD = 200  # with more, both periods grow, so that their cost stays the same


class _Vine:
    def __init__(self, manager: Any, setup: Setup) -> None:
        from ndcctools.taskvine import Task

        self._manager, self._new_task = manager, Task
        self._tasks: dict[str, Any] = {}
        self._with_cores: set[str] = set()
        self._placed: dict[str, str | None] = {}
        self._files: dict[str, list[Any]] = {}
        self._environments: dict[str, Any] = {}
        self._cached_inputs: dict[str, Any] = {}
        self._holds = WorkerHolds(manager, Task)
        self._logs = VineLogs(Path(setup.run_info, "most-recent", "vine-logs"))
        self._worker_timeout = setup.worker_timeout
        self._code = manager.declare_file(setup.code, cache=True)
        self._started_at, self._stats_at = time.monotonic(), 0.0
        manager.set_password_file(setup.password_file)
        manager.disable_peer_transfers()  # they are not encrypted
        manager.set_scheduler("worst")  # spread out: a host may limit each address
        for name, value in {
            "keepalive-timeout": setup.worker_timeout,
            "long-timeout": setup.reply_timeout,
            "min-transfer-timeout": setup.reply_timeout,
            "transient-error-interval": 1,
            "wait-for-workers": setup.local_workers,
            "proportional-resources": 0,
        }.items():
            manager.tune(name, value)

    def obey(self, message: ToVine) -> None:
        match message:
            case Submission():
                self._submit(message)
            case Cancel(name) if name in self._tasks and self._tasks[name].state == "RUNNING":
                # Cancelling a task that waits can crash TaskVine.
                self._manager.cancel_by_task_id(self._tasks[name].id)
            case SetAside(worker, seconds):
                self._holds.set_aside(worker, seconds)
                self._stats_at = 0.0

    def step(self) -> Iterator[FromVine]:
        """Let TaskVine work for up to a second, and say what has changed."""
        if not self._stats_at:
            yield self._stats()
        if time.monotonic() > self._started_at + _LOCAL_WORKERS_PATIENCE:
            self._manager.tune("wait-for-workers", 0)  # one of them may have died
        # Only overcommitting lets a task that declares no cores join a worker whose cores are all
        # taken. But it would also queue an ordinary task there, while another worker stands idle.
        is_overcommitting = all(map(self._placed.get, self._with_cores))
        self._manager.tune("resource-submit-multiplier", 1.001 if is_overcommitting else 1)
        ended = self._manager.wait(1)
        is_due = not ended or time.monotonic() >= self._stats_at
        for name, task in self._tasks.items():
            if self._placed.get(name) and not (is_due or task is ended):
                continue  # asking TaskVine about each of thousands of tasks takes its time
            address = task.addrport if task.state != "READY" else None
            if (worker := address and _name(task.hostname, address)) != self._placed.get(name):
                self._placed[name] = worker
                yield Placed(name, worker)
        if ended and ended.tag != HOLD_TAG:
            del self._tasks[ended.tag]
            self._with_cores.discard(ended.tag)
            self._holds.on_ended(ended.tag, self._placed.pop(ended.tag, None))
            for file in self._files.pop(ended.tag):
                self._manager.undeclare_file(file)
            yield Ended(ended.tag, ended.result, ended.exit_code)
        if is_due:
            yield from self._logs.new_rejections()
            self._logs.trim()
            yield self._stats()

    def _submit(self, wanted: Submission) -> None:
        manager, task = self._manager, self._new_task(wanted.command)
        task.set_tag(wanted.task)
        task.set_cores(wanted.cores)
        task.set_gpus(wanted.gpus)
        task.set_memory(wanted.memory_mb)
        task.set_disk(wanted.disk_mb)
        # A buffer, unlike a command line or a variable, stays out of TaskVine's logs.
        config = manager.declare_buffer(wanted.config, cache=False, peer_transfer=False)
        partition = manager.declare_file(wanted.partition)
        files = self._files[wanted.task] = [config, partition]
        task.add_input(self._code, "flowdc.pyz")
        task.add_input(config, "config.json")
        task.add_input(partition, "partition.parquet")
        for name, path in wanted.cached_inputs.items():
            if path not in self._cached_inputs:
                self._cached_inputs[path] = manager.declare_file(path, cache=True)
            task.add_input(self._cached_inputs[path], name)
        self._holds.mark(wanted.task, task)
        if wanted.worker:
            self._holds.pin(task, wanted.worker)
        for name, path in wanted.outputs.items():
            files.append(manager.declare_file(path))
            task.add_output(files[-1], name, watch=name == wanted.watched)
        if wanted.feature:
            task.add_feature(wanted.feature)
        if path := wanted.environment or "":
            if path not in self._environments:
                self._environments[path] = manager.declare_poncho(path, cache=True)
            task.add_environment(self._environments[path])
        manager.submit(task)
        self._tasks[wanted.task] = task
        if wanted.cores:
            self._with_cores.add(wanted.task)

    def _stats(self) -> ClusterStats:
        statuses = {
            _name(status["hostname"], status["addrport"]): status
            for status in self._manager.status("workers")
            if status.get("cores_total", 0) > 0  # the others have not introduced themselves
        }
        periods = max(1, len(statuses) / _WORKERS_PER_PERIOD)
        self._stats_at = time.monotonic() + periods * _STATS_PERIOD
        keepalive = min(periods * _KEEPALIVE_PERIOD, self._worker_timeout // 2)
        self._manager.tune("keepalive-interval", max(1, keepalive))
        self._holds.enforce(statuses)
        workers = {
            name: WorkerStats(
                status["cores_total"],
                status["memory_total"],
                status["disk_total"],
                self._holds.is_set_aside(name),
                *_job_of(status["os"]),
                status.get("gpus_total", 0),
            )
            for name, status in statuses.items()
        }
        running = sum(worker is not None for worker in self._placed.values())
        return ClusterStats(workers, waiting=len(self._tasks) - running, running=running)


def _job_of(label: str) -> tuple[str | None, bool]:
    job, _, feature = label.removeprefix(JOB_LABEL).partition("/")
    return job if label.startswith(JOB_LABEL) else None, feature == ENVIRONMENT_FEATURE


def _name(hostname: str, address: str) -> str:
    return f"{hostname} ({address})"


class _Parent:
    def __init__(self) -> None:
        self._socket = parent_socket()
        self._unread = b""

    def send(self, message: FromVine) -> None:
        self._socket.sendall(FROM_VINE.encode(message))

    def receive(self, patience: float) -> list[ToVine]:
        """Raises EOFError once the manager is done or gone."""
        while select.select([self._socket], [], [], patience)[0]:
            if not (data := self._socket.recv(1 << 20)):
                raise EOFError
            self._unread += data
            patience = 0.005 if data.endswith(b"\n") else 1
        *lines, self._unread = self._unread.split(b"\n")
        return [TO_VINE.decode(line) for line in lines]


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
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the manager decides how to stop
        signal.signal(number, signal.SIG_IGN)
    from ndcctools.taskvine import cvine

    parent = _Parent()
    try:
        setup, *orders = parent.receive(60)
        assert isinstance(setup, Setup)
        manager = _listen(setup)
        vine = manager and _Vine(manager, setup)
        parent.send(Listening(manager and manager.port, cvine.vine_version_string()))
        workers, patience = 0, _REFILL_PATIENCE
        while vine:
            for order in orders + parent.receive(patience):
                vine.obey(order)
            orders, patience = [], 0
            for news in vine.step():
                parent.send(news)
                before = workers
                workers = len(news.workers) if isinstance(news, ClusterStats) else workers
                if isinstance(news, Ended) or workers > before:
                    patience = _REFILL_PATIENCE
    except (EOFError, ConnectionError):
        pass
    os._exit(0)  # workers take a dropped connection in their stride; cancelling tasks can hang
