"""Getting a sound, sealed shard out of a work folder, whatever became of its task."""

import logging
import time
from pathlib import Path

import pyarrow as pa

from flowdc.format.summary import Summary
from flowdc.manager.dataset.plan import partition_path
from flowdc.manager.dataset.soundness import Depth, Place, examine
from flowdc.protocol.work_folder import WorkFolder
from flowdc.settings import Settings
from flowdc.storage import FolderStore
from flowdc.storage.locks import is_locked
from flowdc.worker.shard.journal import read_provenance, trim_to_whole_rows
from flowdc.worker.shard.partition import read_partition
from flowdc.worker.shard.sealing import seal

_ORPHAN_PATIENCE = 10.0

log = logging.getLogger(__name__)


class BrokenShard(Exception):
    """What a task sent back disagrees with its own summary."""


def sealed_shard(
    folder: WorkFolder, plan: Path, settings: Settings, *, is_leftover: bool
) -> Summary | None:
    """The summary of the folder's shard, which is sealed first if its task died. None if empty.

    `is_leftover` says that an earlier run left the folder.
    """
    if not _is_abandoned(folder):
        return None
    if folder.summary.exists():
        # A task that sends its shard leaves out the journal. A tar that has crossed a network or
        # outlived a run is read in full; one that was just written to this disk is not.
        is_written_here = folder.journal.exists()
        depth = Depth.LEDGER if is_written_here and not is_leftover else Depth.ITEMS
        try:
            return sound_summary(folder, folder.summary, depth)
        except BrokenShard:
            if not is_written_here or folder.uploaded_mark.exists():
                raise
    return _salvaged(folder, plan, settings)


def sound_summary(folder: WorkFolder, summary_file: Path, depth: Depth) -> Summary:
    store = FolderStore(folder.path)
    is_uploaded = folder.uploaded_mark.exists()
    place = Place(store) if is_uploaded else Place(store, store.sizes(), has_tar=True)
    names = summary_file.name, folder.tar.name, folder.ledger.name
    found = examine("", [place], depth, names=names)
    if found.fault or not found.summary:
        raise BrokenShard(found.fault)
    return found.summary


def awaits_its_plan(folder: WorkFolder, plan: Path) -> bool:
    """Whether the journal cannot be sealed yet, as the partition file of its rows is lost."""
    provenance = None if folder.summary.exists() else read_provenance(folder)
    return provenance is not None and not partition_path(plan, provenance.partition).exists()


def file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _salvaged(folder: WorkFolder, plan: Path, settings: Settings) -> Summary | None:
    if (provenance := read_provenance(folder)) is None or provenance.is_copy:
        return None
    try:
        partition = read_partition(partition_path(plan, provenance.partition))
    except (OSError, pa.ArrowException):
        return None  # without its partition, the journal's rows are unknown
    log.info("Salvaging %s, which its task did not seal", folder.path.name)
    trim_to_whole_rows(folder, partition["row"].to_pylist())
    try:
        return seal(folder, partition, settings, {})
    except pa.ArrowInvalid as error:
        raise BrokenShard(f"its journal is damaged: {error}") from None


def _is_abandoned(folder: WorkFolder) -> bool:
    """A task may outlive its manager by a moment, and holds its journal's lock until it ends."""
    deadline = time.monotonic() + _ORPHAN_PATIENCE
    while is_locked(folder.journal):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
