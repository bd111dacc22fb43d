"""Runs each request as an asyncio task, from the scheduler's word to the item in the shard."""

import asyncio
import functools
import hashlib
import logging
import sys
import time
from collections.abc import Awaitable
from dataclasses import dataclass

from flowdc.errors import FlowdcError
from flowdc.format.ledger import RECIPE_DIGEST, VALIDATOR_COLUMN
from flowdc.format.outcomes import Reason, Rejected
from flowdc.parc import Request
from flowdc.protocol.task_spec import TaskSpec
from flowdc.urls import Url, without_html_escapes
from flowdc.worker.expectations import Revalidation, is_same_picture
from flowdc.worker.hashes import expect_hash, hash_mismatch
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
from flowdc.worker.shard.partition import Partition
from flowdc.worker.shard.preparation import Preparation
from flowdc.worker.shard.writer import Item
from flowdc.worker.single_download import NOT_MODIFIED, Downloader
from flowdc.worker.sources.buckets import MAY_BE_OUTDATED
from flowdc.worker.sources.disk import DiskReader
from flowdc.worker.sources.tokens import Renewed, Tokens

# These say that the worker is broken. Any other exception concerns only its row.
_WORKERS_FAULTS = (ImportError, OSError)
_NO_BYTES = hashlib.sha256().hexdigest()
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
        tokens: Tokens,
    ) -> None:
        self.ran_out_of_room = False
        self._settings, self._partition, self._rows = spec.settings, partition, rows
        self._disk, self._runtime, self._pools = disk, runtime, pools
        self._table, self._scheduler = dispatcher.table, dispatcher.scheduler
        self._judge, self._bandwidth = dispatcher.judge, dispatcher.bandwidth
        self._private_headers = functools.lru_cache(_ORIGINS_KEPT)(runtime.client.private_headers)
        self._limiter, self._client = runtime.limiter, runtime.client
        self._downloader = Downloader(runtime.client, spec.kind)
        self._preparation = Preparation(spec, partition, runtime, disk.folder)
        self._is_recipe, self._is_recheck = spec.columns.hash == RECIPE_DIGEST, spec.is_recheck
        self._phashes = partition.column(spec.phash_column)
        self._revalidation = Revalidation(partition.column(VALIDATOR_COLUMN))
        self._decodes_images, self._held = spec.settings.decodes_images, spec.held
        # A body on its way takes twice its size, in a spool and in the tar.
        self._max_bytes = min(spec.settings.max_bytes, (spec.disk or sys.maxsize) // 2)
        self._transfers: set[_Transfer] = set()
        self._winding_down = self._reads_files = False
        self._loop = asyncio.get_running_loop()
        self._tokens = tokens
        receiver = functools.partial(Receiver, self._limiter, disk, self._max_bytes)
        self.files = DiskReader(
            spec, partition.hashes, receiver, self._is_reencoded, self._store, self._on_file_error
        )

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
            self._winding_down = self.files.is_stopped = True
            self._scheduler.stop(time.monotonic())
        self._end_if_wound_down()

    async def read_files(self) -> None:
        self._reads_files = True
        try:
            await self.files.run(lambda: self._scheduler.is_paused)
        except Exception as error:
            self._rows.end(error)
        self._reads_files = False
        self._end_if_wound_down()

    async def cancel(self) -> None:
        if tasks := [t.deadline.task for t in self._transfers if t.deadline.task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for transfer in list(self._transfers):  # cancelled before they began
            self._finish(transfer)
        self._scheduler.update_changed(time.monotonic())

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
            wanted = expect_hash(self._partition.hashes, job.position, receiver)
            is_robots = job.robots_of is not None
            answer = await self._download(transfer, job, receiver, job.first_url)
            if wanted and answer.content_type == NOT_MODIFIED:
                answer.digest = wanted[1]
            elif answer.content_type and (failure := hash_mismatch(wanted, receiver)):
                item = Item(receiver.body(), answer.content_type, receiver.digests[0].hexdigest())
                if not await self._is_reencoded(job, item):
                    answer.failure, answer.content_type = failure, ""
            if answer.content_type:  # a refusal must not wait
                await _keep_in_step()
            self._report(transfer, answer, receiver)
            if answer.content_type:
                item = Item(receiver.body(), answer.content_type, answer.digest)
                item.charset, job.validator = answer.charset, answer.validator
                if self._decodes_images:
                    # The host need not wait for the decoder.
                    self._scheduler.update(session, time.monotonic())
                else:
                    await _keep_in_step()
                await self._store(job, item)
            elif is_robots and not (answer.failure or answer.location):
                text = receiver.body()[:ROBOTS_SIZE].decode("utf-8-sig", errors="replace")
                self._judge.on_robots(job, text, time.monotonic())
        except OutOfRoom:
            session.queue.withdraw(request)
            self.ran_out_of_room = True
            self.wind_down()
        except (NoConnection, Renewed):
            self._judge.take_back(session, request)
        except _WORKERS_FAULTS as error:
            self._rows.end(error)
        except Exception as error:
            self._on_exception(transfer, error)
        finally:
            receiver.release()
            self._finish(transfer)

    async def _download(
        self, transfer: _Transfer, job: Job, receiver: Receiver, first_url: Url | None = None
    ) -> Answer:
        """Raises Renewed if the request is worth sending again, with newer credentials."""
        origin, is_robots = job.url.origin, job.robots_of is not None
        private, access, token = self._private_headers(origin), None, None
        if origin.scheme == "s3":
            access = await self._client.access(origin.host)
        elif self._settings.header_command and not (job.route and job.route.is_downgraded):
            token = await self._tokens.current(origin, private)
            private = private | token.headers if token else private
        answer = await self._downloader.download(
            job.url,
            transfer.pool,
            job.headers(private),
            transfer.deadline,
            receiver,
            is_robots,
            first_url=first_url,
            validator=self._revalidation.validator_for(job) if self._is_recheck else None,
        )
        if self._is_recheck:
            self._revalidation.on_answer(job, answer)
        if access and answer.http_status in MAY_BE_OUTDATED:
            await self._client.on_refused(origin.host, access, answer)
        elif token and not is_robots:
            if answer.http_status == 401:
                has_expired = bool(answer.failure and answer.failure.reason is Reason.EXPIRED)
                await self._tokens.on_refused(token, job.position, has_expired)
            elif not answer.failure:
                self._tokens.on_served(token)
        if not access and _may_lack_parameters(answer) and (plain := without_html_escapes(job.url)):
            # The other spelling is asked for as if the host had redirected to it.
            answer.failure, answer.location, answer.refuses_token = None, plain, False
        return answer

    async def _store(self, job: Job, item: Item) -> None:
        if self._held.get(job.position) == item.sha256:
            raise Rejected(Reason.UNCHANGED, "the same bytes as the stored item")
        if self._is_recipe:
            job.is_reencoded = item.sha256 != self._partition.hashes[job.position]
        if self._is_recheck:
            item = Item(
                b"", item.content_type, _NO_BYTES, None, None, {"original_sha256": item.sha256}
            )
        else:
            item = await self._preparation.apply(job.position, item)
        self._rows.add_success(job, item)

    async def _is_reencoded(self, job: Job, item: Item) -> bool:
        """Whether bytes that differ from a recipe's digest show the same picture."""
        wanted = self._phashes[job.position] if self._phashes else None
        return await is_same_picture(wanted, item, job.position, self._preparation, self._runtime)

    def _on_file_error(self, job: Job, error: Exception) -> None:
        if isinstance(error, OutOfRoom):
            self.ran_out_of_room = True
            self.wind_down()
        elif isinstance(error, (*_WORKERS_FAULTS, FlowdcError)):
            self._rows.end(error)
        else:
            self._rows.add_failure(job, self._name_size_limit(_as_failure(job, error)))

    async def _fetch_canary(self, transfer: _Transfer, receiver: Receiver) -> None:
        """Ask for a canary, a URL that worked before. Only the last redirect's answer counts."""
        session, job = transfer.session, Job(url=transfer.request.job.first_url)
        while True:
            if objection := self._table.denial_of(job.url.origin.host):
                return self._report(transfer, Answer(failure=objection), receiver)
            answer = await self._download(transfer, job, receiver)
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
        if answer.content_type and not answer.digest:
            answer.digest = receiver.digests[0].hexdigest()
        if failure:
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
        is_users_limit = self._max_bytes == max_bytes or (size or 0) > max_bytes
        if failure.reason is not Reason.TOO_MANY_BYTES or is_users_limit:
            return failure
        message = f"{f'{size} bytes, ' if size else ''}over the {self._max_bytes} that fit the disk"
        return Rejected(Reason.EXCEEDS_TASK_DISK, message, size)

    def _on_exception(self, transfer: _Transfer, error: Exception) -> None:
        request, job = transfer.request, transfer.request.job
        error = _as_failure(job, error)
        if error.reason is Reason.NO_CREDENTIALS:  # its other rows would fare no better
            transfer.session.objection = error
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
        self._scheduler.update_soon(transfer.session)
        self._end_if_wound_down()

    def _end_if_wound_down(self) -> None:
        if self._winding_down and not (self._transfers or self._reads_files):
            self._rows.end()


def _keep_in_step() -> Awaitable[None]:
    """The items that came in one turn of the loop are all read, then all judged, then all stored.

    Three short loops suit the CPU's caches better than one long one.
    """
    return asyncio.sleep(0)


def _as_failure(job: Job, error: Exception) -> Rejected:
    if isinstance(error, Rejected):
        return error
    log.error("Fetching %s failed", job.url, exc_info=error)
    return Rejected(Reason.INTERNAL_ERROR, f"{type(error).__name__}: {error}")


def _may_lack_parameters(answer: Answer) -> bool:
    """Whether a host might answer so because it has read `&amp;id=7` as a parameter "amp;id"."""
    if not answer.failure or answer.failure.reason in (Reason.RATE_LIMITED, Reason.CHALLENGE):
        return False
    is_page = answer.failure.reason in (Reason.ERROR_PAGE, Reason.EMPTY_BODY)
    return is_page or answer.http_status in (400, 401, 403, 404, 410, 422, 500)
