"""Name lookups that spare the resolver: shared, cached, few at once, and retried."""

import asyncio
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from typing import NamedTuple

from aiohttp.abc import AbstractResolver, ResolveResult

from flowdc.format.outcomes import Reason, Rejected
from flowdc.worker.http.addresses import objection

_AT_ONCE = 32
_CACHED_NAMES = 50_000
_KEEP_ANSWER = 300.0
_KEEP_NO_SUCH_NAME = 60.0
_RETRY_DELAYS = (0.25, 1.0)
_MOST_SECONDS = 15.0
_NO_SUCH_NAME = (socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME))


def system_lookup(name: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


class _Found(NamedTuple):
    addresses: list[str]
    failure: tuple[Reason, str] | None
    expires: float


class Resolver(AbstractResolver):
    """Gives out permitted addresses only, so the check holds for the very address connected to."""

    def __init__(
        self, allow_private: bool, lookup: Callable[[str], list[str]] = system_lookup
    ) -> None:
        self._allow_private = allow_private
        self._lookup = lookup
        self._threads = ThreadPoolExecutor(_AT_ONCE, "dns")
        self._lookups: dict[str, asyncio.Task[_Found]] = {}

    async def permitted(self, name: str) -> list[str]:
        try:
            addresses = [str(ip_address(name))]
        except ValueError:
            addresses, failure, _ = await asyncio.shield(self._shared_lookup(name))
            if failure:
                raise Rejected(*failure) from None
        objections = {address: objection(address, self._allow_private) for address in addresses}
        if permitted := [address for address, reason in objections.items() if not reason]:
            return permitted
        reason = objections[addresses[0]] or Reason.PRIVATE_ADDRESS
        raise Rejected(reason, f"{addresses[0]} is not a public address")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for address in await self.permitted(host)
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _shared_lookup(self, name: str) -> asyncio.Task[_Found]:
        lookup = self._lookups.pop(name, None)
        if lookup is None or (lookup.done() and lookup.result().expires <= time.monotonic()):
            lookup = asyncio.create_task(self._look_up(name))
        self._lookups[name] = lookup
        if len(self._lookups) > _CACHED_NAMES:
            del self._lookups[next(iter(self._lookups))]
        return lookup

    async def _look_up(self, name: str) -> _Found:
        loop, spent = asyncio.get_running_loop(), 0.0
        for delay in (0, *_RETRY_DELAYS):
            await asyncio.sleep(delay)
            found, seconds = await loop.run_in_executor(self._threads, self._try, name)
            spent += seconds
            if not found.failure or found.failure[0] is not Reason.DNS_FAILURE:
                return found
            if spent > _MOST_SECONDS:
                break
        # Remembered for as long as it took, so that dead name servers cannot hog the threads.
        return found._replace(expires=time.monotonic() + spent)

    def _try(self, name: str) -> tuple[_Found, float]:
        began = time.monotonic()
        try:
            found = _Found(self._lookup(name), None, began + _KEEP_ANSWER)
        except OSError as error:
            reason = Reason.UNKNOWN_HOST if error.errno in _NO_SUCH_NAME else Reason.DNS_FAILURE
            failure = reason, f"cannot resolve {name}: {error.strerror}"
            found = _Found([], failure, began + _KEEP_NO_SUCH_NAME)
        return found, time.monotonic() - began
