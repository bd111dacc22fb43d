"""Starting tasks: how many, for which partitions, and with what orders."""

import asyncio
import functools
import itertools
import secrets
import time
from collections import Counter
from pathlib import Path

from flowdc.manager.backlog import Backlog, Part
from flowdc.manager.crew import Crew, RunningTask
from flowdc.manager.engines import Assignment, Engine
from flowdc.manager.link import ProgressFile
from flowdc.manager.output import Output
from flowdc.settings import Settings
from flowdc.worker.order import Order
from flowdc.worker.policy import is_capped, policy_for

_UNLINKED_FOR = 600.0
_IDLE_BELOW = 0.7  # of a core
_LIGHT_TASK_CPU = 0.15  # assumed until it reports
_MOST_TASKS_A_SLOT = 24
_MOST_ROWS_A_SLOT = 150_000
_DISK_MARGIN = 0.85  # the ledger, the journal and the sidecars of items under way need the rest


class Staffing:
    def __init__(
        self, output: Output, settings: Settings, backlog: Backlog, crew: Crew, engine: Engine
    ) -> None:
        self._output, self._settings = output, settings
        self._backlog, self._crew, self._engine = backlog, crew, engine
        # Bundles carry comments in any alphabet, and `ssl` takes ASCII only.
        ca_file = settings.ca_file
        self._certificates = Path(ca_file).read_text("ascii", errors="ignore") if ca_file else None
        self._run_name, self._numbers = secrets.token_hex(4), itertools.count()
        self._unlinked_until = 0.0

    @property
    def uses_links(self) -> bool:
        return time.monotonic() >= self._unlinked_until

    def do_without_links(self) -> None:
        """For a while, tasks get their turns as they start."""
        self._unlinked_until = time.monotonic() + _UNLINKED_FOR

    async def fill(self) -> None:
        """Give each core a task, and add light ones while the tasks there are only wait."""
        tasks = [task for task in self._crew.tasks.values() if not task.has_ended]
        active = Counter(task.part.main_host for task in tasks if task.is_fetching)
        cored = sum(not task.is_light for task in tasks)
        while self._backlog:
            is_light, is_linked = cored >= self._engine.slots, self.uses_links
            if is_light and not self._has_idle_time(tasks):
                return
            part = self._backlog.take(active, functools.partial(self._admits, active, is_light))
            if part is None:
                return
            positions = await asyncio.to_thread(self._backlog.positions, part)
            hosts: set[str | None] = set()
            if self._crew.hosts.parked or not is_linked:
                hosts = await asyncio.to_thread(self._backlog.hosts, part, positions)
                if hosts <= self._crew.hosts.parked.keys():
                    continue  # held back until a later run
            shared = [] if is_linked else [h for h in hosts if h and self._is_shared(h, part)]
            if not all(map(self._crew.hosts.has_free_turn, shared)):
                self._backlog.put_back(part)
                return
            tasks.append(task := self._enlist(part, is_light, is_linked, shared))
            self._submit(task, positions, hosts)
            active[part.main_host] += 1
            cored += not is_light

    def _has_idle_time(self, tasks: list[RunningTask]) -> bool:
        slots = self._engine.slots
        return (
            self._engine.takes_light_tasks
            and len(tasks) < _MOST_TASKS_A_SLOT * slots
            and sum(task.part.rows_left for task in tasks) < _MOST_ROWS_A_SLOT * slots
            and sum(map(_cpu, tasks)) < _IDLE_BELOW * slots
        )

    def _admits(self, active: Counter[str | None], is_light: bool, part: Part) -> bool:
        """Beyond a host's turns, some tasks wait warm: to take over, or to try a wider front."""
        if (host := part.main_host) is None:
            return True
        if not self.uses_links:
            return self._crew.hosts.has_free_turn(host)
        if is_light and self._engine.machines > 1:
            # TaskVine may put it beside the host's other tasks, and leave another machine idle.
            return not active[host]
        width = self._crew.hosts.width(host)
        return active[host] < width + (1 if is_light else max(self._engine.machines, 3 * width))

    def _is_shared(self, host: str, part: Part) -> bool:
        return host == part.main_host or is_capped(policy_for(host, self._settings))

    def _enlist(self, part: Part, is_light: bool, is_linked: bool, turns: list[str]) -> RunningTask:
        number = next(self._numbers)
        name = f"{part.index:05}-{self._run_name}-{number}"
        log = self._output.state.logs / f"{name}.log"
        progress = None if is_linked else ProgressFile(log.with_suffix(".jsonl"))
        self._crew.add(task := RunningTask(name, number, part, is_light, log, progress))
        for host in turns:
            self._crew.hosts.want(number, host, address=name)
        return task

    def _submit(
        self, task: RunningTask, positions: list[int] | None, hosts: set[str | None]
    ) -> None:
        part, info, disk = task.part, self._output.info, self._engine.task_disk
        partition = self._output.partition_path(part.index)
        order = Order(
            task=task.name,
            partition=part.index,
            generation=self._backlog.next_generation(part),
            positions=positions,
            kind=info.kind,
            columns=info.columns,
            settings=self._settings,
            certificates=self._certificates,
            parked={host: why for host, why in self._crew.hosts.parked.items() if host in hosts},
            canaries=self._backlog.canaries,
            disk=disk and max(1, int(_DISK_MARGIN * disk) - 2 * partition.stat().st_size),
            link=None if task.progress_file else self._crew.link.address,
            turns=task.turns,
        )
        assignment = Assignment(
            order=order,
            partition=partition,
            folder=self._output.state.work / task.name,
            log=task.log,
            progress=task.progress_file.path if task.progress_file else None,
            is_light=task.is_light,
            is_suspect=part.crashes > 0,
        )
        self._engine.submit(assignment)


def _cpu(task: RunningTask) -> float:
    if task.progress:
        return task.progress.cpu
    return _LIGHT_TASK_CPU if task.is_light else 1.0
