"""The shards that count, and how a new one moves from a work folder into the dataset.

A shard counts once its summary is in OUT, so that file moves last. Before the first move, the
summary is saved in the work folder as `accepted.json`, from which the next run can finish the job.
A shard that the new one replaces is deleted only after that.
"""

import contextlib
import logging
import os
import shutil
import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.files import sync, write_atomically
from flowdc.format.dataset import Dataset, by_partition, standing_shards
from flowdc.format.ledger import sample_lines
from flowdc.format.names import (
    ledger_name,
    shard_files,
    shard_stem,
    stem_of,
    summary_name,
    tar_name,
)
from flowdc.format.summary import (
    Summary,
    decode_summary,
    encode_summary,
    numbered,
    read_summary,
    replaced_stems,
)
from flowdc.manager.dataset.damaged import set_aside_strays
from flowdc.manager.dataset.plan import partition_path
from flowdc.manager.dataset.salvage import (
    BrokenShard,
    awaits_its_plan,
    file_size,
    sealed_shard,
    sound_summary,
)
from flowdc.manager.dataset.sameness import names_another_item
from flowdc.manager.dataset.soundness import Depth
from flowdc.manager.dataset.state import StateFolder
from flowdc.manager.dataset.stored_settings import stored_settings
from flowdc.protocol.work_folder import WorkFolder
from flowdc.settings import Settings
from flowdc.worker.shard.partition import read_partition

log = logging.getLogger(__name__)


class Shards:
    """Its methods block. Any thread may call `new_stem` and `ledgers`, but only one the rest."""

    def __init__(self, dataset: Dataset, *, is_export: bool) -> None:
        self._dataset, self._is_export = dataset, is_export
        self._folder = Path(dataset.store.location)
        self._state = StateFolder.of(self._folder)
        self._numbering, self._deleting = threading.Lock(), threading.Lock()
        self._by_partition: dict[int, list[Summary]] = {}
        self._taken: set[int] = set()
        self._spare_number = 0

    def recover(self) -> None:
        """Read the summaries, and finish the commits that a killed run had begun."""
        stored = self._dataset.stored_summaries()
        self._by_partition = by_partition(standing_shards(stored))
        for folder in self._work_folders():
            if folder.final_summary.exists() and (summary := self._finish_moving(folder)):
                stored.append(summary)
        replaced = replaced_stems(stored)
        self._delete(replaced & self._present_stems())
        set_aside_strays(self._folder)
        self._taken = self._state.issued_numbers() | set(map(int, replaced | self._present_stems()))

    @property
    def samples(self) -> int:
        return sum(shard.successes for shard in self.summaries())

    def summaries(self) -> list[Summary]:
        return self.of(*self._by_partition)

    def of(self, *partitions: int) -> list[Summary]:
        return [shard for index in partitions for shard in self._by_partition.get(index, ())]

    def ledgers(self, partition: int, columns: list[str]) -> list[tuple[Summary, pa.Table]]:
        """Each of a partition's shards with its ledger. No rewrite deletes one meanwhile."""
        with self._deleting:
            return [(s, self._dataset.ledger(s.stem, columns)) for s in self.of(partition)]

    def next_generation(self, partition: int) -> int:
        return 1 + max((shard.generation for shard in self.of(partition)), default=-1)

    def new_stem(self, partition: int, *, for_upload: bool = False) -> str:
        """The partition's own number if it is free, or else one beyond the partitions'.

        A number given for an upload is never reused, as a late upload could overwrite its tar.
        """
        partitions = len(self._dataset.info.partition_rows)
        with self._numbering:
            number = partition
            # Two executions of an export's task give tars that fit each other's ledgers.
            while number in self._taken and not self._is_export:
                number = self._spare_number = max(self._spare_number + 1, partitions)
            self._taken.add(number)
            if for_upload:
                self._state.record_issued(number)
        return shard_stem(number, partitions)

    def salvage_all(self) -> list[Summary]:
        """Keep what the tasks of an earlier run had fetched when it ended."""
        kept = []
        for folder in self._work_folders():
            if not awaits_its_plan(folder, self._state.plan):
                with contextlib.suppress(BrokenShard):
                    kept.append(self.collect(folder, is_leftover=True))
        return list(filter(None, kept))

    def collect(self, folder: WorkFolder, *, is_leftover: bool = False) -> Summary | None:
        """Accept what `folder` holds, sealed or not, and remove it. None if that is nothing."""
        try:
            settings = stored_settings(self._dataset.info, Settings())
            summary = sealed_shard(folder, self._state.plan, settings, is_leftover=is_leftover)
            if summary and self._is_wanted(folder, summary):
                return self._accept(folder, summary)
        except BrokenShard as error:
            log.info("Discarded %s: %s", folder.path.name, error)
            shutil.rmtree(folder.path, ignore_errors=True)
            raise
        shutil.rmtree(folder.path, ignore_errors=True)
        return None

    def discard(self, shard: Summary) -> None:
        """Delete a shard that has no sample, and whose outcomes other shards have too."""
        self._by_partition[shard.partition].remove(shard)
        self._delete([shard.stem])

    def discard_all(self) -> None:
        """Delete every shard, as when the dataset has stored nothing and changes its kind."""
        self._delete(summary.stem for summary in self.summaries())
        self._by_partition.clear()
        self._taken = self._state.issued_numbers() | set(map(int, self._present_stems()))

    def _work_folders(self) -> list[WorkFolder]:
        """If a task ran twice, only its first folder counts, so the longest journal leads."""
        return sorted(self._state.work_folders(), key=lambda f: -file_size(f.journal))

    def _is_wanted(self, folder: WorkFolder, summary: Summary) -> bool:
        """False if the task ran twice, and its other execution's shard is committed already."""
        if not 0 <= summary.partition < len(self._dataset.info.partition_rows):
            return False
        shards = self.of(summary.partition)
        if summary.replaces:
            return summary.replaces[-1] in {shard.stem for shard in shards}
        if not (rivals := [shard for shard in shards if shard.generation >= summary.generation]):
            return True
        rows = pq.read_table(folder.ledger, columns=["row"], use_threads=False)["row"].to_numpy()
        theirs = (self._dataset.ledger(rival.stem, ["row"])["row"].to_numpy() for rival in rivals)
        return not any(np.isin(rows, other).any() for other in theirs)

    def _accept(self, folder: WorkFolder, summary: Summary) -> Summary:
        info = self._dataset.info
        if not folder.uploaded_mark.exists():
            # An upload that failed may yet land, so its number stays out of use.
            uploads = bool(self._dataset.uploaded_to)
            summary = numbered(summary, self.new_stem(summary.partition, for_upload=uploads))
        if summary.replaces:
            outdated = self._count_outdated(folder, summary.partition)
            summary = replace(self._with_history(summary), outdated=outdated)
        # Work folders are emptied before each revision, so the shard is of the present one.
        revision = info.revision_of(summary.partition)
        summary = replace(summary, dataset=info.identity, revision=revision)
        for path in (folder.tar, folder.ledger):
            if path.exists():
                sync(path)
        write_atomically(folder.final_summary, encode_summary(summary))
        return self._move_in(folder, summary)

    def _count_outdated(self, folder: WorkFolder, partition: int) -> int:
        """The samples that a rewrite has kept in their earlier form, for want of a replacement."""
        if not (path := partition_path(self._state.plan, partition)).exists():
            return 0
        ledger, planned = read_partition(folder.ledger), read_partition(path)
        stored = sample_lines(ledger)
        planned = planned.take(pc.index_in(stored["row"], planned["row"]))
        return int(names_another_item(stored, planned, self._dataset.info).sum())

    def _with_history(self, rewritten: Summary) -> Summary:
        """The report tells of the download, so a rewrite keeps its times and what hosts did."""
        old = read_summary(self._dataset.store, rewritten.replaces[-1], with_hosts=True)
        hosts = {
            host: old.hosts.get(host, record)
            | {name: record[name] for name in ("rows", "successes", "failures")}
            for host, record in rewritten.hosts.items()
        }
        return replace(
            rewritten,
            worker=old.worker,
            hosts=hosts,
            started_at=old.started_at,
            finished_at=old.finished_at,
        )

    def _finish_moving(self, folder: WorkFolder) -> Summary | None:
        """A run died while it moved this shard in. It counts only if every part is still sound."""
        try:
            stem = decode_summary(folder.final_summary.read_bytes()).stem
            if not (self._folder / summary_name(stem)).exists():
                moved = {tar_name(stem): folder.tar, ledger_name(stem): folder.ledger}
                for name, path in moved.items():  # they go back, to be checked together
                    with contextlib.suppress(FileNotFoundError):
                        (self._folder / name).rename(path)
            summary = sound_summary(folder, folder.final_summary, Depth.ITEMS)
        except (ValueError, BrokenShard):
            folder.final_summary.unlink()
            return None
        return self._move_in(folder, summary)

    def _move_in(self, folder: WorkFolder, summary: Summary) -> Summary:
        """Move an accepted shard's files into the dataset. It can be repeated after any crash."""
        dataset = self._folder
        folder.journal.unlink(missing_ok=True)
        folder.summary.unlink(missing_ok=True)
        if summary.tar and folder.tar.exists() and not folder.uploaded_mark.exists():
            folder.tar.rename(dataset / summary.tar)
        if folder.ledger.exists():
            folder.ledger.rename(dataset / ledger_name(summary.stem))
        sync(dataset)
        others = self.of(summary.partition)
        standing = self._dataset.standing(standing_shards([*others, summary]))
        summary = replace(summary, standing=standing)
        write_atomically(folder.final_summary, encode_summary(summary))
        folder.final_summary.rename(dataset / summary_name(summary.stem))
        sync(dataset)
        shutil.rmtree(folder.path, ignore_errors=True)
        self._by_partition[summary.partition] = standing_shards(
            [*others, replace(summary, hosts={})]
        )
        self._delete(summary.replaces[-1:])
        log.info(
            "Committed shard %s of partition %d: %d of %d rows stored",
            *(summary.stem, summary.partition, summary.successes, summary.count),
        )
        return summary

    def _delete(self, stems: Iterable[str]) -> None:
        for stem in stems:
            log.info("Deleting shard %s", stem)
            for name in shard_files(stem):
                with self._deleting:
                    (self._folder / name).unlink(missing_ok=True)

    def _present_stems(self) -> set[str]:
        return set(filter(None, map(stem_of, os.listdir(self._folder))))
