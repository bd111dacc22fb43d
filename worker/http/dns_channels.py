"""Single queries through c-ares, where one that hangs holds no thread.

c-ares reads /etc/hosts, and the servers and search domains of /etc/resolv.conf.
"""

import asyncio
import contextlib
import re
import socket
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import aiodns
from aiodns.error import (
    ARES_EBADNAME,
    ARES_ENODATA,
    ARES_ENOTFOUND,
    ARES_EREFUSED,
    ARES_ESERVFAIL,
    DNSError,
)

_FIRST_TIMEOUT = 1.0  # seconds; c-ares then goes by the resolver's latency, down to 0.25 s
_QUERIES_PER_CHANNEL = 20_000  # a channel keeps every answer for up to an hour
_NO_SUCH_NAME = (ARES_ENOTFOUND, ARES_ENODATA, ARES_EBADNAME)
_UNSORTED = 1 << 7  # ARES_AI_NOSORT: sorting would open a socket for each address


class Reply(NamedTuple):
    addresses: list[str]
    error: str | None = None  # None if the resolver answered, if only that there is no such name
    is_from_dns: bool = False
    is_refusal: bool = False  # the error is the resolver's own SERVFAIL or REFUSED


class Channels:
    """Until it is closed, every query ends with one call of its `on_reply`, from the event loop."""

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._current: dict[int, aiodns.DNSResolver] = {}  # by how often they send a query
        self._pending: Counter[aiodns.DNSResolver] = Counter()  # keeps former ones alive
        self._queries = 0
        self._domains = options.get("domains") or _search_domains()
        self._searches: set[asyncio.Future[Reply]] = set()

    def ask(
        self, name: str, family: socket.AddressFamily, tries: int, on_reply: Callable[[Reply], None]
    ) -> None:
        self._queries += 1
        if not self._queries % _QUERIES_PER_CHANNEL:
            self._current.clear()
        if tries not in self._current:
            try:
                self._current[tries] = aiodns.DNSResolver(
                    timeout=_FIRST_TIMEOUT, tries=tries, **self._options
                )
            except Exception as error:  # out of descriptors or threads, which may pass
                asyncio.get_running_loop().call_soon(on_reply, Reply([], str(error)))
                return
        channel = self._current[tries]
        self._pending[channel] += 1
        search = asyncio.ensure_future(self._search(channel, name, family))
        self._searches.add(search)
        search.add_done_callback(partial(self._on_done, channel, on_reply))

    def ask_uncached(self, name: str, on_reply: Callable[[Reply], None]) -> None:
        kept = self._current
        self._current = {}
        self.ask(name, socket.AF_INET, 1, on_reply)
        self._current = kept

    async def close(self) -> None:
        for search in self._searches:
            search.cancel()
        for channel in {*self._pending, *self._current.values()}:
            await channel.close()

    async def _search(
        self, channel: aiodns.DNSResolver, name: str, family: socket.AddressFamily
    ) -> Reply:
        """c-ares gives up at a search domain that fails. Like glibc, we try the other names."""
        first = await _query(channel, name, family)
        if not (first.is_refusal and self._domains) or name.endswith("."):
            return first
        for domain in ["", *self._domains]:
            reply = await _query(channel, f"{name}.{domain}".rstrip(".") + ".", family)
            is_own_name = not domain and "." in name
            if reply.addresses or (reply.error and (is_own_name or not reply.is_refusal)):
                return reply
        return Reply([]) if "." in name else first

    def _on_done(
        self,
        channel: aiodns.DNSResolver,
        on_reply: Callable[[Reply], None],
        search: "asyncio.Future[Reply]",
    ) -> None:
        self._searches.discard(search)
        self._pending[channel] -= 1
        if not self._pending[channel]:
            del self._pending[channel]
        if not search.cancelled():
            on_reply(search.result())


async def _query(channel: aiodns.DNSResolver, name: str, family: socket.AddressFamily) -> Reply:
    try:
        nodes = (await channel.getaddrinfo(name, family, flags=_UNSORTED)).nodes
    except DNSError as error:
        code, message = error.args
        is_refusal = code in (ARES_ESERVFAIL, ARES_EREFUSED)
        return Reply([], None if code in _NO_SUCH_NAME else message, is_refusal=is_refusal)
    addresses = [node.addr[0].decode() for node in nodes]
    return Reply(addresses, is_from_dns=any(node.ttl for node in nodes))


def _search_domains() -> list[str]:
    lines = []
    with contextlib.suppress(OSError):
        text = Path("/etc/resolv.conf").read_text(errors="replace")
        lines = re.findall(r"(?m)^(?:search|domain)[ \t]([^#;\n]*)", text)
    return [domain for domain in "".join(lines[-1:]).split() if domain != "."]
