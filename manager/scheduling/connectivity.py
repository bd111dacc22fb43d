"""When hosts fail together, whose fault is it: one worker's, or the network's?

A task that reaches no host records nothing and keeps probing, and the manager compares. If answers
still arrive elsewhere, the worker is set aside. If none arrive anywhere, the network is down.
"""

import heapq
import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from operator import itemgetter

from flowdc.manager.engines import Engine
from flowdc.manager.scheduling.health import WorkerHealth
from flowdc.manager.scheduling.task import RunningTask
from flowdc.protocol.network import Check, KnownGood, NetworkReport, Reach
from flowdc.text import format_duration

# Longer than a task takes to notice that the network is back, or to answer a `Check`.
PATIENCE = 5.0

_WITNESSES_OF_OUTAGE = 3  # once this many workers reach nothing, no further one is tried
_FRESH_FOR = 10.0  # seconds for which another worker's answer from a URL counts as recent
_URLS_SENT, _URLS_KEPT = 4, 32


@dataclass
class _Watch:
    """One task's reports over time."""

    worker: str
    began_at: float
    report: NetworkReport
    troubled_since: float | None = None  # since when some of its hosts, or all, are unreachable
    down_since: float | None = None  # since when it reaches no host at all
    alone_since: float | None = None  # since when other workers have had answers meanwhile
    told: KnownGood | None = None  # the last URLs that it was given to probe
    told_at: float = -float("inf")


class Connectivity:
    def __init__(
        self,
        engine: Engine,
        health: WorkerHealth,
        known_good: Iterable[str],
        notify: Callable[[str], None],
    ) -> None:
        """`known_good` has URLs that worked in earlier runs."""
        self._engine, self._health, self._notify = engine, health, notify
        self._known_good = dict.fromkeys(known_good, ("", -float("inf")))  # by whom, and when
        self._watches: dict[RunningTask, _Watch] = {}
        self._answered_at: dict[str, float] = {}  # by worker
        self._last_answered: list[tuple[str, float]] = []  # the two latest of those
        self._failed: set[str] = set()  # the workers that reached nothing since the last answer
        self._cut_off: set[str] = set()  # those that are set aside for it
        self._has_untried_worker = False
        self._checked_at = -float("inf")
        self._offline_since: float | None = None
        self._cause = ""
        # Until then no task is told to believe its failures: its node may have no way out.
        self.awaits_first_answer = False

    @property
    def is_offline(self) -> bool:
        return self._offline_since is not None

    def has_answers(self, worker: str) -> bool:
        return worker in self._answered_at

    def why_unanswered(self, worker: str) -> str | None:
        """The cause, once the worker has tried in vain for a while."""
        long_ago = time.monotonic() - 2 * PATIENCE
        for watch in self._watches.values():
            if watch.worker == worker and (watch.troubled_since or math.inf) < long_ago:
                return watch.report.cause or "no answer"
        return None

    def tick(self, tasks: Collection[RunningTask], max_wait: float, is_paused: bool) -> str | None:
        """Returns the problem once the network has been down for longer than `max_wait`."""
        now = time.monotonic()
        self._watches = {
            task: self._watches.get(task)
            or self._new_watch(task.worker, task.progress.network, now)
            for task in tasks
            if task.worker and task.progress and not task.was_stopped
        }
        for task, watch in self._watches.items():
            assert task.progress
            self._note(watch, task.progress.network, task.is_fetching, now)
        if is_paused:  # nobody probes, so nothing can be concluded
            self._watches, self._offline_since = {}, None
            return None
        # Worked out once, or an outage would take time for each pair of a task and a worker.
        self._has_untried_worker = bool(set(self._health.usable) - self._reporting() - self._failed)
        self._last_answered = heapq.nlargest(2, self._answered_at.items(), key=itemgetter(1))
        for task, watch in self._watches.items():
            if watch.report.reach is not Reach.UP or watch.troubled_since or not watch.told:
                self._tell_known_good(task, watch, now)
            self._ask_for_check(watch, now)
            if self._is_workers_fault(watch, now):
                self._set_aside(watch)
        self._clear_cut_off_workers(tasks)
        starting = {task.worker for task in tasks if task.worker and not task.progress}
        return self._judge_network(now, max_wait, bool(starting - self._reporting()))

    def _new_watch(self, worker: str, first: NetworkReport, now: float) -> _Watch:
        """A local process serves many tasks, so the answers that it counts at first may be old."""
        return _Watch(worker, now, NetworkReport() if self._engine.is_cluster else first)

    def _note(self, watch: _Watch, report: NetworkReport, is_fetching: bool, now: float) -> None:
        if report.answers > watch.report.answers and report.reach is Reach.UP:
            self._answered_at[watch.worker] = now
            self._failed.clear()
            for url in reversed(report.known_good):
                self._known_good.pop(url, None)
                self._known_good[url] = watch.worker, now
            while len(self._known_good) > _URLS_KEPT:
                del self._known_good[next(iter(self._known_good))]
        is_down = is_fetching and report.reach is Reach.DOWN
        watch.report = report
        watch.down_since = (watch.down_since or now) if is_down else None
        watch.alone_since = watch.alone_since if is_down else None
        is_troubled = is_down or (is_fetching and bool(report.unreachable))
        watch.troubled_since = (watch.troubled_since or now) if is_troubled else None

    def _tell_known_good(self, task: RunningTask, watch: _Watch, now: float) -> None:
        if watch.told and watch.told.is_fresh and now - watch.told_at <= PATIENCE / 2:
            return
        newest_first = list(reversed(self._known_good.items()))
        fresh = [
            url for url, (by, at) in newest_first if by != watch.worker and now - at < _FRESH_FOR
        ]
        urls = fresh or [url for url, _ in newest_first]
        # An empty list lets the task believe its failures, so hear the other workers first.
        is_early = now - watch.began_at < PATIENCE or self._has_second_opinion_ahead(watch)
        if not urls and self._engine.is_cluster and (is_early or self.awaits_first_answer):
            return
        message = KnownGood(urls[:_URLS_SENT], is_fresh=bool(fresh))
        told = watch.told
        is_better = not told or (bool(urls), bool(fresh)) > (bool(told.urls), told.is_fresh)
        if is_better or (urls and now - watch.told_at > PATIENCE / 2):
            watch.told, watch.told_at = message, now
            task.channel.send(message)

    def _ask_for_check(self, watch: _Watch, now: float) -> None:
        """Have another worker try the hosts, as this task may hold the only lease on them."""
        since = max(watch.troubled_since or now, self._checked_at)
        if now - since < PATIENCE / 2 or not (urls := watch.report.unreachable):
            return
        if (
            watch.report.reach is Reach.UP
            and now - self._answered_at.get(watch.worker, 0) < PATIENCE
        ):
            return  # dead hosts among live ones
        for task, other in self._watches.items():
            can_check = task.is_fetching and task.channel.is_connected and not other.down_since
            if can_check and other.worker != watch.worker:
                self._checked_at = now
                task.channel.send(Check(urls[:_URLS_SENT]))
                return

    def _is_workers_fault(self, watch: _Watch, now: float) -> bool:
        if watch.down_since and not watch.alone_since:
            after = watch.down_since + PATIENCE / 2  # an outage cuts off all at about one time
            if any(at > after for by, at in self._last_answered if by != watch.worker):
                watch.alone_since = now
        if watch.alone_since:
            return now - watch.alone_since > PATIENCE
        has_waited = now - (watch.troubled_since or now) > 2 * PATIENCE
        return has_waited and self._has_second_opinion_ahead(watch)

    def _has_second_opinion_ahead(self, watch: _Watch) -> bool:
        """Whether the task reaches nothing, and a worker that has no task has yet to try."""
        if watch.report.reach is Reach.UP or not watch.troubled_since:
            return False
        enough = _WITNESSES_OF_OUTAGE if watch.down_since else 1  # or else its host may be dead
        return self._has_untried_worker and len(self._failed) < enough

    def _reporting(self) -> set[str]:
        return {watch.worker for watch in self._watches.values()}

    def _set_aside(self, watch: _Watch) -> None:
        cause = watch.report.cause
        self._failed.add(watch.worker)
        self._health.set_aside(watch.worker, "it reaches no host" + f" ({cause})" * bool(cause))
        self._cut_off.add(watch.worker)

    def _clear_cut_off_workers(self, tasks: Collection[RunningTask]) -> None:
        """Also of the tasks that TaskVine placed there before it heard of it."""
        self._cut_off = set(filter(self._health.is_set_aside, self._cut_off))
        for task in tasks:
            if task.worker in self._cut_off and not (task.was_stopped or task.has_ended):
                task.stop()
                if task.channel.progress_file:
                    self._engine.cancel(task.name)

    def _judge_network(self, now: float, max_wait: float, awaits_worker: bool) -> str | None:
        answered_at = max(self._answered_at.values(), default=0.0)
        if self._offline_since and answered_at > self._offline_since:
            self._offline_since = None
            self._notify("The network is back.")
        down = [watch for watch in self._watches.values() if watch.down_since]
        if not down:
            return None
        since = max(answered_at, min(watch.down_since or now for watch in down))
        if not self._offline_since and now - since > (6 if awaits_worker else 1) * PATIENCE:
            self._offline_since, self._cause = since, down[0].report.cause or "no answer"
            self._notify(
                f"The network seems to be down: no host answers ({self._cause}). No row is "
                f"blamed. Probing for up to {format_duration(max_wait)} (--max-wait)."
            )
        if self._offline_since and now - self._offline_since > max_wait:
            return (
                f"The network is down: no host has answered for "
                f"{format_duration(now - self._offline_since)} ({self._cause}). The remaining rows "
                "are pending. Check the connection and any proxy, then run the same command again."
            )
        return None
