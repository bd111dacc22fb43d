"""What a worker's job asks for, and the files that it starts from."""

import math
import shlex
import socket
import subprocess
import sys
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from flowdc.encoding import decode_text
from flowdc.errors import InputError
from flowdc.files import write_atomically
from flowdc.manager.engines.vine_advice import require_taskvine
from flowdc.manager.engines.vine_messages import ENVIRONMENT_FEATURE, JOB_LABEL
from flowdc.settings import ClusterOptions

SCRIPT, SETUP, PASSWORD, WORKER = "job.sh", "setup.sh", "pwfile", "vine_worker"

_SLOTS = 2  # so that a task can start up while another downloads
_TASKS_PER_SLOT = 2  # the second has no core, and starts while the first waits for slow hosts
_ENVIRONMENT_MB = 1000  # packed and unpacked


@dataclass(frozen=True)
class Job:
    """As its scheduler lists it."""

    id: str
    waits_for: str | None  # the scheduler's reason; None once it runs
    node: str | None = None


@dataclass(frozen=True)
class Invitation:
    """What a worker needs to join a manager."""

    port: int
    control_port: int
    password: Path
    environment: Path | None


@dataclass(frozen=True)
class JobSize:
    cores: int
    memory_mb: int
    disk_mb: int
    least_disk_mb: int  # for one task
    gpus: int  # those of one task

    @classmethod
    def of(cls, options: ClusterOptions) -> "JobSize":
        tasks, task_disk_mb = _SLOTS * _TASKS_PER_SLOT, math.ceil(options.task_disk / 10**6)
        environment_mb = 0 if options.worker_env == "installed" else _ENVIRONMENT_MB
        return cls(
            cores=_SLOTS * options.task_cores,
            memory_mb=tasks * math.ceil(options.task_memory / 10**6),
            disk_mb=tasks * task_disk_mb + environment_mb,
            least_disk_mb=task_disk_mb + environment_mb,
            gpus=options.task_gpus,
        )


def read_setup(options: ClusterOptions) -> str:
    """The shell commands of --worker-setup, with the line ends that a shell expects."""
    if options.worker_setup is None:
        return ""
    try:
        text = decode_text(Path(options.worker_setup).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read --worker-setup {options.worker_setup}: "
            f"{getattr(error, 'strerror', error)}. Give a text file of shell commands."
        ) from None
    return "".join(f"{line}\n" for line in text.splitlines())


def write_job(folder: Path, options: ClusterOptions, invitation: Invitation) -> None:
    size = JobSize.of(options)
    variables = {
        "folder": folder,
        "addresses": " ".join(_own_addresses()),
        "port": invitation.port,
        "control_port": invitation.control_port,
        "ssl": "" if options.no_ssl else "--ssl",
        "patience": math.ceil(options.worker_timeout),
        "cores": size.cores,
        "gpus": size.gpus,
        "memory": size.memory_mb,
        "least_disk": size.least_disk_mb,
        "python_folder": Path(sys.executable).parent,
        "environment": invitation.environment or "",
        "job_label": JOB_LABEL,
        "has_environment": ENVIRONMENT_FEATURE,
    }
    lines = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items()]
    body = resources.files(__package__).joinpath(SCRIPT).read_text()
    write_atomically(folder / SCRIPT, "\n".join(["#!/bin/bash", *lines, body]).encode())
    write_atomically(folder / SETUP, read_setup(options).encode(), mode=0o600)
    write_atomically(folder / PASSWORD, invitation.password.read_bytes(), mode=0o600)
    (folder / WORKER).unlink(missing_ok=True)
    (folder / WORKER).symlink_to(require_taskvine())


def _own_addresses() -> list[str]:
    listed = subprocess.run("hostname -I", shell=True, capture_output=True, text=True)
    return [socket.gethostname(), *listed.stdout.split()]
