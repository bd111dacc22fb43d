"""How a run stands. The live display, `flowdc status` and the progress callback all show this."""

from dataclasses import dataclass, field

from flowdc.text import counted, format_bytes, format_duration

PAUSED = "the run is paused"


@dataclass(frozen=True, kw_only=True)
class HostStatus:
    name: str
    rows_left: int
    rows_per_second: float
    seconds_left: float | None
    bound: str | None  # None while no task sends to it
    reason: str  # the bound in words

    def __str__(self) -> str:
        return (
            f"{self.name}: {format_rate(self.rows_per_second)} rows/s, "
            f"{self.rows_left:,} rows and {format_time_left(self.seconds_left)} left; {self.reason}"
        )


@dataclass(frozen=True, kw_only=True)
class WorkerStatus:
    name: str
    tasks: int
    rows_per_second: float
    bytes_per_second: float
    failures: int  # the rows that it did not store in this run
    idle: str | None  # why it fetches nothing
    relays_tars: bool  # its tars travel through the manager

    def __str__(self) -> str:
        return (
            f"{self.name}: {format_rate(self.rows_per_second)} rows/s, "
            f"{format_bytes(self.bytes_per_second)}/s, {self.failures:,} failed"
            + (f"; idle: {self.idle}" if self.idle else "")
            + ("; sends its tars through the manager" if self.relays_tars else "")
        )


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A run that is going on. The counts include the shards that are still open."""

    rows: int = 0
    done: int
    reasons: dict[str, int] = field(default_factory=dict)  # of the rows done; stored ones are "ok"
    bytes: int = 0
    rows_per_second: float
    bytes_per_second: float
    seconds_left: float | None
    workers: int
    paused: bool = False
    bound: str = "starting"  # what keeps the run from going faster
    explanation: str = ""  # the bound in one sentence, with what would help
    hosts: list[HostStatus] = field(default_factory=list)  # those that will finish last come first
    worker_details: list[WorkerStatus] = field(default_factory=list)
    waiting_jobs: dict[str, int] = field(default_factory=dict)  # by the scheduler's reason

    def __str__(self) -> str:
        return (
            f"{self.done:,} of {self.rows:,} rows ({self.done / max(1, self.rows):.0%}), "
            f"{format_bytes(self.bytes)}, {format_rate(self.rows_per_second)} rows/s, "
            f"{format_bytes(self.bytes_per_second)}/s, "
            f"{counted(self.workers, 'worker')}, "
            f"{format_time_left(self.seconds_left)} left"
        )


def detail_lines(progress: Progress, max_hosts: int, max_workers: int) -> list[str]:
    """The hosts and workers, for a terminal. Where not all workers fit, the idle ones are kept."""
    lines = []
    if hosts := progress.hosts[:max_hosts]:
        lines += ["Hosts that finish last:", *(f"  {host}" for host in hosts)]
    if workers := sorted(progress.worker_details, key=lambda w: not w.idle)[:max_workers]:
        lines += ["Workers:", *(f"  {w}" for w in sorted(workers, key=lambda w: w.name))]
        if more := len(progress.worker_details) - len(workers):
            lines.append(f"  and {more:,} more, which flowdc status lists")
    if jobs := progress.waiting_jobs:
        lines.append(f"Jobs that wait: {', '.join(f'{n:,} ({why})' for why, n in jobs.items())}")
    return lines


def format_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 9.95 or not rate else f"{rate:.2g}"


def format_time_left(seconds: float | None) -> str:
    return "?" if seconds is None else format_duration(seconds)
