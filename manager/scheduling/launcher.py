"""Starting tasks: how many, for which partitions, and with what specs."""

import asyncio
import dataclasses
import functools
import itertools
import logging
import secrets
import time
from collections import Counter
from pathlib import Path

from flowdc.format.ledger import RECIPE_DIGEST
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.engines import Assignment, Engine
from flowdc.manager.monitor.run_log import RunLogger
from flowdc.manager.planning.large_hosts import large_hosts
from flowdc.manager.scheduling.channels import FileChannel, SocketChannel, TaskChannel
from flowdc.manager.scheduling.health import WorkerHealth
from flowdc.manager.scheduling.running import RunningTasks
from flowdc.manager.scheduling.task import RunningTask
from flowdc.manager.stages.blocklist import blocklist_of
from flowdc.manager.stages.pending import Pending, PendingPartition
from flowdc.protocol.task_spec import TaskExit, TaskSpec
from flowdc.settings import ImageOptions, Settings
from flowdc.worker.hosts.policy import policy_for

_RETRY_CHANNELS_AFTER = 600.0
_IDLE_BELOW = 0.7  # of a core
_CORELESS_TASK_CPU = 0.15  # assumed until it reports
MAX_TASKS_PER_SLOT = 24
_MAX_ROWS_PER_SLOT = 150_000
_LAST_PER_SLOT = 2  # partitions; a core may get through one in less time than a dead host takes
_MIN_PIECE_ROWS = 500  # fewer do not pay for a process of their own
_HOSTS_TOLD_TO_ALL = 200  # of more large hosts, a task hears only of those in its partition
_DISK_MARGIN = 0.85  # the ledger, the journal and the sidecars of items under way need the rest

log = RunLogger(__name__)


class TaskLauncher:
    def __init__(
        self,
        writer: Writer,
        pending: Pending,
        running: RunningTasks,
        engine: Engine,
        health: WorkerHealth,
        max_tasks: int,
    ) -> None:
        self.is_at_limit, self._max_tasks = False, max_tasks
        self._writer, self._health = writer, health
        self._pending, self._running, self._engine = pending, running, engine
        # Bundles carry comments in any alphabet, and `ssl` takes ASCII only.
        ca_file = running.settings.ca_file
        self._certificates = Path(ca_file).read_text("ascii", errors="ignore") if ca_file else None
        self._run_name, self._numbers = secrets.token_hex(4), itertools.count()
        self._no_channels_until = 0.0
        # Workers behind a firewall, each with its last task's `needs_no_core`. They get another.
        self._walled: list[tuple[str, bool]] = []
        self._rows_to_fetch = sum(pending.waiting.values())
        self._large_hosts = large_hosts(writer.plan)
        self._has_many_hosts = len(self._large_hosts) > _HOSTS_TOLD_TO_ALL

    def on_no_channel(self, task: RunningTask) -> None:
        """A firewall keeps the task's worker, or all workers, from the control server."""
        if task.worker and self._running.has_had_channel:
            self._walled.append((task.worker, task.needs_no_core))
        else:
            self._no_channels_until = time.monotonic() + _RETRY_CHANNELS_AFTER

    async def fill(self, deadline: float) -> None:
        """Give each core a task, and add coreless ones while the tasks there are only wait.

        Starting thousands takes seconds, so at the `deadline` the rest is left to the next round.
        """
        tasks = [
            task
            for task in self._running.tasks.values()
            if not task.has_ended or task.exit_status == TaskExit.NO_CHANNEL  # keeps its place
        ]
        active = Counter(task.partition.main_host for task in tasks if task.is_fetching)
        while self._walled:
            worker, needs_no_core = self._walled.pop()
            if task := await self._launch(active, needs_no_core, False, worker):
                tasks.append(task)
            elif self._pending:  # left in use, it would take tasks with a channel, and fail each
                self._health.set_aside(worker, "it cannot reach the manager's second port")
        has_channel = self._running.has_had_channel or time.monotonic() >= self._no_channels_until
        with_core = sum(not task.needs_no_core for task in tasks)
        while True:
            needs_no_core = with_core >= self._engine.slots
            if needs_no_core and not self._has_room_beside(tasks):
                return
            if len(tasks) >= self._max_tasks:
                self.is_at_limit = bool(self._pending)
                return
            if not (task := await self._launch(active, needs_no_core, has_channel)):
                return
            tasks.append(task)
            with_core += not needs_no_core
            if time.monotonic() > deadline:
                self._running.changed.set()
                return

    async def _launch(
        self,
        active: Counter[str | None],
        needs_no_core: bool,
        has_channel: bool,
        worker: str | None = None,
    ) -> RunningTask | None:
        """Start a task, if a partition is ready. Without a channel, it gets its leases at once."""
        pending, shared_hosts = self._pending, self._running.hosts
        admits = functools.partial(self._admits, active, needs_no_core, has_channel)
        while partition := pending.take(active, admits):
            if (pieces := self._pieces_for(partition)) > 1:
                partition = await asyncio.to_thread(pending.split, partition, pieces)
            positions, path, blocklist = await asyncio.to_thread(self._inputs, partition)
            if path is None:
                continue
            hosts: set[str | None] = set()
            if shared_hosts.parked or not has_channel or self._has_many_hosts:
                hosts = await asyncio.to_thread(pending.hosts, partition, positions)
                if hosts <= shared_hosts.parked.keys():
                    continue  # held back until a later run
            leases = (
                [] if has_channel else [h for h in hosts if h and self._is_shared(h, partition)]
            )
            if not all(map(shared_hosts.has_free_lease, leases)):
                pending.put_back(partition)
                return None
            task = self._register(partition, needs_no_core, has_channel, leases)
            self._submit(task, path, blocklist, positions, hosts, worker)
            active[partition.main_host] += 1
            return task
        return None

    def _inputs(
        self, partition: PendingPartition
    ) -> tuple[list[int] | None, Path | None, Path | None]:
        """Blocks. A task's positions, its file (None if no row is left), and the blocklist."""
        positions = self._pending.positions(partition)
        if positions is not None:  # the ledgers know better than the summaries' counts
            partition.rows_left = len(positions)
        if not partition.rows_left:
            return positions, None, None
        return positions, self._pending.partition_file(partition), blocklist_of(self._writer)

    def _pieces_for(self, partition: PendingPartition) -> int:
        """How many tasks share it: several if cores would idle, unless --chunk-size is given."""
        settings, host = self._running.settings, partition.main_host
        if partition.piece is not None or settings.chunk_size != Settings.chunk_size:
            return 1
        if host and policy_for(host, settings).is_capped:
            return 1
        fair_share = self._rows_to_fetch / self._engine.slots
        return min(round(partition.rows_left / fair_share), partition.rows_left // _MIN_PIECE_ROWS)

    def _has_room_beside(self, tasks: list[RunningTask]) -> bool:
        slots = self._engine.slots
        return (
            self._engine.takes_coreless_tasks
            and not self._pending.are_copies
            and len(tasks) < MAX_TASKS_PER_SLOT * slots
            and sum(task.partition.rows_left for task in tasks) < _MAX_ROWS_PER_SLOT * slots
            and (sum(map(_cpu, tasks)) < _IDLE_BELOW * slots or self._is_end_of_crawl())
        )

    def _is_end_of_crawl(self) -> bool:
        """The last partitions start early, so that other work fills their dead hosts' timeouts.

        In a cluster they are kept for the workers that may still come.
        """
        queued = self._pending.count_by_host()
        are_last = queued.keys() == {None} and queued[None] <= _LAST_PER_SLOT * self._engine.slots
        return are_last and not self._engine.is_cluster

    def _admits(
        self,
        active: Counter[str | None],
        needs_no_core: bool,
        has_channel: bool,
        partition: PendingPartition,
    ) -> bool:
        """Whether its host may get a further task. Some wait without a lease, as spares."""
        if (host := partition.main_host) is None:
            return True
        if not has_channel:
            return self._running.hosts.has_free_lease(host)
        if needs_no_core and self._engine.machines > 1:
            # TaskVine may put it beside the host's other tasks, and leave another machine idle.
            return not active[host]
        holders = self._running.hosts.max_holders(host)
        return active[host] < holders + (
            1 if needs_no_core else max(self._engine.machines, 3 * holders)
        )

    def _is_shared(self, host: str, partition: PendingPartition) -> bool:
        return host == partition.main_host or policy_for(host, self._running.settings).is_capped

    def _register(
        self, partition: PendingPartition, needs_no_core: bool, has_channel: bool, leases: list[str]
    ) -> RunningTask:
        number = next(self._numbers)
        name = f"{partition.index:05}-{self._run_name}-{number}"
        log_file = self._writer.state.logs / f"{name}.log"
        channel: TaskChannel = (
            SocketChannel(self._running.server, name)
            if has_channel
            else FileChannel(log_file.with_suffix(".jsonl"))
        )
        self._running.add(
            task := RunningTask(
                name, number, partition, partition.rows_left, needs_no_core, log_file, channel
            )
        )
        for host in leases:
            self._running.hosts.want(number, host, address=name)
        return task

    def _submit(
        self,
        task: RunningTask,
        path: Path,
        blocklist: Path | None,
        positions: list[int] | None,
        hosts: set[str | None],
        worker: str | None,
    ) -> None:
        partition, info, disk = task.partition, self._writer.info, self._engine.task_disk
        settings, brief = self._running.settings, self._pending.brief(partition)
        # The ledger repeats the partition's columns, so the partition counts twice.
        taken = 2 * path.stat().st_size + (blocklist.stat().st_size if blocklist else 0)
        spec = TaskSpec(
            task=task.name,
            partition=partition.index,
            generation=self._pending.next_generation(partition),
            positions=positions,
            kind=info.kind,
            columns=info.columns,
            settings=_without_secrets(settings) if task.channel.address else settings,
            large_hosts=list(
                self._large_hosts & hosts if self._has_many_hosts else self._large_hosts
            ),
            is_audit=partition.is_audit,
            **vars(brief),
            blocklist=blocklist,
            earlier_images=[ImageOptions(**options) for options in info.earlier_image_options],
            phash_column=info.phash_column if info.columns.hash == RECIPE_DIGEST else None,
            is_recheck=self._writer.is_recheck,
            share=1 / self._engine.slots,
            certificates=self._certificates,
            parked={host: why for host, why in self._running.hosts.parked.items() if host in hosts},
            disk=disk and max(1, int(_DISK_MARGIN * disk) - taken),
            channel=task.channel.address,
            leases=task.channel.initial_leases,
            log_level=logging.getLogger("flowdc").getEffectiveLevel(),
        )
        assignment = Assignment(
            spec=spec,
            partition=path,
            folder=self._writer.state.work / task.name,
            log=task.log,
            progress=task.channel.progress_file,
            needs_no_core=task.needs_no_core,
            is_suspect=partition.is_suspect,
            worker=worker,
        )
        log.info("task %s: submitted, with %d rows", task.name, partition.rows_left)
        self._engine.submit(assignment)


def _without_secrets(settings: Settings) -> Settings:
    """TaskVine writes a task's spec to the worker's disk, so secrets go by the channel."""
    defaults, fields = Settings(), dataclasses.fields(settings)
    names = [field.name for field in fields if field.metadata["option"].secret]
    return dataclasses.replace(settings, **{name: getattr(defaults, name) for name in names})


def _cpu(task: RunningTask) -> float:
    if task.progress:
        return task.progress.cpu
    return _CORELESS_TASK_CPU if task.needs_no_core else 1.0
