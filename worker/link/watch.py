"""Follows one process's requests, reports them to the controller, and holds it to its share."""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from flowdc.protocol.progress import REPORT_PERIOD
from flowdc.worker.http.deadlines import Deadline
from flowdc.worker.link.board import take_turn
from flowdc.worker.link.controller import LinkController, Usage
from flowdc.worker.link.dials import Dials
from flowdc.worker.link.kernel import received_bytes, reset_on_close, tcp_info

_FIRST_GUESS = 100_000  # bytes in an item
_OVERHEAD = 2000  # bytes; even an empty answer has headers, and may need a handshake
_MOST_WEIGHT = 1_000_000  # TCP has only a part of a larger body on its way
_TYPICAL_OF = 32  # items
_BODIES_MEASURED = 16  # in a round

log = logging.getLogger(__name__)

_Transport = asyncio.BaseTransport | None


@dataclass(slots=True)
class _Body:
    host: str
    transport: _Transport
    left: int | None  # bytes, if it has a length


class LinkWatch:
    """A request weighs as much as a typical item, until its answer says how much is to come."""

    def __init__(self) -> None:
        self.sockets = 0  # open or opening; the client counts them
        self.queued_at = -math.inf  # when the link last delayed all hosts
        self._reported_at = time.monotonic()
        self._controller = LinkController(self._reported_at, received_bytes())
        self._bytes_allowed = self._controller.bytes_each
        self.sockets_allowed = self._controller.flows_each
        self._typical = float(_FIRST_GUESS)
        self._on_way = self._most_on_way = self._begun = 0
        self._weights: dict[Deadline, int] = {}
        self._bodies: dict[Deadline, _Body] = {}
        self._dials: Dials[Deadline] = Dials()
        self._round_trips: list[tuple[float, str]] = []
        self._lacked_flows_at = -math.inf
        self._uses_link: bool | None = None  # False while all hosts have been on this machine

    @property
    def is_full(self) -> bool:
        return max(self.queued_at, self._lacked_flows_at) > time.monotonic() - REPORT_PERIOD

    @property
    def has_flow_limit(self) -> bool:
        """Whether a limit on connections has ever shown."""
        return self._controller.flows.cut_at is not None

    def has_room(self) -> bool:
        return self._on_way < self._bytes_allowed

    def may_dial(self) -> bool:
        now = time.monotonic()
        if self.sockets < self.sockets_allowed and now >= self._dials.next_at:
            return True
        self._lacked_flows_at = now
        return False

    def enter(self, request: Deadline) -> None:
        self._weigh(request, int(self._typical))

    @contextlib.contextmanager
    def dialing(self, request: Deadline, host: str, address: str) -> Iterator[None]:
        self._uses_link = self._uses_link or not (address.startswith("127.") or address == "::1")
        self._dials.begin(request, host, self.sockets_allowed, time.monotonic())
        try:
            yield
        finally:
            self._dials.end(request)

    def on_connected(self, request: Deadline, host: str, transport: _Transport) -> None:
        """Call it within `dialing`."""
        if self._uses_link and transport and (info := tcp_info(transport)):
            self._dials.on_connected(request, info.repeats > 0, time.monotonic())
            self._round_trips.append((info.sending_round_trip, host))
            if self.has_flow_limit:
                reset_on_close(transport)

    def on_answer(
        self, request: Deadline, host: str, transport: _Transport, length: int | None, is_item: bool
    ) -> None:
        self._bodies[request] = _Body(host, transport, length)
        weight = int(self._typical) if length is None else min(length + _OVERHEAD, _MOST_WEIGHT)
        self._weigh(request, weight)
        self._begun += weight
        if is_item:
            self._typical += (weight - self._typical) / _TYPICAL_OF

    def on_bytes(self, request: Deadline, size: int) -> None:
        """Room that is freed as the bytes come spaces the next requests out at the link's pace."""
        if (body := self._bodies.get(request)) and body.left:
            body.left -= size
            self._weigh(request, min(body.left, _MOST_WEIGHT))

    def on_dormant(self, request: Deadline) -> None:
        """A host that keeps us waiting sends nothing, so it must not hold up the others."""
        if request not in self._bodies:
            self._weigh(request, 0)

    def leave(self, request: Deadline) -> None:
        self._on_way -= self._weights.pop(request, 0)
        self._bodies.pop(request, None)

    def report(self, now: float) -> None:
        """Call it once in each of the controller's rounds."""
        is_at_work = self._most_on_way or self._weights or self._lacked_flows_at > self._reported_at
        if self._uses_link is False:
            self._bytes_allowed = math.inf
        elif self._uses_link and is_at_work:
            self._controller = take_turn(self._controller, partial(self._tell, now), now)
            self._obey(self._controller, now)
        self._reported_at, self._round_trips = now, []
        self._most_on_way, self._begun = self._on_way, 0

    def _tell(self, now: float, controller: LinkController) -> None:
        receiving = (b for r, b in self._bodies.items() if r.is_receiving(self._reported_at))
        for body in islice(receiving, _BODIES_MEASURED):
            if (info := tcp_info(body.transport)) and info.receiving_round_trip:
                self._round_trips.append((info.receiving_round_trip, body.host))
        dials = self._dials
        held = self.sockets - len(dials.pending)
        lacks_flows = self._lacked_flows_at > self._reported_at
        reached = dials.hosts_reached(now)
        usage = Usage(now, self._most_on_way, self._begun, held, reached, lacks_flows)
        # If our loop has just stood still, it has yet to hear of what connected meanwhile.
        drops = dials.take_drops(heard_until=self._reported_at)
        controller.on_report(os.getpid(), usage, self._round_trips, drops, received_bytes())

    def _obey(self, controller: LinkController, now: float) -> None:
        self._bytes_allowed, self.sockets_allowed = controller.bytes_each, controller.flows_each
        if controller.window.has_queue:
            self.queued_at = now
        if (cut_at := controller.flows.cut_at) is not None:
            waiting = [request for request, (_, at) in self._dials.pending.items() if at < cut_at]
            if waiting:
                log.info("The link loses new connections: keeping to %d", controller.flows.limit)
            for request in waiting:
                request.give_way()

    def _weigh(self, request: Deadline, weight: int) -> None:
        self._on_way += weight - self._weights.get(request, 0)
        self._weights[request] = weight
        self._most_on_way = max(self._most_on_way, self._on_way)
