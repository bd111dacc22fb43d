"""The hosts that tasks share: whose turn it is, what was learned, and which are parked."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from flowdc.parc import Grant, Turns
from flowdc.settings.http import HttpOptions
from flowdc.worker.messages import GiveBack, Progress, Release
from flowdc.worker.order import Turn
from flowdc.worker.policy import policy_for

_IDLE_HOSTS_REMEMBERED = 2000


@dataclass
class _Host:
    turns: Turns[int]
    notes: dict[str, Any] = field(default_factory=dict)
    tasks: set[int] = field(default_factory=set)  # those that want or hold a turn


class Hosts:
    """Tasks are known by their numbers; the lower, the older."""

    def __init__(self, options: HttpOptions, send: Callable[[int, Turn | GiveBack], None]) -> None:
        self.parked: dict[str, str] = {}  # with the reason
        self._options, self._send = options, send
        self._busy: dict[str, _Host] = {}
        self._idle: dict[str, _Host] = {}
        self._of_task: dict[int, set[str]] = defaultdict(set)

    def width(self, name: str) -> int:
        host = self._busy.get(name) or self._idle.get(name)
        return host.turns.width if host else 1

    def has_free_turn(self, name: str) -> bool:
        return name not in self._busy or len(self._busy[name].tasks) < self.width(name)

    def want(self, task: int, name: str, address: str) -> None:
        if name not in self._busy:
            known = self._idle.pop(name, None)
            self._busy[name] = known or _Host(Turns(policy_for(name, self._options)))
        self._busy[name].tasks.add(task)
        self._of_task[task].add(name)
        self._busy[name].turns.want(task, address, now=time.monotonic())
        self._decide([name])

    def report(self, task: int, progress: Progress) -> None:
        now = time.monotonic()
        for name in self._of_task[task] & progress.readings.keys():
            reading = progress.readings[name]
            self._busy[name].turns.report(task, reading, busy=progress.busy, now=now)

    def release(self, task: int, release: Release) -> None:
        if (name := release.host) not in self._of_task[task]:
            return
        host = self._busy[name]
        self._of_task[task].remove(name)
        host.tasks.remove(task)
        host.notes = release.notes or host.notes
        host.turns.release(task, release.memory, now=time.monotonic())
        self._decide([name])
        if not host.tasks:
            self._idle[name] = self._busy.pop(name)
            if len(self._idle) > _IDLE_HOSTS_REMEMBERED:
                del self._idle[next(iter(self._idle))]

    def leave(self, task: int) -> None:
        for name in list(self._of_task[task]):
            self.release(task, Release(name, None, {}))
        del self._of_task[task]

    def tick(self) -> None:
        self._decide(self._busy)

    def _decide(self, names: Iterable[str]) -> None:
        now = time.monotonic()
        for name in names:
            host = self._busy[name]
            for decision in host.turns.decide(now):
                if isinstance(decision, Grant):
                    notes = {} if decision.is_update else host.notes
                    turn = Turn(name, decision.memory, decision.share, notes, decision.is_update)
                    self._send(decision.task, turn)
                else:
                    self._send(decision.task, GiveBack(name))
