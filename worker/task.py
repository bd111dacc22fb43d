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

from flowdc.background import spawn
from flowdc.format.summary import Summary, numbered
from flowdc.protocol.blocklist import open_blocklist
from flowdc.protocol.messages import Evict, Evicted, Numbered, Progress, Sealed, Stop, WindDown
from flowdc.protocol.network import Reach
from flowdc.protocol.progress import REPORT_PERIOD, Reporting
from flowdc.protocol.task_spec import TaskExit, TaskSpec
from flowdc.protocol.work_folder import Provenance, WorkFolder
from flowdc.settings import Settings
from flowdc.worker.delivery import Rescue, upload
from flowdc.worker.download_batch import Batch
from flowdc.worker.http.receiving import DiskAllowance
from flowdc.worker.process.control_channel import ControlChannel, open_channel
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.shard.copier import Copier
from flowdc.worker.shard.partition import Partition, read_partition
from flowdc.worker.shard.sealing import seal
from flowdc.worker.shard.writer import ShardWriter
from flowdc.worker.work import Work

WORKER_VARIABLE = "FLOWDC_WORKER"

_TICK = 0.25
_EVICTION_PATIENCE = 3.0  # for the requests under way; the rest of a grace period is for the tar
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
            return await _Task(spec, partition, folder, runtime, channel, is_evicted).run()
        finally:
            runtime.tasks -= 1


class _Task:
    def __init__(
        self,
        spec: TaskSpec,
        partition: Path,
        folder: WorkFolder,
        runtime: Runtime,
        channel: ControlChannel,
        is_evicted: Callable[[], bool],
    ) -> None:
        self._spec, self._folder, self._runtime, self._channel = spec, folder, runtime, channel
        self._partition_path = partition
        table = read_partition(partition)
        self._partition = Partition(table, spec.columns, spec.settings)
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
        self._work: Work
        if self._partition.is_copy:
            self._work = Copier(spec, table, self._partition, self._writer, folder, runtime)
        else:
            disk = DiskAllowance(folder.path, spec.disk, lambda: self._writer.tar_size)
            self._work = Batch(spec, self._partition, self._writer, disk, runtime, channel)
        self._stems: asyncio.Queue[str | None] = asyncio.Queue()  # None once we are to stop
        self._is_stopped = self._has_begun_upload = False
        self._reporting, self._reach = Reporting(), Reach.UNKNOWN
        self._reported_at = self._read_at = self._next_host_report = 0.0
        self._worker_is_gone, self._is_evicted = is_evicted, False

    async def run(self) -> TaskExit:
        with contextlib.ExitStack() as closing:
            closing.callback(self._writer.close)
            spec, rescue = self._spec, None
            if spec.disk and not self._partition.is_copy:
                rescue = Rescue(self._folder, self._partition_path, spec.settings, closing)
                await asyncio.to_thread(rescue.prepare_upload)
            self._main = asyncio.create_task(self._fetch_and_deliver())
            for task in (self._main, spawn(self._listen()), spawn(self._tick())):
                closing.callback(task.cancel)
            await asyncio.wait([self._main])
            if not self._notice_eviction():
                return self._main.result()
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

    async def _listen(self) -> None:
        async for message in self._channel.messages():
            match message:
                case Numbered(stem):
                    self._stems.put_nowait(stem)
                case Reporting():
                    self._reporting = message
                case WindDown():
                    self._work.wind_down()
                case Evict():
                    self._evict()
                case Stop():
                    self._stop()
                case _:
                    self._work.on_message(message)
        self._stop()  # the manager is gone

    def _stop(self) -> None:
        self._work.stop()
        self._is_stopped = True
        self._stems.put_nowait(None)

    async def _tick(self) -> None:
        deadline = time.monotonic() + self._spec.settings.max_task_time
        while True:
            await asyncio.sleep(_TICK)
            self._notice_eviction()
            self._writer.flush()
            self._work.tick()
            is_due = time.monotonic() >= self._reported_at + self._reporting.period
            if is_due or self._work.network_report().reach is not self._reach:
                self._report()
            # With nothing to show, starting again would only lose the requests under way.
            if time.monotonic() > deadline and self._writer.reasons:
                self._work.wind_down()

    def _notice_eviction(self) -> bool:
        if self._worker_is_gone():
            self._evict()
        return self._is_evicted

    def _evict(self) -> None:
        if not self._is_evicted:
            self._is_evicted = True
            self._channel.send(Evicted())
            self._work.wind_down()
            asyncio.get_running_loop().call_later(_EVICTION_PATIENCE, self._main.cancel)

    def _report(self) -> None:
        writer, runtime, work = self._writer, self._runtime, self._work
        is_busy, now = runtime.is_busy(), time.monotonic()
        if now >= self._next_host_report:
            self._host_report = work.report().shortened(self._reporting.hosts)
            self._next_host_report = now + REPORT_PERIOD
        if has_readings := now >= self._read_at + self._reporting.readings_period:
            self._read_at = now
        progress = Progress(
            reasons={str(reason): count for reason, count in writer.reasons.items()},
            item_bytes=writer.item_bytes,
            cpu=(1.0 if is_busy else runtime.cpu()) / runtime.tasks,
            busy=is_busy,
            readings=work.readings() if has_readings else {},
            network=work.network_report(),
            report=self._host_report,
        )
        self._reported_at, self._reach = now, progress.network.reach
        work.flush()
        self._channel.send(progress)

    async def _deliver(self, folder: WorkFolder, summary: Summary, settings: Settings) -> None:
        """A tar that is not uploaded stays in the folder, and so goes back to the manager."""
        uploads = bool(settings.upload and summary.successes)
        bytes_to_send = summary.tar_size if self._spec.disk and not uploads else 0
        self._channel.send(Sealed(bytes_to_send, wants_number=uploads))
        if uploads and (stem := await self._stems.get()):
            self._has_begun_upload = True
            await asyncio.to_thread(upload, folder, numbered(summary, stem), settings)
