"""A run's jobs. They outlast its stages, since a new job may wait in the queue for hours."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flowdc.errors import FlowdcError
from flowdc.files import empty_folder
from flowdc.manager.engines.batch.job import Invitation, Job, write_job
from flowdc.manager.engines.batch.schedulers import scheduler_for, with_site_options
from flowdc.manager.monitor.run_log import RunLogger
from flowdc.settings import ClusterOptions

_QUOTED_LINES = 4
_TRIALS = 2  # the first worker may land on the one bad node
_BAD_NODE_REST = 600.0
_HOPELESS_AFTER = 600.0  # seconds of nothing but failures

log = RunLogger(__name__)


@dataclass(frozen=True)
class Demand:
    workers: int  # jobs are submitted up to this number ...
    most: int  # ... and cancelled down to this one
    idle: Sequence[str] = ()  # the jobs whose workers can be spared
    faults: Mapping[str, str] = field(default_factory=dict)  # why a job's worker cannot work


class WorkerPool:
    """Its methods call the scheduler, so they block."""

    def __init__(self, options: ClusterOptions, folder: Path) -> None:
        self.options, self._folder = with_site_options(options), folder.absolute()
        self.invitation: Invitation | None = None
        self.joined: Mapping[str, str] = {}  # the job of each connected worker
        self.waiting: dict[str, int] = {}  # the jobs that have yet to join, by the reason
        self.is_proven = False  # a worker has shown that it can do the work
        self._scheduler = scheduler_for(self.options, self._folder)
        self._known: set[str] = set()
        self._has_joined = False  # some worker, since a job last ended
        self._failed: dict[str, str] = {}  # what is to be said of each job that failed
        self._bad_nodes: dict[str, float] = {}  # until when
        self._failing_since: float | None = None
        self._refusal = ""

    def invite(self, invitation: Invitation) -> None:
        """Jobs that know other ports are of no use, and nor are those of a killed run."""
        if invitation != self.invitation:
            self._scheduler.cancel_all()
            self.invitation, self._known = invitation, set()
            empty_folder(self._folder).chmod(0o700)
            write_job(self._folder, self.options, invitation)

    def on_workers(self, joined: Mapping[str, str]) -> None:
        self.joined = joined
        self._has_joined |= bool(joined)

    def adjust(self, demand: Demand, notify: Callable[[str], None]) -> None:
        """Raises FlowdcError once no worker is to be expected."""
        failures, refusal = len(self._failed), ""
        if self.joined:
            self._failing_since = None
        try:
            jobs = self._sound_jobs(demand.faults, notify)
            if self.is_proven or len(self._failed) < (_TRIALS if self._scheduler.can_cancel else 1):
                self._resize(jobs, demand)
            else:
                raise FlowdcError("No further job is submitted.")
        except FlowdcError as error:
            refusal = str(error)
        if refusal or len(self._failed) > failures:
            self._on_trouble(refusal, notify)

    def close(self) -> None:
        if self.invitation:
            self._scheduler.cancel_all()

    def _sound_jobs(self, faults: Mapping[str, str], notify: Callable[[str], None]) -> list[Job]:
        """The jobs that are left once those that failed have been noted and cancelled."""
        jobs = {job.id: job for job in self._scheduler.jobs()}
        ended, self._known = self._known - jobs.keys(), set(jobs)
        found = {
            id: (jobs[id].node if id in jobs else None, cause) for id, cause in faults.items()
        } | dict(self._reported_faults())
        for id in ended:
            log.info("job %s ended", id)
            if not (self.is_proven or self._has_joined or found):
                found[id] = None, self._last_words(id)
            self._has_joined = bool(self.joined)
        for id, (node, cause) in found.items():
            if id not in self._failed:
                self._failed[id] = f"Job {id}{f' on {node}' if node else ''} failed: {cause}."
                if node not in self._bad_nodes:
                    notify(self._failed[id])
                if node:
                    self._bad_nodes[node] = time.monotonic() + _BAD_NODE_REST
        self._scheduler.cancel(found.keys() & jobs.keys())
        return [job for job in jobs.values() if job.id not in self._failed]

    def _reported_faults(self) -> Iterator[tuple[str, tuple[str | None, str]]]:
        for path in self._folder.glob("*.fault"):
            node, _, cause = path.read_text(errors="replace").strip().partition("\n")
            path.unlink()
            yield path.stem, (node, cause)

    def _last_words(self, id: str) -> str:
        with contextlib.suppress(OSError):
            if lines := (self._folder / f"{id}.log").read_text(errors="replace").splitlines():
                return f'it ended before it joined, and said "{" / ".join(lines[-_QUOTED_LINES:])}"'
        return (
            "it ended before it joined. Unless it was cancelled, check that the nodes reach both "
            f"ports of this machine, and share the disk of {self._folder}, where jobs keep logs"
        )

    def _resize(self, jobs: list[Job], demand: Demand) -> None:
        joined, now = set(self.joined.values()), time.monotonic()
        jobs.sort(key=lambda job: (job.id not in joined, job.waits_for is not None, job.id))
        absent = jobs[len(joined) :]
        spare = [*(job.id for job in reversed(absent)), *demand.idle]
        if surplus := spare[: max(0, len(jobs) - demand.most)]:
            log.info("jobs %s are not needed", ", ".join(surplus))
            self._scheduler.cancel(surplus)
        self.waiting = Counter(job.waits_for or "starting" for job in absent)
        self._bad_nodes = {node: until for node, until in self._bad_nodes.items() if until > now}
        for id in self._scheduler.keep(demand.workers, jobs, self._bad_nodes):
            log.info("job %s submitted", id)
            self._known.add(id)

    def _on_trouble(self, refusal: str, notify: Callable[[str], None]) -> None:
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        if (refusal and not self.is_proven) or now - self._failing_since > _HOPELESS_AFTER:
            last_failure = next(reversed(self._failed.values()), refusal)
            raise FlowdcError(f"No worker can be started. {last_failure}")
        if refusal and refusal != self._refusal:  # as when the user may queue no more jobs
            self._refusal = refusal
            notify(f"{refusal} The run goes on with the jobs that it has, and tries again.")


@contextlib.contextmanager
def worker_pool(options: ClusterOptions, state: Path) -> Iterator[WorkerPool | None]:
    """None without --batch. Nothing is submitted until a stage asks for workers."""
    pool = WorkerPool(options, state / "jobs") if options.batch != "off" else None
    try:
        yield pool
    finally:
        if pool:
            with contextlib.suppress(FlowdcError):  # workers without a manager leave anyway
                pool.close()
