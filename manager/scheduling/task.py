"""What the manager knows of one task."""

from dataclasses import dataclass
from pathlib import Path

from flowdc.manager.scheduling.channels import TaskChannel
from flowdc.manager.stages.pending import PendingPartition
from flowdc.protocol.messages import Progress, Sealed, Stop, WindDown


@dataclass(eq=False)
class RunningTask:
    name: str
    number: int
    partition: PendingPartition
    rows: int  # that it was given
    needs_no_core: bool
    log: Path
    channel: TaskChannel
    worker: str | None = None  # where the engine has placed it
    address: str | None = None  # known once it has begun
    began_at: float = 0.0
    has_own_disk: bool = False  # its open shard is lost with its worker, unless it is sent
    relays_tar: bool = False  # its tar will travel to the manager
    progress: Progress | None = None
    sealed: Sealed | None = None
    silence: float = 0.0  # seconds since it was placed or last heard from
    is_starting: bool = True  # it has said nothing since it was placed
    was_stopped: bool = False  # by the manager, so it may well end with nothing
    is_winding_down: bool = False
    is_evicted: bool = False
    has_hung: bool = False
    exit_status: int | None = None  # as the engine gave it
    has_ended: bool = False

    @property
    def has_begun(self) -> bool:
        return self.address is not None

    @property
    def is_fetching(self) -> bool:
        done = sum(self.progress.reasons.values()) if self.progress else 0
        return not (self.has_ended or self.is_evicted or self.sealed) and done < self.rows

    def wind_down(self) -> None:
        """Like `stop`, but the requests under way finish first."""
        self.is_winding_down = True
        self.channel.send(WindDown())

    def stop(self) -> None:
        """It seals what it has. Its other rows go back unspent."""
        self.was_stopped = True
        self.channel.send(Stop())
