"""The shards that count: numbering them, and moving them from a work folder into the dataset."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import re
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.files import sync, write_atomically
from flowdc.format.dataset import Dataset, by_partition
from flowdc.format.ledger import OUTCOME_FIELDS
from flowdc.format.names import (
    STATE_FOLDER,
    done_stems,
    ledger_name,
    shard_stem,
    stem_of,
    summary_name,
    tar_name,
)
from flowdc.format.summary import Summary, decode_summary, encode_summary, numbered
from flowdc.manager.output import Output
from flowdc.worker.partition import read_partition
from flowdc.worker.shard.folder import WorkFolder
from flowdc.worker.shard.sealing import read_provenance, seal, trim_to_whole_rows

_ORPHAN_PATIENCE = 10.0
_OUR_MEMBER = re.compile(rb"(?:[^\0]*/)?[0-9]{12}\.\w+\0|\./\./@PaxHeader")


class BrokenShard(Exception):
    """What a task sent back disagrees with its own summary."""


class Shelf:
    """Blocking. `new_stem` may be called from any thread, the rest from one at a time."""

    def __init__(self, output: Output, with_images: bool) -> None:
        self._output, self._with_images = output, with_images
        self._numbering = threading.Lock()
        self.dataset = Dataset(output.folder)
        self.shards = by_partition(self.dataset.summaries())
        for folder in self._work_folders():
            if folder.final_summary.exists():
                self._move_in(folder, decode_summary(folder.final_summary.read_bytes()))
        for stem in stray_stems(output.folder):
            set_aside(output.folder, stem)
        present = filter(None, map(stem_of, os.listdir(output.folder)))
        self._taken = output.state.issued_numbers() | set(map(int, present))
        self._spare_numbers = itertools.count(len(output.plan.partitions))

    def summaries(self) -> list[Summary]:
        return [summary for shards in self.shards.values() for summary in shards]

    def next_generation(self, partition: int) -> int:
        return 1 + max((s.generation for s in self.shards.get(partition, ())), default=-1)

    def new_stem(self, partition: int, *, for_upload: bool = False) -> str:
        """The partition's own number if it is free. One given for an upload is never reused."""
        with self._numbering:
            candidates = itertools.chain([partition], self._spare_numbers)
            number = next(number for number in candidates if number not in self._taken)
            self._taken.add(number)
            if for_upload:
                self._output.state.record_issued(number)
        return shard_stem(number, len(self._output.plan.partitions))

    def salvage_all(self) -> None:
        """Keep what the tasks of an earlier run had fetched when it ended."""
        for folder in self._work_folders():
            with contextlib.suppress(BrokenShard):
                self.collect(folder)

    def collect(self, folder: WorkFolder) -> Summary | None:
        """Accept what `folder` holds, sealed or not, and remove it. None if that is nothing."""
        try:
            summary = self._sealed(folder) if _is_abandoned(folder) else None
            # A task that ran twice may have left a second shard of the same generation.
            if summary and summary.generation == self.next_generation(summary.partition):
                return self._accept(folder, summary)
        except BrokenShard:
            shutil.rmtree(folder.path, ignore_errors=True)
            raise
        shutil.rmtree(folder.path, ignore_errors=True)
        return None

    def _work_folders(self) -> list[WorkFolder]:
        """The fullest first, as only one execution of a task can count."""
        folders = map(WorkFolder, self._output.state.work.iterdir())
        return sorted(folders, key=lambda folder: -_size(folder.journal))

    def _sealed(self, folder: WorkFolder) -> Summary | None:
        if folder.summary.exists():
            return _checked(folder)
        if (provenance := read_provenance(folder)) is None:
            return None
        trim_to_whole_rows(folder)
        partition = read_partition(self._output.partition_path(provenance.partition))
        return seal(folder, partition, self._with_images, {})

    def _accept(self, folder: WorkFolder, summary: Summary) -> Summary:
        if not folder.uploaded_mark.exists():
            # An upload that failed may yet land, so its number stays out of use.
            uploads = bool(self._output.info.settings.get("upload"))
            summary = numbered(summary, self.new_stem(summary.partition, for_upload=uploads))
        for path in (folder.tar, folder.ledger):
            if path.exists():
                sync(path)
        write_atomically(folder.final_summary, encode_summary(summary))
        return self._move_in(folder, summary)

    def _move_in(self, folder: WorkFolder, summary: Summary) -> Summary:
        """Can be repeated after a crash at any point."""
        dataset = self._output.folder
        folder.journal.unlink(missing_ok=True)
        folder.summary.unlink(missing_ok=True)
        if summary.tar and folder.tar.exists() and not folder.uploaded_mark.exists():
            folder.tar.rename(dataset / summary.tar)
        if folder.ledger.exists():
            folder.ledger.rename(dataset / ledger_name(summary.stem))
        sync(dataset)
        shards = self.shards[summary.partition]
        summary = replace(summary, standing=self.dataset.standing([*shards, summary]))
        write_atomically(folder.final_summary, encode_summary(summary))
        folder.final_summary.rename(dataset / summary_name(summary.stem))
        sync(dataset)
        shutil.rmtree(folder.path, ignore_errors=True)
        shards.append(replace(summary, hosts={}))
        return summary


def stray_stems(folder: Path) -> list[str]:
    """Shards of ours that have no summary. They do not count, but `*.tar` would find them."""
    names = os.listdir(folder)
    stems = set(filter(None, map(stem_of, names))) - done_stems(names)
    return sorted(stem for stem in stems if _looks_ours(folder, stem))


def set_aside(folder: Path, stem: str) -> None:
    """Take a shard out of the dataset, without deleting it."""
    home = folder / STATE_FOLDER / "damaged" / f"{stem}-{time.time_ns()}"
    home.mkdir(parents=True)
    for name in (summary_name(stem), ledger_name(stem), tar_name(stem)):
        with contextlib.suppress(FileNotFoundError):
            (folder / name).rename(home / name)


def _looks_ours(folder: Path, stem: str) -> bool:
    try:
        return set(OUTCOME_FIELDS.names) <= set(pq.read_schema(folder / ledger_name(stem)).names)
    except (OSError, pa.ArrowInvalid):
        pass
    try:
        with (folder / tar_name(stem)).open("rb") as tar:
            return bool(_OUR_MEMBER.match(tar.read(100)))
    except OSError:
        return False


def _checked(folder: WorkFolder) -> Summary:
    try:
        summary = decode_summary(folder.summary.read_bytes())
        if hashlib.sha256(folder.ledger.read_bytes()).hexdigest() != summary.ledger_sha256:
            raise ValueError("the ledger is damaged")
    except (ValueError, FileNotFoundError) as error:
        raise BrokenShard(f"its output is incomplete: {error}") from None
    if not folder.uploaded_mark.exists() and (size := _size(folder.tar)) != summary.tar_size:
        raise BrokenShard(f"its tar has {size:,} of {summary.tar_size:,} bytes")
    return summary


def _is_abandoned(folder: WorkFolder) -> bool:
    """A task may outlive its manager by a moment, and holds its journal's lock until it ends."""
    deadline = time.monotonic() + _ORPHAN_PATIENCE
    while time.monotonic() < deadline:
        try:
            with folder.journal.open("r+b") as journal:
                fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
            continue
        except OSError:  # no journal, or a file system without locks
            pass
        return True
    return False


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
