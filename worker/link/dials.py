"""One process's attempts to connect: their pace, and those whose first packet was lost.

A dead host loses first packets too. So a loss counts only if its host is known to live: it has
taken a connection before, or it takes this one late.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable
from itertools import takewhile
from typing import Generic, TypeVar

from flowdc.worker.link.flows import PERIOD

T = TypeVar("T", bound=Hashable)

_STALLED_AFTER = 1.0  # seconds, after which TCP takes a first packet for lost
_LINGER = 0.5  # a router tracks closed connections too, so a limit's worth opens in these seconds
_BURST = 0.1  # seconds' worth of connections that may open at once
_LIVE_HOSTS = 4096


class Dials(Generic[T]):
    def __init__(self) -> None:
        self.pending: dict[T, tuple[str, float]] = {}  # each request's host, and when it dialed
        self.next_at = -math.inf
        self._live: OrderedDict[str, float] = OrderedDict()  # each with its latest connection
        self._drops: list[tuple[str, float]] = []

    def begin(self, request: T, host: str, limit: float, now: float) -> None:
        self.pending[request] = host, now
        # Requests that were already under way dial regardless, and must not run up a long debt.
        gap = _LINGER / limit
        self.next_at = min(max(self.next_at, now - _BURST), now + _LINGER) + gap

    def on_connected(self, request: T, was_repeated: bool, now: float) -> None:
        """`was_repeated` if TCP had to send the first packet again."""
        host, _ = dial = self.pending[request]
        self._live[host] = now
        self._live.move_to_end(host)
        if len(self._live) > _LIVE_HOSTS:
            self._live.popitem(last=False)
        if was_repeated:
            self._drops.append(dial)

    def end(self, request: T) -> None:
        del self.pending[request]

    def take_drops(self, heard_until: float) -> list[tuple[str, float]]:
        """A host may have died meanwhile, so it stalls only once until it is reached again."""
        drops, self._drops = self._drops, []
        for host, dialed_at in self.pending.values():
            if dialed_at < heard_until - _STALLED_AFTER and self._live.pop(host, None) is not None:
                drops.append((host, dialed_at))
        return drops

    def hosts_reached(self, now: float) -> int:
        return sum(
            1 for _ in takewhile(lambda at: at > now - PERIOD, reversed(self._live.values()))
        )
