"""A change to a dataset, as a value, and how it takes effect as a whole or not at all.

Its files gather in OUT/.flowdc/staged. The change is committed from the moment that dataset.json is
among them: whoever locks the folder next moves them into place, dataset.json last.
"""

import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.files import sync, write_atomically
from flowdc.format.info import DatasetInfo
from flowdc.format.names import INFO_FILE, REMOVED_FILE
from flowdc.manager.dataset.plan import Plan, partition_path, save_plan
from flowdc.manager.dataset.plan_files import PlanDigests, file_digest
from flowdc.manager.dataset.state import RECORD_FILE, RULES_FILE, StateFolder
from flowdc.manager.dataset.takedowns import Takedowns

_FIRST_VERSION_WITH_REVISIONS = 2


@dataclass(frozen=True)
class Changes:
    """What an update does, in rows."""

    new: int
    removed: int
    changed: int  # their labels, captions or other columns
    unchanged: int
    refetched: int = 0  # of the changed rows, those whose URL, hash or boxes name another item
    moved: int = 0  # of the changed rows, those with another URL for what is the same item
    taken_down: int = 0  # of the new and changed rows, those that a takedown forbids
    new_classes: int = 0

    def __str__(self) -> str:
        remarks = {
            "Fetched again, as they name another item": self.refetched,
            "Kept, as their new URL names the same item": self.moved,
            "Kept out by a takedown": self.taken_down,
            "New classes": self.new_classes,
        }
        return (
            f"{self.new:,} new rows to fetch, {self.removed:,} to remove, "
            f"{self.changed:,} changed, {self.unchanged:,} unchanged."
        ) + "".join(f" {remark}: {count:,}." for remark, count in remarks.items() if count)


@dataclass(frozen=True, kw_only=True)
class Change:
    """What the dataset is to become. Nothing happens until its writer commits this."""

    info: DatasetInfo
    plan: Plan
    rewrites: frozenset[int] = frozenset()  # the partitions whose shards must be written anew
    lost_items: int = 0  # stored items that leave without a replacement
    doubt: str | None = None  # why the user may not have meant this change
    counts: Changes | None = None  # those of an update
    draft: "Draft | None" = None  # the one that made it, which may be amended and finished again


class Draft:
    """A change in the making. It starts as `info` and `plan`, and holds its files in `staged`."""

    def __init__(self, folder: Path, info: DatasetInfo, plan: Plan) -> None:
        self._state = StateFolder.of(folder)
        self._first_plan = plan
        self.info, self.plan = info, plan
        self.rewrites: set[int] = set()
        self.rebuilt: set[int] = set()  # partitions that were written from their ledgers
        self.lost_items = 0
        self.takedowns: Takedowns | None = None  # all rules afterwards; None if they stay the same
        self._revised: dict[str, Any] | None = None
        self.plan_folder = self._state.staged / "plan"
        shutil.rmtree(self._state.staged, ignore_errors=True)
        self.plan_folder.mkdir(parents=True)

    def partition_path(self, index: int) -> Path:
        """The file as it is after this change."""
        staged = partition_path(self.plan_folder, index)
        return staged if staged.exists() else partition_path(self._state.plan, index)

    def write_partition(self, index: int, rows: pa.Table) -> None:
        path = partition_path(self.plan_folder, index)
        pq.write_table(rows, path, use_dictionary=False, write_statistics=False)

    def written_partitions(self) -> set[int]:
        count = len(self.plan.partitions)
        return {i for i in range(count) if partition_path(self.plan_folder, i).exists()}

    @property
    def is_revision(self) -> bool:
        return self._revised is not None or bool(self.rewrites) or self.takedowns is not None

    @property
    def revised_info(self) -> DatasetInfo:
        """`info` with the manifest, columns and classes that this change gives it."""
        return dataclasses.replace(self.info, **self._revised or {})

    def revise(self, plan: Plan, **fields: Any) -> None:
        """The dataset gets other rows. `fields` are those of dataset.json that change with them."""
        self.plan, self._revised = plan, fields

    def rename_classes(self, names: list[str]) -> None:
        self._revised = (self._revised or {}) | {"classes": names}

    def finish(self, counts: Changes | None = None, doubt: str | None = None) -> Change:
        if self.plan is not self._first_plan:
            save_plan(self.plan, self.plan_folder)
        self._save_digests()
        if self.takedowns is not None:
            self.takedowns.write(self._state.staged, self.info.identity)
        return Change(
            info=self._next_revision() if self.is_revision else self.info,
            plan=self.plan,
            rewrites=frozenset(self.rewrites),
            lost_items=self.lost_items,
            doubt=doubt,
            counts=counts,
            draft=self,
        )

    def _next_revision(self) -> DatasetInfo:
        old, rows = self.info, [partition.rows for partition in self.plan.partitions]
        number = old.revision + 1
        info = dataclasses.replace(
            old,
            format_version=max(old.format_version, _FIRST_VERSION_WITH_REVISIONS),
            revision=number,
            partition_rows=rows,
            partition_revisions=[
                number if index in self.rewrites else old.revision_of(index)
                for index in range(len(rows))
            ],
            takedowns=old.takedowns if self.takedowns is None else len(self.takedowns),
            next_key=old.key_count,
            first_fingerprint=old.first_fingerprint or old.manifests[0].fingerprint,
        )
        return dataclasses.replace(info, **self._revised or {})

    def _save_digests(self) -> None:
        count, written = len(self.plan.partitions), self.written_partitions()
        if written:
            old = PlanDigests.load(self._state.plan) or PlanDigests([])
            files = (old.files + [""] * count)[:count]
            for index in written:
                files[index] = file_digest(partition_path(self.plan_folder, index))
            rebuilt = set(old.rebuilt) - (written if self.plan is not self._first_plan else set())
            rebuilt |= self.rebuilt
            PlanDigests(files, sorted(rebuilt)).save(self.plan_folder)


def apply_change(folder: Path, change: Change) -> None:
    staged = StateFolder.of(folder).staged
    staged.mkdir(exist_ok=True)
    for path in staged.rglob("*"):
        sync(path)
    write_atomically(staged / INFO_FILE, change.info.to_json())
    finish_change(folder)


def finish_change(folder: Path) -> None:
    """Move a committed change into place, or drop an uncommitted one. It can be repeated."""
    state = StateFolder.of(folder)
    if (state.staged / INFO_FILE).exists():
        for path in (state.staged / "plan").glob("*"):
            path.replace(state.plan / path.name)
        sync(state.plan)
        private = (state.path / name for name in (RECORD_FILE, RULES_FILE))
        for path in (*private, folder / REMOVED_FILE, folder / INFO_FILE):
            if (state.staged / path.name).exists():
                (state.staged / path.name).replace(path)
                sync(path.parent)
    for leftover in (state.staged, state.scratch):
        shutil.rmtree(leftover, ignore_errors=True)
