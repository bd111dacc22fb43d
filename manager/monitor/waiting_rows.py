"""How many rows each large host has in the partitions that no task is working on."""

import contextlib
import functools
import heapq
import threading
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.manager.dataset.plan import Plan
from flowdc.protocol.progress import MAX_HOSTS_REPORTED

Shares = dict[str, float]  # the part of a partition's rows that each of its large hosts has

_PARTITIONS_READ, _SAMPLED = 2000, 16


class WaitingRows:
    """Reads the partitions in the background. Until one is read, it counts for no host.

    A plan may have 100,000 partitions, so only those that have changed are counted again.
    """

    def __init__(self, read_shares: Callable[[int], Shares]) -> None:
        self._read_shares = read_shares
        self._lock = threading.Lock()
        self._shares: dict[int, Shares] = {}
        self._waiting: dict[int, int] = {}
        self._begun: dict[int, Shares] = {}
        self._starting: Mapping[int, int] = {}
        self._rows: Counter[str] = Counter()
        self._reader: threading.Thread | None = None
        self._is_closed = False

    def update(
        self,
        waiting: Mapping[int, int],
        changed: Collection[int] | None,
        starting: Mapping[int, int],
        begun: Mapping[int, Shares],
    ) -> None:
        """`waiting` has each partition's rows in the queue, and `starting` those of tasks that
        report no hosts. `begun` has the shares among the rows that the other tasks have left. When
        such a task ends, what waits is mostly its slow hosts."""
        if self._reader is None:
            self._waiting = dict(waiting)
            self.start_reading([*starting, *waiting])
        with self._lock:
            changed = [*self._waiting, *waiting] if changed is None else changed
            for partition in {*changed, *starting, *self._starting}:
                rows = waiting.get(partition, 0) + starting.get(partition, 0)
                if rows != self._waiting.get(partition, 0):
                    self._set(
                        partition, rows, self._begun.get(partition) or self._shares.get(partition)
                    )
        self._begun, self._starting = dict(begun), starting

    def largest(self, count: int, running: Mapping[str, int]) -> list[tuple[str, int]]:
        """The hosts with the most rows, if those that are `running` count too."""
        with self._lock:
            hosts = heapq.nlargest(count, self._rows, key=self._rows.__getitem__)
            rows = {
                host: running.get(host, 0) + self._rows.get(host, 0) for host in (*running, *hosts)
            }
        return [(h, rows[h]) for h in heapq.nlargest(count, rows, rows.__getitem__) if rows[h] > 0]

    def start_reading(self, partitions: list[int]) -> threading.Thread:
        def read() -> None:
            for partition in partitions:
                if self._is_closed:
                    return
                with contextlib.suppress(OSError, pa.ArrowException):  # its task will say so
                    shares = self._read_shares(partition)
                    with self._lock:
                        known = self._shares.get(partition, shares)
                        self._set(partition, self._waiting.get(partition, 0), known)

        self._reader = threading.Thread(target=read, daemon=True)
        self._reader.start()
        return self._reader

    def close(self) -> None:
        self._is_closed = True
        if self._reader:
            self._reader.join()

    def _set(self, partition: int, rows: int, shares: Shares | None) -> None:
        self._count(self._waiting.pop(partition, 0), self._shares.get(partition, {}), -1)
        if shares is not None:
            self._shares[partition] = shares
            self._count(rows, shares, +1)
        if rows:
            self._waiting[partition] = rows

    def _count(self, rows: int, shares: Shares, sign: int) -> None:
        for host, share in shares.items():
            self._rows[host] += sign * round(rows * share)
            if not self._rows[host]:
                del self._rows[host]


def shares_in(plan: Plan, path_of: Callable[[int], Path]) -> Callable[[int], Shares]:
    """Reading all partitions of a large plan would take minutes, so there they are estimated."""
    large = {*dict(plan.largest_hosts), *(partition.main_host for partition in plan.partitions)}

    def read(partition: int) -> Shares:
        return host_shares(path_of(partition), large)

    if len(plan.partitions) <= _PARTITIONS_READ:
        return read
    if plan.grouping == "host":  # a large host fills whole partitions, but for its last rows
        return lambda index: {host: 1.0} if (host := plan.partitions[index].main_host) else {}
    sample = functools.cache(read)  # shuffled partitions are all alike
    return lambda index: sample(index % _SAMPLED)


def host_shares(partition: Path, large_hosts: Container[str | None]) -> Shares:
    """A crawl has millions of other hosts, which are known only while a task has them."""
    with pq.ParquetFile(partition, read_dictionary=["host"]) as file:
        hosts = file.read(["host"], use_threads=False)["host"]
    counts = hosts.drop_null().value_counts().sort("descending", by="counts")[:MAX_HOSTS_REPORTED]
    shares = {count["values"]: count["counts"] / len(hosts) for count in counts.to_pylist()}
    return {host: share for host, share in shares.items() if host in large_hosts}
