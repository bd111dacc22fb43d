"""One task from start to end: reach the manager, download, seal the shard, upload it."""

import asyncio
import contextlib
import logging
import os
import secrets
import socket
import time
from pathlib import Path
from typing import Any

from flowdc.errors import FlowdcError
from flowdc.files import is_disk_full, write_atomically
from flowdc.format.names import tar_name
from flowdc.format.summary import Summary, encode_summary, numbered
from flowdc.worker.download_batch import Batch
from flowdc.worker.link import FileLink, Link, connect
from flowdc.worker.messages import GiveBack, Numbered, Progress, Sealed, Stop
from flowdc.worker.order import PROGRESS_FILE, Ending, Order, Turn
from flowdc.worker.partition import Partition, read_partition
from flowdc.worker.receiving import DiskAllowance
from flowdc.worker.runtime import Runtime
from flowdc.worker.shard.folder import Provenance, WorkFolder
from flowdc.worker.shard.sealing import seal
from flowdc.worker.shard.writer import ShardWriter

WORKER_VARIABLE = "FLOWDC_WORKER"

_TICK = 0.25
_UNASSIGNED_NUMBERS = 10**12

log = logging.getLogger(__name__)


async def run_task(order: Order, partition: Path, folder: WorkFolder, runtime: Runtime) -> Ending:
    link: Link | None
    if order.link:
        link = await connect(order.task, order.link)
    else:
        link = FileLink(order, Path(PROGRESS_FILE))
    if link is None:
        return Ending.UNLINKED
    runtime.tasks += 1
    try:
        return await _Task(order, partition, folder, runtime, link).run()
    except OSError as error:
        if not is_disk_full(error):
            raise
        return Ending.DISK_FULL
    finally:
        runtime.tasks -= 1
        link.close()


class _Task:
    def __init__(
        self, order: Order, partition: Path, folder: WorkFolder, runtime: Runtime, link: Link
    ) -> None:
        self._order, self._folder, self._runtime, self._link = order, folder, runtime, link
        self._partition_path = partition
        self._partition = Partition(read_partition(partition), order.columns)
        worker = f"{socket.gethostname()}:{os.environ.get(WORKER_VARIABLE, os.getpid())}"
        provenance = Provenance(order.partition, order.generation, worker, time.time())
        self._writer = ShardWriter(
            folder, provenance, self._partition, order.kind, order.settings.layout
        )
        disk = DiskAllowance(folder.path, order.disk, lambda: self._writer.tar_size)
        self._batch = Batch(order, self._partition, self._writer, disk, runtime, link)
        self._stem: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    async def run(self) -> Ending:
        chores = [asyncio.create_task(self._listen()), asyncio.create_task(self._tick())]
        for chore in chores:
            chore.add_done_callback(self._on_chore_ended)
        try:
            with contextlib.closing(self._writer):
                await self._batch.run()
                self._writer.flush()
                self._report()
                if self._batch.ran_out_of_room and not self._writer.reasons:
                    return Ending.ITEM_EXCEEDS_DISK
                self._partition.clear()
                if summary := await asyncio.to_thread(
                    self._seal, self._batch.scheduler.summaries()
                ):
                    await self._deliver(summary)
            return Ending.DONE
        finally:
            for chore in chores:
                chore.cancel()

    def _seal(self, gates: dict[str, dict[str, Any]]) -> Summary | None:
        table = read_partition(self._partition_path)
        return seal(self._folder, table, self._order.settings.decodes_images, gates)

    async def _listen(self) -> None:
        async for message in self._link.messages():
            match message:
                case Turn():
                    self._batch.scheduler.on_turn(message)
                case GiveBack(host):
                    self._batch.scheduler.on_recall(host)
                case Numbered(stem):
                    self._stem.set_result(stem)
                case Stop():
                    break

    async def _tick(self) -> None:
        deadline = time.monotonic() + self._order.settings.max_task_time
        while True:
            await asyncio.sleep(_TICK)
            self._writer.flush()
            self._batch.scheduler.tick()
            self._report()
            # A task that ended with nothing would only be started again, for ever.
            if time.monotonic() > deadline and self._writer.reasons:
                self._batch.wind_down()

    def _on_chore_ended(self, chore: asyncio.Task[None]) -> None:
        """The manager said stop or is gone, or the chore failed."""
        error = None if chore.cancelled() else chore.exception()
        self._batch.stop(error if isinstance(error, Exception) else None)
        if not self._stem.done():
            self._stem.set_result(None)

    def _report(self) -> None:
        writer, runtime = self._writer, self._runtime
        reasons = {str(reason): count for reason, count in writer.reasons.items()}
        is_busy, readings = runtime.is_busy(), self._batch.scheduler.readings()
        cpu = (1.0 if is_busy else runtime.cpu()) / runtime.tasks
        self._link.send(Progress(reasons, writer.item_bytes, cpu, is_busy, readings))

    async def _deliver(self, summary: Summary) -> None:
        """A tar that is not uploaded stays in the folder, and so goes back to the manager."""
        uploads = bool(self._order.settings.upload and summary.successes)
        travelling = summary.tar_size if self._order.disk and not uploads else 0
        self._link.send(Sealed(travelling, wants_number=uploads))
        if not uploads:
            return
        if self._order.link:
            stem = await self._stem
        else:  # with no manager to ask, chance keeps a duplicate task's tar apart from ours
            stem = str(_UNASSIGNED_NUMBERS + secrets.randbelow(_UNASSIGNED_NUMBERS))
        if stem:
            await asyncio.to_thread(self._upload, numbered(summary, stem))

    def _upload(self, summary: Summary) -> None:
        from flowdc.worker.upload import open_destination

        write_atomically(self._folder.summary, encode_summary(summary))
        try:
            open_destination(self._order.settings).put(self._folder.tar, tar_name(summary.stem))
        except FlowdcError as error:
            log.warning("The upload failed, so the tar goes to the manager: %s", error)
        else:
            self._folder.uploaded_mark.touch()
            self._folder.tar.unlink()
