"""TaskVine: one task for each partition, on workers that come and go."""

import asyncio
import dataclasses
import math
import shlex
import shutil
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flowdc.background import spawn
from flowdc.errors import FlowdcError
from flowdc.manager.dataset.state import StateFolder
from flowdc.manager.engines import Assignment, Endpoint, Events, credentials, vine_advice
from flowdc.manager.engines import vine_messages as vine
from flowdc.manager.engines.batch.job import Invitation
from flowdc.manager.engines.batch.pool import WorkerPool
from flowdc.manager.engines.local_workers import LocalWorkers, workspace_root
from flowdc.manager.engines.processes import MALLOC_TUNABLES
from flowdc.manager.engines.shipping import build_code_archive, worker_environment
from flowdc.manager.engines.vine_advice import require_taskvine
from flowdc.manager.engines.vine_supervisor import VineSupervisor
from flowdc.manager.monitor.run_log import RunLogger
from flowdc.protocol.task_spec import CRASHED, PROGRESS_FILE, TASK_SPEC, TaskExit
from flowdc.settings import Settings
from flowdc.settings.run import DEFAULT_PORT

# The `exit` keeps the shell from replacing itself with Python: see `VineWorker.outlive`.
_COMMAND = (
    f"env GLIBC_TUNABLES={MALLOC_TUNABLES} "
    "{python} flowdc.pyz config.json partition.parquet out > task.log 2>&1; exit $?"
)
_UNPACKED_PYTHON = '"$FLOWDC_LAUNCHER" python'  # batch/job.sh sets the variable
_SHARED_FILES = ("blocklist", "annotation")  # fields of a spec, and their names in a sandbox
_LOCAL_DISK_MB = 10  # a local worker's tasks write into the output folder instead
_STUCK_AFTER = 30.0

log = RunLogger(__name__)


class TaskVineEngine:
    def __init__(self, settings: Settings, state: StateFolder, pool: WorkerPool | None) -> None:
        self._settings, self._state, self._pool = settings, state, pool
        self._local = LocalWorkers(settings, state)
        self.workers: Mapping[str, str | None] = {}
        self.is_cluster, self.machines = True, max(1, self._local.count)
        # A job may not need to be sent an environment, so its task waits until it has joined.
        self._fewest_slots = 0 if pool else 1
        self.slots = max(self._fewest_slots, self._local.count * self._local.slots_each)
        self.takes_coreless_tasks, self._room = False, 0
        self.task_disk: int | None = settings.task_disk
        self._vine = VineSupervisor(
            state.logs / "taskvine.log", lambda text: self._events.notify(text)
        )
        self._background: list[asyncio.Task[None]] = []
        self._environment: Path | None = None
        # Local workers have our Python. An environment is packed once another worker comes.
        self._local_only = bool(self._local.count) and settings.worker_env is None and not pool
        self._all_have_environment = False
        self._seen: set[str] = set()
        self._is_packing = self._said_stuck = False
        self._moving_at = time.monotonic()

    async def start(self, events: Events) -> Endpoint:
        self._events, settings, state = events, self._settings, self._state.path
        password = credentials.password_file(settings.password_file, state)
        tls = None if settings.no_ssl else credentials.key_and_certificate(state)
        port = await self._start_process(password, tls)
        vine_advice.check_version(self._version)
        if not self._local_only:
            await self._pack_environment()
        listener = _listen_near(port)
        flags = [*(["--ssl"] if tls else []), "--password", str(password)]
        join = shlex.join(["vine_worker", *flags, socket.gethostname(), str(port)])
        (state / "join.txt").write_text(f"{join}\n", errors="surrogateescape")
        control_port = listener.getsockname()[1]
        ports = f"ports {port} and {control_port} of this machine"
        if not self._pool:
            events.notify(
                f"Workers of TaskVine {self._version} join with this command, and need {ports}:"
                f"\n  {join}"
            )
        else:
            if not self._pool.is_proven:
                events.notify(f"Submitting a first worker to {settings.batch}. It needs {ports}.")
            invitation = Invitation(port, control_port, password, self._environment)
            await asyncio.to_thread(self._pool.invite, invitation)
        await self._local.start([require_taskvine(), *flags], port)
        self._background += spawn(self._follow()), spawn(self._vine.watch())
        return Endpoint(listener, socket.gethostname(), tls)

    def submit(self, assignment: Assignment) -> None:
        settings, spec = self._settings, assignment.spec
        cached_inputs, input_size = {}, assignment.partition.stat().st_size
        for name in _SHARED_FILES:
            if path := getattr(spec, name):
                cached_inputs[name], input_size = str(path), input_size + path.stat().st_size
                in_sandbox: dict[str, Any] = {name: Path(name)}
                spec = dataclasses.replace(spec, **in_sandbox)
        outputs = {"out": str(assignment.folder), "task.log": str(assignment.log)}
        if assignment.progress:
            outputs[PROGRESS_FILE] = str(assignment.progress)
        # TaskVine answers once a second. Till then, the running tasks may at most double.
        self._room = self._room - 1 if assignment.needs_no_core else 0
        self.takes_coreless_tasks = self._room > 0
        python, environment = "python" if self._environment else "python3", self._environment
        feature = vine.LOCAL_FEATURE if self._local_only else None
        if self._all_have_environment:
            python, environment, feature = _UNPACKED_PYTHON, None, vine.ENVIRONMENT_FEATURE
        self._vine.send(
            vine.Submission(
                task=spec.task,
                config=TASK_SPEC.encode(spec).decode(),
                partition=str(assignment.partition),
                outputs=outputs,
                watched=PROGRESS_FILE,
                command=_COMMAND.format(python=python),
                environment=str(environment) if environment else None,
                feature=feature,
                worker=assignment.worker,
                cores=0 if assignment.needs_no_core else settings.task_cores,
                memory_mb=math.ceil(settings.task_memory / 10**6),
                disk_mb=self._disk_mb(input_size),
                cached_inputs=cached_inputs,
                gpus=settings.task_gpus,
            )
        )

    def cancel(self, task: str) -> None:
        self._vine.send(vine.Cancel(task))

    def set_aside(self, worker: str, seconds: float) -> None:
        self._vine.send(vine.SetAside(worker, seconds))

    async def close(self) -> None:
        for task in self._background:
            task.cancel()
        if self._pool:
            self._pool.on_workers({})
        await self._vine.close()
        await self._local.close()

    def _disk_mb(self, input_size: int) -> int:
        if self._local_only:
            return _LOCAL_DISK_MB + input_size // 10**6
        return math.ceil(self._settings.task_disk / 10**6)

    async def _start_process(self, password: Path, tls: tuple[Path, Path] | None) -> int:
        state, pool = self._state, self._pool
        wanted = (pool.options if pool else self._settings).port
        if wanted is None:
            wanted = 0 if pool else DEFAULT_PORT
        port_file, run_info = state.path / "port", state.path / "vine-run-info"
        ports = [wanted]
        if pool and pool.invitation:  # waiting workers look for us where we last were
            ports.insert(0, pool.invitation.port)
        elif not wanted and port_file.exists() and (last := port_file.read_bytes()).isdigit():
            ports.insert(0, int(last))
        # Earlier releases kept the local workers' files here, --header values among them.
        shutil.rmtree(state.path / "workers", ignore_errors=True)
        setup = vine.Setup(
            ports=ports,
            run_info=str(run_info),
            password_file=str(password),
            key_and_certificate=tls and [str(path) for path in tls],
            worker_timeout=self._settings.worker_timeout,
            local_workers=self._local.count,
            code=str(build_code_archive(state.path)),
        )
        port, self._version = await self._vine.start(setup)
        port_file.write_text(str(port))
        return port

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
        async for message in self._vine.messages():
            match message:
                case vine.ClusterStats():
                    self._on_stats(message)
                case vine.Placed(task, worker):
                    self._events.on_placed(task, worker)
                case vine.Ended(task):
                    self._events.on_ended(task, _exit_status(message))
                case vine.Rejection(cause=vine.RejectionCause.SSL) if self._pool:
                    pass  # each job tries the port before its worker starts
                case vine.Rejection():
                    text = vine_advice.explain_rejection(message, self._version, self._settings)
                    self._events.notify(text)

    def _on_stats(self, stats: vine.ClusterStats) -> None:
        local, settings = self._local, self._settings
        for name in stats.workers.keys() ^ self.workers.keys():
            log.info("worker %s %s", name, "joined" if name in stats.workers else "left")
        self._seen.update(stats.workers)
        self.workers = {
            name: vine_advice.shortfall(worker, settings, self._disk_mb(0) * 10**6)
            for name, worker in stats.workers.items()
        }
        joined = stats.workers.items()
        self._all_have_environment = bool(joined) and all(w.has_environment for _, w in joined)
        if self._pool:
            self._pool.on_workers({name: worker.job for name, worker in joined if worker.job})
        self._room = 0 if stats.waiting else stats.running
        self.takes_coreless_tasks = self._room > 0
        if not self._local_only:
            usable = [
                w for n, w in stats.workers.items() if not (w.is_set_aside or self.workers[n])
            ]
            self.machines = max(1, len(usable))
            slots = sum(_slots_of(worker, settings) for worker in usable)
            self.slots = max(self._fewest_slots, slots)
        elif len(self._seen) > local.count and not self._is_packing:
            self._is_packing = True
            self._background.append(spawn(self._pack_for_newcomers()))
        if self._local_only and not local.alive:
            raise FlowdcError(f"The local workers have exited. See {local.log}, and run again.")
        self._explain_standstill(stats)

    def _explain_standstill(self, stats: vine.ClusterStats) -> None:
        now, is_held = time.monotonic(), any(w.is_set_aside for w in stats.workers.values())
        if stats.running or is_held or not (stats.waiting and stats.workers):
            self._moving_at, self._said_stuck = now, False
            return
        name, shortfall = next(iter(self.workers.items()))
        if not all(self.workers.values()):
            if now - self._moving_at < _STUCK_AFTER:
                return
            shortfall = "a task and its input files do not fit into its disk"
        if self._local_only and not self._is_packing:
            raise FlowdcError(
                f"The local workers cannot take a task: {shortfall}. If the disk of "
                f"{workspace_root()} is full, make room or set TMPDIR, then run again."
            )
        if not self._said_stuck:
            self._said_stuck = True
            self._events.notify(
                f"No connected worker is large enough. Take {name}: {shortfall}. "
                "Start larger workers, or lower --task-cores, --task-memory or --task-disk."
            )


def _slots_of(worker: vine.WorkerStats, settings: Settings) -> int:
    slots = worker.cores // settings.task_cores
    return min(slots, worker.gpus // settings.task_gpus) if settings.task_gpus else slots


def _exit_status(ended: vine.Ended) -> int:
    if ended.result == "signal":
        return -ended.exit_code
    if ended.result in ("forsaken", "fixed location missing"):
        return TaskExit.EVICTED
    if ended.result == "sandbox exhaustion":
        return TaskExit.OUT_OF_ROOM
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
