"""A task's connections to each host: the `Transport` that has real sockets."""

import time
from collections.abc import Callable

from flowdc.urls import Origin
from flowdc.worker.http.client import Pool
from flowdc.worker.process.runtime import Runtime


class Pools:
    def __init__(self, runtime: Runtime) -> None:
        client = self._client = runtime.client
        self.robots, self.turns, self.is_busy = client.robots, runtime.turns, runtime.is_busy
        self.can_send, self.when_room = runtime.limiter.has_room, runtime.limiter.when_room
        self.can_connect, self.look_ahead = client.has_room, client.look_ahead
        self.address_of = client.address_of
        self.forget_failed_lookups = client.forget_failed_lookups
        # By the session's host, and then by scheme and host: a session may send for several.
        self._pools: dict[str, dict[tuple[str, str], Pool]] = {}

    def pool_for(self, host: str, origin: Origin, is_capped: bool) -> Pool:
        """If `host`'s connections are capped, those that it has to other origins must not idle."""
        if (pools := self._pools.get(host)) is None:
            pools = self._pools[host] = {}
        key = origin.scheme, origin.host
        pool = pools.get(key)
        if pool is None or pool.closed:
            pool = pools[key] = self._client.open_pool(origin)
        if is_capped and len(pools) > 1:
            self._close(host, lambda other: other is not pool and not other.active)
        return pool

    def has_connections(self, host: str) -> bool:
        return host in self._pools

    def has_spare_connection(self, host: str) -> bool:
        """An idle http connection is of little use where most rows go on to https."""
        if not (pools := self._pools.get(host)):
            return False
        secure = pools.get(("https", host))
        for pool in [secure] if secure else pools.values():
            if pool.active < pool.sockets and not pool.closed:
                return True
        return False

    def close_connections(self, host: str, *, idle_only: bool) -> None:
        self._close(host, lambda pool: not (idle_only and pool.active))

    def stopwatch(self) -> Callable[[], float]:
        began = time.monotonic()
        return lambda: time.monotonic() - began

    def _close(self, host: str, is_chosen: Callable[[Pool], bool]) -> None:
        pools = self._pools.get(host, {})
        for key in [key for key, pool in pools.items() if is_chosen(pool)]:
            self._client.close_pool(pools.pop(key))
        if not pools:
            self._pools.pop(host, None)
