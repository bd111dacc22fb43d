"""The hosts that tasks share: who holds their leases, what was learned, and which are parked.

In a crawl nearly every host is wanted by one task alone. There is nothing to decide about such a
host, so it costs one entry in a table, and gets its `Leases` only when a second task comes.
"""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from flowdc.manager.monitor.run_log import RunLogger
from flowdc.manager.sharing.leases import Leases, aged
from flowdc.parc import State
from flowdc.protocol.leases import HostNotes, Lease, PackedRelease, Release, Revoke, Watch
from flowdc.protocol.messages import Progress
from flowdc.settings.http import HttpOptions
from flowdc.worker.hosts.policy import policy_for

T = TypeVar("T")

log = RunLogger(__name__)

_IDLE_HOSTS_REMEMBERED = 2000
# A decision takes time for each of the host's tasks. Once they want this many leases on shared
# hosts, the hosts take turns at each tick, and the log leaves their leases out.
_CROWD = 10_000
_LEASES_PER_TICK, _WAITERS_PER_LEASE = 5000, 32


@dataclass
class _Host:
    leases: Leases
    notes: HostNotes
    tasks: set[int] = field(default_factory=set)  # those that want or hold a lease
    states: dict[int, State] = field(default_factory=dict)  # as each holder last reported


class SharedHosts:
    """Tasks are known by their numbers; the lower, the older."""

    def __init__(
        self,
        options: HttpOptions,
        send: Callable[[int, Lease | Revoke | Watch], None],
        rows: Mapping[str, int] | None = None,
    ) -> None:
        """`rows` are those that the whole dataset has on each of its largest hosts."""
        self.parked: dict[str, str] = {}  # with the reason
        self._options, self._send, self._rows = options, send, rows or {}
        self._alone: dict[str, int] = {}  # with the one task that wants it, and holds it
        # What such a task has left, and when.
        self._legacies: OrderedDict[str, tuple[Release | PackedRelease, float]] = OrderedDict()
        self._busy: OrderedDict[str, _Host] = OrderedDict()  # in the order of their turns
        self._idle: OrderedDict[str, _Host] = OrderedDict()
        self._of_task: dict[int, set[str]] = defaultdict(set)
        self._addresses: dict[int, str] = {}
        self._wishes = 0  # for the busy hosts, whether granted or not

    @property
    def watched_leases(self) -> int:
        return sum(host.leases.holders for host in self._busy.values())

    def is_logged(self, name: str) -> bool:
        return name in self._busy and self._wishes < _CROWD

    def max_holders(self, name: str) -> int:
        host = self._busy.get(name) or self._idle.get(name)
        return host.leases.max_holders if host else 1

    def set_options(self, options: HttpOptions) -> None:
        """Divide new limits among the leases."""
        self._options = options
        for name, host in (self._busy | self._idle).items():
            host.leases.set_policy(policy_for(name, options))
        self.tick()

    def has_free_lease(self, name: str) -> bool:
        host = self._busy.get(name)
        return len(host.tasks) < host.leases.max_holders if host else name not in self._alone

    def want(self, task: int, name: str, address: str) -> None:
        if name in self._of_task[task]:
            return
        self._of_task[task].add(name)
        self._addresses[task] = address
        if name not in self._busy:
            if not (name in self._alone or name in self._idle or name in self._rows):
                self._grant_alone(task, name)
                return
            self._busy[name] = self._idle.pop(name) if name in self._idle else self._share(name)
        self._join(task, self._busy[name])
        self._on_change(name)

    def report(self, task: int, progress: Progress) -> None:
        for name, reading in progress.readings.items():
            if not (host := self._busy.get(name)) or task not in host.tasks:
                continue
            host.leases.report(task, reading, busy=progress.busy)
            if self.is_logged(name) and host.states.get(task) is not reading.state:
                host.states[task] = reading.state
                state, rate = reading.state.name, reading.lessons.rate
                log.info("%s: task %d is in %s, at %.1f requests a second", name, task, state, rate)

    def release(self, task: int, release: Release | PackedRelease) -> None:
        if (name := release.host) not in self._of_task[task]:
            return
        self._of_task[task].remove(name)
        if self._alone.pop(name, None) is not None:
            if isinstance(release, PackedRelease) or release.memory:
                _remember(self._legacies, name, (release, time.monotonic()))
            return
        release = _unpacked(release)
        host = self._busy[name]
        host.tasks.remove(task)
        self._wishes -= 1
        host.states.pop(task, None)
        host.notes = release.notes or host.notes
        host.leases.release(task, release.memory, now=time.monotonic())
        self._on_change(name)
        if not host.tasks:
            _remember(self._idle, name, self._busy.pop(name))

    def leave(self, task: int) -> None:
        for name in list(self._of_task[task]):
            self.release(task, Release(name))
        del self._of_task[task]
        self._addresses.pop(task, None)

    def tick(self) -> None:
        effort = 0
        for name, host in list(self._busy.items()):
            self._busy.move_to_end(name)
            self._decide(name)
            effort += 1 + host.leases.holders + len(host.tasks) // _WAITERS_PER_LEASE
            if effort > _LEASES_PER_TICK:
                return

    def _grant_alone(self, task: int, name: str) -> None:
        self._alone[name] = task
        left, released_at = self._legacy_of(name)
        memory = left.memory and aged(left.memory, time.monotonic() - released_at)
        self._send(
            task, Lease(name, 1.0, memory, notes=left.notes or HostNotes(), is_watched=False)
        )

    def _legacy_of(self, name: str) -> tuple[Release, float]:
        left, released_at = self._legacies.get(name) or (Release(name), 0.0)
        return _unpacked(left), released_at

    def _share(self, name: str) -> _Host:
        left, released_at = self._legacy_of(name)
        self._legacies.pop(name, None)
        leases = Leases(name, policy_for(name, self._options), left.memory, released_at)
        host = _Host(leases, left.notes or HostNotes())
        if (holder := self._alone.pop(name, None)) is not None:
            self._join(holder, host)
            host.leases.decide(time.monotonic())  # grants the lease that it has already
            self._send(holder, Watch(name))
        return host

    def _join(self, task: int, host: _Host) -> None:
        host.tasks.add(task)
        host.leases.want(task, self._addresses[task])
        self._wishes += 1

    def _on_change(self, name: str) -> None:
        if self._wishes < _CROWD:
            self._decide(name)

    def _decide(self, name: str) -> None:
        host = self._busy[name]
        before = host.leases.max_holders
        for task, message in host.leases.decide(time.monotonic()):
            if isinstance(message, Lease) and not message.is_update:
                message = replace(message, notes=host.notes, at_stake=self._rows.get(name, 0))
            self._send(task, message)
        if host.leases.max_holders != before:
            log.info("%s: up to %d tasks may hold a lease", name, host.leases.max_holders)


def _unpacked(release: Release | PackedRelease) -> Release:
    return release.unpacked() if isinstance(release, PackedRelease) else release


def _remember(hosts: OrderedDict[str, T], name: str, value: T) -> None:
    hosts[name] = value
    hosts.move_to_end(name)
    if len(hosts) > _IDLE_HOSTS_REMEMBERED:
        hosts.popitem(last=False)
