"""The two lives of a worker process: one TaskVine task, or many tasks of the local engine.

Both end with `os._exit`: an upload in some thread must not keep the process alive.
"""

import asyncio
import dataclasses
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path

from flowdc.background import spawn, surface_errors
from flowdc.files import is_disk_full
from flowdc.protocol.codec import parent_socket
from flowdc.protocol.task_spec import (
    CRASHED,
    FROM_PROCESS,
    TASK_SPEC,
    TO_PROCESS,
    WORK_ROOT_VARIABLE,
    RunTask,
    TaskEnded,
    TaskExit,
    TaskSpec,
)
from flowdc.protocol.work_folder import WorkFolder
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.process.vine_worker import VineWorker
from flowdc.worker.task import WORKER_VARIABLE, run_task

_MAX_REQUEST_BYTES = 1 << 30

log = logging.getLogger(__name__)


async def run_one(config: Path, partition: Path, output: Path) -> None:
    surface_errors(lambda error: os._exit(_status_for(error)))
    spec = TASK_SPEC.decode(config.read_bytes())
    worker = VineWorker()
    worker.outlive()
    os.environ[WORKER_VARIABLE] = str(worker.pid)
    if spec.channel and (host := worker.manager_address()):
        spec = dataclasses.replace(spec, channel=dataclasses.replace(spec.channel, host=host))
    folder = WorkFolder(output)
    if root := os.environ.get(WORK_ROOT_VARIABLE):
        folder = WorkFolder(Path(root, f"{spec.task}.{os.getpid()}"))
        spec = dataclasses.replace(spec, disk=None)
    try:
        output.mkdir(exist_ok=True)
    except OSError as error:
        os._exit(_status_for(error))
    status = await _run(spec, partition, folder, Runtime, worker.has_let_go)
    if status == TaskExit.DONE:  # the ledger has it all
        WorkFolder(output).journal.unlink(missing_ok=True)
    os._exit(status)


async def serve() -> None:
    """Runs each task that the local engine sends, and answers when it ends."""
    surface_errors(lambda error: os._exit(_status_for(error)))
    reader, writer = await asyncio.open_connection(sock=parent_socket(), limit=_MAX_REQUEST_BYTES)
    runtime: Runtime | None = None

    def shared_runtime(spec: TaskSpec) -> Runtime:
        nonlocal runtime
        runtime = runtime or Runtime(spec)
        return runtime

    async def run(request: RunTask) -> None:
        with request.log.open("ab") as output:  # the process may be older than the output folder
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
        folder = WorkFolder(request.folder)
        status = await _run(request.spec, request.partition, folder, shared_runtime, lambda: False)
        writer.write(FROM_PROCESS.encode(TaskEnded(request.spec.task, status)))

    try:
        async for line in reader:
            spawn(run(TO_PROCESS.decode(line)))
    except ConnectionError:  # the manager was killed
        pass
    os._exit(0)


async def _run(
    spec: TaskSpec,
    partition: Path,
    folder: WorkFolder,
    runtime_for: Callable[[TaskSpec], Runtime],
    is_evicted: Callable[[], bool],
) -> int:
    logging.getLogger("flowdc").setLevel(spec.log_level)
    try:
        return await run_task(spec, partition, folder, runtime_for, is_evicted)
    except Exception as error:
        return _status_for(error)


def _status_for(error: Exception) -> int:
    log.error("A task cannot go on", exc_info=error)
    return TaskExit.DISK_FULL if is_disk_full(error) else CRASHED
