"""TaskVine: one task for each partition, on workers that come and go."""

import asyncio
import contextlib
import importlib.util
import math
import shlex
import shutil
import socket
import time
from pathlib import Path

import orjson

from flowdc.errors import FlowdcError, InputError
from flowdc.manager.engines import Assignment, Events, credentials
from flowdc.manager.engines.local_workers import LocalWorkers
from flowdc.manager.engines.processes import find_program, start_python
from flowdc.manager.engines.shipping import build_code_archive, worker_environment
from flowdc.manager.engines.vine_process import Census, Ended, Setup, Submission
from flowdc.manager.link import Endpoint
from flowdc.manager.output import StateFolder
from flowdc.settings import Settings
from flowdc.text import format_bytes
from flowdc.worker.order import CRASHED, PROGRESS_FILE, Ending

_COMMAND = "{python} flowdc.pyz config.json partition.parquet out > task.log 2>&1"
_LOCAL_DISK_MB = 10  # a local worker's tasks write into the output folder instead
_STUCK_AFTER = 30.0


def require_taskvine() -> str:
    """The path of vine_worker."""
    if importlib.util.find_spec("ndcctools") and (path := find_program("vine_worker")):
        return path
    raise InputError(
        "flowdc-manager needs TaskVine, which pip cannot install. In a conda environment with "
        "Python 3.11, run: conda install -c conda-forge ndcctools\n"
        "On one machine, `flowdc download` does the same job without it."
    )


class TaskVineEngine:
    def __init__(self, settings: Settings, state: StateFolder) -> None:
        self._settings, self._state = settings, state
        self._local = LocalWorkers(settings, state)
        self.workers, self.machines = 0, max(1, self._local.count)
        self.slots = max(1, self._local.count * self._local.slots_each)
        self.takes_light_tasks = False
        self.task_disk: int | None = settings.task_disk
        self._process: asyncio.subprocess.Process | None = None
        self._chores: list[asyncio.Task[None]] = []
        self._environment: Path | None = None
        # Local workers have our Python. An environment is packed once another worker comes.
        self._local_only = bool(self._local.count) and settings.worker_env is None
        self._is_packing = self._warned_of_size = False
        self._moving_at = time.monotonic()

    async def start(self, events: Events) -> Endpoint:
        self._events, settings, state = events, self._settings, self._state.path
        password = credentials.password_file(settings.password_file, state)
        tls = None if settings.no_ssl else credentials.key_and_certificate(state)
        port = await self._start_process(password, tls)
        if not self._local_only:
            await self._pack_environment()
        listener = _listen_near(port)
        flags = [*(["--ssl"] if tls else []), "--password", str(password)]
        join = shlex.join(["vine_worker", *flags, socket.gethostname(), str(port)])
        (state / "join.txt").write_text(f"{join}\n")
        events.notify(
            f"Workers join with this command, and need ports {port} and "
            f"{listener.getsockname()[1]} of this machine:\n  {join}"
        )
        await self._local.start([require_taskvine(), *flags], port)
        self._chores.append(asyncio.create_task(self._follow()))
        return Endpoint(listener, socket.gethostname(), tls)

    def submit(self, assignment: Assignment) -> None:
        settings = self._settings
        outputs = {"out": str(assignment.folder), "task.log": str(assignment.log)}
        if assignment.progress:
            outputs[PROGRESS_FILE] = str(assignment.progress)
        self.takes_light_tasks = False  # until the census shows that this one found a worker
        self._say(
            Submission(
                task=assignment.order.task,
                config=assignment.order.to_json().decode(),
                partition=str(assignment.partition),
                outputs=outputs,
                watched=PROGRESS_FILE,
                command=_COMMAND.format(python="python" if self._environment else "python3"),
                environment=str(self._environment) if self._environment else None,
                local_only=self._local_only,
                cores=0 if assignment.is_light else settings.task_cores,
                memory_mb=math.ceil(settings.task_memory / 10**6),
                disk_mb=self._disk_mb(assignment.partition.stat().st_size),
            )
        )

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()
        await self._local.close()

    def _disk_mb(self, partition_size: int) -> int:
        if self._local_only:
            return _LOCAL_DISK_MB + partition_size // 10**6
        return math.ceil(self._settings.task_disk / 10**6)

    async def _start_process(self, password: Path, tls: tuple[Path, Path] | None) -> int:
        state, wanted = self._state, self._settings.port
        port_file, run_info = state.path / "port", state.path / "vine-run-info"
        ports = [wanted]
        if not wanted and port_file.exists():  # waiting workers look for us there
            ports.insert(0, int(port_file.read_text() or 0))
        shutil.rmtree(run_info, ignore_errors=True)
        self._log = state.logs / "taskvine.log"
        self._process = await start_python("flowdc.manager.engines.vine_process", self._log)
        setup = Setup(
            ports=ports,
            run_info=str(run_info),
            password_file=str(password),
            key_and_certificate=tls and [str(path) for path in tls],
            worker_timeout=self._settings.worker_timeout,
            local_workers=self._local.count,
            code=str(build_code_archive(state.path)),
        )
        self._say(setup)
        assert self._process.stdout
        if not (line := await self._process.stdout.readline()):
            raise FlowdcError(f"TaskVine did not start. See {self._log}.")
        if (port := orjson.loads(line)[1]["port"]) is None:
            raise InputError(f"Port {wanted} is in use. Choose another --port, or 0 for any.")
        port_file.write_text(str(port))
        return int(port)

    def _say(self, message: Setup | Submission) -> None:
        assert self._process and self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(orjson.dumps(message) + b"\n")

    async def _pack_environment(self) -> None:
        loop = asyncio.get_running_loop()

        def notify(text: str) -> None:
            loop.call_soon_threadsafe(self._events.notify, text)

        choice = self._settings.worker_env
        self._environment = await asyncio.to_thread(worker_environment, choice, notify)
        self._local_only = False

    async def _pack_for_newcomers(self) -> None:
        try:
            await self._pack_environment()
        except FlowdcError as error:
            self._events.notify(f"Only the local workers get tasks. {error}")

    async def _follow(self) -> None:
        assert self._process and self._process.stdout
        async for line in self._process.stdout:
            kind, fields = orjson.loads(line)
            if kind == Census.__name__:
                self._on_census(Census(**fields))
            else:
                ended = Ended(**fields)
                self._events.on_ended(ended.task, _exit_status(ended))
        self._events.on_broken(FlowdcError(f"TaskVine stopped. See {self._log}, and run again."))

    def _on_census(self, census: Census) -> None:
        local, settings = self._local, self._settings
        self.workers = census.workers
        self.takes_light_tasks = bool(census.running and not census.waiting)
        if not self._local_only:
            self.machines = max(1, census.workers)
            self.slots = max(1, census.workers, census.cores // settings.task_cores)
        elif census.workers > local.alive and not self._is_packing:
            self._is_packing = True
            self._chores.append(asyncio.create_task(self._pack_for_newcomers()))
        if self._local_only and not local.alive:
            problem = f"The local workers have exited. See {local.log}, and run again."
            self._events.on_broken(FlowdcError(problem))
        self._mind_size(census)

    def _mind_size(self, census: Census) -> None:
        settings, now = self._settings, time.monotonic()
        if census.running or not (census.waiting and census.most_cores):
            self._moving_at, self._warned_of_size = now, False
            return
        memory, disk = census.most_memory_mb * 10**6, census.most_disk_mb * 10**6
        is_too_small = (
            census.most_cores < settings.task_cores
            or memory < settings.task_memory
            or disk < self._disk_mb(0) * 10**6
        )
        if (is_too_small or now - self._moving_at > _STUCK_AFTER) and not self._warned_of_size:
            self._warned_of_size = True
            self._events.notify(
                "No connected worker is large enough. A task declares "
                f"{_resources(settings.task_cores, settings.task_memory, settings.task_disk)}; "
                f"the workers have at most {_resources(census.most_cores, memory, disk)}. "
                "Start larger workers, or lower --task-cores, --task-memory or --task-disk."
            )


def _resources(cores: int, memory: int, disk: int) -> str:
    return f"{cores} core(s), {format_bytes(memory)} of memory and {format_bytes(disk)} of disk"


def _exit_status(ended: Ended) -> int:
    if ended.result == "signal":
        return -ended.exit_code
    if ended.result == "forsaken":
        return Ending.EVICTED
    if ended.result == "sandbox exhaustion":
        return Ending.ITEM_EXCEEDS_DISK
    # Outputs go missing when a task fails early; its own exit status then says why.
    return ended.exit_code if ended.result == "success" or ended.exit_code > 0 else CRASHED


def _listen_near(port: int) -> socket.socket:
    """On the next port if it is free, so that one firewall rule covers both."""
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    try:
        return socket.create_server(("", port + 1), family=family, dualstack_ipv6=both)
    except (OSError, OverflowError):
        return socket.create_server(("", 0), family=family, dualstack_ipv6=both)
