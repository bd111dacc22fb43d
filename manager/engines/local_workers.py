"""The vine_worker processes that `--local-workers` starts."""

import asyncio
import contextlib
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from flowdc.background import spawn
from flowdc.manager.dataset.state import StateFolder
from flowdc.manager.engines.vine_messages import LOCAL_FEATURE
from flowdc.manager.monitor.run_log import RunLogger
from flowdc.protocol.task_spec import WORK_ROOT_VARIABLE
from flowdc.resources import usable_cores
from flowdc.settings import Settings

_TASKS_PER_CORE = 8
_A_YEAR = 365 * 86_400
_EXIT_PATIENCE = 2.0

log = RunLogger(__name__)


class LocalWorkers:
    def __init__(self, settings: Settings, state: StateFolder) -> None:
        self.count = settings.local_workers
        # At least two each, so that a task can start up while another downloads.
        self.slots_each = max(2, usable_cores() // max(1, self.count))
        self.log = state.logs / "vine_workers.log"
        self._settings, self._state = settings, state
        self._lives: dict[asyncio.subprocess.Process, asyncio.Task[None]] = {}

    async def start(self, join: list[str], port: int) -> None:
        settings = self._settings
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
        variables = os.environ | {"PATH": path, WORK_ROOT_VARIABLE: str(self._state.work)}
        memory_mb = _TASKS_PER_CORE * self.slots_each * settings.task_memory // 10**6
        flags = [
            *("--cores", str(self.slots_each * settings.task_cores)),
            *("--memory", str(memory_mb)),
            *("--feature", LOCAL_FEATURE),
            *("--timeout", str(_A_YEAR)),
            "--parent-death",
        ]
        # Named after the output folder, whose lock we hold, to find what a killed run has left.
        prefix = f"flowdc-worker-{hashlib.sha256(bytes(self._state.path)).hexdigest()[:12]}-"
        for leftover in Path(workspace_root()).glob(f"{prefix}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        for _ in range(self.count):
            with self.log.open("ab") as output:
                workspace = tempfile.mkdtemp(prefix=prefix, dir=workspace_root())
                process = await asyncio.create_subprocess_exec(
                    *(*join, *flags, "--workspace", workspace, "127.0.0.1", str(port)),
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,  # Ctrl-C is for the manager, which stops them in order
                )
            self._lives[process] = spawn(_clean_up_after(process, workspace))

    @property
    def alive(self) -> int:
        return sum(process.returncode is None for process in self._lives)

    async def close(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            for process in self._lives:
                with contextlib.suppress(ProcessLookupError):
                    process.send_signal(number)
            if self._lives:
                await asyncio.wait(self._lives.values(), timeout=_EXIT_PATIENCE)


def workspace_root() -> str:
    """vine_worker hands its workspace's path to a shell unquoted, so the path must be plain."""
    folder = os.path.realpath(tempfile.gettempdir())
    return folder if shlex.quote(folder) == folder else "/tmp"


async def _clean_up_after(process: asyncio.subprocess.Process, workspace: str) -> None:
    log.info("vine_worker %d started", process.pid)
    log.info("vine_worker %d ended with status %d", process.pid, await process.wait())
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # a killed worker leaves its transfer server
    await asyncio.to_thread(shutil.rmtree, workspace, ignore_errors=True)
