"""One task from start to end: reach the manager, download, seal the shard, upload it."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import socket
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flowdc.format.summary import Summary, numbered
from flowdc.protocol.blocklist import open_blocklist
from flowdc.protocol.messages import Sealed
from flowdc.protocol.task_spec import TaskExit, TaskSpec
from flowdc.protocol.work_folder import Provenance, WorkFolder
from flowdc.settings import Settings
from flowdc.worker.delivery import Rescue, upload
from flowdc.worker.download_batch import Batch
from flowdc.worker.http.receiving import DiskAllowance
from flowdc.worker.process.control_channel import ControlChannel, open_channel
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.reporting import ReportingTask
from flowdc.worker.shard.copier import Copier
from flowdc.worker.shard.partition import Partition, read_partition
from flowdc.worker.shard.sealing import seal
from flowdc.worker.shard.writer import ShardWriter
from flowdc.worker.work import Work

WORKER_VARIABLE = "FLOWDC_WORKER"

_RESCUE_PATIENCE = 60.0  # for its upload, during which no other task gets the partition

log = logging.getLogger(__name__)


async def run_task(
    spec: TaskSpec,
    partition: Path,
    folder: WorkFolder,
    runtime_for: Callable[[TaskSpec], Runtime],
    is_evicted: Callable[[], bool],
) -> TaskExit:
    channel = await open_channel(spec)
    if isinstance(channel, TaskExit):
        return channel
    with contextlib.closing(channel):
        spec = dataclasses.replace(spec, settings=channel.settings)
        runtime = runtime_for(spec)
        runtime.tasks += 1
        try:
            if not spec.annotation:
                return await _ShardTask(spec, partition, folder, runtime, channel, is_evicted).run()
            from flowdc.worker.annotating.annotator import Annotator

            work = Annotator(spec, spec.annotation, read_partition(partition), folder)
            return await ReportingTask(spec, work, work, runtime, channel, is_evicted).run()
        finally:
            runtime.tasks -= 1


class _ShardTask(ReportingTask):
    def __init__(
        self,
        spec: TaskSpec,
        partition: Path,
        folder: WorkFolder,
        runtime: Runtime,
        channel: ControlChannel,
        is_evicted: Callable[[], bool],
    ) -> None:
        self._folder, self._partition_path = folder, partition
        table = read_partition(partition)
        self._partition = Partition(table, spec.columns, spec.further_columns)
        worker = f"{socket.gethostname()}:{os.environ.get(WORKER_VARIABLE, os.getpid())}"
        provenance = Provenance(spec.partition, spec.generation, worker, time.time())
        self._writer = ShardWriter(
            folder,
            provenance,
            self._partition,
            spec.kind,
            spec.settings.layout,
            open_blocklist(spec.blocklist) if spec.blocklist else None,
            is_read_again=bool(spec.disk or spec.settings.upload),
        )
        work: Work
        if self._partition.is_copy:
            work = Copier(spec, table, self._partition, self._writer, folder, runtime)
        else:
            disk = DiskAllowance(folder.path, spec.disk, lambda: self._writer.tar_size)
            work = Batch(spec, self._partition, self._writer, disk, runtime, channel)
        super().__init__(spec, work, self._writer, runtime, channel, is_evicted)
        self._has_begun_upload = False

    async def run(self) -> TaskExit:
        with contextlib.ExitStack() as closing:
            closing.callback(self._writer.close)
            spec, rescue = self._spec, None
            if spec.disk and not self._partition.is_copy:
                rescue = Rescue(self._folder, self._partition_path, spec.settings, closing)
                await asyncio.to_thread(rescue.prepare_upload)
            await self._attend(self._fetch_and_deliver(), closing)
            if not self._notice_eviction():
                return TaskExit(self._main.result())
            if not self._main.cancelled() and (error := self._main.exception()):
                log.info("An error followed the eviction: %r", error)
            self._writer.flush()
            if rescue and not (spec.settings.upload and await self._upload_open_shard(rescue)):
                await self._channel.hand_over(rescue.open_shard())
            return TaskExit.EVICTED

    async def _upload_open_shard(self, rescue: Rescue) -> bool:
        """Each worker has its own link to the destination, while all share the manager's."""
        if not (self._channel.grants_leases and self._writer.item_bytes) or self._is_stopped:
            return False
        if self._has_begun_upload:  # and it has not got through
            return False
        try:
            with tempfile.TemporaryDirectory(prefix="flowdc-evicted-") as scratch:
                folder, hosts = WorkFolder(Path(scratch)), self._work.host_summaries()
                if summary := await asyncio.to_thread(rescue.seal_copy, folder, hosts):
                    async with asyncio.timeout(_RESCUE_PATIENCE):
                        await self._deliver(folder, summary, rescue.settings)
                if not folder.uploaded_mark.exists():
                    return False
                files = rescue.uploaded_shard(folder)
        except Exception as error:  # whatever the worker has taken away, the manager is left
            log.warning("The open shard could not be uploaded: %r", error)
            return False
        await self._channel.hand_over(files)
        return True

    async def _fetch_and_deliver(self) -> TaskExit:
        await self._work.run()
        self._writer.flush()
        self._report()
        if self._work.ran_out_of_room and not self._writer.reasons:
            return TaskExit.OUT_OF_ROOM
        if self._is_evicted:
            return TaskExit.EVICTED
        self._partition.clear()
        if summary := await asyncio.to_thread(self._seal, self._work.host_summaries()):
            await self._deliver(self._folder, summary, self._spec.settings)
        return TaskExit.DONE

    def _seal(self, host_records: dict[str, dict[str, Any]]) -> Summary | None:
        table = read_partition(self._partition_path)
        return seal(self._folder, table, self._spec.settings, host_records)

    async def _deliver(self, folder: WorkFolder, summary: Summary, settings: Settings) -> None:
        """A tar that is not uploaded stays in the folder, and so goes back to the manager."""
        uploads = bool(settings.upload and summary.successes)
        bytes_to_send = summary.tar_size if self._spec.disk and not uploads else 0
        self._channel.send(Sealed(bytes_to_send, wants_number=uploads))
        if uploads and (stem := await self._stems.get()):
            self._has_begun_upload = True
            await asyncio.to_thread(upload, folder, numbered(summary, stem), settings)
