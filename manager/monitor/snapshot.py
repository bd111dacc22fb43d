"""What the dispatcher tells the operator's view of a run."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from flowdc.format.outcomes import Reason
from flowdc.protocol.messages import Progress
from flowdc.protocol.network import Reach
from flowdc.protocol.progress import HostProgress


@dataclass(slots=True)
class TaskState:
    name: str
    partition: int
    rows: int  # that it was given
    worker: str | None  # None until it has begun
    progress: Progress | None  # the latest
    is_delivering: bool = False  # sealed, and its shard is on its way to the manager or a bucket
    is_audit: bool = False

    @property
    def done(self) -> int:
        return sum(self.progress.reasons.values()) if self.progress else 0

    @property
    def failed(self) -> int:
        """An audit's failures have been counted before."""
        if self.is_audit or not self.progress:
            return 0
        return self.done - self.progress.reasons.get(Reason.OK, 0)

    @property
    def item_bytes(self) -> int:
        return self.progress.item_bytes if self.progress else 0

    @property
    def hosts(self) -> dict[str, HostProgress]:
        report = self.progress and self.progress.report
        return report.hosts if report and not self.is_delivering else {}

    @property
    def is_cut_off(self) -> bool:
        """It reaches no host, so what it says of their bounds is not their doing."""
        return self.progress is not None and self.progress.network.reach is Reach.DOWN


@dataclass(slots=True)
class WorkerState:
    name: str
    # Why it gets no task, as a clause: "set aside for 60 s: it reaches no host". Leave it out
    # where the cause is only that no partition is ready.
    idle_reason: str | None = None
    relays_tars: bool = False  # its tars travel through the manager


@dataclass(frozen=True)
class Snapshot:
    rows: int
    reasons: Counter[str]
    item_bytes: int
    workers: int
    slots: int = 0  # the tasks that can each have a core
    tasks: Sequence[TaskState] = ()
    worker_states: Sequence[WorkerState] = ()  # the connected workers whose names are known
    waiting: Mapping[int, int] = field(default_factory=dict)  # rows left, by idle partition
    changed: Collection[int] | None = None  # of those, since the last snapshot; None if unknown
    is_offline: bool = False  # the network is down, and the run only probes
    waiting_jobs: Mapping[str, int] = field(default_factory=dict)  # by the scheduler's reason
