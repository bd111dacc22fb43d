"""What is left to do in this run: which partitions, and which of their rows."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq

from flowdc.format.outcomes import Reason, Status
from flowdc.format.summary import Summary
from flowdc.manager.canaries import find_canaries
from flowdc.manager.output import Output
from flowdc.manager.shelf import Shelf
from flowdc.settings import Settings
from flowdc.settings.http import ROBOTS_DIRECTIVES


@dataclass
class Part:
    """A partition with rows left."""

    index: int
    main_host: str | None
    rows_left: int
    first_generation: int  # of this run
    crashes: int = 0


def reasons_to_fetch(settings: Settings) -> set[str]:
    """The outcomes of earlier runs that this run does not let stand."""
    retry = settings.retry_failed
    lifted = {
        Reason.PRIVATE_ADDRESS: settings.allow_private,
        Reason.BAD_CERTIFICATE: settings.insecure,
        Reason.ROBOTS_TXT: settings.ignore_robots_txt,
        Reason.ROBOTS_TAG: set(settings.ignore_robots_tag) == set(ROBOTS_DIRECTIVES),
    }
    return {
        reason
        for reason in Reason
        if reason.status == Status.DEFERRED
        or lifted.get(reason)
        or (reason.status in retry if isinstance(retry, list) else retry and reason.retryable)
    }


class Backlog:
    def __init__(self, output: Output, shelf: Shelf, settings: Settings) -> None:
        self._output, self._shelf = output, shelf
        self._to_fetch = reasons_to_fetch(settings)
        self._queues: dict[str | None, deque[Part]] = {}
        self.reasons: Counter[str] = Counter()  # of the rows that this run is through with
        self.item_bytes = sum(summary.bytes for summary in shelf.summaries())
        for index, partition in enumerate(output.plan.partitions):
            standing = shelf.dataset.standing(shelf.shards.get(index, [])).reasons
            kept = {reason: n for reason, n in standing.items() if reason not in self._to_fetch}
            self.reasons.update(kept)
            if rows_left := partition.rows - sum(kept.values()):
                part = Part(index, partition.main_host, rows_left, shelf.next_generation(index))
                self._queues.setdefault(part.main_host, deque()).append(part)
        self.canaries = find_canaries(shelf) if self else {}

    def __bool__(self) -> bool:
        return bool(self._queues)

    def take(self, active: Counter[str | None], admits: Callable[[Part], bool]) -> Part | None:
        """A partition of the host that has the fewest under way, so that no host waits."""
        best = None
        for host, queue in self._queues.items():
            if (best is None or active[host] < active[best.main_host]) and admits(queue[0]):
                best = queue[0]
                if not active[host]:
                    break
        if best:
            self._queues[best.main_host].popleft()
            if not self._queues[best.main_host]:
                del self._queues[best.main_host]
        return best

    def put_back(self, part: Part) -> None:
        if part.rows_left:
            self._queues.setdefault(part.main_host, deque()).appendleft(part)

    def count(self, part: Part, summary: Summary) -> None:
        part.rows_left -= summary.count
        self.reasons.update({Reason.OK: summary.successes, **summary.failures})
        self.item_bytes += summary.bytes

    def next_generation(self, part: Part) -> int:
        return self._shelf.next_generation(part.index)

    def positions(self, part: Part) -> list[int] | None:
        """The rows left, by their place in the partition. None stands for all. Reads ledgers."""
        if not (shards := self._shelf.shards.get(part.index)):
            return None
        dataset = self._shelf.dataset
        done = [
            dataset.ledger(summary.stem, ["row"])["row"].to_numpy()
            for summary in shards
            if summary.generation >= part.first_generation
        ]
        ledger = dataset.merged_ledger(shards, ["reason"])
        stands = [reason not in self._to_fetch for reason in ledger["reason"].to_pylist()]
        done.append(ledger["row"].to_numpy()[stands])
        left = np.isin(self._column(part, "row"), np.concatenate(done), invert=True)
        return list(np.flatnonzero(left).tolist())

    def hosts(self, part: Part, positions: list[int] | None) -> set[str | None]:
        hosts = self._column(part, "host")
        return set(hosts if positions is None else hosts[positions])

    def _column(self, part: Part, name: str) -> np.ndarray:
        with pq.ParquetFile(self._output.partition_path(part.index)) as file:
            return np.asarray(file.read([name], use_threads=False)[name])
