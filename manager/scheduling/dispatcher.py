"""The run: keep tasks going, collect what comes back, and decide when to stop."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator

from flowdc.background import spawn, surface_errors
from flowdc.errors import FlowdcError
from flowdc.files import is_disk_full
from flowdc.format.summary import Summary
from flowdc.manager.dataset.destination.uploads import Uploads
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.engines import Engine
from flowdc.manager.engines.batch.pool import WorkerPool
from flowdc.manager.monitor.display import Display
from flowdc.manager.monitor.run_log import RunLogger, logging_run_to
from flowdc.manager.monitor.snapshot import Snapshot, TaskState, WorkerState
from flowdc.manager.scheduling.connectivity import Connectivity
from flowdc.manager.scheduling.endings import TaskEndings
from flowdc.manager.scheduling.health import WorkerHealth
from flowdc.manager.scheduling.launcher import MAX_TASKS_PER_SLOT, TaskLauncher
from flowdc.manager.scheduling.running import RunningTasks
from flowdc.manager.scheduling.supply import WorkerSupply
from flowdc.manager.scheduling.task import RunningTask
from flowdc.manager.stages.pending import Pending
from flowdc.protocol.steering import Steering
from flowdc.resources import allow_open_files, explain_shortage

_TICK = 0.25
_STOP_PATIENCE = 4.0
_DELIVERY_PATIENCE = 22.0  # more, while shards are on their way; SLURM kills a job after 30 s
# A round of the loop looks at every task, so with thousands it must not follow each event.
_ROUND_PER_TASK, _LONGEST_ROUND = 0.0004, 0.9  # seconds
# Each task has a socket here, and each worker one in TaskVine's process, which inherits the limit.
_CLUSTERS_TASKS, _SPARE_FILES = 32_000, 64

log = RunLogger(__name__)


class Dispatcher:
    def __init__(
        self,
        writer: Writer,
        engine: Engine,
        uploads: Uploads,
        display: Display,
        pending: Pending,
        pool: WorkerPool | None = None,
    ) -> None:
        self.problems: list[str] = []
        self._writer, self._pending = writer, pending
        self._engine, self._uploads, self._display = engine, uploads, display
        self._health = WorkerHealth(engine, self.notify)
        known_good = [host.canary for host in self._pending.known_hosts.values() if host.canary]
        self._connectivity = Connectivity(engine, self._health, known_good, self.notify)
        self._supply = pool and WorkerSupply(
            pool, pending, self._health, self._connectivity, self.notify
        )
        self._steering: Steering | None = None  # not passed on yet
        self._concluding: set[asyncio.Task[None]] = set()
        self._relaying: set[str] = set()  # the workers whose tars travel to the manager
        self._said: set[str] = set()
        self._too_few_files = ""  # what to say if tasks are held back for that
        self._stop_at: float | None = None
        self._error: Exception | None = None

    def request_stop(self) -> None:
        """Safe in a signal handler, and from any thread."""
        self._stop_at = self._stop_at or time.monotonic() + _STOP_PATIENCE

    def steer(self, steering: Steering) -> None:
        self._steering = steering

    def notify(self, text: str) -> None:
        log.info("%s", text)
        self._display.notify(text)

    async def run(self) -> None:
        if not self._pending:
            return
        surface_errors(self._on_error)
        with logging_run_to(self._writer.state.logs):
            log.info("run started, with %s", type(self._engine).__name__)
            await self._run_tasks()
            for advice in [] if self._connectivity.is_offline else self._health.advice():
                self.notify(advice)
            log.info("run ended")
        if self._error:
            raise self._error

    def on_placed(self, name: str, worker: str | None) -> None:
        self._running.on_placed(name, worker)

    def on_ended(self, name: str, exit_status: int) -> None:
        if not self._running.on_ended(name, exit_status):
            self._endings.discard(name)

    def on_task_over(self, task: RunningTask) -> None:
        self._concluding.add(concluding := spawn(self._conclude(task)))
        concluding.add_done_callback(self._concluding.discard)

    def on_shard(self, summary: Summary) -> None:
        if summary.stem:  # an annotation's values are no shard
            self._uploads.add(summary.stem)

    def on_no_channel(self, task: RunningTask) -> None:
        self._say_once(
            "firewall",
            f"Worker {task.worker} cannot reach port {self._running.server.address.port} of "
            "this machine. The run goes on, but such workers share hosts more cautiously, show "
            "progress late, and obey `flowdc control` only from their next task on.",
        )
        self._launcher.on_no_channel(task)

    def on_partition_lost(self, problem: str) -> None:
        self.problems.append(problem)
        self.notify(problem)

    def give_up(self, problem: str) -> None:
        if problem not in self.problems:
            log.info("%s", problem)
            self.problems.append(problem)
        self.request_stop()

    def _say_once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self.notify(text)

    def _on_error(self, error: Exception) -> None:
        if is_disk_full(error):
            self.give_up(f"The disk of {self._writer.folder} is full. Make room, then run again.")
        elif isinstance(error, FlowdcError):
            self.give_up(str(error))
        elif shortage := explain_shortage(error):
            self.give_up(shortage)
        else:
            log.info("error: %r", error)
            self._error = self._error or error
            self.request_stop()

    async def _run_tasks(self) -> None:
        writer, engine = self._writer, self._engine
        async with contextlib.AsyncExitStack() as closing:
            self._endings = TaskEndings(
                writer.state.work, self._pending, engine, self._health, self
            )
            closing.callback(self._endings.close)
            closing.push_async_callback(engine.close)
            if self._supply:
                closing.push_async_callback(self._supply.close)
            most = self._make_room_for_tasks()
            endpoint = await engine.start(self)
            running = RunningTasks(endpoint, writer, engine, self)
            self._running = running
            self._launcher = TaskLauncher(
                writer, self._pending, running, engine, self._health, most
            )
            await running.server.start()
            with contextlib.closing(running.server):
                await self._loop()
            if self._concluding:
                await asyncio.wait(self._concluding)

    def _make_room_for_tasks(self) -> int:
        """Returns how many the limit on open files allows. A local one may have a process too."""
        engine = self._engine
        files_each = 1 if engine.is_cluster else 2
        tasks = _CLUSTERS_TASKS if engine.is_cluster else MAX_TASKS_PER_SLOT * engine.slots
        wanted = files_each * tasks + _SPARE_FILES
        files = allow_open_files(wanted)
        most = max(1, (files - _SPARE_FILES) // files_each)
        if files < wanted:
            self._too_few_files = (
                f"Only {most:,} tasks run at once, as this process may open only {files:,} files. "
                f"Have the hard limit, `ulimit -Hn`, raised to {wanted:,}."
            )
        return most

    async def _loop(self) -> None:
        running = self._running
        while self._pending or running.tasks or self._next_review():
            shortest = min(_LONGEST_ROUND, _ROUND_PER_TASK * len(running.tasks))
            next_round = time.monotonic() + shortest
            running.changed.clear()
            self._supervise()
            while review := self._next_review():
                await asyncio.to_thread(review)
                running.changed.set()
                if time.monotonic() >= next_round:
                    break
            if self._stop_at is None:
                if not (running.is_paused or self._health.are_all_set_aside):
                    await self._launcher.fill(time.monotonic() + _LONGEST_ROUND / 2)
            elif not running.is_stopping:
                log.info("stopping")
                running.stop()
            elif not self._awaits_shards(self._stop_at):
                break
            if self._display.is_due:
                for _ in self._snapshot_steps():
                    await asyncio.sleep(0)
            if self._pending or running.tasks:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(running.changed.wait(), _TICK)
                await asyncio.sleep(max(0, next_round - time.monotonic()))

    def _awaits_shards(self, stop_at: float) -> bool:
        """Whether a stop is to go on waiting. Shards on other machines would be lost."""
        tasks = [t for t in self._running.tasks.values() if t.has_begun and t.channel.address]
        if self._engine.is_cluster and any(task.sealed or task.is_evicted for task in tasks):
            stop_at += _DELIVERY_PATIENCE
        return bool(tasks) and time.monotonic() < stop_at

    def _next_review(self) -> Callable[[], None] | None:
        busy = [task.partition.index for task in self._running.tasks.values()]
        return None if self._stop_at else self._pending.next_review(busy)

    def _supervise(self) -> None:
        running = self._running
        if steering := self._steering:
            self._steering = None
            log.info("steered: %s", steering)
            running.steer(steering)
        running.tick()
        for task in running.tasks.values():
            if task.worker and task.has_begun and not task.has_ended:
                self._health.on_begun(task.worker)
                if task.relays_tar:
                    self._relaying.add(task.worker)
                done = task.progress.reasons if task.progress else {}
                seconds = time.monotonic() - task.began_at
                if self._pending.has_waited_enough(task.partition, done, seconds):
                    task.stop()
        self._keep_within_limits()
        max_wait = running.settings.max_wait
        outage = self._connectivity.tick(running.tasks.values(), max_wait, running.is_paused)
        if self._stop_at is None and (problem := outage or self._health.hopeless(max_wait)):
            self.give_up(problem)
        if self._supply and self._stop_at is None:
            progress = self._display.live.progress
            self._supply.tick(running.tasks.values(), progress, self._engine.slots)
        if self._uploads.is_hopeless or self._pending.is_in_vain(self._reasons()):
            self.request_stop()

    def _keep_within_limits(self) -> None:
        running = self._running
        if self._launcher.is_at_limit and self._too_few_files:
            self._say_once("files", self._too_few_files)
        if self._pending.are_copies:  # a copy counts only when it is whole
            return
        for task in running.open_shards.to_seal(running.tasks.values()):
            task.wind_down()
            self._say_once(
                "short shards",
                "Some shards are sealed early, so that all open ones can be saved within 30 s if "
                "the workers are evicted together."
                + " With --upload they can be larger."
                * task.relays_tar,
            )

    async def _conclude(self, task: RunningTask) -> None:
        try:
            await self._endings.conclude(task)
        finally:
            self._display.on_task_ended(_state_of(task))
            self._running.remove(task)

    def _reasons(self) -> Counter[str]:
        """Of all rows with an outcome, in accepted shards or not."""
        reasons = self._pending.reasons.copy()
        for task in self._running.tasks.values():
            if task.progress and not task.partition.is_audit:
                for reason, count in task.progress.reasons.items():
                    reasons[reason] += count
        return +reasons

    def _snapshot_steps(self) -> Iterator[None]:
        snapshot = self._snapshot()
        yield
        yield from self._display.updating(snapshot)

    def _snapshot(self) -> Snapshot:
        pending, engine, tasks = self._pending, self._engine, self._running.tasks.values()
        return Snapshot(
            rows=pending.rows,
            reasons=self._reasons(),
            item_bytes=pending.item_bytes + sum(t.progress.item_bytes for t in tasks if t.progress),
            workers=len(engine.workers),
            slots=engine.slots,
            tasks=[_state_of(task) for task in tasks],
            worker_states=[
                WorkerState(name, self._health.idle_reason(name), name in self._relaying)
                for name in engine.workers
            ],
            waiting=pending.waiting,
            changed=pending.take_changes(),
            is_offline=self._connectivity.is_offline,
            waiting_jobs=self._supply.waiting_jobs if self._supply else {},
        )


def _state_of(task: RunningTask) -> TaskState:
    return TaskState(
        name=task.name,
        partition=task.partition.index,
        rows=task.rows,
        worker=task.worker if task.has_begun else None,
        progress=task.progress,
        is_delivering=task.sealed is not None,
        is_audit=task.partition.is_audit,
    )
