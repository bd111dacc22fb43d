"""A dataset as it stands now, finished or not."""

import functools
import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flowdc.errors import DatasetError
from flowdc.format.added_columns import read_values
from flowdc.format.info import DatasetInfo, read_info
from flowdc.format.names import done_stems, ledger_name
from flowdc.format.outcomes import Reason, Status
from flowdc.format.summary import Standing, Summary, read_summary, replaced_stems
from flowdc.format.upgrade import upgraded_ledger
from flowdc.storage import FolderStore, Store, open_store, tar_store

T = TypeVar("T")


class Dataset:
    """A shard counts if it has a summary, and no other shard replaces it."""

    def __init__(self, location: str | os.PathLike[str], info: DatasetInfo | None = None) -> None:
        self.store = open_store(location)
        self.info = info or read_info(self.store)

    @property
    def uploaded_to(self) -> Store | None:
        """The destination of a local folder that was downloaded with --upload."""
        there = tar_store(self.store, self.info.settings.get("upload"), [])
        return None if there is self.store else there

    def tars(self, shards: Iterable[Summary]) -> Store:
        """Where the tars of these shards are."""
        names = [shard.tar for shard in shards if shard.tar]
        return tar_store(self.store, self.info.settings.get("upload"), names)

    def stems(self) -> list[str]:
        """The stems of the shards that count, in numeric order, damaged ones too."""
        stems = done_stems(self.store.sizes())
        if self.info.revision:
            stems -= replaced_stems(filter(None, self._map(self._summary_if_sound, stems)))
        return sorted(stems, key=int)

    def summaries(self) -> list[Summary]:
        """The summaries of the shards that count and have rows, without their `hosts`.

        They are in numeric order, but a rewritten shard keeps the place of the one it replaces.
        """
        return standing_shards(self.stored_summaries())

    def stored_summaries(self) -> list[Summary]:
        """Every summary in the folder, also of shards that are replaced or empty."""
        stems = done_stems(self.store.sizes())
        while True:
            try:
                return self._map(functools.partial(read_summary, self.store), stems)
            except FileNotFoundError:  # a run has replaced a shard since the folder was listed
                if stems == (stems := done_stems(self.store.sizes())):
                    raise

    def awaits_rewrite(self, summary: Summary) -> bool:
        """Whether an update or a removal has changed its partition since the shard was made."""
        return summary.revision < self.info.revision_of(summary.partition)

    @property
    def awaits_audit(self) -> bool:
        """Whether outcomes are still provisional. A row may then have two items for a while."""
        return bool(self.info.audit and self.info.audit.is_open)

    def schema(self, stem: str) -> pa.Schema:
        """Of a shard's ledger, with the added columns."""
        fields = {field.name: field.type for field in self._stored_ledger(stem, None).schema}
        return pa.schema(fields | {column.name: column.type for column in self.info.column_files})

    def ledger(self, stem: str, columns: Sequence[str] | None = None) -> pa.Table:
        """It has an added column only if `columns` names it."""
        if not (added := [c for c in self.info.column_files if c.name in (columns or ())]):
            return self._stored_ledger(stem, columns)
        assert columns
        lines = self._stored_ledger(stem, [*columns, "row", "sha256"])
        partition = read_summary(self.store, stem).partition
        found = {name: lines[name] for name in lines.column_names}
        found |= {c.name: read_values(self.store, c, partition, lines) for c in added}
        return pa.table({name: found[name] for name in columns if name in found})

    def _stored_ledger(self, stem: str, columns: Sequence[str] | None) -> pa.Table:
        name = ledger_name(stem)
        try:
            with pq.ParquetFile(pa.BufferReader(self.store.read(name))) as file:
                return upgraded_ledger(file, columns)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DatasetError(
                f"{self.store.location}/{name} is missing or damaged ({error}). "
                "Run `flowdc verify --repair` on the dataset."
            ) from None

    def merged_ledger(
        self, shards: Sequence[Summary], columns: Sequence[str] | None = None
    ) -> pa.Table:
        """One line for each row in these shards, in row order.

        It is the line with a sample, or else the one of the highest generation.
        """
        newest_first = sorted(shards, key=lambda summary: -summary.generation)
        columns = columns and list(dict.fromkeys(["row", *columns]))
        read = columns and [*columns, "reason"]
        table = pa.concat_tables(self.ledger(summary.stem, read) for summary in newest_first)
        order = np.argsort(~is_stored(table), kind="stable")
        firsts = order[np.unique(table["row"].to_numpy()[order], return_index=True)[1]]
        kept = [name for name in table.column_names if not columns or name in columns]
        return table.select(kept).take(firsts)

    def failed_replacements(self, shards: Sequence[Summary]) -> Counter[str]:
        """Why the new items of one partition's outdated samples are not stored, by reason."""
        latest: dict[int, str] = {}
        stored: set[int] = set()
        if any(shard.outdated for shard in shards):
            for shard in sorted(shards, key=lambda summary: summary.generation):
                for line in self.ledger(shard.stem, ["row", "reason"]).to_pylist():
                    if line["reason"] == Reason.OK:
                        stored.add(line["row"])
                    elif line["row"] in stored:
                        latest[line["row"]] = line["reason"]
        return Counter(latest.values())

    def awaited_replacements(self, summaries: Iterable[Summary]) -> int:
        """The outdated samples whose new URL has no final outcome yet."""
        return sum(
            max(0, sum(s.outdated for s in shards) - settled_rows(self.failed_replacements(shards)))
            for shards in by_partition(summaries).values()
        )

    def standing(self, shards: Sequence[Summary]) -> Standing:
        """The outcomes of one partition, given its shards. Reads ledgers only when it must.

        While one of the shards awaits its rewrite, no outcome stands.
        """
        numbers = sorted(summary.shard for summary in shards)
        if not shards or any(map(self.awaits_rewrite, shards)):
            return Standing(numbers, {})
        digests = " ".join(sorted(summary.ledger_sha256 for summary in shards))
        ledgers = hashlib.sha256(digests.encode()).hexdigest()[:16]
        for summary in shards:
            if summary.standing and summary.standing.ledgers == ledgers:
                return summary.standing
        if len(shards) == 1:
            reasons = Counter({Reason.OK.value: shards[0].successes, **shards[0].failures})
        else:
            reasons = Counter(self.merged_ledger(shards, ["reason"])["reason"].to_pylist())
        return Standing(numbers, dict(+reasons), ledgers)

    def tally(self, summaries: Iterable[Summary]) -> Counter[str]:
        """How many rows stand at each reason."""
        reasons: Counter[str] = Counter()
        for shards in by_partition(summaries).values():
            reasons.update(self.standing(shards).reasons)
        return reasons

    def is_finished(self, summaries: Sequence[Summary]) -> bool:
        is_settled = settled_rows(self.tally(summaries)) == self.info.rows
        is_changing = any(map(self.awaits_rewrite, summaries)) or self.awaits_audit
        return is_settled and not is_changing and not self.awaited_replacements(summaries)

    def _summary_if_sound(self, stem: str) -> Summary | None:
        try:
            return read_summary(self.store, stem)
        except (DatasetError, FileNotFoundError):
            return None

    def _map(self, read: Callable[[str], T], stems: Iterable[str]) -> list[T]:
        if isinstance(self.store, FolderStore):
            return list(map(read, stems))
        with ThreadPoolExecutor(32) as pool:
            return list(pool.map(read, stems))


def is_stored(ledger: pa.Table) -> NDArray[np.bool_]:
    """Which lines have a sample."""
    return np.asarray(pc.equal(ledger["reason"], Reason.OK.value), np.bool_)


def standing_shards(summaries: Sequence[Summary]) -> list[Summary]:
    """Those with rows that no other replaces, each in the place of its first predecessor."""
    replaced = replaced_stems(summaries)
    standing = [summary for summary in summaries if summary.count and summary.stem not in replaced]
    return sorted(standing, key=lambda summary: int([*summary.replaces, summary.stem][0]))


def by_partition(summaries: Iterable[Summary]) -> dict[int, list[Summary]]:
    groups: dict[int, list[Summary]] = defaultdict(list)
    for summary in summaries:
        groups[summary.partition].append(summary)
    return groups


def settled_rows(reasons: dict[str, int]) -> int:
    """How many of these rows have a final outcome, which a resume does not ask for again."""
    return sum(n for name, n in reasons.items() if Reason.named(name).status != Status.DEFERRED)
