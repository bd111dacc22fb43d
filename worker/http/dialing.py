"""Opening a connection: the name, the address guard, TCP, a proxy's tunnel, and TLS."""

import asyncio
import base64
import errno
import functools
import logging
import socket
import ssl
from dataclasses import dataclass

import aiohappyeyeballs

from flowdc.format.outcomes import Reason, Rejected
from flowdc.settings.http import HttpOptions
from flowdc.urls import Origin
from flowdc.worker.http import failures
from flowdc.worker.http.addresses import permitted
from flowdc.worker.http.connection import Connection
from flowdc.worker.http.deadlines import Deadline, NoConnection
from flowdc.worker.http.dns import Resolver
from flowdc.worker.http.tls import make_context
from flowdc.worker.http.tls_layer import TlsLayer
from flowdc.worker.link.watch import LinkWatch

_NEXT_ADDRESS_AFTER = 0.25  # seconds; RFC 8305's delay before a host's next address is tried too
_NO_ROUTE = (errno.ENETUNREACH, errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)

log = logging.getLogger(__name__)


class OutOfDescriptors(NoConnection):
    """The system allows this process no further socket."""


@dataclass(slots=True)
class Route:
    """How to reach one origin."""

    origin: Origin
    proxy: Origin | None
    verifies_tls: bool
    has_broad_tls: bool
    may_be_private: bool = False  # even without --allow-private
    is_checked: bool = False  # behind a proxy: whether the address guard has had its say


class Dialer:
    def __init__(
        self,
        options: HttpOptions,
        certificates: str | None,
        resolver: Resolver,
        source: str | None,
        link: LinkWatch,
    ) -> None:
        self._link = link
        self._allow_private, self._resolver = options.allow_private, resolver
        self._tls = functools.cache(functools.partial(make_context, certificates=certificates))
        self._source = (source, 0) if source else None
        self._loop = asyncio.get_running_loop()

    async def connect(self, route: Route, deadline: Deadline) -> Connection:
        """Raises Rejected, or NoConnection."""
        allow_private = self._allow_private or route.may_be_private
        if route.proxy and not route.is_checked:
            # The proxy connects, so all we can check is what the name means to this machine.
            if addresses := await self._resolver.resolve_if_possible(route.origin.hostname):
                permitted(addresses, allow_private)
            route.is_checked = True
        while True:
            has_broad_tls = route.has_broad_tls
            try:
                if route.proxy:
                    return await self._through_proxy(route, route.proxy, deadline)
                return await self._to(route.origin, route, allow_private, deadline)
            except OSError as error:
                if has_broad_tls or not _may_be_old_tls(error):
                    raise _failure(error, to_proxy=False) from None
                log.debug("%s: offering every cipher after %r", route.origin.host, error)
                route.has_broad_tls = True

    async def _to(
        self, origin: Origin, route: Route, allow_private: bool, deadline: Deadline
    ) -> Connection:
        """IPv6 addresses are asked for only where IPv4 is of no use, to spare the resolver."""
        deadline.stop()
        addresses = permitted(await self._resolver.resolve(origin.hostname), allow_private)
        deadline.connecting()
        try:
            return await self._open(origin, route, addresses, deadline)
        except OSError as error:
            is_local = origin.hostname == "localhost" and isinstance(error, ConnectionRefusedError)
            if ":" in addresses[0] or not (error.errno in _NO_ROUTE or is_local):
                raise
            try:
                found = await self._resolver.resolve_ipv6(origin.hostname)
                return await self._open(origin, route, permitted(found, allow_private), deadline)
            except (Rejected, OSError) as second:
                raise (second if isinstance(second, ssl.SSLError) else error) from None

    async def _open(
        self, origin: Origin, route: Route, addresses: list[str], deadline: Deadline
    ) -> Connection:
        with self._link.dialing(deadline, origin.hostname, addresses[0]):
            connection = await self._dial(origin, addresses)
            self._link.on_connected(deadline, origin.hostname, connection.transport)
        return await self._secured(connection, route) if origin.scheme == "https" else connection

    async def _dial(self, origin: Origin, addresses: list[str]) -> Connection:
        factory = functools.partial(Connection, self._loop)
        if len(addresses) == 1:
            _, connection = await self._loop.create_connection(
                factory, addresses[0], origin.port, local_addr=self._source
            )
        else:
            winner = await aiohappyeyeballs.start_connection(
                [_address_info(address, origin.port) for address in addresses],
                local_addr_infos=[_address_info(*self._source)] if self._source else None,
                happy_eyeballs_delay=_NEXT_ADDRESS_AFTER,
            )
            _, connection = await self._loop.create_connection(factory, sock=winner)
        return connection

    async def _secured(self, plain: Connection, route: Route) -> Connection:
        """A connection that takes over the transport of `plain`, and speaks TLS on it."""
        if (transport := plain.transport) is None or transport.is_closing():
            raise ConnectionResetError
        try:
            context = self._tls(route.verifies_tls, route.has_broad_tls)
            secure = Connection(self._loop)
            layer = TlsLayer(secure, context, route.origin.hostname.rstrip("."))
            transport.set_protocol(layer)
            plain.connection_lost(None)
            layer.connection_made(transport)
            await layer.handshake
        except BaseException:
            transport.abort()
            raise
        return secure

    async def _through_proxy(self, route: Route, proxy: Origin, deadline: Deadline) -> Connection:
        try:
            # The proxy is the user's own choice, and usually has a private address.
            outer = await self._to(
                proxy, Route(proxy, None, route.verifies_tls, True), True, deadline
            )
        except OSError as error:
            raise _failure(error, to_proxy=True) from None
        except Rejected as rejection:
            raise Rejected(Reason.PROXY_FAILED, f"{rejection.message} (the proxy)") from None
        if route.origin.scheme == "http":
            return outer
        try:
            await self._tunnel(outer, route.origin, proxy)
        except BaseException:
            outer.close()
            raise
        return await self._secured(outer, route)

    async def _tunnel(self, outer: Connection, origin: Origin, proxy: Origin) -> None:
        name = f"[{origin.hostname}]" if ":" in origin.hostname else origin.hostname
        lines = [f"CONNECT {name}:{origin.port} HTTP/1.1", f"Host: {name}:{origin.port}"]
        if proxy.login:
            lines.append(f"Proxy-Authorization: {basic_authorization(proxy.login)}")
        head = await outer.send("\r\n".join([*lines, "\r\n"]).encode())
        if not 200 <= head.status < 300:
            raise failures.tunnel_failure(head.status, head.headers)


def basic_authorization(login: str) -> str:
    login = login if ":" in login else f"{login}:"
    return f"Basic {base64.b64encode(login.encode(errors='surrogateescape')).decode()}"


def _may_be_old_tls(error: OSError) -> bool:
    """A host that shares no cipher or curve with us sends an alert, or simply hangs up."""
    is_handshake = isinstance(error, ssl.SSLError | ConnectionResetError)
    return is_handshake and not isinstance(error, ssl.SSLCertVerificationError)


def _failure(error: OSError, to_proxy: bool) -> Exception:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return OutOfDescriptors()
    return failures.connect_failure(error, to_proxy)


def _address_info(address: str, port: int) -> aiohappyeyeballs.AddrInfoType:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return family, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (address, port)
