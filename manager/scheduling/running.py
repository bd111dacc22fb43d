"""The tasks under way: what they say while they run, and when each is over."""

import asyncio
import shutil
import time
from typing import Protocol

from flowdc.format.outcomes import Reason
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.engines import Endpoint, Engine
from flowdc.manager.monitor.run_log import RunLogger
from flowdc.manager.scheduling.control_server import ControlServer
from flowdc.manager.scheduling.deliveries import require_room, store_part
from flowdc.manager.scheduling.open_shards import OpenShards
from flowdc.manager.scheduling.reporting import reporting_for
from flowdc.manager.scheduling.task import RunningTask
from flowdc.manager.scheduling.tokens import TokenSource
from flowdc.manager.sharing.crawl_delays import CrawlDelays
from flowdc.manager.sharing.hosts import SharedHosts
from flowdc.protocol.bandwidth import GrantBytes, WantBytes
from flowdc.protocol.delays import Delayed
from flowdc.protocol.leases import Lease, PackedRelease, Release, Revoke, Want, Watch
from flowdc.protocol.messages import (
    Evict,
    Evicted,
    FromManager,
    FromTask,
    Hello,
    Numbered,
    Parked,
    Progress,
    Sealed,
    ShardPart,
    Welcome,
)
from flowdc.protocol.progress import Reporting
from flowdc.protocol.steering import Steering
from flowdc.protocol.tokens import WantToken
from flowdc.worker.hosts.byte_budget import ByteBudget

_MAX_CHANNEL_SILENCE = 20.0  # a frozen task must not keep its leases from the others
_CLUSTER_DELAYS = 300.0  # unpacking an environment, or a progress file behind a large transfer
_ENGINES_TURN = 3.0  # if the whole worker is silent, the engine is to notice first
_REPORTING_HOLDS = 3.0  # seconds, at least, before tasks are told to report more or less
_LONGEST_TICK = 1.0  # after a longer one the manager itself was suspended, and heard nobody

log = RunLogger(__name__)


class Owner(Protocol):
    def on_task_over(self, task: RunningTask) -> None: ...

    def notify(self, text: str) -> None: ...


class RunningTasks:
    """A task runs at most once. If TaskVine starts it again, that execution is told to stop, as it
    would fetch the rows that the first one has already handed over."""

    def __init__(self, endpoint: Endpoint, writer: Writer, engine: Engine, owner: Owner) -> None:
        self.tasks: dict[str, RunningTask] = {}
        settings, planned_rows = writer.settings, dict(writer.plan.largest_hosts)
        self.settings, self.is_paused = settings, False
        self.hosts = SharedHosts(settings, self._send_lease, planned_rows)
        self.server = ControlServer(endpoint, self)
        self.open_shards = OpenShards()
        self.changed = asyncio.Event()
        self.is_stopping = self.has_had_channel = False
        self._budget = ByteBudget(settings)
        self._delays = CrawlDelays(planned_rows, owner.notify)
        self._tokens = TokenSource(settings, owner.notify)
        self._by_number: dict[int, RunningTask] = {}
        self._shards, self._engine, self._owner = writer.shards, engine, owner
        self._work = writer.state.work
        self._ticked_at = time.monotonic()
        self._reporting, self._reporting_until = Reporting(), 0.0

    def add(self, task: RunningTask) -> None:
        self.tasks[task.name] = self._by_number[task.number] = task

    def remove(self, task: RunningTask) -> None:
        del self.tasks[task.name], self._by_number[task.number]
        self.changed.set()

    def stop(self) -> None:
        self.is_stopping = True
        for task in self.tasks.values():
            task.stop()

    def steer(self, steering: Steering) -> None:
        self.settings, self.is_paused = steering.applied_to(self.settings), steering.paused
        self._budget.limits = steering.limits
        self.hosts.set_options(self.settings)
        for task in self.tasks.values():
            task.channel.send(steering)
        self.changed.set()

    def tick(self) -> None:
        now = time.monotonic()
        elapsed, self._ticked_at = min(now - self._ticked_at, _LONGEST_TICK), now
        for task in self.tasks.values():
            if not task.has_ended:
                task.silence += elapsed
                self._poll(task)
                self._end_if_silent(task)
        self.hosts.tick()
        self._adjust_reporting(now)

    def on_placed(self, name: str, worker: str | None) -> None:
        if (task := self.tasks.get(name)) is None or task.has_ended:
            return
        log.info("task %s: %s", name, f"placed on {worker}" if worker else "lost its worker")
        if task.has_begun and task.worker and task.channel.address:
            self._evict(task)
        else:
            task.worker, task.silence = worker, 0.0
            task.is_starting = not task.channel.is_connected

    def on_ended(self, name: str, exit_status: int) -> bool:
        """False if we had already ended the task, as after it handed its shard over."""
        if (task := self.tasks.get(name)) is None or task.has_ended:
            return False
        task.exit_status = exit_status
        if not task.channel.is_connected:  # otherwise its last messages are still on their way
            self._end(task)
        return True

    def on_hello(self, hello: Hello) -> list[FromManager]:
        task = self.tasks.get(hello.task)
        if task is None or task.has_ended:
            require_room(self._work, None)
            return []
        if task.has_begun:
            self._evict(task)
        if task.has_begun or task.was_stopped:
            return []
        self._begin(task, hello)
        self.has_had_channel = True
        return [Welcome(self.settings), Steering.of(self.settings, self.is_paused), self._reporting]

    def on_message(self, name: str, message: FromTask) -> None:
        if (task := self.tasks.get(name)) and not task.has_ended:
            task.silence = 0.0
            self._handle(task, message)

    def on_part(self, name: str, part: ShardPart, content: bytes) -> None:
        if (task := self.tasks.get(name)) and not task.has_ended:
            task.silence = 0.0
            if content:
                store_part(self._work, name, part, content)
            else:
                task.channel.close()

    def on_disconnected(self, name: str) -> None:
        if (task := self.tasks.get(name)) and not task.has_ended:
            self.hosts.leave(task.number)
            if task.is_evicted or task.exit_status is not None:
                self._end(task)

    def _adjust_reporting(self, now: float) -> None:
        timeout = self.settings.worker_timeout
        wanted = reporting_for(len(self.tasks), self.hosts.watched_leases, timeout)
        if wanted != self._reporting and now >= self._reporting_until:
            self._reporting, self._reporting_until = wanted, now + _REPORTING_HOLDS
            for task in self.tasks.values():
                if not task.has_ended:
                    task.channel.send(wanted)

    def _begin(self, task: RunningTask, hello: Hello) -> None:
        task.address, task.progress, task.sealed = hello.address, None, None
        task.silence, task.is_starting, task.began_at = 0.0, False, time.monotonic()
        task.has_own_disk = hello.has_own_disk
        task.relays_tar = hello.has_own_disk and not self.settings.upload
        log.info("task %s: running at %s", task.name, hello.address)

    def _evict(self, task: RunningTask) -> None:
        """TaskVine has given up on the execution that we know."""
        task.is_evicted = True
        if task.channel.is_connected:
            task.channel.send(Evict())
        else:
            self._end(task)
        require_room(self._work, task.sealed)

    def _end(self, task: RunningTask) -> None:
        self._poll(task)
        task.has_ended = True
        self.open_shards.on_ended(task, time.monotonic())
        task.channel.close()
        self.hosts.leave(task.number)
        self.changed.set()
        self._owner.on_task_over(task)

    def _end_if_silent(self, task: RunningTask) -> None:
        timeout = self.settings.worker_timeout
        if task.channel.is_connected and task.silence > min(timeout, _MAX_CHANNEL_SILENCE):
            self._owner.notify(
                f"The task of partition {task.partition.index} on {task.worker} has been silent "
                f"for {task.silence:.0f} s. It runs again once --worker-timeout has passed."
            )
            if old := task.progress:  # only its counts still hold
                task.progress = Progress(old.reasons, old.item_bytes, old.cpu, False, {})
            task.channel.close()  # it stops when it notices
        if self._engine.is_cluster:
            is_late = task.is_starting or task.channel.progress_file
            timeout += _CLUSTER_DELAYS if is_late else _ENGINES_TURN
        if task.worker and task.silence > timeout and not task.has_ended:
            task.has_hung, task.silence = True, 0.0
            self._engine.cancel(task.name)

    def _handle(self, task: RunningTask, message: FromTask) -> None:
        match message:
            case Hello():  # in a progress file
                if task.sealed:
                    require_room(self._work, task.sealed)
                self._begin(task, message)
            case Progress():
                task.progress = message
                self.hosts.report(task.number, message)
            case Want(host):
                self.hosts.want(task.number, host, task.address or "")
            case Release(host) | PackedRelease(host):
                if self.hosts.is_logged(host):
                    log.info("task %s: lease on %s released", task.name, host)
                self.hosts.release(task.number, message)
            case WantBytes(host, size):
                delay, grant = self._budget.delay(message, time.monotonic()), GrantBytes(host, size)
                asyncio.get_running_loop().call_later(delay, task.channel.send, grant)
            case WantToken():
                self._tokens.on_want(message, task.channel.send)
            case Delayed():
                self._delays.on_delayed(message)
            case Parked(host, reason) if host not in self.hosts.parked:
                self.hosts.parked[host] = reason
                self._owner.notify(f"{host} is parked. {Reason.named(reason).advice}")
            case Sealed():
                self._on_sealed(task, message)
            case Evicted():
                log.info("task %s: evicted", task.name)
                task.is_evicted = True

    def _on_sealed(self, task: RunningTask, sealed: Sealed) -> None:
        task.sealed = sealed
        self.open_shards.on_sealed(task, time.monotonic())
        self.changed.set()
        if sealed.bytes_to_send > shutil.disk_usage(self._work).free:
            require_room(self._work, sealed)
        if sealed.wants_number and task.channel.is_connected:
            stem = self._shards.new_stem(task.partition.index, for_upload=True)
            task.channel.send(Numbered(stem))

    def _send_lease(self, number: int, message: Lease | Revoke | Watch) -> None:
        task = self._by_number[number]
        if self.hosts.is_logged(message.host):
            if isinstance(message, Revoke):
                log.info("task %s: lease on %s revoked", task.name, message.host)
            elif isinstance(message, Lease) and not message.is_update:
                log.info("task %s: lease on %s granted", task.name, message.host)
        task.channel.send(message)

    def _poll(self, task: RunningTask) -> None:
        for message in task.channel.poll():
            self.on_message(task.name, message)
