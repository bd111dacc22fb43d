"""What the manager asks of one task, and how the task says that it ended."""

import logging
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from flowdc.format.info import Columns
from flowdc.format.ledger import VALIDATOR_COLUMN
from flowdc.format.names import Kind
from flowdc.protocol.codec import Codec
from flowdc.protocol.leases import KnownHost, Lease
from flowdc.settings import ImageOptions, Settings

PROGRESS_FILE = "progress.jsonl"
# Set for a vine_worker that shares the manager's disk: its tasks write their shards there.
WORK_ROOT_VARIABLE = "FLOWDC_WORK_ROOT"
CRASHED = 1


class TaskExit(IntEnum):
    """A task's exit status. Any other status is a crash."""

    DONE = 0  # it sealed a shard, unless no row reached an outcome
    DISK_FULL = 70
    OUT_OF_ROOM = 71  # the disk that it declared was too small
    NO_CHANNEL = 72  # it could not reach the manager, and sent no request
    EVICTED = 73  # its worker went away, or the manager no longer wanted it


@dataclass(frozen=True)
class ControlAddress:
    host: str
    port: int
    token: str = field(repr=False)
    certificate_sha256: str | None  # None where the channel is not encrypted


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    task: str
    partition: int
    generation: int
    positions: list[int] | None  # the partition's rows to fetch; None for all
    kind: Kind
    columns: Columns
    settings: Settings  # without the secret ones if there is a channel: `Welcome` brings them
    certificates: str | None  # the content of --ca-file
    parked: dict[str, str]  # hosts not to contact, with the reason
    disk: int | None  # the most bytes that the task may write
    channel: ControlAddress | None  # None if the task is to report through PROGRESS_FILE
    leases: list[Lease]  # for a task without a channel, which holds them until it ends
    known_hosts: dict[str, KnownHost] = field(default_factory=dict)  # from earlier runs
    large_hosts: list[str] = field(default_factory=list)  # their rows are held for tdmrep.json
    is_audit: bool = False  # its rows are being asked again, so it stays well under each limit
    earlier_audits: int = 0  # how often its rows have been asked again before; it is then calmer
    # The sha256 of bytes that a host has given for several URLs, each with a URL for which that
    # host gave other bytes, if there is one. The task doubts these bytes when it first sees them.
    repeated: dict[str, str | None] = field(default_factory=dict)
    stand_ins: list[str] = field(default_factory=list)  # of those, the ones that good rows have got
    # By position, the sha256 of what the host sent for rows that have an item already. The same
    # bytes are not stored a second time.
    held: dict[int, str] = field(default_factory=dict)
    blocklist: Path | None = None  # the digests of items that were taken down
    annotation: Path | None = None  # an `AnnotationOrder`, for a task that computes columns
    earlier_images: list[ImageOptions] = field(default_factory=list)  # to apply before `settings`
    phash_column: str | None = None  # a recipe's, by which other bytes may be the same picture
    is_recheck: bool = False  # requests are conditional, and each item is stored as no bytes
    share: float = 1.0  # of --max-bandwidth, for a task without a channel
    log_level: int = logging.WARNING  # of the manager's `flowdc` logger

    @property
    def further_columns(self) -> list[str | None]:
        """Those that the task reads, beside the ones with a role."""
        boxes = [options.bbox_col for options in [*self.earlier_images, self.settings]]
        return [*boxes, self.phash_column, VALIDATOR_COLUMN if self.is_recheck else None]


@dataclass(frozen=True)
class RunTask:
    """From the local engine to one of its processes."""

    spec: TaskSpec
    partition: Path
    folder: Path
    log: Path  # for what the process prints


@dataclass(frozen=True)
class TaskEnded:
    """The answer to `RunTask`."""

    task: str
    exit_status: int


TASK_SPEC = Codec[TaskSpec](TaskSpec)  # the config.json of a TaskVine task
TO_PROCESS = Codec[RunTask](RunTask)
FROM_PROCESS = Codec[TaskEnded](TaskEnded)
