"""The rows' standing outcomes, counted by cause, host, class and time, a partition at a time."""

import heapq
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.dataset import is_stored
from flowdc.format.outcomes import Reason
from flowdc.manager.report.timeline import Timeline

COLUMNS = ("host", "reason", "class_id", "fetched_at", "size", "url", "error_message")

_HOSTS_KEPT = 20_000  # a crawl has millions; the page names only the largest
_HOSTS_OF_A_CAUSE = _EXAMPLES_OF_A_CAUSE = 3


class Example(NamedTuple):
    url: str
    message: str


class Cause(NamedTuple):
    reason: Reason
    rows: int
    hosts: list[tuple[str, int]]  # those with the most such rows
    examples: list[Example]


class ClassCount(NamedTuple):
    name: str
    stored: int
    rows: int


class OutcomeCounts:
    def __init__(self, timeline: Timeline, classes: list[str]) -> None:
        self._timeline = timeline
        self._classes = classes
        # NO_CLASS, being -1, indexes the last place.
        self._class_rows = np.zeros(len(classes) + 1, int)
        self._class_stored = np.zeros(len(classes) + 1, int)
        self.reasons: Counter[str] = Counter()
        self.hosts: dict[str, Counter[str]] = defaultdict(Counter)
        self.forgot_hosts = False
        self._examples: dict[str, list[Example]] = defaultdict(list)
        self.stored_rate = timeline.zeros()
        self.failure_rate = timeline.zeros()
        self.byte_rate = timeline.zeros()

    def add(self, ledger: pa.Table) -> None:
        groups = ledger.group_by(["host", "reason"], use_threads=False).aggregate(
            [("row", "count")]
        )
        columns = (groups[name].to_pylist() for name in ("host", "reason", "row_count"))
        for host, reason, rows in zip(*columns, strict=True):
            self.reasons[reason] += rows
            if host:
                self.hosts[host][reason] += rows
        self._note_examples(ledger, set(groups["reason"].to_pylist()))
        if len(self.hosts) > 2 * _HOSTS_KEPT:
            self.hosts = defaultdict(Counter, self.largest_hosts(_HOSTS_KEPT))
            self.forgot_hosts = True

        stored = is_stored(ledger)
        classes = ledger["class_id"].to_numpy()
        np.add.at(self._class_rows, classes, 1)
        np.add.at(self._class_stored, classes[stored], 1)
        moments = ledger["fetched_at"].cast(pa.int64()).to_numpy() / 1000
        self.stored_rate += self._timeline.rate_of(moments[stored])
        self.failure_rate += self._timeline.rate_of(moments[~stored])
        self.byte_rate += self._timeline.rate_of(moments[stored], ledger["size"].to_numpy()[stored])

    @property
    def stored(self) -> int:
        return self.reasons[Reason.OK]

    @property
    def unlabelled(self) -> int:
        return int(self._class_stored[-1])

    def largest_hosts(self, count: int) -> dict[str, Counter[str]]:
        return dict(heapq.nlargest(count, self.hosts.items(), key=lambda host: host[1].total()))

    def causes(self) -> list[Cause]:
        causes = []
        for name, rows in self.reasons.most_common():
            if name != Reason.OK:
                hosts = Counter({host: n[name] for host, n in self.hosts.items() if name in n})
                largest = hosts.most_common(_HOSTS_OF_A_CAUSE)
                causes.append(Cause(Reason.named(name), rows, largest, self._examples[name]))
        return causes

    def classes(self) -> list[ClassCount]:
        """Those with the most stored items come first."""
        counts = map(
            ClassCount, self._classes, self._class_stored.tolist(), self._class_rows.tolist()
        )
        return sorted(counts, key=lambda count: -count.stored)

    def _note_examples(self, ledger: pa.Table, reasons: set[str]) -> None:
        """The URL of a sample that was taken down is no example to show."""
        for reason in reasons - {Reason.OK, Reason.TAKEN_DOWN}:
            examples = self._examples[reason]
            if wanted := _EXAMPLES_OF_A_CAUSE - len(examples):
                lines = ledger.filter(pc.equal(ledger["reason"], reason))[:wanted]
                examples += [
                    Example(line["url"] or "(no URL)", line["error_message"] or "")
                    for line in lines.select(["url", "error_message"]).to_pylist()
                ]
