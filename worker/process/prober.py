"""Sends the network monitor's probes: a request for robots.txt, to which any answer will do."""

import asyncio
import contextlib
import sys
import time

from flowdc.settings.hosts import matches_any
from flowdc.settings.http import HttpOptions
from flowdc.urls import Origin, Url
from flowdc.worker.hosts.policy import policy_for
from flowdc.worker.http.deadlines import Deadline, NoConnection
from flowdc.worker.http.receiving import DiskAllowance, OutOfRoom, Receiver
from flowdc.worker.http.robots import ROBOTS_TARGET
from flowdc.worker.process.network import is_network_failure
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.single_download import Downloader

# A probe that outlasted an outage would vouch for it, so it gets less time than a row.
_MIN_TIMEOUT, _LATENCIES = 2.0, 4


class Prober:
    def __init__(self, runtime: Runtime, disk: DiskAllowance, options: HttpOptions) -> None:
        self._client, self._limiter = runtime.client, runtime.limiter
        self._network = runtime.network
        self._disk, self._options = disk, options
        self._downloader = Downloader(runtime.client, "any")
        self._probes: dict[asyncio.Task[None], Origin] = {}

    def send_due(self, options: HttpOptions) -> None:
        """A probe is not paced, so hosts with a cap are asked last. Denied ones never are."""
        self._options = options
        if options.deny_host:
            self._network.forget(lambda host: matches_any(options.deny_host, host))
        for origin, latency in self._network.due_probes(
            time.monotonic(), lambda origin: policy_for(origin.host, options).is_capped
        ):
            deadline = Deadline(min(options.timeout, max(_MIN_TIMEOUT, _LATENCIES * latency)))
            task = deadline.task = asyncio.create_task(self._probe(origin, deadline))
            self._probes[task] = origin
            task.add_done_callback(self._on_ended)

    async def cancel(self) -> None:
        if probes := list(self._probes):
            for probe in probes:
                probe.cancel()
            await asyncio.wait(probes)

    async def _probe(self, origin: Origin, deadline: Deadline) -> None:
        url, began = Url(origin, ROBOTS_TARGET), time.monotonic()
        receiver = Receiver(self._limiter, self._disk, sys.maxsize)
        self._client.acquire(pool := self._client.open_pool(origin))
        self._limiter.enter(deadline)
        try:
            with contextlib.suppress(OutOfRoom, NoConnection):
                answer = await self._downloader.download(url, pool, None, deadline, receiver, True)
                status, now = answer.http_status, time.monotonic()
                if status and not is_network_failure(answer.failure, status, pool.is_proxied):
                    self._network.on_answer(origin, began, answer.latency, now)
                else:
                    self._network.on_probe_failed(origin, began, now)
        finally:
            receiver.release()
            self._limiter.leave(deadline)
            self._client.release(pool)
            self._client.close_pool(pool)

    def _on_ended(self, probe: asyncio.Task[None]) -> None:
        self._network.on_probe_ended(self._probes.pop(probe))
        if not (probe.cancelled() or probe.exception()):
            self.send_due(self._options)
