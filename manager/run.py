"""Running the stages that make a dataset's shards match its plan."""

import asyncio
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait

import uvloop

from flowdc.errors import DatasetError
from flowdc.format.outcomes import Reason
from flowdc.manager.dataset.description import describe
from flowdc.manager.dataset.destination.uploads import Uploads
from flowdc.manager.dataset.run_record import EngineName
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.engines import Engine
from flowdc.manager.engines.batch.pool import WorkerPool
from flowdc.manager.engines.local import LocalEngine
from flowdc.manager.monitor.display import Display
from flowdc.manager.monitor.progress import Progress
from flowdc.manager.planning.notices import notices_of
from flowdc.manager.scheduling.dispatcher import Dispatcher
from flowdc.manager.stages.order import stages
from flowdc.manager.stages.pending import Pending
from flowdc.manager.status import DatasetStatus, status_of
from flowdc.manager.steering import changes_of_record, describe_steering
from flowdc.protocol.steering import Steering

OnProgress = Callable[[Progress], object]

_UPLOAD_PATIENCE_WHEN_STOPPED = 2.0
_WAKE_PERIOD = 0.2


def run_stages(
    writer: Writer,
    engine: EngineName,
    pool: WorkerPool | None = None,
    *,
    downloads: bool = True,
    audits: bool = True,
    kind_is_guess: bool = False,
    on_progress: OnProgress | None = None,
) -> DatasetStatus:
    """Make the shards match the plan. Without `downloads`, only from items that are stored."""
    with contextlib.closing(Display(writer)) as display:
        for line in _opening(writer) if downloads else ():
            display.notify(line)
        run = _Run(writer, display, pool, downloads, on_progress)
        to_do = stages(
            writer, run.uploads, downloads=downloads, audits=audits, kind_is_guess=kind_is_guess
        )
        problems = run.all_stages(to_do, engine)
        try:
            problems += run.uploads.publish_files(describe(writer.folder))
        except (OSError, DatasetError) as error:
            problems.append(f"README.md and sizes.json could not be written: {error}")
        status = status_of(writer.dataset, writer.shards.summaries(), problems)
    if on_progress:
        on_progress(_final_progress(status))
    bound = display.live.account.explanation()
    return dataclasses.replace(status, bound=bound)


def run_tasks(
    writer: Writer,
    to_do: Iterable[Pending],
    engine: EngineName,
    pool: WorkerPool | None,
    on_progress: OnProgress | None,
) -> list[str]:
    """Run stages that change no shard. Returns the problems."""
    with contextlib.closing(Display(writer)) as display:
        return _Run(writer, display, pool, False, on_progress).all_stages(to_do, engine)


class _Run:
    def __init__(
        self,
        writer: Writer,
        display: Display,
        pool: WorkerPool | None,
        downloads: bool,
        on_progress: OnProgress | None,
    ) -> None:
        self._writer, self._display, self._pool = writer, display, pool
        self._downloads, self._on_progress = downloads, on_progress
        self._steering: Steering | None = None  # the latest, which holds for later stages too
        self.uploads = Uploads(writer.folder, writer.settings, display.notify)

    def all_stages(self, to_do: Iterable[Pending], engine: EngineName) -> list[str]:
        writer, uploads, problems = self._writer, self.uploads, []
        try:
            for pending in to_do:
                while writer.notices:
                    self._display.notify(writer.notices.pop(0))
                if pending:
                    problems = self._stage(pending, engine if pending.suits_cluster else "local")
                if problems or uploads.is_hopeless:
                    break
        except BaseException:
            uploads.finish(_UPLOAD_PATIENCE_WHEN_STOPPED)
            raise
        return problems + uploads.finish(None)

    def _stage(self, pending: Pending, engine: EngineName) -> list[str]:
        pool = self._pool if engine == "taskvine" else None
        made = _make_engine(engine, self._writer, pool)
        dispatcher = Dispatcher(self._writer, made, self.uploads, self._display, pending, pool)
        self._display.begin_stage(pending.are_copies)
        if self._steering:
            dispatcher.steer(self._steering)
        self._run_in_thread(dispatcher)
        return dispatcher.problems

    def _run_in_thread(self, dispatcher: Dispatcher) -> None:
        """A notebook already runs an event loop in this thread, and signals arrive only here."""
        outcome: Future[None] = Future()

        def run() -> None:
            try:
                outcome.set_result(uvloop.run(self._run_steered(dispatcher)))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="flowdc", daemon=True).start()
        told, live = None, self._display.live
        try:
            while not _has_ended(outcome):
                if self._on_progress and (latest := live.progress) and latest is not told:
                    self._on_progress(told := latest)
        except BaseException:
            dispatcher.request_stop()
            while not _has_ended(outcome):
                pass
            raise
        outcome.result()

    async def _run_steered(self, dispatcher: Dispatcher) -> None:
        async def follow() -> None:
            folder, known = self._writer.folder, self._display.live.revision
            async for steering, revision in changes_of_record(folder, known):
                self._steering = steering
                dispatcher.steer(steering)
                self._display.steer(steering, revision)
                dispatcher.notify(f"Changed by flowdc control. {describe_steering(steering)}")

        # The record is that of the last download, so no other kind of run may follow it.
        following = asyncio.create_task(follow()) if self._downloads else None
        try:
            await dispatcher.run()
        finally:
            if following:
                following.cancel()


def _opening(writer: Writer) -> Iterator[str]:
    plan, info, settings = writer.plan, writer.info, writer.settings
    if not settings.quiet:
        yield (
            f"{info.rows:,} rows (kind: {info.kind}) on {plan.hosts:,} host(s), "
            f"in {len(plan.partitions):,} partition(s), to {writer.folder}"
        )
    yield from notices_of(plan, settings)


def _make_engine(name: EngineName, writer: Writer, pool: WorkerPool | None) -> Engine:
    if name == "local":
        return LocalEngine(writer.settings, writer.state.logs)
    from flowdc.manager.engines.taskvine import TaskVineEngine

    return TaskVineEngine(writer.settings, writer.state, pool)


def _has_ended(outcome: Future[None]) -> bool:
    """Waits only briefly: a signal that another thread received is handled when this one wakes."""
    return bool(wait([outcome], _WAKE_PERIOD).done)


def _final_progress(status: DatasetStatus) -> Progress:
    return Progress(
        rows=status.rows,
        done=status.rows - status.pending,
        reasons={Reason.OK.value: status.successes, **status.reasons},
        bytes=status.bytes,
        rows_per_second=0.0,
        bytes_per_second=0.0,
        seconds_left=0.0 if status.finished else None,
        workers=0,
        bound="ended",
        explanation="The run has ended.",
    )
