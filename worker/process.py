"""The two lives of a worker process: one TaskVine task, or many tasks of the local engine.

Both end with `os._exit`: a lookup or an upload in some thread must not keep the process alive.
"""

import asyncio
import contextlib
import dataclasses
import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

import orjson

from flowdc.files import is_disk_full
from flowdc.worker.order import CRASHED, WORK_ROOT_VARIABLE, Ending, Order
from flowdc.worker.runtime import Runtime
from flowdc.worker.shard.folder import WorkFolder
from flowdc.worker.task import WORKER_VARIABLE, run_task
from flowdc.worker.vine_worker import VineWorker

_LONGEST_ORDER = 1 << 30

log = logging.getLogger(__name__)


async def run_one(config: Path, partition: Path, output: Path) -> None:
    order = Order.from_fields(orjson.loads(config.read_bytes()))
    worker = VineWorker()
    os.environ[WORKER_VARIABLE] = str(worker.pid)
    if order.link and (host := worker.manager_address()):
        order = dataclasses.replace(order, link=dataclasses.replace(order.link, host=host))
    folder = WorkFolder(output)
    try:
        output.mkdir(exist_ok=True)
        if root := os.environ.get(WORK_ROOT_VARIABLE):
            name = f"{order.task}.{os.getpid()}"
            folder.forwarding_note.write_text(name)
            folder, order = WorkFolder(Path(root, name)), dataclasses.replace(order, disk=None)
    except OSError as error:
        os._exit(Ending.DISK_FULL if is_disk_full(error) else CRASHED)
    running = asyncio.create_task(_exit_status(order, partition, folder, Runtime(order)))
    while not (await asyncio.wait([running], timeout=0.5))[0]:
        if not worker.is_alive():
            os._exit(Ending.EVICTED)
    if folder.path == output:  # spare the manager what it has no use for
        is_done = running.result() == Ending.DONE
        for path in [folder.journal] if is_done else list(output.iterdir()):
            path.unlink(missing_ok=True)
    os._exit(running.result())


async def serve() -> None:
    """Takes a task from each line of input, and answers with its exit status when it ends."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):  # the manager decides how to stop
        signal.signal(number, signal.SIG_IGN)
    lines = asyncio.StreamReader(_LONGEST_ORDER)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    runtime, running = None, set()

    async def run(order: Order, request: dict[str, Any], runtime: Runtime) -> None:
        folder = WorkFolder(Path(request["folder"]))
        status = await _exit_status(order, Path(request["partition"]), folder, runtime)
        with contextlib.suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), orjson.dumps([order.task, status]) + b"\n")

    async for line in lines:
        request = orjson.loads(line)
        order = Order.from_fields(request["order"])
        runtime = runtime or Runtime(order)
        running.add(task := asyncio.create_task(run(order, request, runtime)))
        task.add_done_callback(running.discard)
    os._exit(0)


async def _exit_status(order: Order, partition: Path, folder: WorkFolder, runtime: Runtime) -> int:
    try:
        return await run_task(order, partition, folder, runtime)
    except Exception:
        log.exception("Partition %d crashed", order.partition)
        return CRASHED
