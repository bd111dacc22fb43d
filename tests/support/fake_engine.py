"""An engine whose tasks are coroutines of the test's own: no process, and no request to a host."""

import asyncio
import contextlib
import signal
import socket
import time

import pyarrow as pa

import flowdc
from flowdc.background import spawn
from flowdc.format.outcomes import Reason
from flowdc.manager.engines import Endpoint
from flowdc.protocol.leases import Lease, Release, Want
from flowdc.protocol.messages import FROM_TASK, Progress, Stop
from flowdc.protocol.work_folder import Provenance, WorkFolder
from flowdc.worker.process.control_channel import open_channel
from flowdc.worker.shard.partition import Partition, read_partition
from flowdc.worker.shard.writer import History, ShardWriter

HOST = "photos.invalid"


class FakeTask:
    def __init__(self, assignment, number):
        self.assignment, self.spec, self.number = assignment, assignment.spec, number
        self._table = read_partition(assignment.partition)
        self.positions = self.spec.positions or list(range(len(self._table)))
        self.channel = self.worker = None
        self.script, self.heard = None, []

    async def connect(self):
        self.channel = await open_channel(self.spec)
        self._messages = self.channel.messages()

    def send(self, message):
        if self.channel:
            self.channel.send(message)
        else:
            with self.assignment.progress.open("ab") as file:
                file.write(FROM_TASK.encode(message))

    def report(self, cpu=1.0, **fields):
        self.send(Progress({}, 0, cpu, False, {}, **fields))

    async def receive(self, kind):
        """The next message of this kind, or None if the manager hangs up first."""
        async for message in self._messages:
            if isinstance(message, kind):
                return message
        return None

    async def keep_reporting(self, network):
        """Report `network()` until that is None, or the manager says stop."""
        heard = self.heard

        async def listen():
            async for message in self._messages:
                heard.append(message)

        listening = asyncio.create_task(listen())
        try:
            while Stop() not in heard and not listening.done() and (report := network()):
                self.report(network=report)
                await asyncio.sleep(0.005)
        finally:
            listening.cancel()

    async def wait_until_heard(self):
        """The manager answers in order, so it has handled all that was sent before."""
        self.send(Want(host := f"{self.number}.echo.invalid"))
        await self.receive(Lease)
        self.send(Release(host))

    def record(self, count=None):
        """Journal an outcome for the first `count` rows. The manager seals the shard."""
        spec = self.spec
        provenance = Provenance(spec.partition, spec.generation, "fake", time.time())
        partition = Partition(self._table, spec.columns)
        folder = WorkFolder(self.assignment.folder)
        writer = ShardWriter(folder, provenance, partition, spec.kind, spec.settings.layout)
        with contextlib.closing(writer):
            for position in self.positions[:count]:
                writer.add_failure(position, Reason.NOT_FOUND, "", History())
            writer.flush()


class FakeEngine:
    """`script(task)` runs for each task, and returns its exit status, or None for 0."""

    def __init__(self, script, *, slots=2, workers=(), takes_coreless_tasks=False):
        """With `workers`, it is a cluster in which each of them runs one task at a time."""
        self.slots, self.takes_coreless_tasks = slots, takes_coreless_tasks
        self.workers = dict.fromkeys(workers or ["here"])
        self.is_cluster, self.machines = bool(workers), len(self.workers)
        self.task_disk = 10**9 if workers else None
        self.rests, self._resting = [], set()
        self.tasks, self.running, self.most_at_once = [], {}, 0
        self.is_closed = False
        self._script = script

    async def start(self, events):
        self.events = events
        return Endpoint(socket.create_server(("127.0.0.1", 0)), "127.0.0.1")

    def submit(self, assignment):
        self.tasks.append(task := FakeTask(assignment, len(self.tasks)))
        self.running[task.spec.task] = spawn(self._run(task))
        self.most_at_once = max(self.most_at_once, len(self.running))

    def cancel(self, name):
        [task] = [task for task in self.tasks if task.spec.task == name]
        task.script.cancel()

    def set_aside(self, worker, seconds):
        self.rests.append((worker, seconds))
        self._resting.add(worker)
        asyncio.get_running_loop().call_later(seconds, self._resting.discard, worker)

    async def close(self):
        self.is_closed = True
        for running in self.running.values():
            running.cancel()

    def _free_workers(self):
        busy = {task.worker for task in self.tasks if task.spec.task in self.running}
        return self.workers.keys() - (busy | self._resting if self.is_cluster else set())

    async def _run(self, task):
        await until(self._free_workers)
        task.worker = min(self._free_workers())
        self.events.on_placed(task.spec.task, task.worker)
        task.script = asyncio.create_task(asyncio.wait_for(self._script(task), 60))
        await asyncio.wait([task.script])
        if task.channel:
            task.channel.close()
        status = -signal.SIGKILL if task.script.cancelled() else task.script.result()
        del self.running[task.spec.task]
        self.events.on_ended(task.spec.task, status or 0)

    def download(self, folder, monkeypatch, *, rows=12, hosts=None, **options):
        """A whole run, with 4 rows a partition. Each row has a host of its own by default."""
        monkeypatch.setattr("flowdc.manager.run.LocalEngine", lambda *arguments: self)
        # The scripts count their tasks, and an audit of the failures would add some.
        monkeypatch.setattr("flowdc.manager.stages.order.open_audit", lambda *_, **__: None)
        names = hosts or [f"{row}.{HOST}" for row in range(rows)]
        urls = [f"http://{names[row * len(names) // rows]}/{row}.jpg" for row in range(rows)]
        options = {"chunk_size": 4, "grouping": "host", "quiet": True} | options
        return flowdc.download(pa.table({"url": urls}), folder, **options)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)
