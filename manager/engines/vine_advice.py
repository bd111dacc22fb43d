"""What to tell the user about TaskVine's version, and about workers that get no task."""

import importlib.util
import re

from flowdc.errors import InputError
from flowdc.manager.engines.processes import find_program
from flowdc.manager.engines.vine_messages import Rejection, RejectionCause, WorkerStats
from flowdc.settings import Settings
from flowdc.text import format_bytes

MIN_VERSION = (7, 15, 5)  # the first with the scheduler that spreads tasks out

_INSTALL = "conda install -c conda-forge ndcctools"


def require_taskvine() -> str:
    """The path of vine_worker."""
    if importlib.util.find_spec("ndcctools") and (path := find_program("vine_worker")):
        return path
    raise InputError(
        "flowdc-manager needs TaskVine, which pip cannot install. In a conda environment with "
        f"Python 3.11, run: {_INSTALL}\n"
        "On one machine, `flowdc download` does the same job without it."
    )


def check_version(version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < MIN_VERSION:
        least = ".".join(map(str, MIN_VERSION))
        raise InputError(
            f"TaskVine {version} is too old: flowdc-manager needs {least} or later. "
            f"Run: {_INSTALL.replace('ndcctools', repr(f'ndcctools>={least}'))}"
        )


def explain_rejection(rejection: Rejection, version: str, settings: Settings) -> str:
    ssl = "must not use --ssl" if settings.no_ssl else "needs --ssl"
    why = {
        RejectionCause.VERSION: (
            f"its TaskVine speaks another protocol than the manager's {version}. "
            f"On its machine, run: {_INSTALL}={version}"
        ),
        # TaskVine cannot tell a wrong password from a worker's attempt at SSL.
        RejectionCause.PASSWORD: (
            f"its password is wrong or missing. It needs the manager's password file, and {ssl}."
        ),
        RejectionCause.SSL: f"its SSL handshake failed. It {ssl}.",
    }
    return f"A worker at {rejection.address} was rejected: {why[rejection.cause]}"


def shortfall(worker: WorkerStats, settings: Settings, task_disk: int) -> str | None:
    """Why no task fits on the worker, if none does."""
    memory, disk = worker.memory_mb * 10**6, worker.disk_mb * 10**6
    if worker.cores < settings.task_cores:
        return f"it has {worker.cores} core(s), and --task-cores is {settings.task_cores}"
    if worker.gpus < settings.task_gpus:
        return f"it has {worker.gpus} GPU(s), and --task-gpus is {settings.task_gpus}"
    if memory < settings.task_memory:
        wanted = format_bytes(settings.task_memory)
        return f"it has {format_bytes(memory)} of memory, and --task-memory is {wanted}"
    if disk < task_disk:
        wanted = format_bytes(task_disk)
        return f"it offers {format_bytes(disk)} of disk, and a task needs {wanted} (--task-disk)"
    return None
