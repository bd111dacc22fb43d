"""The process that plays all tasks of `benchmarks.cluster`. They talk, but fetch nothing."""

import asyncio
import contextlib
import os
import signal
import time
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile

import uvloop

from flowdc.background import spawn
from flowdc.format.summary import decode_summary, encode_summary, numbered
from flowdc.parc import Policy
from flowdc.protocol.codec import Codec, parent_socket
from flowdc.protocol.leases import HostNotes, Lease, Release, Revoke, Want, Watch
from flowdc.protocol.messages import Evicted, Numbered, Progress, Sealed, Stop, WindDown
from flowdc.protocol.network import NetworkReport, Reach
from flowdc.protocol.progress import HostBound, HostProgress, Reporting, TaskReport
from flowdc.protocol.task_spec import FROM_PROCESS, TO_PROCESS, RunTask, TaskEnded, TaskExit
from flowdc.protocol.work_folder import WorkFolder
from flowdc.resources import allow_open_files
from flowdc.worker.hosts.queue import HostQueue
from flowdc.worker.http.client import SOURCE_ADDRESS_VARIABLE
from flowdc.worker.process.control_channel import SocketChannel, open_channel

SCRIPT_VARIABLE = "FLOWDC_BENCHMARK_SCRIPT"
SHARDS = 5  # different ones: as many as the audit reviews together

_TICK = 0.25
_MEMORY = HostQueue(Policy(), now=0).remember(0)
_NOTES = HostNotes({"https://host/robots.txt": ("Disallow: /private/\n" * 50, 0.0)})


@dataclass(frozen=True)
class Script:
    tasks: int
    hosts: int  # of each task
    are_hosts_shared: bool
    seconds: float  # that a task takes
    item_bytes: int
    relays_tars: bool = False  # or else they count as written to a shared disk
    folder: Path = Path()

    def shard(self, partition: int) -> WorkFolder:
        """A sealed one, which the partition's task hands in as its own."""
        return WorkFolder(self.folder / f"shard-{partition % SHARDS}")


SCRIPT = Codec[Script](Script)


class _Task:
    """It wants all its hosts at once, as a real one does, and ends them in its last fifth."""

    def __init__(
        self, script: Script, request: RunTask, channel: SocketChannel, age: float
    ) -> None:
        self._script, self._request, self._channel = script, request, channel
        self._shard = script.shard(request.spec.partition)
        self._summary = decode_summary(self._shard.summary.read_bytes())
        self._began = time.monotonic() - age * script.seconds
        owner = "all" if script.are_hosts_shared else request.spec.partition
        self._left = deque(f"images-{n}.site-{owner}.example" for n in range(script.hosts))
        self._is_watched: dict[str, bool] = {}  # by the hosts whose lease it holds
        self._reporting, self._read_at, self._rows = Reporting(), 0.0, 0
        self._is_ending = False
        self._stem: asyncio.Future[str] = asyncio.Future()

    async def run(self, eviction: asyncio.Event) -> TaskExit:
        listening = spawn(self._listen())
        for host in self._left:
            self._channel.send(Want(host))
        while self._left and not (self._is_ending or listening.done() or eviction.is_set()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(eviction.wait(), max(_TICK, self._reporting.period))
            self._report(time.monotonic())
        if eviction.is_set():
            self._channel.send(Evicted())
            with TemporaryFile() as tar:
                tar.truncate(self._rows * self._script.item_bytes)
                await self._channel.hand_over({"tar": tar})
            return TaskExit.EVICTED
        if listening.done():
            return TaskExit.DONE
        self._channel.send(Sealed(0, wants_number=True))
        self._hand_in(await self._stem)
        return TaskExit.DONE

    async def _listen(self) -> None:
        async for message in self._channel.messages():
            match message:
                case Lease(host) if not message.is_update:
                    self._is_watched[host] = message.is_watched
                case Watch(host) if host in self._is_watched:
                    self._is_watched[host] = True
                case Revoke(host) if host in self._is_watched:
                    self._release(host)
                    self._channel.send(Want(host))
                case Reporting():
                    self._reporting = message
                case Numbered(stem):
                    self._stem.set_result(stem)
                case WindDown():
                    self._is_ending = True
                case Stop():
                    return

    def _release(self, host: str) -> None:
        is_watched, release = self._is_watched.pop(host, None), Release(host, _MEMORY, _NOTES)
        if is_watched is None:  # it only gives up waiting
            release = Release(host)
        self._channel.send(release.packed() if is_watched is False else release)

    def _report(self, now: float) -> None:
        done = min(1.0, (now - self._began) / self._script.seconds)
        self._rows = int(done * self._summary.count)
        while len(self._left) > 5 * (1 - done) * self._script.hosts:
            self._release(self._left.pop())
        readings = {}
        if now >= self._read_at + self._reporting.readings_period:
            self._read_at = now
            reading = replace(_MEMORY.reading, clock=now, served=int(10 * now))
            readings = {host: reading for host, is_so in self._is_watched.items() if is_so}
        largest = list(self._left)[: self._reporting.hosts]
        hosts = dict.fromkeys(largest, HostProgress(int(40 * done), 40, HostBound.SEARCH))
        urls = [f"https://{host}/" for host in largest[:4]]
        network = NetworkReport(Reach.UP, "", self._rows, urls, urls)
        size = self._rows * self._script.item_bytes
        self._channel.send(
            Progress({"ok": self._rows}, size, 0.5, False, readings, network, TaskReport(hosts))
        )

    def _hand_in(self, stem: str) -> None:
        spec, folder = self._request.spec, WorkFolder(self._request.folder)
        folder.path.mkdir()
        folder.ledger.write_bytes(self._shard.ledger.read_bytes())
        summary = replace(self._summary, partition=spec.partition, generation=spec.generation)
        folder.summary.write_bytes(encode_summary(numbered(summary, stem)))
        folder.uploaded_mark.touch()


async def _serve(script: Script) -> None:
    reader, writer = await asyncio.open_connection(sock=parent_socket(), limit=1 << 24)
    starting = asyncio.Semaphore(8)  # TaskVine too starts tasks one after another
    eviction = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, eviction.set)

    async def run(request: RunTask, number: int) -> None:
        spec = request.spec if script.relays_tars else replace(request.spec, disk=None)
        async with starting:
            os.environ[SOURCE_ADDRESS_VARIABLE] = f"machine-{number % script.tasks // 2}"
            status = channel = await open_channel(spec)
        if status is TaskExit.NO_CHANNEL:
            os._exit(status)
        if isinstance(channel, SocketChannel):
            with contextlib.closing(channel):
                # The first tasks are at all stages, as in the middle of a run.
                age = 0.0 if script.relays_tars else max(0.0, 1 - (number + 1) / script.tasks)
                status = await _Task(script, request, channel, age).run(eviction)
        assert isinstance(status, TaskExit)
        writer.write(FROM_PROCESS.encode(TaskEnded(request.spec.task, status)))

    number = 0
    async for line in reader:
        if not eviction.is_set():
            spawn(run(TO_PROCESS.decode(line), number))
        number += 1
    os._exit(0)


def main() -> None:
    script = SCRIPT.decode(os.environ[SCRIPT_VARIABLE].encode())
    allow_open_files(3 * script.tasks)
    uvloop.run(_serve(script))
