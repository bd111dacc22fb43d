"""Which tasks may send to a host that several of them share."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from flowdc.parc.signals import Memory, Policy, Reading

K = TypeVar("K", bound=Any)


@dataclass(frozen=True)
class Grant(Generic[K]):
    task: K
    memory: Memory | None
    share: float


@dataclass(frozen=True)
class Recall(Generic[K]):
    task: K


class Turns(Generic[K]):
    def __init__(self, policy: Policy, memory: Memory | None = None) -> None:
        self.width, self.memory = 1, memory
        self._wanting: set[K] = set()
        self._holders: set[K] = set()
        self._recalled: set[K] = set()

    def want(self, task: K, address: str, *, now: float) -> None:
        self._wanting.add(task)

    def report(self, task: K, reading: Reading, *, busy: bool, now: float) -> None:
        pass

    def release(self, task: K, memory: Memory | None, *, now: float) -> None:
        if task in self._holders:
            self.memory = memory or self.memory
        for group in (self._wanting, self._holders, self._recalled):
            group.discard(task)

    def decide(self, now: float) -> list[Grant[K] | Recall[K]]:
        oldest = sorted(self._wanting)[: self.width]
        orders: list[Grant[K] | Recall[K]] = []
        for task in self._holders - self._recalled - set(oldest):
            self._recalled.add(task)
            orders.append(Recall(task))
        for task in oldest:
            if task not in self._holders and len(self._holders) < self.width:
                self._holders.add(task)
                orders.append(Grant(task, self.memory, 1.0))
        return orders
