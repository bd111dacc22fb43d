"""Hosts that limit, queue, ban and fail, with known capacities. They have no clock of their own."""

import heapq
import math
import zlib
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from flowdc.parc import Quota, Signal


@dataclass(frozen=True)
class Host:
    """How a host behaves. Times are in seconds."""

    latency: float = 0.03  # the mean time to serve a request
    sigma: float = 0.0  # its log-normal spread
    rtt: float = 0.0002
    rate: float = 0.0  # of a token bucket ...
    burst: float = 1.0  # ... that holds this many tokens; 1 allows no burst
    steps: tuple = ()  # (second, factor): the rate changes
    quota: tuple = ()  # (requests, seconds) of a fixed window
    window: tuple = ()  # (requests, seconds) of a sliding one, which counts refused requests too
    sustained: tuple = ()  # (requests, seconds): a second limit, on what is served in any period
    jail: tuple = ()  # (refusals, seconds, sentence): so many in that time bring a ban
    breaks: tuple = ()  # (requests, seconds): with more at once it falls over for that long
    down_signal: Signal = Signal.ERROR  # what every request meets after either
    thrashes: int = 0  # with more at once, service slows with the square of the load
    large: tuple = (0.0, 1)  # (share, times): items that are so many times as large and as slow
    counts_bytes: bool = False  # a large item takes as many tokens
    announces: bool = False  # every answer tells what is left of the quota
    says_when: bool = False  # the quota's refusals carry Retry-After
    penalty: float = 0.0  # a refusal carries Retry-After, and all is refused until then
    served_as: Signal = Signal.SUCCESS
    refusal: Signal = Signal.REFUSED
    refuses_at_once: bool = False
    connections: int = 0  # more at once are refused
    slots: int = 0  # more at once wait in a queue
    bandwidth: float = 0.0  # bytes a second, shared by all bodies
    size: int = 8_000
    outage: tuple = (0.0, 0.0)  # between these seconds every request meets `outage_signal`
    outage_signal: Signal = Signal.FORBIDDEN
    noise: float = 0.0  # the share of requests that meet `noise_signal`, whatever the load
    noise_signal: Signal = Signal.ERROR
    broken: dict = field(default_factory=dict)  # item: the signal that it always meets
    private: float = 0.0  # the share of items that pass the limit and meet `private_signal`
    private_signal: Signal = Signal.FORBIDDEN
    stalls: float = 0.0  # seconds for which a private item's body stands still, before it fails
    misses: tuple = (0.0, 0.0)  # (share, seconds): answers that a cache does not have
    slows: tuple = (math.inf, 0.0)  # (second, latency): from then on, whatever the load
    per_address: bool = False

    @property
    def capacity(self):
        """Requests a second, for a client that knew all of the above."""
        width = self.connections or self.slots or self.thrashes or (*self.breaks, math.inf)[0]
        weight = 1 + self.large[0] * (self.large[1] - 1)
        return min(
            (self.rate or math.inf) / (weight if self.counts_bytes else 1),
            self.period[0] / self.period[1] if self.period else math.inf,
            width / (self.latency * weight),
            (self.bandwidth or math.inf) / (self.size * weight),
        )

    @property
    def period(self):
        return self.quota or self.window or self.sustained

    def is_private(self, item):
        return self.private > 0 and zlib.crc32(str(item).encode()) % 1000 < 1000 * self.private

    def weight_of(self, item):
        share, times = self.large
        return times if share and zlib.crc32(f"{item} kB".encode()) % 1000 < 1000 * share else 1

    def rate_at(self, now):
        return self.rate * ([1] + [factor for second, factor in self.steps if second <= now])[-1]

    def ideal_seconds(self, items):
        seconds = 0.0
        if self.steps:
            while items > 0:
                items, seconds = items - self.rate_at(seconds) / 100, seconds + 0.01
        elif self.sustained:
            periods, rest = divmod(items - 1, self.sustained[0])
            seconds = periods * self.sustained[1] + rest / self.rate
        elif self.period:
            seconds = (math.ceil(items / self.period[0]) - 1) * self.period[1]
        else:
            seconds = (items - self.burst) / self.capacity
        return seconds + self.latency + self.rtt + self.outage[1] - self.outage[0]


class Reply(NamedTuple):
    signal: Signal
    headers_at: float
    body_at: float = 0.0
    retry_after: int | None = None
    stretch: float = 1.0  # the response time, over what it would be without a queue
    quota: Quota | None = None
    is_refusal: bool = False
    size: int = 0
    location: str | None = None  # of a redirect
    text: str = ""  # of a robots.txt


class Server:
    """The state that enforces a host's limits."""

    def __init__(self, host, rng):
        self.host, self.rng = host, rng
        self.tokens, self.refilled_at, self.closed_until = host.burst, 0.0, 0.0
        self.used, self.busy_until, self.link_free_at = Counter(), [], 0.0
        self.recent, self.served, self.offences = deque(), deque(), deque()
        self.down_until, self.falls = 0.0, 0

    def answer(self, item, now):
        host = self.host
        if host.outage[0] <= now < host.outage[1]:
            return Reply(host.outage_signal, now + host.latency, is_refusal=True)
        if item in host.broken or self.rng.random() < host.noise:
            return Reply(host.broken.get(item, host.noise_signal), now + host.latency)
        while self.busy_until and self.busy_until[0] <= now:
            heapq.heappop(self.busy_until)
        if host.breaks and len(self.busy_until) >= host.breaks[0]:
            self._fall(now, host.breaks[1])
        if now < self.down_until:
            return Reply(host.down_signal, now + host.latency, is_refusal=True)
        if not self._admits(now):
            if host.jail:
                self.offences.append(now)
                if _count_since(self.offences, now - host.jail[1]) >= host.jail[0]:
                    self._fall(now, host.jail[2])
            wait = None
            if host.penalty:
                if now >= self.closed_until:
                    self.closed_until = now + host.penalty
                wait = math.ceil(self.closed_until - now - 1e-9)
            elif host.says_when:
                wait = math.ceil(host.quota[1] - now % host.quota[1])
            at = now + host.latency * (not host.refuses_at_once)
            return Reply(host.refusal, at, 0, wait, quota=self._quota(now), is_refusal=True)
        weight = host.weight_of(item)
        self.tokens -= (weight - 1) * host.counts_bytes
        if host.sustained:
            self.served.append(now)
        is_queued = host.slots and len(self.busy_until) >= host.slots
        start = heapq.heappop(self.busy_until) if is_queued else now
        served = start + weight * self._service_time(now)
        heapq.heappush(self.busy_until, served)
        transfer = weight * host.size / (host.bandwidth or math.inf)
        self.link_free_at = max(self.link_free_at, now) + transfer
        sent = max(served + transfer, self.link_free_at)
        queued = start - now + sent - served - transfer
        stretch = 1 + queued / (host.latency + host.rtt + transfer)
        signal = host.private_signal if host.is_private(item) else host.served_as
        if host.stalls and host.is_private(item):
            return Reply(Signal.ERROR, served, served + host.stalls)
        return Reply(signal, served, sent, None, stretch, self._quota(now), size=weight * host.size)

    def _fall(self, now, seconds):
        self.falls += now >= self.down_until
        self.down_until = now + seconds

    def _service_time(self, now):
        host = self.host
        if host.misses[0] and self.rng.random() < host.misses[0]:
            return host.misses[1]
        latency = host.slows[1] if now >= host.slows[0] else host.latency
        if host.thrashes:
            latency *= max(1, (len(self.busy_until) + 1) / host.thrashes) ** 2
        return latency * self.rng.lognormvariate(-(host.sigma**2) / 2, host.sigma)

    def _quota(self, now):
        if not self.host.announces:
            return None
        count, seconds = self.host.quota
        return Quota(max(count - self.used[now // seconds], 0), math.ceil(seconds - now % seconds))

    def _admits(self, now):
        host = self.host
        if host.window:
            self.recent.append(now)
            if _count_since(self.recent, now - host.window[1]) > host.window[0]:
                return False
        if (
            host.sustained
            and _count_since(self.served, now - host.sustained[1]) >= host.sustained[0]
        ):
            return False
        if now < self.closed_until or 0 < host.connections <= len(self.busy_until):
            return False
        if host.quota:
            self.used[now // host.quota[1]] += 1
            return self.used[now // host.quota[1]] <= host.quota[0]
        if not host.rate:
            return True
        earned = (now - self.refilled_at) * host.rate_at(now)
        self.tokens, self.refilled_at = min(host.burst, self.tokens + earned), now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True


def _count_since(times, since):
    while times and times[0] <= since:
        times.popleft()
    return len(times)
