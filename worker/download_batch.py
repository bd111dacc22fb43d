"""Downloads a partition's rows under PARC, straight into a shard."""

import asyncio
import math
import time
from collections.abc import Iterator
from typing import Any

from flowdc.format.outcomes import Reason, Rejected
from flowdc.locations import DISK, SCHEMES, parse_location
from flowdc.parc import Reading
from flowdc.protocol.bandwidth import GrantBytes, WantBytes
from flowdc.protocol.messages import FromManager, FromTask
from flowdc.protocol.network import KnownGood, NetworkReport
from flowdc.protocol.progress import TaskReport
from flowdc.protocol.task_spec import TaskSpec
from flowdc.protocol.tokens import Token
from flowdc.settings.sources import AllowedSources
from flowdc.worker.fetching import Fetcher
from flowdc.worker.hosts.byte_budget import ByteBudget
from flowdc.worker.hosts.dispatcher import Dispatcher
from flowdc.worker.hosts.job import Job
from flowdc.worker.hosts.scheduler import MIN_SLEEP
from flowdc.worker.http.receiving import DiskAllowance
from flowdc.worker.pools import Pools
from flowdc.worker.process.control_channel import ControlChannel
from flowdc.worker.process.prober import Prober
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.rows import Rows
from flowdc.worker.shard.partition import Partition
from flowdc.worker.shard.writer import ShardWriter
from flowdc.worker.sources.files import OUTSIDE
from flowdc.worker.sources.tokens import Tokens


class Batch:
    """The `Work` of a download. It gives the decisions in `hosts/` a clock and real sockets."""

    def __init__(
        self,
        spec: TaskSpec,
        partition: Partition,
        writer: ShardWriter,
        disk: DiskAllowance,
        runtime: Runtime,
        channel: ControlChannel,
    ) -> None:
        self._partition, self._runtime = partition, runtime
        self._channel, self._loop = channel, asyncio.get_running_loop()
        self._positions = range(len(partition.rows)) if spec.positions is None else spec.positions
        self._budget = ByteBudget(spec.settings, spec.share)
        self._pools, self._wake = Pools(runtime), asyncio.Event()
        dispatcher = self._dispatcher = Dispatcher(
            spec,
            partition.urls,
            self._pools,
            runtime.network,
            send=self._send,
            wake=self._wake.set,
            grants_leases=channel.grants_leases,
        )
        self._table, self._scheduler = dispatcher.table, dispatcher.scheduler
        self._rows = Rows(writer, len(self._positions), dispatcher.progress)
        self._allowed = AllowedSources(spec.settings)
        self._tokens = Tokens(spec.settings, channel.send if channel.grants_leases else None)
        self._fetcher = Fetcher(
            spec, partition, self._rows, disk, runtime, self._pools, dispatcher, self._tokens
        )
        self._prober = Prober(runtime, disk, spec.settings)
        if not channel.grants_leases:  # no word will come from the manager
            urls = [known.canary for known in spec.known_hosts.values() if known.canary]
            runtime.network.on_known_good(KnownGood(urls), time.monotonic())

    @property
    def ran_out_of_room(self) -> bool:
        return self._fetcher.ran_out_of_room

    async def run(self) -> None:
        self._dispatcher.expect(self._rows_to_fetch())
        for lease in self._channel.initial_leases:
            self.on_message(lease)
        sending = asyncio.create_task(self._send_requests())
        reading = asyncio.create_task(self._fetcher.read_files())
        try:
            if self._positions:
                await self._rows.ended
        finally:
            self._scheduler.stop(time.monotonic())
            sending.cancel()
            reading.cancel()
            await asyncio.gather(self._fetcher.cancel(), self._prober.cancel())
            await asyncio.wait([sending, reading])
            self._record_failures()
            for session in self._table:
                self._pools.close_connections(session.host, idle_only=True)
            self._table.findings.forget_items()

    def wind_down(self) -> None:
        self._fetcher.wind_down()

    def stop(self, error: Exception | None = None) -> None:
        self._rows.end(error)

    def on_message(self, message: FromManager) -> None:
        if isinstance(message, Token):
            self._tokens.on_token(message)
        else:
            self._dispatcher.on_message(message, time.monotonic())

    def tick(self) -> None:
        self._dispatcher.tick(time.monotonic())
        self._rows.tick()
        if not self._scheduler.is_paused:
            self._prober.send_due(self._table.settings)

    def readings(self) -> dict[str, Reading]:
        return self._dispatcher.leases.readings(time.monotonic())

    def flush(self) -> None:
        self._dispatcher.leases.flush()

    def report(self) -> TaskReport:
        hosts = self._dispatcher.progress.report(time.monotonic())
        return TaskReport(hosts, self._runtime.disk_wait(), self._runtime.limiter.link.is_full)

    def network_report(self) -> NetworkReport:
        return self._runtime.network.report(self._runtime.client.resolver_is_down)

    def host_summaries(self) -> dict[str, dict[str, Any]]:
        return self._table.summaries(time.time() - time.monotonic())

    async def _send_requests(self) -> None:
        try:
            while True:
                self._scheduler.update_changed(time.monotonic())
                self._record_failures()
                while self._scheduler.send_next(self._fetcher.start, time.monotonic()):
                    pass
                await self._wait()
        except Exception as error:
            self.stop(error)

    async def _wait(self) -> None:
        """Returns when something may be due, or a job has failed."""
        self._wake.clear()
        if self._table.failures:
            return await asyncio.sleep(0)
        timer = None
        if (due := self._scheduler.next_due) < math.inf:
            timer = self._loop.call_later(max(MIN_SLEEP, due - time.monotonic()), self._wake.set)
        await self._wake.wait()
        return timer.cancel() if timer else None

    def _record_failures(self) -> None:
        for job, failure in self._dispatcher.judge.failed_rows(time.monotonic()):
            self._rows.add_failure(job, failure)

    def _send(self, message: FromTask) -> None:
        """Where the manager cannot answer, we grant ourselves our share of --max-bandwidth."""
        if isinstance(message, WantBytes) and not self._channel.grants_leases:
            delay = self._budget.delay(message, time.monotonic())
            self._loop.call_later(delay, self.on_message, GrantBytes(message.host, message.size))
        else:
            self._channel.send(message)

    def _rows_to_fetch(self) -> Iterator[tuple[str, int]]:
        """The host and position of each. The other rows go to the disk, or get their outcome."""
        urls, duplicates = self._partition.urls, self._partition.duplicates
        for position in self._positions:
            if (url := parse_location(urls[position])) is None:
                self._rows.add_unsent(position, _why_invalid(urls[position]))
            elif duplicates and duplicates[position]:
                self._rows.add_unsent(position, _DUPLICATE)
            elif url.origin is DISK:
                self._fetcher.files.jobs.append(Job(url=url, position=position))
            elif url.origin.scheme == "s3" and not self._allowed.allows(url):
                self._rows.add_unsent(position, Rejected(Reason.SOURCE_NOT_ALLOWED, OUTSIDE))
            else:
                yield url.origin.host, position


_DUPLICATE = Rejected(Reason.DUPLICATE, "an earlier row has this URL")


def _why_invalid(text: str | None) -> Rejected:
    scheme, separator, _ = (text or "").strip().lower().partition("://")
    if separator and scheme.isalnum() and scheme not in SCHEMES:
        return Rejected(Reason.INVALID_URL, f"the scheme {scheme[:20]}:// is not supported")
    return Rejected(Reason.INVALID_URL, "not a usable URL or path")
