"""What all of a process's requests share: TLS, DNS, proxies, headers and a budget of sockets."""

import asyncio
import base64
import contextlib
import functools
import os
import resource
import ssl
import urllib.request
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.connector import Connection

from flowdc.format.outcomes import Reason, Rejected
from flowdc.settings.hosts import host_matches, parse_header
from flowdc.settings.http import HttpOptions
from flowdc.urls import Origin
from flowdc.version import VERSION
from flowdc.worker.http.deadlines import current_watch
from flowdc.worker.http.dns import Resolver
from flowdc.worker.http.robots import AGENT, RobotsCache

SOURCE_ADDRESS_VARIABLE = "FLOWDC_SOURCE_ADDRESS"

_MOST_SOCKETS = 2048  # each TLS connection holds buffers
_LONGEST_HEADER = 256 * 1024
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")  # OpenSSL reads SSL_CERT_FILE itself
_NO_TIMERS = aiohttp.ClientTimeout(total=None)


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        current_watch.get().sending()  # a handshake is not the host's latency
        return connection


class Pool:
    """The connections to one origin. It never has more than its most requests at once."""

    def __init__(self, session: aiohttp.ClientSession, is_proxied: bool) -> None:
        self.session = session
        self.is_proxied = is_proxied
        self.address_checked = False
        self.closed = False
        self.active = 0
        self.sockets = 0


class Client:
    def __init__(self, options: HttpOptions, certificates: str | None) -> None:
        self.robots = RobotsCache()
        self.on_room: Callable[[], None] = lambda: None
        self._options = options
        self._certificates = certificates
        self._resolver = Resolver(options.allow_private)
        self._proxies = urllib.request.getproxies_environment()
        self._custom_headers = [parse_header(text) for text in options.header]
        contact = f" (+{options.contact})" if options.contact else ""
        self._headers = {"User-Agent": f"{AGENT}/{VERSION}{contact}", "Accept-Encoding": "gzip"}
        self._budget = _socket_budget()
        self._sockets = 0
        self._idle: dict[Pool, None] = {}  # the longest idle first
        self._closing: dict[asyncio.Task[None], int] = {}

    def open_pool(self, origin: Origin) -> Pool:
        proxy = self._proxy_for(origin)
        source = os.environ.get(SOURCE_ADDRESS_VARIABLE)
        needs_tls = origin.scheme == "https" or (proxy or "").startswith("https:")
        connector = _Connector(
            limit=0,
            # The proxy is the user's own choice, and usually has a private address.
            resolver=self._proxy_resolver if proxy else self._resolver,
            use_dns_cache=False,
            ssl=self._tls if needs_tls else True,
            local_addr=(source, 0) if source else None,
        )
        session = aiohttp.ClientSession(
            connector=connector,
            headers=self._headers,
            proxy=proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_NO_TIMERS,
            auto_decompress=False,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
            read_bufsize=1 << 16,
        )
        return Pool(session, proxy is not None)

    def private_headers(self, origin: Origin) -> dict[str, str]:
        """Credentials and the like, which are for this origin alone."""
        headers = {}
        if origin.login:
            login = origin.login if ":" in origin.login else f"{origin.login}:"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        matching = (h for h in self._custom_headers if host_matches(h.pattern, origin.host))
        return headers | {header.name: header.value for header in matching}

    async def check_address(self, pool: Pool, origin: Origin) -> None:
        """aiohttp skips the resolver for literal addresses and behind a proxy."""
        try:
            await self._resolver.permitted(origin.hostname)
        except Rejected as rejection:
            unresolved = rejection.reason in (Reason.UNKNOWN_HOST, Reason.DNS_FAILURE)
            if not (pool.is_proxied and unresolved):  # there, only the proxy may know the name
                raise
        pool.address_checked = True

    def has_room(self) -> bool:
        """Whether one more socket may open. If not, idle ones are closed to make room."""
        if self._sockets < self._budget:
            return True
        while self._idle and self._sockets - sum(self._closing.values()) >= self._budget:
            self.close_pool(next(iter(self._idle)))
        return False

    def shrink_budget(self) -> None:
        """The system ran out of descriptors after all."""
        self._budget = max(1, min(self._budget, self._sockets - 1))

    def acquire(self, pool: Pool) -> None:
        self._idle.pop(pool, None)
        pool.active += 1
        if pool.active > pool.sockets:
            pool.sockets += 1
            self._sockets += 1

    def release(self, pool: Pool) -> None:
        pool.active -= 1
        if not pool.active:
            self._idle[pool] = None

    def close_pool(self, pool: Pool) -> None:
        if not pool.closed:
            pool.closed = True
            self._idle.pop(pool, None)
            closing = asyncio.create_task(pool.session.close())
            self._closing[closing] = pool.sockets
            closing.add_done_callback(self._on_closed)

    async def close(self) -> None:
        await asyncio.gather(*self._closing, self._resolver.close())

    def _on_closed(self, closing: asyncio.Task[None]) -> None:
        self._sockets -= self._closing.pop(closing)
        self.on_room()

    def _proxy_for(self, origin: Origin) -> str | None:
        proxy = self._proxies.get(origin.scheme) or self._proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(origin.host):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    @functools.cached_property
    def _proxy_resolver(self) -> Resolver:
        return Resolver(allow_private=True)

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        import certifi

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["http/1.1"])
        if self._options.insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            return context
        context.load_default_certs()
        # A packed environment has no system certificates.
        for bundle in {certifi.where(), *filter(None, map(os.environ.get, _CA_VARIABLES))}:
            with contextlib.suppress(FileNotFoundError):
                context.load_verify_locations(bundle)
        if self._certificates:
            context.load_verify_locations(cadata=self._certificates)
        return context


def _socket_budget() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * _MOST_SOCKETS
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            limit = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            soft = limit
    # The rest is for shards, spools, lookups, and connections that race over IPv4 and IPv6.
    return min(_MOST_SOCKETS, max(4, (soft - 48) * 2 // 3)) if soft >= 0 else _MOST_SOCKETS
