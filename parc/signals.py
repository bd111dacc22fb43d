"""The words in which a worker and its gates talk to each other."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")

# Both are plain JSON, and pass only between the processes of one run.
Memory: TypeAlias = dict[str, Any]  # all that a gate has learned, for the next one to go on from
Reading: TypeAlias = dict[str, Any]  # how a gate is faring


@dataclass(frozen=True)
class Policy:
    """What the user asked for one host. The caps hold over all workers together."""

    max_rate: float | None = None
    max_connections: int | None = None
    fixed_rate: float | None = None
    retries: int = 3
    max_wait: float = 120.0

    @property
    def rate_cap(self) -> float:
        return min(self.max_rate or math.inf, self.fixed_rate or math.inf)


class Signal(Enum):
    """What one request met."""

    SUCCESS = auto()  # 2xx, body read
    ANSWERED = auto()  # a final answer that says nothing about load, such as 404 or a redirect
    REFUSED = auto()  # 429, 503, or any error status with Retry-After
    FORBIDDEN = auto()  # 401 or 403: a private URL, or a ban
    ERROR = auto()  # another 5xx, 408, a body cut short, a malformed answer
    RESET = auto()  # the connection ended before any answer
    UNREACHABLE = auto()  # connection refused, or a failure of DNS or the TLS handshake
    SILENT = auto()  # timed out before the headers
    UNSENT = auto()  # our own policy stopped it before the wire: final, and teaches nothing


class Verdict(Enum):
    """Why a gate is finished with a job."""

    DONE = auto()  # its last answer stands
    GAVE_UP = auto()  # the host is dead, and the host's last failure stands for the job
    BANNED = auto()  # deferred: the host is parked by a lasting ban
    LONG_WAIT = auto()  # deferred: the host asked us to wait for longer than Policy.max_wait


class State(Enum):
    STARTUP = "startup"
    DRAIN = "drain"
    PROBE_BW = "probe_bw"
    PROBE_RTT = "probe_rtt"
    BACKOFF = "backoff"


class Shutout(Enum):
    """How a host made us pause."""

    RETRY_AFTER = auto()
    LOCKOUT = auto()  # it refused everything, without saying for how long
    BAN = auto()  # or an outage


class Bound(Enum):
    """What keeps a gate from going faster."""

    SEARCH = "search"  # it is still finding out
    REFUSALS = "refusals"
    QUEUE = "queue"  # at the host, on the link or in our own process
    WORKER = "worker"  # the gate would send more than the worker takes
    USER = "user"
    PAUSE = "pause"


@dataclass(slots=True, eq=False)
class Flight(Generic[T]):
    """One request, from `Gate.take` until `Gate.land`."""

    job: T
    is_canary: bool  # repeats a job that succeeded: discard the body, and expect no verdict
    is_brief: bool  # the host is probably dead: use a short timeout
    sent_at: float  # on the host's clock, which runs on from one turn to the next
    serial: int  # its place among all requests to the host
    crowd: int  # requests in flight when it left, itself included
    rate: float  # the pacing rate when it left
    is_hasty: bool  # it left early, to make up for a late one
    is_pioneer: bool  # it probably had to open a connection
    turn: int  # how often its gate had resumed by then
