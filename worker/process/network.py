"""Whether hosts fail by themselves, or this process cannot reach any host.

A crawl has long runs of dead hosts, so failures alone prove nothing. A failure to connect is
therefore in doubt until a later connection, to any host, brings an answer. If none does soon, we
ask witnesses: hosts that answered before. If they fail too, the network is down.
"""

import errno
import logging
import math
import os
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from flowdc.format.outcomes import Reason, Rejected
from flowdc.protocol.network import Check, KnownGood, NetworkReport, Reach
from flowdc.urls import Origin, Url, parse_url
from flowdc.worker.http.robots import ROBOTS_TARGET

T = TypeVar("T")

# The failures that a broken link, resolver or proxy can cause.
_NETWORK_REASONS = frozenset(
    {
        *(Reason.NO_ANSWER, Reason.SLOW_BODY, Reason.CONNECTION_LOST, Reason.CUT_SHORT),
        *(Reason.UNKNOWN_HOST, Reason.DNS_FAILURE, Reason.CONNECT_FAILED, Reason.TLS_HANDSHAKE),
        Reason.PROXY_FAILED,
    }
)
# How the kernel and c-ares say that this machine has no way out. The first is also what a host
# with only IPv6 gets on a machine with only IPv4.
_NO_ROUTE = (os.strerror(errno.ENETUNREACH), "Could not contact DNS servers")

GRACE = 0.2  # seconds in which ordinary requests may settle a doubt, and save a probe
PROBE_INTERVAL = 1.0  # seconds, while the network is down
MAX_WITNESSES, MAX_PROBES = 16, 4
# Without two witnesses: this many dead hosts in a row are too many for a real crawl ...
UNLIKELY_DEAD = 64
UNLIKELY_PROXY_FAILURES = 3
SETTLE = 1.0  # ... and fewer are believed, once this many seconds have added none
FRESH_FOR = 10.0  # seconds for which another worker's word holds

log = logging.getLogger(__name__)


def is_network_failure(failure: Rejected | None, status: int | None, is_proxied: bool) -> bool:
    """Whether a broken network would look like this. Not every proxy labels its own errors."""
    return failure is not None and (
        failure.reason in _NETWORK_REASONS or (is_proxied and status in (502, 503, 504))
    )


class NetworkMonitor:
    """Has no I/O: a `Prober` sends the probes that `due_probes` names. Times are monotonic."""

    def __init__(self) -> None:
        self.failed_at = -math.inf  # the latest failure that the network may have caused
        self.cleared_until = -math.inf  # failures up to this time are the hosts' own
        self.outage_began = self.recovered_at = -math.inf  # the latest outage that has ended
        self.is_down = False
        self._answers = 0
        self._cause = ""
        self._quiet_since = self._doubted_at = self._next_probe = self._fresh_until = -math.inf
        self._grew_at = -math.inf  # when a host last joined the unreachable ones
        self._lacks_route = False  # to some host, since the last answer
        self._is_told = False  # whether the manager has said what it knows
        self._witnesses: dict[Origin, float] = {}  # with their latency, the latest last
        self._answered: dict[Origin, None] = {}  # the witnesses that we heard ourselves
        self._unreachable: dict[Origin, float] = {}  # since the last answer
        self._probing: set[Origin] = set()
        self._failed_probes = 0
        self._to_check: list[Origin] = []

    @property
    def is_in_doubt(self) -> bool:
        return self.failed_at > self.cleared_until

    @property
    def holds_requests(self) -> bool:
        """Without witnesses, only going on through the rows can find a host that lives."""
        return self.is_down and bool(self._witnesses)

    def on_answer(
        self, origin: Origin, sent_at: float, latency: float, now: float, has_connected: bool = True
    ) -> None:
        """An old connection may outlive an outage's start, so it speaks only for its own host."""
        if origin not in self._answered:
            _push(self._witnesses, origin, latency)
            _push(self._answered, origin, None)
        if self.failed_at <= self.cleared_until:
            self._unreachable.clear()
        elif has_connected or origin in self._unreachable:
            is_late_first = not self._answers and sent_at > self._doubted_at + SETTLE
            if self.is_down or is_late_first:
                log.info("%s answers, so the network is back", origin.host)
                self.is_down, self.outage_began, self.recovered_at = False, self.cleared_until, now
                self._clear(now)
            elif sent_at >= self.failed_at:
                self._clear(sent_at)
            else:
                self.cleared_until, self._quiet_since = max(self.cleared_until, sent_at), now
        self._answers += 1

    def on_failure(self, origin: Origin, failure: Rejected, now: float) -> None:
        """For a failure that `is_network_failure`."""
        if not self.is_in_doubt:
            self._doubted_at = self._quiet_since = now
        self.failed_at, self._cause = now, failure.message
        self._lacks_route |= any(words in failure.message for words in _NO_ROUTE)
        is_new = origin not in self._unreachable
        _push(self._unreachable, origin, now, UNLIKELY_DEAD)
        if self._can_ask(now) or self.is_down:
            return
        if self._answered.keys() == self._unreachable.keys() and not self._lacks_route:
            self.cleared_until = now  # the only host cannot tell us whether it is down or we are
        elif is_new:
            self._grew_at = now
            is_proxy = failure.reason is Reason.PROXY_FAILED
            limit = UNLIKELY_PROXY_FAILURES if is_proxy else UNLIKELY_DEAD
            if len(self._unreachable) >= limit and (self._failed_probes or not self._witnesses):
                self._go_down()

    def on_known_good(self, message: KnownGood, now: float) -> None:
        self._is_told = True
        origins = _origins(message.urls)
        if origins and message.is_fresh:
            self._fresh_until = now + FRESH_FOR
        for origin in origins:
            if message.is_fresh or len(self._witnesses) < MAX_WITNESSES:
                _push(self._witnesses, origin, self._witnesses.get(origin, 0.0))

    def on_check(self, message: Check) -> None:
        self._to_check = _origins(message.urls)[:MAX_PROBES]
        for origin in self._to_check:  # so that an answer puts it first in the report
            self._answered.pop(origin, None)

    def due_probes(
        self, now: float, is_last: Callable[[Origin], bool] = lambda _: False
    ) -> list[tuple[Origin, float]]:
        """The hosts to ask now, each with its usual latency. Report each to `on_probe_ended`."""
        origins, self._to_check = self._to_check, []
        if self.is_in_doubt and not self._probing and now >= self._next_probe:
            origins += self._choose(now, is_last)
        self._probing.update(origins)
        return [(origin, self._witnesses.get(origin, 0.0)) for origin in origins]

    def on_probe_failed(self, origin: Origin, sent_at: float, now: float) -> None:
        if not self.is_in_doubt or sent_at < self._quiet_since:
            return
        self._failed_probes += 1
        _push(self._unreachable, origin, now, UNLIKELY_DEAD)
        self._probing.discard(origin)
        if not self._probing and (self._failed_probes > 1 or len(self._witnesses) < 2):
            self._next_probe = now + PROBE_INTERVAL
            if self._can_ask(now) or len(self._unreachable) >= UNLIKELY_DEAD:
                self._go_down()

    def on_probe_ended(self, origin: Origin) -> None:
        """Whether it was answered, failed or was cancelled."""
        self._probing.discard(origin)

    def forget(self, is_off_limits: Callable[[str], bool]) -> None:
        for hosts in (self._witnesses, self._unreachable):
            for origin in [origin for origin in hosts if is_off_limits(origin.host)]:
                del hosts[origin]
        self._to_check = [origin for origin in self._to_check if not is_off_limits(origin.host)]

    def report(self, resolver_is_down: bool = False) -> NetworkReport:
        """While the resolver is down, lookups wait, and cached names may still get answers."""
        reach = Reach.DOWN if self.is_down else Reach.UP if self._answers else Reach.UNKNOWN
        answered, unreachable = _urls(self._answered), _urls(self._unreachable)
        if resolver_is_down and not self.is_down:
            return NetworkReport(Reach.DOWN, "the resolver does not answer", self._answers)
        return NetworkReport(reach, self._cause, self._answers, answered, unreachable)

    def _choose(self, now: float, is_last: Callable[[Origin], bool]) -> list[Origin]:
        """One witness, and if that fails, several more. They go in rotation."""
        if self._can_ask(now) or self.is_down or (self._witnesses and not self._failed_probes):
            if now < self._quiet_since + GRACE:
                return []
            hosts = self._witnesses or self._unreachable
            chosen = sorted(hosts, key=is_last)[: MAX_PROBES if self._failed_probes else 1]
            for origin in chosen:
                hosts[origin] = hosts.pop(origin)
            return chosen
        if (self._answers or self._is_told) and now >= self._grew_at + SETTLE:
            if self._lacks_route:  # only an answer from some host shows that there is a way out
                self._go_down()
            else:
                self.cleared_until, self._failed_probes = self.failed_at, 0
        return []

    def _can_ask(self, now: float) -> bool:
        """One host that fails proves nothing, unless it works for another worker."""
        return len({origin.host for origin in self._witnesses}) > 1 or now < self._fresh_until

    def _clear(self, until: float) -> None:
        self.cleared_until, self._failed_probes, self._next_probe = until, 0, -math.inf
        self._unreachable.clear()
        self._lacks_route = False

    def _go_down(self) -> None:
        if not self.is_down:
            log.warning("No host can be reached: %s", self._cause)
            self.is_down = True


def _push(table: dict[Origin, T], origin: Origin, value: T, most: int = MAX_WITNESSES) -> None:
    table.pop(origin, None)
    table[origin] = value
    if len(table) > most:
        del table[next(iter(table))]


def _origins(urls: list[str]) -> list[Origin]:
    return [url.origin._replace(login=None) for text in urls if (url := parse_url(text))]


def _urls(origins: dict[Origin, T]) -> list[str]:
    """The latest first, and without logins."""
    return [str(Url(origin, ROBOTS_TARGET)) for origin in islice(reversed(origins), MAX_PROBES)]
