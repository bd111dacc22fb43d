from dataclasses import dataclass
from typing import Literal

from flowdc.settings.option import option

DEFAULT_PORT, DEFAULT_WORKERS = 9123, 10

Scheduler = Literal[
    "slurm", "condor", "uge", "pbs", "torque", "moab", "lsf", "flux", "local", "off"
]


@dataclass(frozen=True, kw_only=True)
class DisplayOptions:
    """The display"""

    quiet: bool = option(False, "show no progress")


@dataclass(frozen=True, kw_only=True)
class EngineOptions(DisplayOptions):
    """Of a command on a stored dataset"""

    engine: Literal["local", "taskvine"] = option("local", "where the tasks run")


@dataclass(frozen=True, kw_only=True)
class RunOptions(DisplayOptions):
    """The run"""

    retry_failed: bool | list[str] = option(
        False,
        "fetch again the rows whose failure may be temporary, or those with these statuses",
        "STATUS",
    )
    max_task_time: float = option(
        900.0,
        "after this long a task seals a short shard, and its other rows are queued again",
        "SECONDS",
        unit="seconds",
        above=0,
    )


@dataclass(frozen=True, kw_only=True)
class LocalOptions:
    """This machine"""

    processes: int | None = option(None, "worker processes (default: one a core)", "N", least=1)


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """TaskVine"""

    batch: Scheduler = option("off", "submit the workers as jobs of this scheduler")
    workers: int | None = option(
        None, f"the most jobs that --batch keeps (default: {DEFAULT_WORKERS})", "N", least=1
    )
    batch_options: list[str] = option(
        [], 'the scheduler\'s own options, as in "--account=lab --time=4:00:00"', "TEXT"
    )
    worker_setup: str | None = option(
        None, "shell commands that each job runs first, such as to set a proxy", "FILE"
    )
    port: int | None = option(
        None,
        f"the port that workers join; 0 picks any (default: {DEFAULT_PORT}, or any with --batch)",
        "N",
        least=0,
        most=65534,
    )
    local_workers: int = option(0, "vine_worker processes to start here", "N", least=0)
    worker_env: str | None = option(
        None,
        "a poncho environment to ship, or `installed` if workers have the dependencies "
        "(default: build one, once)",
        "FILE",
    )
    task_cores: int = option(1, "cores that a task declares", "N", least=1)
    task_gpus: int = option(0, "GPUs that a task declares", "N", least=0)
    task_memory: int = option(
        10**9, "memory that a task declares", "SIZE", unit="bytes", least=10**8
    )
    task_disk: int = option(
        3 * 10**9,
        "disk that a task declares; it seals a short shard before using more",
        "SIZE",
        unit="bytes",
        least=5 * 10**7,
    )
    worker_timeout: float = option(
        60.0,
        "give up on a worker or a task that is silent for this long",
        "SECONDS",
        unit="seconds",
        least=1,
    )
    password_file: str | None = option(
        None, "the password that workers need (default: a new one, kept in OUT/.flowdc)", "FILE"
    )
    no_ssl: bool = option(False, "do not encrypt the traffic between workers and the manager")
