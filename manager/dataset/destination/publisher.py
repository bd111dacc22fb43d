"""Adding shards to the dataset at the destination, and taking away what does not count."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path

from flowdc.errors import StorageError
from flowdc.format.dataset import Dataset
from flowdc.format.names import (
    CARD_FILE,
    INFO_FILE,
    REMOVED_FILE,
    column_of,
    done_stems,
    ledger_name,
    shard_files,
    shard_stem,
    stem_of,
    summary_name,
    tar_name,
)
from flowdc.format.summary import Summary, replaced_stems
from flowdc.manager.dataset.card import may_replace
from flowdc.manager.dataset.destination.lease import DestinationLease
from flowdc.manager.dataset.destination.marks import PublishedShards
from flowdc.manager.dataset.soundness import Depth, Place, examine
from flowdc.manager.dataset.state import StateFolder
from flowdc.settings.upload import UploadOptions
from flowdc.storage import FolderStore, Store, open_destination
from flowdc.text import printable, some_of

_DRAFT_SUFFIX = re.compile(r"(\.[0-9a-f]+)?\.partial$")  # rclone's, and ours for scp

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, folder: Path, options: UploadOptions) -> None:
        self._folder, self._state = folder, StateFolder.of(folder)
        self._destination = open_destination(options)
        self._published = PublishedShards(folder, self._destination)
        self._info_there = b""
        self.lease = DestinationLease(folder, self._destination)

    def publish_info(self) -> None:
        """Does nothing while dataset.json stays as it was last published."""
        if (info := (self._folder / INFO_FILE).read_bytes()) != self._info_there:
            self.lease.confirm()
            # Columns go up as they are written, unless they are older than the --upload.
            is_first = not (self._info_there or self._published.stems())
            columns = filter(column_of, os.listdir(self._folder) if is_first else ())
            for name in (REMOVED_FILE, INFO_FILE, *columns):
                if (self._folder / name).exists():
                    self._destination.put(self._folder / name, name)
            self._info_there = info

    def publish_file(self, path: Path, name: str) -> None:
        self.lease.confirm()
        self._destination.put(path, name)

    def publish_card(self, names: Iterable[str]) -> None:
        self.lease.confirm()
        put_card(self._destination, self._folder, names)

    def unpublished(self) -> list[str]:
        """The stems accepted in OUT but not yet whole at the destination, in numeric order."""
        return sorted(done_stems(os.listdir(self._folder)) - self._published.stems(), key=int)

    def publish(self, stem: str) -> None:
        here = FolderStore(self._folder)
        found = examine(stem, [Place(here, here.sizes(tar_name(stem)))], Depth.LEDGER)
        if found.fault or not (summary := found.summary):
            raise StorageError(f"It is unsound: {found.fault}. Run `flowdc verify --repair`.")
        self.publish_info()
        self.lease.confirm()
        if summary.tar:
            self._publish_tar(summary.tar, summary)
        for name in (ledger_name(stem), summary_name(stem)):
            self._destination.put(self._folder / name, name)
        self._published.mark(stem)
        log.info("Published shard %s", stem)
        if summary.replaces and self._destination.is_readable:
            for replaced in self._published.stems().intersection(summary.replaces):
                self._published.delete(replaced)

    def finish(self) -> list[str]:
        """Remove from the destination what is not part of the dataset. Returns notices to show."""
        destination = self._destination
        self.publish_info()
        if self._state.work_folders():  # the next run may yet accept a tar from there
            return []
        if not destination.is_readable:
            return self._possible_strays()
        notices = []
        try:
            self.lease.confirm()
            listing = destination.sizes()
            for stem in self._replaced().intersection(map(stem_of, listing)):
                self._published.delete(stem)
            if strays := self._strays(listing):
                for name in strays:
                    destination.remove(name)
                notices.append(
                    f"Removed from {destination.location} what unfinished attempts left: "
                    f"{some_of(strays)}."
                )
            destination.abort_unfinished_uploads(stem_of)
        except StorageError as error:
            notices.append(f"Could not look for leftovers of unfinished attempts. {error}")
        return notices

    def _publish_tar(self, name: str, summary: Summary) -> None:
        tar, destination = self._folder / name, self._destination
        if tar.exists():
            destination.put(tar, name)
            # A tar from before --upload was added is the user's to keep or to delete.
            if summary.shard in self._state.issued_numbers():
                tar.unlink()
        elif destination.is_readable and not destination.holds(name, summary.tar_size):
            raise StorageError(
                f"Worker {printable(summary.worker)} uploaded {name}, but the manager does "
                f"not find it at {destination.location}. Give both the same storage settings, then "
                "resume to fetch its rows again."
            )

    def _replaced(self) -> set[str]:
        return replaced_stems(Dataset(self._folder).stored_summaries())

    def _possible_strays(self) -> list[str]:
        """A user's command can neither list nor delete, but we know which names were given out."""
        partitions = len(Dataset(self._folder).info.partition_rows)
        issued = {shard_stem(number, partitions) for number in self._state.issued_numbers()}
        replaced = self._replaced()
        names = [name for stem in sorted(replaced) for name in shard_files(stem)]
        names += map(tar_name, sorted(issued - done_stems(os.listdir(self._folder)) - replaced))
        if not names:
            return []
        return [
            f"{self._destination.location} may hold files that are not part of the dataset, from "
            "unfinished attempts or shards that were rewritten. "
            f"Delete them if they exist: {', '.join(names)}."
        ]

    def _strays(self, names: Iterable[str]) -> list[str]:
        counted = done_stems(names) | done_stems(os.listdir(self._folder)) | self._replaced()
        return [
            name
            for name in names
            if (stem := stem_of(_DRAFT_SUFFIX.sub("", name)))
            and (stem not in counted or _DRAFT_SUFFIX.search(name))
        ]


def put_card(destination: Store, folder: Path, names: Iterable[str]) -> None:
    """Copy these files of a dataset's card. A README there that is not ours stays."""
    for name in names:
        is_there = name == CARD_FILE and destination.is_readable and destination.sizes(name)
        if not is_there or may_replace(destination.read(name)):
            destination.put(folder / name, name)
