"""All that passes between the decisions in this package and the code that has the sockets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from flowdc.format.outcomes import Rejected
from flowdc.parc import Quota
from flowdc.urls import Origin
from flowdc.worker.hosts.turns import Turns
from flowdc.worker.http.robots import RobotsCache


class Transport(Protocol):
    """What the decisions may ask. `Pools` answers for real sockets, and the simulator in tests."""

    robots: RobotsCache
    turns: Turns

    def can_send(self) -> bool:
        """Whether the process can take on one more request."""

    def can_connect(self) -> bool:
        """Whether one more socket may open."""

    def when_room(self, callback: Callable[[], None], /) -> None:
        """Calls back once, when `can_send` or `can_connect` may have become true."""

    def is_busy(self) -> bool:
        """Whether the process has no CPU to spare."""

    def stopwatch(self) -> Callable[[], float]:
        """The result tells for how many seconds our own work has held up the process since."""

    def has_connections(self, host: str, /) -> bool: ...

    def has_spare_connection(self, host: str, /) -> bool: ...

    def close_connections(self, host: str, /, *, idle_only: bool) -> None:
        """Those that are in use close when their requests end."""

    def look_ahead(self, origin: Origin, /) -> None:
        """Look its name up when there is time to spare."""

    def address_of(self, hostname: str, /) -> str | None:
        """If it has been looked up."""

    def forget_failed_lookups(self) -> None: ...


@dataclass(slots=True)
class Answer:
    """What the host said: a failure, a location, or the content type of an item."""

    http_status: int | None = None
    latency: float = 0.0
    failure: Rejected | None = None
    retry_after: float | None = None  # the wait that a limit asks for, which concerns the host
    row_retry_after: float | None = None  # the wait that another error asks for
    refuses_token: bool = False  # the fault lies in a header that all its requests carry
    quota: Quota | None = None
    location: str | None = None
    cookies: Sequence[str] = ()  # a redirect's Set-Cookie lines
    content_type: str = ""
    digest: str = ""  # the sha256 of an item, as the host sent it
    charset: str | None = None  # of a text item, if the host declares one
    validator: str | None = None  # an item's ETag, or else its Last-Modified


@dataclass(slots=True)
class Trip:
    """How a request travelled, whatever its answer."""

    origin: Origin
    sent_at: float
    size: int  # bytes of the body
    has_connected: bool  # it found no idle connection, and opened one
    is_proxied: bool = False
    lagged: bool = False  # we held it up ourselves, so its times may be too long
