"""What the summaries say of hosts and workers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from flowdc.format.outcomes import Reason
from flowdc.format.summary import Summary
from flowdc.manager.report.timeline import Timeline, Values


class HostActivity:
    """One host over all its tasks. The rates of tasks that ran side by side add up."""

    def __init__(self, name: str, outcomes: Counter[str], timeline: Timeline) -> None:
        self.name = name
        self.rows, self.stored = outcomes.total(), outcomes[Reason.OK]
        failures = (reason for reason, _ in outcomes.most_common() if reason != Reason.OK)
        self.main_failure = next(failures, None)
        self.requests = self.refusals = 0
        self.latency: float | None = None  # as the last task found it
        self.pace, self.goodput = timeline.zeros(), timeline.zeros()
        self.state_seconds: Counter[str] = Counter()
        self._timeline = timeline
        self._presence: dict[str, Values] = defaultdict(timeline.zeros)

    def add(self, report: Mapping[str, Any]) -> None:
        self.requests += report["requests"]
        self.refusals += report["refusals"]
        self.latency = report.get("latency") or self.latency
        self.state_seconds.update(report.get("states", {}))
        if series := report.get("series"):
            offsets, paces, goodputs, states = zip(*series, strict=True)
            lengths = _without_waits(np.diff([0, *offsets]), sum(report["states"].values()))
            ends = report["started_at"] + np.array(offsets)
            mean_of = partial(self._timeline.mean_of, ends - lengths, ends)
            self.pace += mean_of([pace or 0 for pace in paces])
            self.goodput += mean_of(goodputs)
            for state in set(states):
                self._presence[state] += mean_of(np.array(states) == state)

    def states(self) -> list[str | None]:
        """The state that fills most of each bin; None where the host was not being fetched."""
        if not self._presence:
            return []
        names, presence = list(self._presence), np.array(list(self._presence.values()))
        return [names[shares.argmax()] if shares.max() > 1e-9 else None for shares in presence.T]


def _without_waits(gaps: Values, active: float) -> Values:
    """A task that waits for its turn at a host adds no points, so the longest gaps hold waits."""
    caps = np.sort([0, *gaps])
    totals = np.minimum.outer(caps, gaps).sum(axis=1)
    return gaps.clip(max=np.interp(active, totals, caps))


@dataclass
class WorkerActivity:
    name: str
    shards: int = 0
    stored: int = 0
    bytes: int = 0
    seconds: float = 0


def workers_of(summaries: Iterable[Summary]) -> list[WorkerActivity]:
    workers: dict[str, WorkerActivity] = {}
    for summary in summaries:
        worker = workers.setdefault(summary.worker, WorkerActivity(summary.worker))
        worker.shards += 1
        worker.stored += summary.successes
        worker.bytes += summary.bytes
        worker.seconds += max(0, summary.finished_at - summary.started_at)
    return sorted(workers.values(), key=lambda worker: -worker.stored)
