"""The vine_worker processes that `--local-workers` starts."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from flowdc.manager.engines.processes import usable_cores
from flowdc.manager.engines.vine_process import LOCAL_FEATURE
from flowdc.manager.output import StateFolder
from flowdc.settings import Settings
from flowdc.worker.order import WORK_ROOT_VARIABLE

_TASKS_A_CORE = 8
_A_YEAR = 365 * 86_400
_EXIT_PATIENCE = 2.0


class LocalWorkers:
    def __init__(self, settings: Settings, state: StateFolder) -> None:
        self.count = settings.local_workers
        # At least two each, so that a task can start up while another downloads.
        self.slots_each = max(2, usable_cores() // max(1, self.count))
        self.log = state.logs / "vine_workers.log"
        self._settings, self._state = settings, state
        self._home = state.path / "workers"
        self._processes: list[asyncio.subprocess.Process] = []

    async def start(self, join: list[str], port: int) -> None:
        shutil.rmtree(self._home, ignore_errors=True)
        settings = self._settings
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
        variables = os.environ | {"PATH": path, WORK_ROOT_VARIABLE: str(self._state.work)}
        memory_mb = _TASKS_A_CORE * self.slots_each * settings.task_memory // 10**6
        flags = [
            *("--cores", str(self.slots_each * settings.task_cores)),
            *("--memory", str(memory_mb)),
            *("--feature", LOCAL_FEATURE),
            *("--timeout", str(_A_YEAR)),
            "--parent-death",
        ]
        for number in range(self.count):
            workspace = self._home / f"{os.getpid()}-{number}"
            workspace.mkdir(parents=True)
            with self.log.open("ab") as log:
                process = await asyncio.create_subprocess_exec(
                    *(*join, *flags, "--workspace", str(workspace), "127.0.0.1", str(port)),
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is for the manager, which stops them in order
                )
            self._processes.append(process)

    @property
    def alive(self) -> int:
        return sum(process.returncode is None for process in self._processes)

    async def close(self) -> None:
        await asyncio.gather(*map(_end, self._processes))
        shutil.rmtree(self._home, ignore_errors=True)


async def _end(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), _EXIT_PATIENCE)
        except TimeoutError:
            process.kill()
            await process.wait()
