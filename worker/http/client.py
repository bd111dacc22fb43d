"""What all of a process's requests share: names, TLS, proxies, headers and a budget of sockets."""

import contextlib
import os
import time
from collections.abc import Callable

from flowdc.errors import InputError
from flowdc.format.outcomes import Reason, Rejected
from flowdc.proxies import Proxies
from flowdc.resources import allow_open_files
from flowdc.settings.hosts import applies_to, host_matches, parse_header
from flowdc.settings.http import HttpOptions, honoured_directives
from flowdc.urls import Origin
from flowdc.version import VERSION
from flowdc.worker.http.connection import Connection
from flowdc.worker.http.deadlines import Deadline
from flowdc.worker.http.dialing import Dialer, OutOfDescriptors, Route, basic_authorization
from flowdc.worker.http.dns import Resolver
from flowdc.worker.http.heads import Head
from flowdc.worker.http.robots import AGENT, RobotsCache
from flowdc.worker.http.tdmrep import RULE_FILES
from flowdc.worker.link.watch import LinkWatch

SOURCE_ADDRESS_VARIABLE = "FLOWDC_SOURCE_ADDRESS"

_MAX_SOCKETS = 1536  # a TLS connection holds about 100 kB
_MIN_KEEP_ALIVE = 0.9  # seconds; hosts keep an idle connection for a second at least
_MAX_IDLE = 15.0  # seconds; a firewall may have forgotten an older connection without a word


class Pool:
    """The connections to one origin. It holds at most as many as were ever in use at once."""

    __slots__ = ("active", "closed", "idle", "origin", "plain_headers", "route", "sockets")

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.route: Route | None = None
        self.plain_headers = b""  # as they go on the wire when a request adds none of its own
        self.idle: list[Connection] = []  # the longest idle first
        self.closed = False
        self.active = 0
        self.sockets = 0

    @property
    def is_proxied(self) -> bool:
        return bool(self.route and self.route.proxy)

    def take(self) -> Connection | None:
        oldest_allowed = time.monotonic() - _MAX_IDLE
        while self.idle and self.idle[0].idle_since < oldest_allowed:
            self.idle.pop(0).close()
        while self.idle:
            if (connection := self.idle.pop()).is_reusable:
                return connection
        return None

    def give_back(self, connection: Connection) -> None:
        if connection.is_reusable and not self.closed:
            connection.rest()
            self.idle.append(connection)
        else:
            connection.close()


class Client:
    def __init__(
        self, options: HttpOptions, certificates: str | None, link: LinkWatch | None = None
    ) -> None:
        self._link = link or LinkWatch()
        self.robots = RobotsCache()
        self.on_room: Callable[[], None] = lambda: None
        self.is_busy: Callable[[], bool] = lambda: False
        self._options = options
        self._resolver = Resolver(options.max_wait)
        source = os.environ.get(SOURCE_ADDRESS_VARIABLE)
        self._dialer = Dialer(options, certificates, self._resolver, source, self._link)
        self._proxies = Proxies.from_environment()
        self._custom_headers = [parse_header(text) for text in options.header]
        contact = f" (+{options.contact})" if options.contact else ""
        self._headers = {
            "User-Agent": f"{AGENT}/{VERSION}{contact}",
            "Accept": "*/*",
            "Accept-Encoding": "gzip",
        }
        self._budget = _socket_budget()
        self._idle: dict[Pool, None] = {}  # the longest idle first

    def look_ahead(self, origin: Origin) -> None:
        """Look its name up when the resolver has time to spare."""
        with contextlib.suppress(InputError):
            if not self._proxies.for_origin(origin):
                self._resolver.look_ahead(origin.hostname)

    @property
    def resolver_is_down(self) -> bool:
        """Whether even a name that has resolved before gets no answer. Lookups wait meanwhile."""
        return self._resolver.is_down

    def forget_failed_lookups(self) -> None:
        self._resolver.forget_failures()

    def address_of(self, hostname: str) -> str | None:
        """From the cache alone."""
        return self._resolver.cached_address(hostname)

    def opt_outs_for(self, host: str) -> frozenset[str]:
        return honoured_directives(self._options, host)

    def private_headers(self, origin: Origin) -> dict[str, str]:
        """Credentials and the like, which are for this origin alone."""
        headers = {"Authorization": basic_authorization(origin.login)} if origin.login else {}
        matching = (h for h in self._custom_headers if host_matches(h.pattern, origin.host))
        return headers | {header.name: header.value for header in matching}

    async def get(
        self, pool: Pool, target: str, headers: dict[str, str] | None, deadline: Deadline
    ) -> tuple[Connection, Head]:
        """Raises Rejected unless an answer begins. Its connection must be given back to `pool`."""
        route = pool.route or self._set_up(pool, pool.origin)
        if route.proxy and route.origin.scheme == "http":
            target = f"http://{route.origin.host}{target}"
        lines = self._header_lines(route, headers) if headers else pool.plain_headers
        request = b"GET %s HTTP/1.1\r\n%s" % (target.encode(), lines)
        connection = pool.take()
        while True:
            connection = connection or await self._connect(route, deadline)
            deadline.sending()  # a handshake is not the host's latency
            try:
                head = await connection.send(request)
            except BaseException as error:
                connection.close()
                if not (isinstance(error, Rejected) and _was_stale(connection, error, deadline)):
                    raise
                connection = None
            else:
                host, transport = route.origin.hostname, connection.transport
                is_item = head.status == 200 and not target.endswith(RULE_FILES)
                self._link.on_answer(deadline, host, transport, head.length, is_item)
                return connection, head

    def open_pool(self, origin: Origin) -> Pool:
        return Pool(origin)

    def has_room(self) -> bool:
        """Whether one more socket may open. Idle ones are closed to make room."""
        link = self._link
        # Asked first: a limit that only makes us close idle connections should still grow.
        may_dial = link.may_dial()
        limit = link.sockets_allowed
        # With no CPU to spare, a further socket gains nothing, and the host that lost its
        # connection for it would cost a second handshake.
        if link.sockets >= self._budget and not self.is_busy():
            limit = min(limit, self._budget)
        while link.sockets >= limit and self._idle:
            self.close_pool(next(iter(self._idle)))
        return link.sockets < self._budget and (may_dial or link.may_dial())

    def acquire(self, pool: Pool) -> None:
        self._idle.pop(pool, None)
        pool.active += 1
        if pool.active > pool.sockets:
            pool.sockets += 1
            self._link.sockets += 1

    def release(self, pool: Pool) -> None:
        pool.active -= 1
        # A pool keeps the place of a connection that has ended, unless a router counts them.
        if self._link.has_flow_limit and not pool.closed:
            self._link.sockets -= pool.sockets - (kept := pool.active + len(pool.idle))
            pool.sockets = kept
        if not (pool.active or pool.closed):
            self._idle[pool] = None

    def close_pool(self, pool: Pool) -> None:
        if not pool.closed:
            pool.closed = True
            self._idle.pop(pool, None)
            while pool.idle:
                pool.idle.pop().close()
            self._link.sockets -= pool.sockets
            self.on_room()

    async def close(self) -> None:
        while self._idle:
            self.close_pool(next(iter(self._idle)))
        await self._resolver.close()

    async def _connect(self, route: Route, deadline: Deadline) -> Connection:
        try:
            return await self._dialer.connect(route, deadline)
        except OutOfDescriptors:
            self._budget = max(1, min(self._budget, self._link.sockets - 1))
            raise

    def _set_up(self, pool: Pool, origin: Origin) -> Route:
        try:
            proxy = self._proxies.for_origin(origin)
        except InputError as error:  # a remote worker's own environment, which nobody has checked
            raise Rejected(Reason.PROXY_FAILED, str(error)) from None
        pool.route = Route(
            origin,
            proxy,
            verifies_tls=not applies_to(self._options.insecure, origin.host),
            # Credentials deserve the strongest key exchange that the host knows.
            has_broad_tls=bool(self.private_headers(origin)),
        )
        pool.plain_headers = self._header_lines(pool.route, {})
        return pool.route

    def _header_lines(self, route: Route, own: dict[str, str]) -> bytes:
        headers = {"Host": route.origin.host} | self._headers
        if route.proxy and route.proxy.login and route.origin.scheme == "http":
            headers["Proxy-Authorization"] = basic_authorization(route.proxy.login)
        # Names are alike in any case, and the last of a name stands.
        lines = {name.lower(): f"{name}: {value}\r\n" for name, value in (headers | own).items()}
        return "".join([*lines.values(), "\r\n"]).encode(errors="surrogateescape")


def _was_stale(connection: Connection, failure: Rejected, deadline: Deadline) -> bool:
    """Whether the failure came from keeping the connection, so that a new one is worth a try.

    A host that hangs up on a busy connection is refusing, and PARC must hear of that.
    """
    if not connection.answers:
        return False
    has_stray_bytes = failure.reason is Reason.BAD_RESPONSE
    never_keeps_alive = connection.answers == 1
    has_timed_out = deadline.sent_at - connection.idle_since >= _MIN_KEEP_ALIVE
    return has_stray_bytes or never_keeps_alive or has_timed_out


def _socket_budget() -> int:
    files = allow_open_files(4 * _MAX_SOCKETS)
    # The rest is for shards, spools, lookups, and connections that race to a host's addresses.
    return min(_MAX_SOCKETS, max(4, (files - 48) * 2 // 3))
