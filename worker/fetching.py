"""Runs each request as an asyncio task, from the scheduler's word to the item in the shard."""

import asyncio
import functools
import hashlib
import logging
import sys
import time
from dataclasses import dataclass

from flowdc.format.outcomes import Reason, Rejected
from flowdc.parc import Request
from flowdc.protocol.task_spec import TaskSpec
from flowdc.urls import Url
from flowdc.worker.hosts.bandwidth import Meter
from flowdc.worker.hosts.dispatcher import Dispatcher
from flowdc.worker.hosts.job import Job
from flowdc.worker.hosts.session import HostSession
from flowdc.worker.hosts.transport import Answer, Trip
from flowdc.worker.http.client import Pool
from flowdc.worker.http.deadlines import Deadline, NoConnection
from flowdc.worker.http.receiving import DiskAllowance, OutOfRoom, Receiver
from flowdc.worker.http.robots import ROBOTS_SIZE
from flowdc.worker.pools import Pools
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.rows import Rows
from flowdc.worker.shard.items import processed, published_hash
from flowdc.worker.shard.partition import Partition
from flowdc.worker.shard.readable import readable
from flowdc.worker.shard.writer import Item
from flowdc.worker.single_download import Downloader

# These say that the worker is broken. Any other exception concerns only its row.
_WORKERS_FAULTS = (ImportError, OSError)
_ORIGINS_KEPT = 1024  # the origins whose private headers are cached

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class _Transfer:
    session: HostSession
    request: Request[Job]
    pool: Pool
    deadline: Deadline
    meter: Meter | None
    connects: bool = False  # it found no idle connection
    is_reported: bool = False  # to the host's queue


class Fetcher:
    def __init__(
        self,
        spec: TaskSpec,
        partition: Partition,
        rows: Rows,
        disk: DiskAllowance,
        runtime: Runtime,
        pools: Pools,
        dispatcher: Dispatcher,
    ) -> None:
        self.ran_out_of_room = False
        self._settings, self._partition, self._rows = spec.settings, partition, rows
        self._disk, self._runtime, self._pools = disk, runtime, pools
        self._table, self._scheduler = dispatcher.table, dispatcher.scheduler
        self._judge, self._bandwidth = dispatcher.judge, dispatcher.bandwidth
        self._private_headers = functools.lru_cache(_ORIGINS_KEPT)(runtime.client.private_headers)
        self._limiter, self._client = runtime.limiter, runtime.client
        self._downloader = Downloader(runtime.client, spec.kind)
        self._readable = functools.partial(
            readable, kind=spec.kind, options=spec.settings, runtime=runtime, folder=disk.folder
        )
        self._decodes_images, self._held = spec.settings.decodes_images, spec.held
        # A body on its way takes twice its size, in a spool and in the tar.
        self._max_bytes = min(spec.settings.max_bytes, (spec.disk or sys.maxsize) // 2)
        self._transfers: set[_Transfer] = set()
        self._winding_down = False
        self._loop = asyncio.get_running_loop()

    def start(self, session: HostSession, request: Request[Job]) -> None:
        meter = self._bandwidth.meter(session.account)
        timeout = self._settings.timeout
        deadline = Deadline(min(timeout, request.timeout or timeout))
        request.transfer = deadline
        url = request.job.first_url if request.is_canary else request.job.url
        pool = self._acquire(session, url)
        self._limiter.enter(deadline)
        self._transfers.add(transfer := _Transfer(session, request, pool, deadline, meter))
        deadline.task = self._loop.create_task(self._run(transfer))

    def wind_down(self) -> None:
        if not self._winding_down:
            self._winding_down = True
            self._scheduler.stop(time.monotonic())
        if not self._transfers:
            self._rows.end()

    async def cancel(self) -> None:
        if tasks := [t.deadline.task for t in self._transfers if t.deadline.task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for transfer in list(self._transfers):  # cancelled before they began
            self._finish(transfer)

    def _acquire(self, session: HostSession, url: Url) -> Pool:
        is_capped = bool(session.queue.policy.max_connections)
        pool = self._pools.pool_for(session.host, url.origin, is_capped)
        self._client.acquire(pool)
        return pool

    async def _run(self, transfer: _Transfer) -> None:
        session, request = transfer.session, transfer.request
        job = request.job
        max_bytes = sys.maxsize if job.robots_of else self._max_bytes
        receiver = Receiver(self._limiter, self._disk, max_bytes)
        receiver.meter, transfer.connects = transfer.meter, not transfer.pool.idle
        try:
            if request.is_canary:
                await self._fetch_canary(transfer, receiver)
                return
            hashes, wanted = self._partition.hashes, None
            if hashes and job.position >= 0 and (wanted := published_hash(hashes[job.position])):
                receiver.digests.append(hashlib.new(wanted[0], usedforsecurity=False))
            is_robots = job.robots_of is not None
            answer = await self._downloader.download(
                job.url,
                transfer.pool,
                job.headers(self._private_headers(job.url.origin)),
                transfer.deadline,
                receiver,
                is_robots,
                first_url=job.first_url,
            )
            if answer.content_type and wanted:
                _check_hash(answer, wanted, receiver.digests[1].hexdigest())
            self._report(transfer, answer, receiver)
            if answer.content_type:
                if self._held.get(job.position) == answer.digest:
                    raise Rejected(Reason.UNCHANGED, "the same bytes as the stored item")
                item = Item(receiver.body(), answer.content_type, answer.digest)
                item.charset = answer.charset
                if self._decodes_images:
                    # The host need not wait for the decoder.
                    self._scheduler.update(session, time.monotonic())
                    boxes = self._partition.boxes[job.position] if self._partition.boxes else None
                    item = await processed(item, self._settings, self._runtime, boxes=boxes)
                else:
                    item = await self._readable(item)
                self._rows.add_success(job, item)
            elif is_robots and not (answer.failure or answer.location):
                text = receiver.body()[:ROBOTS_SIZE].decode("utf-8-sig", errors="replace")
                self._judge.on_robots(job, text, time.monotonic())
        except OutOfRoom:
            session.queue.withdraw(request)
            self.ran_out_of_room = True
            self.wind_down()
        except NoConnection:
            self._judge.take_back(session, request)
        except _WORKERS_FAULTS as error:
            self._rows.end(error)
        except Exception as error:
            self._on_exception(transfer, error)
        finally:
            receiver.release()
            self._finish(transfer)

    async def _fetch_canary(self, transfer: _Transfer, receiver: Receiver) -> None:
        """Ask for a canary, a URL that worked before. Only the last redirect's answer counts."""
        session, job = transfer.session, Job(url=transfer.request.job.first_url)
        while True:
            if objection := self._table.denial_of(job.url.origin.host):
                return self._report(transfer, Answer(failure=objection), receiver)
            headers = job.headers(self._private_headers(job.url.origin))
            answer = await self._downloader.download(
                job.url, transfer.pool, headers, transfer.deadline, receiver, False
            )
            if not answer.location:
                return self._report(transfer, answer, receiver)
            try:
                job.follow(answer.location, answer.cookies)
            except Rejected:
                return self._report(transfer, answer, receiver)
            self._client.release(transfer.pool)
            transfer.pool = self._acquire(session, job.url)

    def _report(self, transfer: _Transfer, answer: Answer, receiver: Receiver) -> None:
        session, request, sent_at = transfer.session, transfer.request, transfer.deadline.sent_at
        failure, size = answer.failure, receiver.size
        if answer.content_type:
            answer.digest = receiver.digests[0].hexdigest()
        if failure and failure.reason is Reason.TOO_MANY_BYTES:
            answer.failure = self._name_size_limit(failure)
        pool, meter = transfer.pool, transfer.meter
        lagged = self._limiter.distorted(sent_at, answer.latency) or bool(
            meter and meter.has_waited
        )
        trip = Trip(pool.origin, sent_at, size, transfer.connects, pool.is_proxied, lagged)
        self._judge.on_answer(session, request, answer, trip, time.monotonic())
        transfer.is_reported = True

    def _name_size_limit(self, failure: Rejected) -> Rejected:
        """An item within --max-bytes was too large only for the task's disk."""
        size, max_bytes = failure.declared_size, self._settings.max_bytes
        if self._max_bytes == max_bytes or (size or 0) > max_bytes:
            return failure
        message = f"{f'{size} bytes, ' if size else ''}over the {self._max_bytes} that fit the disk"
        return Rejected(Reason.EXCEEDS_TASK_DISK, message, size)

    def _on_exception(self, transfer: _Transfer, error: Exception) -> None:
        request, job = transfer.request, transfer.request.job
        if not isinstance(error, Rejected):
            log.error("Fetching %s failed", job.url, exc_info=error)
            error = Rejected(Reason.INTERNAL_ERROR, f"{type(error).__name__}: {error}")
        if not transfer.is_reported:
            transfer.session.queue.withdraw(request)
        if request.is_canary:
            transfer.session.queue.drop_canary(job)
        else:
            self._table.failures.append((job, error))

    def _finish(self, transfer: _Transfer) -> None:
        self._transfers.remove(transfer)
        transfer.deadline.task = None
        if transfer.meter:
            transfer.meter.close()
        self._client.release(transfer.pool)
        self._limiter.leave(transfer.deadline)
        self._scheduler.update(transfer.session, time.monotonic())
        if self._winding_down and not self._transfers:
            self._rows.end()


def _check_hash(answer: Answer, wanted: tuple[str, str], found: str) -> None:
    """`wanted` is the name of a hash function, and the manifest's value."""
    if found != wanted[1]:
        answer.failure = Rejected(Reason.HASH_MISMATCH, f"its {wanted[0]} is {found}")
        answer.content_type = ""
