"""What a thousand workers cost the manager, and whether planning keeps its pace.

The manager is the real one, from its dispatcher and leases to the commit, the audit and the live
file. Another process plays its tasks over real control channels with TLS. Each asks for a lease on
each of its hosts, reports as it is told to, and hands in a sealed shard of 10,000 stored rows whose
tar is already uploaded. TaskVine, the destination and failed rows are left out. The plan's
partitions are links to one real file. The manager's CPU is measured once all tasks are running, and
a snapshot's time is CPU time. In a crawl each task has hosts of its own, as with the default
grouping. In the shared case all tasks want the same hosts, as with --grouping standard.

In the eviction, tasks fill their shards with 110 kB a row, at 250 MB/s in all. Then they hand them
over at once, as bytes that the manager writes to its disk. That time is by the clock.

Planning is `flowdc plan` on the manifest of `benchmarks.planning` with 200,000 hosts. At 100
million rows it needs 30 GB in TMPDIR.
"""

import argparse
import asyncio
import contextlib
import hashlib
import multiprocessing
import os
import resource
import signal
import socket
import tempfile
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import uvloop

from benchmarks.planning import write_manifest
from benchmarks.simulated_tasks import SCRIPT, SCRIPT_VARIABLE, SHARDS, Script
from benchmarks.support import measure, print_table, program
from flowdc.background import spawn
from flowdc.format.names import INFO_FILE
from flowdc.lazy import trim_startup
from flowdc.manager.dataset.destination.uploads import Uploads
from flowdc.manager.dataset.plan import PlannedPartition, save_plan
from flowdc.manager.dataset.plan_files import PlanDigests, file_digest
from flowdc.manager.dataset.writer import Writer, writing
from flowdc.manager.engines import Assignment, Endpoint, Events
from flowdc.manager.engines.credentials import key_and_certificate
from flowdc.manager.engines.processes import PythonProcess
from flowdc.manager.monitor.display import Display
from flowdc.manager.planned_dataset import planned_dataset
from flowdc.manager.scheduling.dispatcher import Dispatcher
from flowdc.manager.stages.audit import AuditedPartitions
from flowdc.manager.stages.audit_record import open_audit
from flowdc.protocol.task_spec import FROM_PROCESS, TO_PROCESS, RunTask
from flowdc.protocol.work_folder import Provenance, WorkFolder
from flowdc.settings import Settings
from flowdc.worker.shard.partition import Partition, read_partition
from flowdc.worker.shard.sealing import seal
from flowdc.worker.shard.writer import History, Item, ShardWriter

T = TypeVar("T")

_ROWS, _HOSTS, _TASKS_PER_WORKER = 10_000, 250, 2
_SETTINGS = Settings(quiet=True)


class SimulatedEngine:
    def __init__(self, script: Script, folder: Path) -> None:
        names = [f"worker-{n}" for n in range(script.tasks // _TASKS_PER_WORKER)]
        self.workers: Mapping[str, str | None] = dict.fromkeys(names)
        self.is_cluster, self.takes_coreless_tasks = True, False
        self.machines, self.slots = len(names), script.tasks
        self.task_disk: int | None = _SETTINGS.task_disk
        self.running: dict[str, str] = {}
        self._queued: deque[Assignment] = deque()
        self._free, self._folder = names * _TASKS_PER_WORKER, folder
        os.environ[SCRIPT_VARIABLE] = SCRIPT.encode(script).decode()
        self.log = folder / "tasks.log"
        self._tasks = PythonProcess(
            "benchmarks.simulated_tasks", self.log, TO_PROCESS, FROM_PROCESS
        )

    async def start(self, events: Events) -> Endpoint:
        self._events, self.pid = events, await self._tasks.start()
        self._following = spawn(self._follow())
        listener = socket.create_server(("127.0.0.1", 0))
        return Endpoint(listener, "127.0.0.1", key_and_certificate(self._folder))

    def submit(self, assignment: Assignment) -> None:
        self._queued.append(assignment)
        self._place()

    def cancel(self, task: str) -> None:
        raise RuntimeError(f"The manager gave up on task {task}. {self.log.read_text()}")

    def set_aside(self, worker: str, seconds: float) -> None:
        raise RuntimeError(f"The manager gave up on {worker}. {self.log.read_text()}")

    async def close(self) -> None:
        self._following.cancel()
        await self._tasks.close()

    def _place(self) -> None:
        while self._queued and self._free:
            task = self._queued.popleft()
            self._tasks.send(RunTask(task.spec, task.partition, task.folder, task.log))
            worker = self.running[task.spec.task] = self._free.pop()
            self._events.on_placed(task.spec.task, worker)

    async def _follow(self) -> None:
        async for ended in self._tasks.messages():
            self._free.append(self.running.pop(ended.task))
            self._events.on_ended(ended.task, ended.exit_status)
            self._place()
        raise RuntimeError(f"The tasks failed, or could not connect. {self.log.read_text()}")


class TimedDispatcher(Dispatcher):
    pauses: list[float]  # the CPU seconds of each stretch for which a snapshot held the loop

    def _snapshot_steps(self) -> Iterator[None]:
        began = time.thread_time()
        for _ in super()._snapshot_steps():
            self.pauses.append(time.thread_time() - began)
            yield
            began = time.thread_time()
        self.pauses.append(time.thread_time() - began)


def make_shard(folder: WorkFolder, table: pa.Table, partition: Partition) -> None:
    shard = ShardWriter(folder, Provenance(0, 0, "", 0.0), partition, "image", "webdataset")
    with contextlib.closing(shard):
        for row in range(_ROWS):
            digest = hashlib.sha256(body := f"{folder.path.name} {row}".encode()).hexdigest()
            shard.add_success(row, Item(body, "image/jpeg", digest), History(1, 200))
        shard.flush()
    seal(folder, table, _SETTINGS, {})


def make_dataset(script: Script, partitions: int) -> None:
    urls = [f"https://images-{row % _HOSTS}.example/photos/{row}.jpg" for row in range(_ROWS)]
    with planned_dataset(pa.table({"url": urls}), script.folder / "out", _SETTINGS) as planned:
        writer = planned.writer
        table = read_partition(first := writer.partition_path(0))
        for index in range(SHARDS):
            make_shard(script.shard(index), table, Partition(table, writer.info.columns))
        for index in range(1, partitions):
            writer.partition_path(index).symlink_to(first)
        PlanDigests([file_digest(first)] * partitions).save(writer.state.plan)
        # As in a crawl, the first quarter of the partitions each have a main host.
        hosts = [f"large-{n}.example" if 4 * n < partitions else None for n in range(partitions)]
        plan = replace(writer.plan, partitions=[PlannedPartition(_ROWS, host) for host in hosts])
        save_plan(plan, writer.state.plan)
        info = replace(writer.info, partition_rows=[_ROWS] * partitions)
        (writer.folder / INFO_FILE).write_bytes(info.to_json())


Watcher = Callable[[TimedDispatcher, SimulatedEngine, Writer, Display], Awaitable[T]]


def run_manager(script: Script, partitions: int, watch: Watcher[T]) -> T:
    """Runs until `watch`, which is called once every task has reported, returns."""

    async def run(writer: Writer, display: Display) -> T:
        engine, uploads = SimulatedEngine(script, folder), Uploads(writer.folder, _SETTINGS, print)
        dispatcher = TimedDispatcher(writer, engine, uploads, display, AuditedPartitions(writer))
        dispatcher.pauses = []

        async def watch_and_stop() -> T:
            while not (progress := display.live.progress) or (
                sum(worker.tasks for worker in progress.worker_details) < 0.97 * script.tasks
            ):
                await asyncio.sleep(0.5)
            found = await watch(dispatcher, engine, writer, display)
            dispatcher.request_stop()
            return found

        watching = asyncio.create_task(watch_and_stop())
        await dispatcher.run()
        if not watching.done():
            raise SystemExit(f"The run ended early: {dispatcher.problems} {engine.log.read_text()}")
        return watching.result()

    trim_startup()
    make_dataset(script, partitions)
    folder = script.folder
    with writing(folder / "out", _SETTINGS) as writer, contextlib.closing(Display(writer)) as shown:
        open_audit(writer, has_rows_to_fetch=True)
        return uvloop.run(run(writer, shown))


def load(script: Script, partitions: int, seconds: float) -> list[str]:
    async def watch(
        dispatcher: TimedDispatcher, engine: SimulatedEngine, writer: Writer, display: Display
    ) -> list[str]:
        await asyncio.sleep(seconds / 3)
        began, cpu, shards = time.monotonic(), time.process_time(), len(writer.shards.summaries())
        dispatcher.pauses.clear()
        await asyncio.sleep(seconds)
        took = time.monotonic() - began
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return [
            f"{script.tasks:,}",
            f"{script.hosts} {'for all' if script.are_hosts_shared else 'each'}",
            f"{partitions:,}",
            f"{(len(writer.shards.summaries()) - shards) * _ROWS / took:,.0f}",
            f"{(time.process_time() - cpu) / took:.2f}",
            f"{peak / 1e6:,.0f} MB",
            f"{len(os.listdir('/dev/fd')):,}",
            f"{1000 * max(dispatcher.pauses):.0f} ms",
        ]

    return run_manager(script, partitions, watch)


def eviction(script: Script, seconds: float) -> list[str]:
    async def watch(
        dispatcher: TimedDispatcher, engine: SimulatedEngine, writer: Writer, display: Display
    ) -> list[str]:
        await asyncio.sleep(seconds)
        began, cpu, evicted = time.monotonic(), time.process_time(), set(engine.running)
        moved = _bytes_written()
        os.kill(engine.pid, signal.SIGUSR1)
        while not evicted.isdisjoint(engine.running):
            await asyncio.sleep(0.05)
        return [
            f"{script.tasks:,}",
            f"{(_bytes_written() - moved) / 1e9:.1f} GB",
            f"{time.monotonic() - began:.0f} s",
            f"{time.process_time() - cpu:.0f}",
        ]

    return run_manager(script, 20_000, watch)


def planning(sizes: list[int]) -> list[list[str]]:
    lines = []
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write_manifest, path := Path(folder, "m.parquet"), rows, 200_000, False)
            cost = measure([program("flowdc"), "plan", path, "-o", Path(folder, "out")])
        times = (f"{seconds / rows * 1e6:.2f}" for seconds in (cost.wall_seconds, cost.cpu_seconds))
        lines.append([f"{rows:,}", *times, f"{cost.peak_bytes / 1e6:,.0f} MB"])
    return lines


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _bytes_written() -> int:
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, parts = parser.add_argument, ["crawl", "shared", "eviction", "planning"]
    add("--only", nargs="+", choices=parts, default=parts)
    add("--tasks", type=int, default=2000)
    add("--partitions", type=int, default=200_000)
    add("--task-seconds", type=float, nargs="+", default=[900, 170], help="for 10,000 rows")
    add("--seconds", type=float, default=30, help="to measure for")
    add("--evicted", type=int, nargs="+", default=[40, 200], help="numbers of tasks")
    add("--rows", type=int, nargs="+", default=[10**7, 10**8], help="to plan")
    args = parser.parse_args(argv)

    def scripted(function: Callable[..., T], script: Script, *arguments: object) -> T:
        with tempfile.TemporaryDirectory() as folder:
            return in_new_process(function, replace(script, folder=Path(folder)), *arguments)

    crawl = Script(args.tasks, _HOSTS, False, max(args.task_seconds), 25_000)
    scripts = {
        "crawl": [replace(crawl, seconds=seconds) for seconds in args.task_seconds],
        "shared": [replace(crawl, are_hosts_shared=True)],
    }
    if chosen := [script for name in args.only for script in scripts.get(name, [])]:
        header = ["tasks", "hosts", "partitions", "rows a second", "cores", "peak memory"]
        lines = [scripted(load, script, args.partitions, args.seconds) for script in chosen]
        print_table([*header, "open files", "a snapshot holds the loop"], lines)
    if "eviction" in args.only:
        filling = replace(crawl, hosts=8, item_bytes=110_000, relays_tars=True)
        crowds = [replace(filling, tasks=n, seconds=n * 1100 / 250) for n in args.evicted]
        lines = [scripted(eviction, script, args.seconds) for script in crowds]
        print()
        print_table(["evicted tasks", "handed over", "in", "the manager's CPU seconds"], lines)
    if "planning" in args.only:
        print()
        print_table(["rows", "µs a row", "CPU µs a row", "peak memory"], planning(args.rows))


if __name__ == "__main__":
    main()
