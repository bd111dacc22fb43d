"""What a worker tells the controller, and what it gets back."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Policy:
    """The rules for one host. The caps hold over all workers together."""

    max_rate: float | None = None
    max_connections: int | None = None
    fixed_rate: float | None = None
    retries: int = 3
    max_wait: float = 120.0
    crawl_delay: float | None = None  # seconds between requests, as the host's robots.txt asks

    @property
    def rate_cap(self) -> float:
        asked = 1 / self.crawl_delay if self.crawl_delay else math.inf
        return min(self.max_rate or math.inf, self.fixed_rate or math.inf, asked)

    @property
    def is_capped(self) -> bool:
        return bool(self.max_rate or self.fixed_rate or self.max_connections or self.crawl_delay)


@dataclass(frozen=True)
class Quota:
    """A limit that an answer announces, as in the RateLimit fields. Times are seconds from now."""

    remaining: int | None = None
    reset_in: float | None = None
    limit: int | None = None  # requests in each window
    window: float | None = None


class Signal(Enum):
    """What one request met."""

    SUCCESS = auto()  # 2xx, body read
    ANSWERED = auto()  # a final answer that no limit would give, such as an opt-out
    PENDING = auto()  # the item is not ready yet, and the host is well
    REDIRECTED = auto()  # to the same host, where the job comes back for its next hop
    FORWARDED = auto()  # redirected to another host, whose queue takes the job over
    REFUSED = auto()  # 429, 503, or a bot challenge
    FORBIDDEN = auto()  # 401 or 403: a private URL, a limit or a ban
    PAGE = auto()  # a web page or an empty body in place of the item: any of the same three
    MISSING = auto()  # 404 or another final error: a dead link, a limit or a broken replica
    DAMAGED = auto()  # half a file, or one of another kind: any of the same three
    REPEATED = auto()  # the bytes of another URL: a true twin, a placeholder or a limit
    ERROR = auto()  # another 5xx, 408, a body cut short, a malformed answer
    RESET = auto()  # the connection ended before any answer
    UNREACHABLE = auto()  # connection refused, or a failure of DNS or the TLS handshake
    NO_SUCH_HOST = auto()  # DNS says that the name does not exist
    SILENT = auto()  # timed out before the headers
    UNSENT = auto()  # our own policy stopped it before the wire: final, and teaches nothing


# Answers that claim to be about the URL, and usually are. Other failures usually pass.
DEAD_ENDS = (Signal.MISSING, Signal.DAMAGED, Signal.REPEATED)  # a sound host may give only these
DENIALS = (Signal.FORBIDDEN, Signal.PAGE, *DEAD_ENDS)


class Verdict(Enum):
    """Why a host's queue is finished with a job."""

    DONE = auto()  # its last answer stands
    GAVE_UP = auto()  # the host never served, and its last failure stands for the job
    BANNED = auto()  # deferred: the host is parked by a lasting ban
    LONG_WAIT = auto()  # deferred: the host asked us to wait for longer than Policy.max_wait


class Bound(Enum):
    """What keeps a download from asking a host faster."""

    SEARCH = "search"  # it is still finding out
    REFUSALS = "refusals"
    QUEUE = "queue"  # at the host, on the network or in our own process
    WORKER = "worker"  # the controller would send more than the worker takes
    PAUSE = "pause"
    ANNOUNCED = "announced"  # a quota
    CRAWL_DELAY = "crawl_delay"
    MAX_RATE = "max_rate"
    FIXED_RATE = "fixed_rate"
    MAX_CONNECTIONS = "max_connections"


class Transfer(Protocol):
    @property
    def has_headers(self) -> bool: ...

    @property
    def stalled_for(self) -> float: ...


@dataclass(slots=True, eq=False)
class Request(Generic[T]):
    """One request, from `HostQueue.next_request` until `HostQueue.on_response`."""

    job: T
    is_canary: bool  # repeats a job that succeeded: discard the body, and expect no verdict
    timeout: float | None  # if no answer has come in these seconds, none will
    sent_at: float  # on the host's clock, which runs on from one lease to the next
    serial: int  # its place among all requests to the host
    in_flight: int  # when it left, itself included
    rate: float  # the pacing rate when it left
    sent_early: bool  # it left early, to make up for a late one
    opens_connection: bool  # it probably had to open a connection
    epoch: int  # how often its controller had taken over another's memory by then
    transfer: Transfer | None = None  # set by the worker, so that a long body is not taken for loss
