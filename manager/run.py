"""A whole download, from the manifest to the final counts."""

import contextlib
import os
import threading
from concurrent.futures import Future
from typing import Any, Literal

import uvloop

from flowdc.manager.dispatch import Dispatcher
from flowdc.manager.engines import Engine
from flowdc.manager.engines.local import LocalEngine
from flowdc.manager.output import Output, open_output
from flowdc.manager.progress import Display
from flowdc.manager.shelf import Shelf
from flowdc.manager.status import DatasetStatus, status_of
from flowdc.manager.uploads import Uploads
from flowdc.settings import Settings

EngineName = Literal["local", "taskvine"]

_UPLOAD_PATIENCE_WHEN_STOPPED = 2.0


def run_download(
    source: Any, output: str | os.PathLike[str], settings: Settings, engine: EngineName = "local"
) -> DatasetStatus:
    """On KeyboardInterrupt, what has been fetched is kept before the exception goes on."""
    if engine == "taskvine":
        from flowdc.manager.engines.taskvine import require_taskvine

        require_taskvine()
    with (
        open_output(source, output, settings) as opened,
        contextlib.closing(Display(opened.state.live, settings.quiet)) as display,
    ):
        if not settings.quiet:
            display.notify(_opening(opened))
        shelf = Shelf(opened, settings.decodes_images)
        shelf.salvage_all()
        uploads = Uploads(opened.folder, settings, display.notify)
        runner = _make_engine(engine, opened, settings)
        dispatcher = Dispatcher(opened, settings, shelf, runner, uploads, display)
        try:
            _run_in_thread(dispatcher)
        except KeyboardInterrupt:
            uploads.finish(_UPLOAD_PATIENCE_WHEN_STOPPED)
            raise
        problems = dispatcher.problems + uploads.finish(None)
        return status_of(shelf.dataset, shelf.summaries(), problems)


def _opening(output: Output) -> str:
    plan, info = output.plan, output.info
    return (
        f"{plan.rows:,} rows (kind: {info.kind}) on {plan.hosts:,} host(s), "
        f"in {len(plan.partitions):,} partition(s), to {output.folder}"
    )


def _make_engine(name: EngineName, output: Output, settings: Settings) -> Engine:
    if name == "local":
        return LocalEngine(settings, output.state.logs)
    from flowdc.manager.engines.taskvine import TaskVineEngine

    return TaskVineEngine(settings, output.state)


def _run_in_thread(dispatcher: Dispatcher) -> None:
    """A loop of its own works inside a notebook's, and leaves this thread free for signals."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            outcome.set_result(uvloop.run(dispatcher.run()))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="flowdc", daemon=True).start()
    try:
        outcome.exception()
    except KeyboardInterrupt:
        dispatcher.request_stop()
        outcome.exception()
        raise
    outcome.result()
