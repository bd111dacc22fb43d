"""A link and a router in virtual time, used by processes that always have more to fetch."""

import random
from collections import deque
from dataclasses import dataclass, field

from flowdc.worker.link.controller import ROUND, LinkController, Usage
from flowdc.worker.link.dials import Dials

STEP = 0.04
STEPS_A_ROUND = round(ROUND / STEP)
TCP_WINDOW = 64_000
BUFFER = 1.0  # seconds; TCP shrinks its windows when the queue overflows


@dataclass(eq=False)
class Fetch:
    host: str
    round_trip: float
    left: float
    dialed_at: float
    next_syn: float
    body_at: float | None = None  # None until it has connected


@dataclass
class Process:
    begins_at: float
    fetches: list = field(default_factory=list)
    dials: Dials = field(default_factory=Dials)
    round_trips: list = field(default_factory=list)
    most: int = 0
    lacks_flows: bool = False


@dataclass
class ModelLink:
    """Each fetch has a connection of its own, and one TCP window on its way."""

    rate: float  # bytes a second
    round_trips: tuple = (0.01, 0.3)  # the hosts' lie between these
    hosts: int = 100_000
    size: int = 100_000
    dead: float = 0.0  # the share of the hosts that drop every packet
    flows: float = float("inf")  # that the router tracks
    linger: float = 0.0  # seconds for which it tracks a closed one
    most_fetches: int = 300  # of a process
    starts: tuple = (0.0,)  # of the processes

    def __post_init__(self):
        self.controller, self.chance = LinkController(0.0, 0), random.Random(1)
        self.processes = [Process(start) for start in self.starts]
        self.now = self.queue = self.received = 0.0
        self.closed, self.tracked, self.steps = deque(), 0, 0

    def run(self, seconds):
        """Returns the share of the link that was used, and the median delay in its queue."""
        before, delays = self.received, []
        self.timed_out = self.finished = 0
        for _ in range(round(seconds / STEP)):
            self.steps += 1
            self.now = self.steps * STEP
            while self.closed and self.closed[0] <= self.now:
                self.closed.popleft()
                self.tracked -= 1
            for number, process in enumerate(self.processes):
                if self.now >= process.begins_at:
                    self._start(process)
                    self._connect(process)
                    if (self.steps + number) % STEPS_A_ROUND == 0:
                        self._report(number, process)
            self._carry()
            delays.append(self.queue)
        return (self.received - before) / seconds / self.rate, sorted(delays)[len(delays) // 2]

    def _start(self, process):
        controller, fetches = self.controller, process.fetches
        on_way = sum(f.left for f in fetches if f.body_at or f.dialed_at > self.now - 1)
        while on_way < controller.bytes_each and len(fetches) < self.most_fetches:
            if len(fetches) >= controller.flows_each or self.now < process.dials.next_at:
                process.lacks_flows = True
                break
            host = self.chance.randrange(self.hosts)
            near, far = self.round_trips
            name = f"{'dead' if host % 100 < 100 * self.dead else 'live'}-{host}"
            round_trip = near + (far - near) * (host * 0.618 % 1)
            fetches.append(fetch := Fetch(name, round_trip, self.size, self.now, self.now))
            process.dials.begin(fetch, name, controller.flows_each, self.now)
            on_way += self.size
        process.most = max(process.most, on_way)

    def _connect(self, process):
        for fetch in list(process.dials.pending):
            waited = self.now - fetch.dialed_at
            if waited > 15 or fetch.dialed_at < (self.controller.flows.cut_at or 0):
                self.timed_out += waited > 15 and fetch.host.startswith("live")
                process.dials.end(fetch)
                process.fetches.remove(fetch)
            elif self.now >= fetch.next_syn:
                fetch.next_syn = self.now + waited + 1
                if fetch.host.startswith("live") and self.tracked < self.flows:
                    self.tracked += 1
                    process.dials.on_connected(fetch, waited > 0, self.now)
                    process.dials.end(fetch)
                    process.round_trips.append((fetch.round_trip + self.queue, fetch.host))
                    fetch.body_at = self.now + 3 * (fetch.round_trip + self.queue)

    def _receiving(self, process):
        return [f for f in process.fetches if f.body_at and f.body_at <= self.now]

    def _report(self, number, process):
        dials, now = process.dials, self.now + 1e-9 * self.steps
        measured = [(f.round_trip + self.queue, f.host) for f in self._receiving(process)[:16]]
        held = len(process.fetches) - len(dials.pending)
        begun = self.size * sum(f.body_at > self.now - ROUND for f in self._receiving(process))
        usage = Usage(now, process.most, begun, held, dials.hosts_reached(now), process.lacks_flows)
        drops = dials.take_drops(now - ROUND)
        self.controller.on_report(
            number, usage, process.round_trips + measured, drops, int(self.received)
        )
        process.round_trips, process.most, process.lacks_flows = [], 0, False

    def _carry(self):
        """The queue is as long as it takes to slow the windows down to the link's rate."""
        receiving = [(p, fetch) for p in self.processes for fetch in self._receiving(p)]
        for _ in range(4):
            speeds = [TCP_WINDOW / (fetch.round_trip + self.queue) for _, fetch in receiving]
            excess, slope = sum(speeds) - self.rate, sum(s * s for s in speeds) / TCP_WINDOW
            self.queue = min(BUFFER, max(0.0, self.queue + excess / slope)) if speeds else 0.0
        scale = min(1.0, self.rate / sum(speeds)) if speeds else 0.0
        for (process, fetch), speed in zip(receiving, speeds, strict=True):
            self.received += STEP * speed * scale
            fetch.left -= STEP * speed * scale
            if fetch.left <= 0:
                process.fetches.remove(fetch)
                self.closed.append(self.now + self.linger)
                self.finished += 1
