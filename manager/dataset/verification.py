"""Checking a whole dataset: each tar against its ledger, and each partition's rows."""

import contextlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from flowdc.errors import DatasetError
from flowdc.format.dataset import Dataset
from flowdc.format.names import stem_of
from flowdc.format.outcomes import Status
from flowdc.format.summary import read_summary
from flowdc.manager.dataset.columns import damaged_files
from flowdc.manager.dataset.destination import Copies
from flowdc.manager.dataset.soundness import Depth, Finding, examine

_PARTITIONS_AT_ONCE = 4


@dataclass(kw_only=True)
class Verification:
    shards: int
    rows: int
    samples: int = 0  # in the shards that are sound, or of which a sound copy exists
    unsettled_rows: int = 0  # without a final outcome in such a shard
    damaged: dict[str, str] = field(default_factory=dict)  # what is wrong, by the shard's stem
    strays: list[str] = field(default_factory=list)  # files of shards that do not count
    unread_tars: int = 0  # at a destination that cannot be read back
    restored: dict[str, str] = field(default_factory=dict)  # what `repair` mended from a copy
    columns: list[str] = field(default_factory=list)  # a sentence on each damaged file of one

    @property
    def ok(self) -> bool:
        return not (self.damaged or self.unsettled_rows or self.columns)


@dataclass
class _CheckedPartition:
    faulty: list[Finding] = field(default_factory=list)
    samples: int = 0
    settled_rows: int = 0
    unread_tars: int = 0


def verify_shards(dataset: Dataset, *, restores: bool) -> tuple[Verification, list[Finding]]:
    """Read every shard. Returns the result, and the shards with a file that is sound nowhere.

    If it `restores`, it replaces each damaged copy of a file for which it finds a sound one.
    """
    copies = Copies(dataset)
    stems, by_partition = copies.stems(), defaultdict(list)
    for stem in stems:
        by_partition[_partition_of(stem, copies)].append(stem)
    found = Verification(
        shards=len(stems), rows=dataset.info.rows, unsettled_rows=dataset.info.rows
    )
    lost = []
    with ThreadPoolExecutor(_PARTITIONS_AT_ONCE) as pool:
        for checked in pool.map(lambda s: _check(dataset, copies, s), by_partition.values()):
            found.samples += checked.samples
            found.unsettled_rows -= checked.settled_rows
            found.unread_tars += checked.unread_tars
            for shard in checked.faulty:
                if restores:
                    shard.restore_copies()
                is_restored = restores and not shard.is_lost
                (found.restored if is_restored else found.damaged)[shard.stem] = str(shard.fault)
                lost += [shard] * shard.is_lost
    found.damaged = dict(sorted(found.damaged.items()))
    found.columns = [
        f'The column "{column.name}" has lost its values for partition {partition}.'
        for column, partition in damaged_files(dataset)
    ]
    counted = {None, *stems}
    found.strays = sorted(name for name in dataset.store.sizes() if stem_of(name) not in counted)
    return found, lost


def _partition_of(stem: str, copies: Copies) -> int | None:
    for place in reversed(copies.places(stem)):
        with contextlib.suppress(FileNotFoundError, DatasetError):
            return read_summary(place.store, stem).partition
    return None


def _check(dataset: Dataset, copies: Copies, stems: list[str]) -> _CheckedPartition:
    findings = [examine(stem, copies.places(stem), Depth.ITEMS, owner=dataset) for stem in stems]
    findings.sort(key=lambda found: found.summary.generation if found.summary else 0)
    checked, sound = _CheckedPartition(), []
    stored = settled = np.empty(0, np.int64)
    for found in findings:
        if (summary := found.summary) and not found.is_lost:
            ledger = found.ledger_columns(["row", "status"])
            rows, statuses = np.asarray(ledger["row"]), np.asarray(ledger["status"])
            # An outdated item lies beside its replacement until its shard is rewritten.
            is_current = not dataset.awaits_rewrite(summary)
            successes = rows[(statuses == Status.SUCCESS.value) & is_current]
            if dataset.awaits_audit:  # and so does one that the audit has yet to judge
                successes = np.setdiff1d(successes, stored)
            if fault := _row_fault(rows, successes, stored, dataset.info.key_count):
                found = Finding(found.stem, fault=fault, is_lost=True)
            else:
                checked.samples += summary.successes
                checked.unread_tars += found.has_unread_tar
                sound += [summary] * bool(summary.count)  # an emptied shard is never rewritten
                stored = np.union1d(stored, successes)
                final = rows[statuses != Status.DEFERRED.value]
                settled = np.union1d(np.setdiff1d(settled, rows), final)
        if found.fault:
            found.ledger = b""  # so that many damaged shards take no memory
            checked.faulty.append(found)
    if not any(map(dataset.awaits_rewrite, sound)):
        awaited = dataset.awaited_replacements(sound)
        checked.settled_rows = len(np.union1d(settled, stored)) - awaited
    return checked


def _row_fault(
    rows: np.ndarray, successes: np.ndarray, stored: np.ndarray, keys: int
) -> str | None:
    if len(np.unique(rows)) < len(rows) or ((rows < 0) | (rows >= keys)).any():
        return "its ledger repeats a row, or has one that the manifest lacks"
    if np.isin(successes, stored).any():
        return "it has rows that another shard has already stored"
    return None
