"""Downloads a partition's rows under PARC, straight into a shard."""

import asyncio
import hashlib
import sys
import time
from collections.abc import Coroutine, Iterator
from typing import Any

from flowdc.format.outcomes import Reason, Rejected
from flowdc.parc import Flight, Signal
from flowdc.settings.http import ROBOTS_DIRECTIVES
from flowdc.urls import parse_url
from flowdc.worker.http.client import Pool
from flowdc.worker.http.deadlines import Watch
from flowdc.worker.http.failures import signal_for
from flowdc.worker.http.robots import ROBOTS_SIZE
from flowdc.worker.items import processed, published_hash
from flowdc.worker.job import Job
from flowdc.worker.lane import Lane
from flowdc.worker.link import Link
from flowdc.worker.order import Order
from flowdc.worker.partition import Partition
from flowdc.worker.receiving import DiskAllowance, OutOfRoom, Receiver
from flowdc.worker.runtime import Runtime
from flowdc.worker.scheduler import Scheduler
from flowdc.worker.shard.writer import History, Item, ShardWriter
from flowdc.worker.single_download import Answer, Downloader, OutOfDescriptors

_BRIEF_TIMEOUT = 2.0


class Batch:
    """A row that has no outcome when the batch ends is simply left for a later task."""

    def __init__(
        self,
        order: Order,
        partition: Partition,
        writer: ShardWriter,
        disk: DiskAllowance,
        runtime: Runtime,
        link: Link,
    ) -> None:
        self.scheduler = Scheduler(order, partition.urls, runtime, link, self._launch, self._fail)
        self.ran_out_of_room = False
        self._settings, self._partition, self._writer = order.settings, partition, writer
        self._disk, self._runtime = disk, runtime
        self._capacity, self._client = runtime.capacity, runtime.client
        honoured = frozenset(ROBOTS_DIRECTIVES) - set(order.settings.ignore_robots_tag)
        self._downloader = Downloader(runtime.client, order.kind, honoured)
        self._decodes_images = order.settings.decodes_images
        self._positions = range(len(partition.rows)) if order.positions is None else order.positions
        self._rows_left = len(self._positions)
        self._flights: dict[Watch, tuple[Lane, Pool]] = {}
        self._winding_down = False
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()

    async def run(self) -> None:
        self.scheduler.start(self._rows_to_fetch())
        scheduling = self._loop.create_task(self._guarded(self.scheduler.run()))
        try:
            if self._rows_left:
                await self._ended
        finally:
            self.scheduler.stop()
            tasks = [scheduling, *(watch.task for watch in self._flights if watch.task)]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            for watch in list(self._flights):  # cancelled before they began
                self._leave(watch)
            self.scheduler.close()

    def wind_down(self) -> None:
        """End once the requests under way have ended."""
        if not self._winding_down:
            self._winding_down = True
            self.scheduler.stop()
        if not self._flights:
            self.stop()

    def stop(self, error: Exception | None = None) -> None:
        if not self._ended.done():
            self._ended.set_exception(error) if error else self._ended.set_result(None)

    def _rows_to_fetch(self) -> Iterator[tuple[str, int]]:
        """The host and position of each. The other rows get their outcome here."""
        urls, duplicates = self._partition.urls, self._partition.duplicates
        for position in self._positions:
            if (url := parse_url(urls[position])) is None:
                self._record(position, Reason.INVALID_URL, "not an http(s) URL", History())
            elif duplicates and duplicates[position]:
                self._record(position, Reason.DUPLICATE, "an earlier row has this URL", History())
            else:
                yield url.origin.host, position

    def _launch(self, lane: Lane, flight: Flight[Job]) -> None:
        timeout = self._settings.timeout
        watch = Watch(min(timeout, _BRIEF_TIMEOUT) if flight.is_brief else timeout)
        pool = lane.pool_for(flight.job.url.origin)
        self._client.acquire(pool)
        self._capacity.enter(watch)
        self._flights[watch] = lane, pool
        watch.task = self._loop.create_task(self._fly(lane, flight, pool, watch))

    async def _fly(self, lane: Lane, flight: Flight[Job], pool: Pool, watch: Watch) -> None:
        job = flight.job
        is_robots = job.robots_of is not None
        most = sys.maxsize if is_robots else self._settings.max_bytes
        receiver = Receiver(self._capacity, self._disk, most)
        hashes, wanted = self._partition.hashes, None
        if hashes and job.position >= 0 and (wanted := published_hash(hashes[job.position])):
            receiver.digests.append(hashlib.new(wanted[0], usedforsecurity=False))
        try:
            headers = lane.headers_for(job)
            answer = await self._downloader.download(
                job.url, pool, headers, watch, receiver, is_robots
            )
            self._land(lane, flight, answer, watch, receiver)
            if answer.content_type and not flight.is_canary:
                item = Item(receiver.body(), answer.content_type, receiver.digests[0].hexdigest())
                if wanted and (found := receiver.digests[1].hexdigest()) != wanted[1]:
                    raise Rejected(Reason.HASH_MISMATCH, f"its {wanted[0]} is {found}")
                if self._decodes_images:
                    item = await processed(item, self._settings, self._runtime)
                self._writer.add_success(job.position, item, job)
                self._count_row()
        except Rejected as rejection:
            self._fail(job, rejection)
        except OutOfRoom:
            lane.gate.withdraw(flight)
            self.ran_out_of_room = True
            self.wind_down()
        except OutOfDescriptors:
            lane.gate.withdraw(flight)
            self._client.shrink_budget()
            if not flight.is_canary:
                lane.gate.add(job, first=True)
        except Exception as error:
            self.stop(error)
        finally:
            receiver.release()
            self._leave(watch)

    def _land(
        self, lane: Lane, flight: Flight[Job], answer: Answer, watch: Watch, receiver: Receiver
    ) -> None:
        """Tell the gate what happened, and send a redirect or a robots.txt on its way."""
        job, failure = flight.job, answer.failure
        if failure:
            signal = signal_for(failure.reason)
            if signal is Signal.FORBIDDEN and job.robots_of:
                signal = Signal.ANSWERED  # how object stores say that there is no such file
            lane.last_failure = failure
        else:
            signal = Signal.SUCCESS if answer.content_type else Signal.ANSWERED
        if not flight.is_canary:
            job.attempts += signal is not Signal.UNSENT
            job.http_status = answer.http_status
            if answer.location:
                try:
                    job.follow(answer.location)
                except Rejected as rejection:
                    failure = rejection
            job.failure = failure
        lane.gate.land(
            flight,
            signal,
            now=time.monotonic(),
            latency=answer.latency,
            size=receiver.size,
            retry_after=answer.retry_after,
            lagged=self._capacity.distorted(watch.sent_at, answer.latency),
        )
        if failure or flight.is_canary:
            return
        if answer.location:
            self.scheduler.redirect(job)
        elif job.robots_of:
            text = receiver.body()[:ROBOTS_SIZE].decode("utf-8-sig", errors="replace")
            self.scheduler.on_robots(job.robots_of, text)
        if not answer.content_type or self._decodes_images:
            self.scheduler.update(lane)  # at once, before the job or the decoder moves on

    def _leave(self, watch: Watch) -> None:
        lane, pool = self._flights.pop(watch)
        watch.task = None
        self._client.release(pool)
        self._capacity.leave(watch)
        self.scheduler.update(lane)
        if self._winding_down and not self._flights:
            self.stop()

    def _fail(self, job: Job, failure: Rejected) -> None:
        self._record(job.position, failure.reason, failure.message, job)

    def _record(self, position: int, reason: Reason, message: str, history: History) -> None:
        try:
            self._writer.add_failure(position, reason, message, history)
        except OSError as error:
            self.stop(error)
        self._count_row()

    def _count_row(self) -> None:
        self._rows_left -= 1
        if not self._rows_left:
            self.stop()

    async def _guarded(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception as error:
            self.stop(error)
