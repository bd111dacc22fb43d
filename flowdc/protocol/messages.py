"""What a running task and the manager tell each other over the control channel.

To add a message, define a dataclass and name it in `FromTask` or `FromManager`.
"""

from dataclasses import dataclass, field
from typing import Literal

from flowdc.parc import Reading
from flowdc.protocol.bandwidth import GrantBytes, WantBytes
from flowdc.protocol.codec import Codec
from flowdc.protocol.delays import Delayed
from flowdc.protocol.leases import Lease, PackedRelease, Release, Revoke, Want, Watch
from flowdc.protocol.network import Check, KnownGood, NetworkReport
from flowdc.protocol.progress import Reporting, TaskReport
from flowdc.protocol.steering import Steering
from flowdc.protocol.tokens import Token, WantToken
from flowdc.settings import Settings

MAX_LINE_BYTES = 1 << 24

ShardFile = Literal["journal", "tar", "ledger", "uploaded_mark", "summary"]  # of a `WorkFolder`


@dataclass(frozen=True)
class Hello:
    task: str
    token: str
    address: str  # stands for the source address that hosts see
    has_own_disk: bool = False  # it does not write into the output folder


@dataclass(frozen=True)
class Progress:
    reasons: dict[str, int]  # the rows that have an outcome so far
    item_bytes: int
    cpu: float  # the share of a core that this task uses
    busy: bool  # its process can do no more
    readings: dict[str, Reading]  # for the hosts on which it holds a watched lease
    network: NetworkReport = field(default_factory=NetworkReport)
    report: TaskReport | None = None


@dataclass(frozen=True)
class Parked:
    host: str
    reason: str


@dataclass(frozen=True)
class Sealed:
    """The shard is whole. A task that uploads its tar now waits for `Numbered`."""

    bytes_to_send: int  # what the manager's disk is about to receive
    wants_number: bool


@dataclass(frozen=True)
class Evicted:
    """The task's worker is going away, so the engine will not bring its output back."""


@dataclass(frozen=True)
class ShardPart:
    """More of an evicted task's files. The journal comes first, so a part of the tar counts too.

    A task that has uploaded its tar sends the other three instead.
    """

    file: ShardFile
    size: int  # of the raw bytes that follow this message's line; 0 after the last part


@dataclass(frozen=True)
class Welcome:
    """The answer to `Hello`, unless that is `Stop`. Secrets come this way, past any disk."""

    settings: Settings


@dataclass(frozen=True)
class Evict:
    """TaskVine has given up on the task's worker."""


@dataclass(frozen=True)
class Numbered:
    """No two executions get the same number, so a duplicate cannot replace the winner's tar."""

    stem: str


@dataclass(frozen=True)
class Stop:
    pass


@dataclass(frozen=True)
class WindDown:
    """Finish the requests under way, and seal a short shard."""


FromTask = (
    Hello
    | Progress
    | Want
    | Release
    | PackedRelease
    | Parked
    | Sealed
    | Evicted
    | ShardPart
    | WantBytes
    | Delayed
    | WantToken
)
FromManager = (
    Welcome
    | Lease
    | Revoke
    | Watch
    | Numbered
    | Stop
    | WindDown
    | Evict
    | KnownGood
    | Check
    | GrantBytes
    | Steering
    | Reporting
    | Token
)

FROM_TASK = Codec[FromTask](FromTask)
FROM_MANAGER = Codec[FromManager](FromManager)
