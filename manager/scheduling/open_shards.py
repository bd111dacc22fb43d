"""Keeps the open shards small enough to be saved if every worker is evicted at once.

They leave over a link: the manager's, or with --upload that of each worker's machine. Its speed is
measured by the sealed shards that cross it. While it could not carry all that is open within a
scheduler's grace period, the tasks that have more than an equal share seal short shards.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from flowdc.manager.scheduling.task import RunningTask

SECONDS = 21.0  # of a grace period of 30; the rest is for the requests under way, and late reports
FIRST_SPEED = 110e6  # bytes a second, as on a link of 1 Gbit/s
TOP_SPEED = 200e6  # the control channel takes no more on a slow core
LEAST_SHARD = 8e6  # smaller ones would cost more to start and to commit than to fetch again

_BYTES_PER_ROW = 3000  # its tar headers, sidecars and journal line
_TELLING_BYTES = 64e6  # fewer measure mostly the time that a task takes to end
_TELLING_SECONDS = 10.0  # on a link that stays busy, where tasks end in bursts


@dataclass
class _Link:
    speed: float = FIRST_SPEED
    sending: set[RunningTask] = field(default_factory=set)
    busy_since: float = 0.0
    carried: int = 0  # bytes, since then


class OpenShards:
    def __init__(self) -> None:
        self._links: defaultdict[str | None, _Link] = defaultdict(_Link)

    def on_sealed(self, task: RunningTask, now: float) -> None:
        if task.has_own_disk:
            link = self._links[_link_of(task)]
            if not link.sending:
                link.busy_since, link.carried = now, 0
            link.sending.add(task)

    def on_ended(self, task: RunningTask, now: float) -> None:
        if not (link := self._links.get(_link_of(task))) or task not in link.sending:
            return
        link.sending.remove(task)
        link.carried += 0 if task.exit_status or task.is_evicted else _size(task)
        seconds = now - link.busy_since
        if link.carried >= _TELLING_BYTES and seconds > (_TELLING_SECONDS if link.sending else 0):
            link.speed = min(TOP_SPEED, (link.speed + link.carried / seconds) / 2)
            link.busy_since, link.carried = now, 0

    def to_seal(self, tasks: Iterable[RunningTask]) -> list[RunningTask]:
        sizes: defaultdict[str | None, dict[RunningTask, int]] = defaultdict(dict)
        for task in tasks:
            if task.has_own_disk and not task.has_ended and (size := _size(task)):
                sizes[_link_of(task)][task] = size
        too_large = []
        for name, on_link in sizes.items():
            if sum(on_link.values()) > (room := SECONDS * self._links[name].speed):
                share = max(LEAST_SHARD, room / len(on_link))
                too_large += [task for task, size in on_link.items() if size > share]
        return [task for task in too_large if task.is_fetching and not task.is_winding_down]


def _link_of(task: RunningTask) -> str | None:
    return None if task.relays_tar else task.address


def _size(task: RunningTask) -> int:
    progress = task.progress
    return progress.item_bytes + _BYTES_PER_ROW * sum(progress.reasons.values()) if progress else 0
