"""Each large host's rows left, rate and bound, over all tasks."""

import math
from collections import Counter, defaultdict
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field

from flowdc.manager.monitor.bounds import host_reason
from flowdc.manager.monitor.progress import PAUSED, HostStatus
from flowdc.manager.monitor.rates import STEADY_WINDOW, Rate
from flowdc.manager.monitor.snapshot import Snapshot, TaskState
from flowdc.manager.monitor.waiting_rows import Shares, WaitingRows
from flowdc.protocol.progress import HostBound, HostProgress
from flowdc.settings import Settings
from flowdc.settings.published import strictest

_HOSTS_FOLLOWED = 200
_TASKS_PER_STEP = 500
_HANDOVER = 3.0  # seconds for which a bound stands while one task passes the host to the next
SETTLED_AFTER = 10.0  # seconds of fetching, until which a rate may be only PARC's slow start
_NO_LIMITS = (None, HostBound.SEARCH, HostBound.WORKER)
_RATE_CAPS = (HostBound.MAX_RATE, HostBound.FIXED_RATE)


@dataclass
class _Host:
    rows_left: int
    rate: Rate = field(default_factory=lambda: Rate(STEADY_WINDOW))
    bound: HostBound | None = None  # the last that a task reported
    wait: float = 0.0
    unattended_for: float = math.inf

    def observe(self, senders: list[HostProgress], rows_ended: int, seconds: float) -> None:
        if senders or rows_ended:  # a host that waits for a task keeps its rate
            self.rate.add(rows_ended, seconds)
        self.unattended_for += seconds
        self.wait = max((sender.wait for sender in senders), default=0.0)
        if senders:
            self.bound = Counter(sender.bound for sender in senders).most_common(1)[0][0]
            self.unattended_for = 0.0

    def expected_rate(self, cap: float | None) -> float | None:
        is_settled = self.rate.age >= SETTLED_AFTER
        if not is_settled and self.bound in (*_NO_LIMITS, *_RATE_CAPS):
            return cap
        return min(filter(None, [self.rate.per_second, cap]), default=None)


class HostMonitor:
    def __init__(self, waiting_rows: WaitingRows, settings: Settings, is_paused: bool) -> None:
        self._waiting_rows, self._settings, self._is_paused = waiting_rows, settings, is_paused
        self._hosts: dict[str, _Host] = {}

    def observe(
        self, snapshot: Snapshot, earlier: Mapping[str, TaskState], seconds: float
    ) -> Generator[None, None, list[HostStatus]]:
        """The hosts, those that finish last first. `earlier` has the tasks of `seconds` ago."""
        largest = dict((yield from self._rows_left(snapshot)))
        yield
        ended: Counter[str] = Counter()
        senders: defaultdict[str, list[HostProgress]] = defaultdict(list)
        for task in snapshot.tasks:
            for name in (hosts := task.hosts).keys() & largest.keys():
                if hosts[name].bound and not task.is_cut_off:
                    senders[name].append(hosts[name])
                if task.name in earlier and (before := earlier[task.name].hosts.get(name)):
                    ended[name] += hosts[name].done - before.done
        yield
        known, self._hosts = self._hosts, {}
        for name, rows_left in largest.items():
            followed = self._hosts[name] = known.get(name) or _Host(rows_left)
            # Reports miss a task's last rows, and the rows left miss those that an eviction undid.
            followed.observe(
                senders[name], max(ended[name], followed.rows_left - rows_left), seconds
            )
            followed.rows_left = rows_left
        statuses = map(self._status, self._hosts, self._hosts.values())
        return sorted(statuses, key=time_needed, reverse=True)

    def _rows_left(self, snapshot: Snapshot) -> Generator[None, None, list[tuple[str, int]]]:
        starting: Counter[int] = Counter()
        rows: defaultdict[str, int] = defaultdict(int)
        begun: dict[int, Shares] = {}
        for number, task in enumerate(snapshot.tasks, 1):
            if not number % _TASKS_PER_STEP:
                yield
            rows_left = task.rows - task.done
            if host_rows := {name: host.left for name, host in task.hosts.items()}:
                for name, left in host_rows.items():
                    rows[name] += left
                total = max(1, rows_left, sum(host_rows.values()))
                begun[task.partition] = {name: n / total for name, n in host_rows.items()}
            else:  # it has not reported yet, or has sealed its shard and will give the rest back
                starting[task.partition] += rows_left
        self._waiting_rows.update(snapshot.waiting, snapshot.changed, starting, begun)
        yield
        return self._waiting_rows.largest(_HOSTS_FOLLOWED, rows)

    def _status(self, name: str, host: _Host) -> HostStatus:
        settings = self._settings
        caps = [strictest(name, settings.max_rate), strictest(name, settings.fixed_rate)]
        rate = host.expected_rate(min(filter(None, caps), default=None))
        seconds_left = max(host.rows_left / rate if rate else 0.0, host.wait)
        bound = host.bound if host.unattended_for < _HANDOVER else None
        return HostStatus(
            name=name,
            rows_left=host.rows_left,
            rows_per_second=0.0 if self._is_paused else host.rate.per_second,
            seconds_left=None if self._is_paused else seconds_left or None,
            bound=bound and bound.value,
            reason=PAUSED if self._is_paused else host_reason(name, bound, host.wait, settings),
        )


def time_needed(host: HostStatus) -> float:
    """A host that makes us wait, and has given nothing so far, may need for ever."""
    if host.bound == HostBound.WAIT and not host.rows_per_second:
        return math.inf
    return host.seconds_left or 0.0
