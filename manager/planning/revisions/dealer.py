"""Dealing a manifest's rows out to a dataset's partitions, and counting what that changes.

Rows that the dataset has go to the partitions where they are, and the others into new partitions. A
partition that comes out different gets a new revision, and the run rewrites its shards.
"""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.format.dataset import is_stored
from flowdc.format.info import ManifestInfo
from flowdc.format.ledger import DUPLICATE_HINT, VOID_HINT
from flowdc.format.marks import hidden_name
from flowdc.format.secrets import without_secrets
from flowdc.format.splits import GROUP_COLUMN
from flowdc.manager.dataset.change import Changes, Draft
from flowdc.manager.dataset.plan import Plan, PlannedPartition, partition_path
from flowdc.manager.dataset.plan_files import PlanDigests
from flowdc.manager.dataset.sameness import (
    MEASURED_DIGESTS,
    differing_cells,
    differing_rows,
    names_another_item,
)
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.manifests import Manifest
from flowdc.manager.planning.classes import outside_the_list
from flowdc.manager.planning.partitions import MAX_PARTITION_BYTES
from flowdc.manager.planning.rebuilding import ClassHints, rows_from_ledgers, with_column
from flowdc.manager.planning.revisions.matching import NEW
from flowdc.manager.planning.row_groups import FatesByFile, with_kept_groups
from flowdc.manager.planning.sorter import Sorter
from flowdc.worker.shard.partition import read_partition

_OLD_POSITION = "flowdc:old_position"


@dataclasses.dataclass(frozen=True)
class Wanted:
    """The manifest that the dataset is to match."""

    manifest: Manifest
    record: ManifestInfo  # for dataset.json, with the choices
    plan: Plan  # of the whole manifest
    plan_folder: Path
    keeps_unchosen: bool = True  # a row that the dataset has stays, chosen or not
    drops_pending: bool = False  # unless it has no outcome yet

    def read(self, partition: int) -> pa.Table:
        return read_partition(partition_path(self.plan_folder, partition))

    def partitions(self) -> Iterator[pa.Table]:
        return map(self.read, range(len(self.plan.partitions)))


class Dealer:
    def __init__(self, writer: Writer, draft: Draft, wanted: Wanted) -> None:
        self._writer, self._draft, self._wanted = writer, draft, wanted
        old, classes = draft.info, wanted.plan.classes
        if old.has_pinned_classes:  # the plan has added the labels that are outside the list
            classes = old.classes
        columns = wanted.manifest.columns
        earlier = [roles for roles in [old.columns, *old.earlier_columns] if roles != columns]
        self.info = dataclasses.replace(
            old, columns=columns, earlier_columns=earlier, classes=classes
        )
        self._hints = ClassHints(self.info)
        self._partitions = [PlannedPartition(0, None)] * len(old.partition_rows)
        self._hosts: Counter[str | None] = Counter()  # counted only for a part of the manifest
        self._duplicates = 0
        self._unpacked: list[pa.Table] = []
        self._unpacked_bytes = 0
        self._counts = Counter(new=0, removed=0, changed=0, unchanged=0)
        known = set(writer.info.classes or old.classes)
        self._counts["new_classes"] = sum(not {n, hidden_name(n)} & known for n in classes)
        self._rebuilt = set((PlanDigests.load(writer.state.plan) or PlanDigests([])).rebuilt)
        self._last_key: int | None = None
        self.last_row: Literal["whole", "shortened", "unknown"] = "unknown"

    def old_rows(self, index: int) -> pa.Table:
        dataset, shards = self._writer.dataset, self._writer.shards.of(index)
        if not (path := self._draft.partition_path(index)).exists():
            return rows_from_ledgers(dataset, shards)
        rows = read_partition(path)
        if self._wanted.drops_pending:
            done = dataset.merged_ledger(shards, ["row"]) if shards else rows.slice(0, 0)
            rows = rows.filter(pc.is_in(rows["row"], done["row"].combine_chunks()))
        return rows

    def deal(self, fates_by_file: FatesByFile, *, is_partial: bool) -> None:
        old_count = len(self._partitions)
        with (
            self._with_groups(fates_by_file) as grouped,
            contextlib.closing(Sorter(self._writer.state.scratch, max(1, old_count))) as known,
        ):
            for file, fates in grouped:
                rows, partitions = self._numbered(file, fates), fates["partition"].to_numpy()
                empty, is_new = rows.schema.empty_table(), partitions == NEW
                if is_partial:
                    self._hosts.update(rows["host"].to_pylist())
                    self._duplicates += fates["is_duplicate"].to_numpy(zero_copy_only=False).sum()
                self._pack(rows.filter(is_new))
                rows = rows.append_column(_OLD_POSITION, fates["old_position"])
                known.add(rows.filter(~is_new), partitions[~is_new])
            self._write_packed()
            emptied = set(range(old_count))
            for index, rows in known.tables():
                self._compare(
                    index, rows.drop_columns(_OLD_POSITION), rows[_OLD_POSITION].to_numpy()
                )
                emptied.remove(index)
        for index in emptied:
            self._compare(index, empty, np.empty(0, np.int32))

    def changes(self) -> Changes:
        return Changes(**self._counts)

    def plan(self) -> Plan:
        whole, rows = self._wanted.plan, sum(partition.rows for partition in self._partitions)
        plan = dataclasses.replace(
            whole,
            rows=rows,
            partitions=self._partitions,
            classes=self.info.classes,
            digest=self.info.plan_digest,
        )
        if rows == whole.rows:
            return plan
        invalid = self._hosts.pop(None, 0)
        return dataclasses.replace(
            plan,
            hosts=len(self._hosts),
            largest_hosts=[
                (str(host), n) for host, n in self._hosts.most_common(len(whole.largest_hosts))
            ],
            invalid_urls=invalid,
            first_invalid_row=whole.first_invalid_row if invalid else None,
            duplicate_urls=int(self._duplicates),
        )

    def _with_groups(self, fates: FatesByFile) -> contextlib.AbstractContextManager[FatesByFile]:
        indexes, dataset = range(len(self._partitions)), self._writer.dataset
        if GROUP_COLUMN not in [*self._wanted.read(0).column_names, *self._stored_names]:
            return contextlib.nullcontext(fates)
        ledgers = (
            dataset.merged_ledger(shards, ["sha256", "original_sha256"]) if shards else None
            for shards in map(self._writer.shards.of, indexes)
        )
        old = zip(map(self.old_rows, indexes), ledgers, strict=True)
        return with_kept_groups(fates, self._wanted.read, old, self._writer.state.scratch)

    def _numbered(self, file: int, fates: pa.Table) -> pa.Table:
        """The wanted rows of one of the manifest's partitions, with the dataset's numbers."""
        rows = self._wanted.read(file).take(fates["position"])
        if (last := pc.index(rows["row"], self._wanted.plan.rows - 1).as_py()) >= 0:
            self._last_key = fates["key"][last].as_py()
        rows = with_column(rows, "row", fates["key"])
        if DUPLICATE_HINT in rows.column_names:
            rows = with_column(rows, DUPLICATE_HINT, fates["is_duplicate"])
        if GROUP_COLUMN in fates.column_names:
            rows = with_column(rows, GROUP_COLUMN, fates[GROUP_COLUMN])
        numbers, classes = np.unique(rows["class_id"]), self.info.classes
        if others := [self._wanted.plan.classes[n] for n in numbers[numbers >= len(classes)]]:
            raise outside_the_list(others, classes, self._wanted.manifest.name)
        rows = self._hints.added_to(rows)
        is_reordered = sorted(rows.column_names) == sorted(self._stored_names)
        return rows.select(self._stored_names) if is_reordered else rows

    @functools.cached_property
    def _stored_names(self) -> list[str]:
        """The columns of the dataset's rows, in the order that they keep while none is added."""
        stored = filter(len, map(self.old_rows, range(len(self._draft.info.partition_rows))))
        names: list[str] = next((rows.column_names for rows in stored), [])
        return [name for name in names if name != VOID_HINT]

    def _pack(self, rows: pa.Table) -> None:
        """Neighbours in the manifest's plan share a partition, so hosts stay together."""
        if not len(rows):
            return
        size = rows.nbytes
        if (
            sum(map(len, self._unpacked)) + len(rows) > self._writer.settings.chunk_size
            or self._unpacked_bytes + size > MAX_PARTITION_BYTES
        ):
            self._write_packed()
        self._unpacked.append(rows)
        self._unpacked_bytes += size

    def _write_packed(self) -> None:
        if self._unpacked:
            rows = pa.concat_tables(self._unpacked)
            self._unpacked, self._unpacked_bytes = [], 0
            self._draft.write_partition(len(self._partitions), rows)
            self._partitions.append(_planned(rows))
            self._counts["new"] += len(rows)

    def _compare(self, index: int, rows: pa.Table, places: NDArray[np.int32]) -> None:
        """`places` are the positions that `rows` have in the partition as it is now."""
        old, order = self.old_rows(index), np.argsort(places)
        rows, kept = rows.take(order), old.take(places[order])
        before, after = without_secrets(kept), without_secrets(rows)
        is_changed = differing_rows(before, after) | self._have_roles_changed()
        removed, changed = len(old) - len(rows), is_changed.any()
        is_intact = index not in self._rebuilt and self._draft.partition_path(index).exists()
        # New credentials change nothing that is published, so they cost no rewrite.
        is_signed = differing_cells(kept["url"], rows["url"]) & is_intact
        is_signed &= ~differing_cells(before["url"], after["url"])
        counted = int((is_changed | is_signed).sum())
        self._counts.update(removed=removed, changed=counted, unchanged=len(rows) - counted)
        self._counts["moved"] += int(is_signed.sum())
        if removed or changed:
            self._draft.rewrites.add(index)
            self._count_items(index, before, after)
        if (
            self._last_key is not None
            and (line := pc.index(rows["row"], self._last_key).as_py()) >= 0
        ):
            self.last_row = "shortened" if _is_shortened(before[line:], after[line:]) else "whole"
        is_intact &= len(old) == self._draft.info.partition_rows[index]
        if removed or changed or not is_intact or differing_rows(kept, rows).any():
            self._draft.write_partition(index, rows)
        self._partitions[index] = _planned(rows)

    def _count_items(self, index: int, before: pa.Table, after: pa.Table) -> None:
        """Count a partition's lost and replaced items. The tables have the rows that stay."""
        if shards := self._writer.shards.of(index):
            ledger = self._writer.dataset.merged_ledger(shards, ["reason", *MEASURED_DIGESTS])
            stays = np.isin(ledger["row"], after["row"])
            self._draft.lost_items += int((is_stored(ledger) & ~stays).sum())
            lines = ledger.take(pc.index_in(before["row"], ledger["row"]))
            for name in set(MEASURED_DIGESTS) & set(lines.column_names):
                before = with_column(before, name, lines[name])
        if len(after):
            is_other = names_another_item(before, after, self.info)
            has_moved = differing_cells(before["url"], after["url"]) & ~is_other
            self._counts.update(refetched=int(is_other.sum()), moved=int(has_moved.sum()))

    def _have_roles_changed(self) -> bool:
        old, new = self._draft.info.columns, self.info.columns
        return (old.url, old.label, old.caption) != (new.url, new.label, new.caption)


def _is_shortened(old: pa.Table, new: pa.Table) -> bool:
    """Whether a text of the first row has lost its end."""
    names = [f.name for f in new.schema if f.type == pa.string() and f in old.schema]
    cells = ((old[name][0].as_py() or "", new[name][0].as_py() or "") for name in names)
    return any(before != after and before.startswith(after) for before, after in cells)


def _planned(rows: pa.Table) -> PlannedPartition:
    hosts = pc.value_counts(rows["host"])
    majority = hosts.filter(pc.greater(hosts.field("counts"), len(rows) // 2))
    return PlannedPartition(len(rows), majority[0]["values"].as_py() if len(majority) else None)
