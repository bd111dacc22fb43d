"""A dataset as it stands now, finished or not."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.errors import DatasetError
from flowdc.format.info import read_info
from flowdc.format.names import done_stems, ledger_name
from flowdc.format.outcomes import Reason, Status
from flowdc.format.summary import Standing, Summary, read_summary
from flowdc.store import FolderStore, open_store


class Dataset:
    """Only shards with a summary count. A success is never superseded: it is in one tar, once."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.store = open_store(location)
        self.info = read_info(self.store)

    def stems(self) -> list[str]:
        """The stems of the shards that are done, in numeric order."""
        return sorted(done_stems(self.store.sizes()), key=int)

    def summaries(self) -> list[Summary]:
        """The summaries of the shards that are done, in numeric order, without their hosts."""
        if isinstance(self.store, FolderStore):
            return [read_summary(self.store, stem) for stem in self.stems()]
        with ThreadPoolExecutor(32) as pool:
            return list(pool.map(lambda stem: read_summary(self.store, stem), self.stems()))

    def ledger(self, stem: str, columns: Sequence[str] | None = None) -> pa.Table:
        name = ledger_name(stem)
        try:
            with pq.ParquetFile(pa.BufferReader(self.store.read(name))) as file:
                return file.read(columns and list(columns), use_threads=False)
        except (OSError, pa.ArrowInvalid) as error:
            raise DatasetError(
                f"{self.store.location}/{name} is missing or damaged ({error}). "
                "Run `flowdc verify --repair` on the dataset."
            ) from None

    def merged_ledger(
        self, shards: Sequence[Summary], columns: Sequence[str] | None = None
    ) -> pa.Table:
        """One line for each row in these shards, from its highest generation, in row order."""
        newest_first = sorted(shards, key=lambda summary: -summary.generation)
        columns = columns and list(dict.fromkeys(["row", *columns]))
        table = pa.concat_tables(self.ledger(summary.stem, columns) for summary in newest_first)
        return table.take(np.unique(table["row"].to_numpy(), return_index=True)[1])

    def standing(self, shards: Sequence[Summary]) -> Standing:
        """The outcomes of one partition, given its shards. Reads ledgers only when it must."""
        numbers = sorted(summary.shard for summary in shards)
        if not shards:
            return Standing(numbers, {})
        newest = max(shards, key=lambda summary: summary.generation)
        if newest.standing and newest.standing.shards == numbers:
            return newest.standing
        if len(shards) == 1:
            reasons = Counter({Reason.OK.value: newest.successes, **newest.failures})
        else:
            reasons = Counter(self.merged_ledger(shards, ["reason"])["reason"].to_pylist())
        return Standing(numbers, dict(+reasons))

    def tally(self, summaries: Iterable[Summary]) -> Counter[str]:
        """How many rows stand at each reason."""
        reasons: Counter[str] = Counter()
        for shards in by_partition(summaries).values():
            reasons.update(self.standing(shards).reasons)
        return reasons

    def is_finished(self, summaries: Iterable[Summary]) -> bool:
        return settled_rows(self.tally(summaries)) == self.info.rows


def by_partition(summaries: Iterable[Summary]) -> dict[int, list[Summary]]:
    groups: dict[int, list[Summary]] = defaultdict(list)
    for summary in summaries:
        groups[summary.partition].append(summary)
    return groups


def settled_rows(reasons: dict[str, int]) -> int:
    """The rows that a plain resume leaves alone."""
    return sum(n for name, n in reasons.items() if Reason.named(name).status != Status.DEFERRED)
