"""Adding shards to the dataset at the destination, and taking away what does not count."""

import os
import re
from pathlib import Path

from flowdc.errors import DatasetError, InputError, StorageError
from flowdc.format.info import read_info
from flowdc.format.names import (
    INFO_FILE,
    done_stems,
    ledger_name,
    shard_stem,
    stem_of,
    summary_name,
    tar_name,
)
from flowdc.format.summary import read_summary
from flowdc.manager.output import StateFolder
from flowdc.manager.publishing.shards import marks_folder, some_of
from flowdc.settings.upload import UploadOptions
from flowdc.store import FolderStore
from flowdc.text import printable
from flowdc.worker.upload import RemoteFolder, open_destination
from flowdc.worker.upload.destination import Listing

_DRAFT_SUFFIX = re.compile(r"(\.[0-9a-f]+)?\.partial$")  # rclone's, and ours for scp


class Publisher:
    def __init__(self, folder: Path, settings: UploadOptions) -> None:
        self._folder, self._state = folder, StateFolder.of(folder)
        self._destination = open_destination(settings)
        self._marks = marks_folder(folder)

    def publish_info(self) -> None:
        self._destination.put(self._folder / INFO_FILE, INFO_FILE)

    def unpublished(self) -> list[str]:
        """The stems accepted in OUT but not yet whole at the destination, in numeric order."""
        return sorted(done_stems(os.listdir(self._folder)) - set(os.listdir(self._marks)), key=int)

    def publish(self, stem: str) -> None:
        summary = read_summary(FolderStore(self._folder), stem)
        tar, destination = self._folder / tar_name(stem), self._destination
        if tar.exists():
            destination.put(tar, tar.name)
            tar.unlink()
        elif (
            summary.tar
            and isinstance(destination, RemoteFolder)
            and not destination.holds(summary.tar, summary.tar_size)
        ):
            raise StorageError(
                f"Worker {printable(summary.worker)} uploaded {summary.tar}, but the manager does "
                f"not find it at {destination.url}. Give both the same storage settings, then "
                "resume to fetch its rows again."
            )
        for name in (ledger_name(stem), summary_name(stem)):
            destination.put(self._folder / name, name)
        (self._marks / stem).touch()

    def finish(self) -> list[str]:
        """Remove what dead attempts left at the destination. Returns notices to show."""
        destination = self._destination
        if any(self._state.work.glob("*")):  # the next run may yet accept a tar from there
            return []
        if not isinstance(destination, RemoteFolder):
            return self._possible_strays()
        notices = []
        try:
            if strays := self._strays(destination.listing()):
                for name in strays:
                    destination.remove(name)
                notices.append(
                    f"Removed from {destination.url} what unfinished attempts left: "
                    f"{some_of(strays)}."
                )
            destination.abort_unfinished_shards()
        except StorageError as error:
            notices.append(f"Could not look for leftovers of unfinished attempts. {error}")
        return notices

    def _possible_strays(self) -> list[str]:
        """A user's command can neither list nor delete, but we know which names were given out."""
        partitions = len(read_info(FolderStore(self._folder)).partition_rows)
        issued = {shard_stem(number, partitions) for number in self._state.issued_numbers()}
        if not (unused := issued - done_stems(os.listdir(self._folder))):
            return []
        tars = ", ".join(map(tar_name, sorted(unused)))
        return [
            f"Unfinished attempts may have left tars at {self._destination.url} that are not part "
            f"of the dataset. Delete them if they exist: {tars}."
        ]

    def _strays(self, listing: Listing) -> list[str]:
        counted = done_stems(listing) | done_stems(os.listdir(self._folder))
        return [
            name
            for name in listing
            if (stem := stem_of(_DRAFT_SUFFIX.sub("", name)))
            and (stem not in counted or _DRAFT_SUFFIX.search(name))
        ]


def retract(folder: Path, stem: str) -> None:
    """Take a shard out of the dataset at the destination."""
    url = read_info(FolderStore(folder)).settings["upload"]
    try:
        destination = open_destination(UploadOptions(upload=url))
    except InputError:
        raise DatasetError(
            f"{printable(url)} was written through --upload-command, which cannot delete. Remove "
            f"the files of shard {stem} there and in {folder}, then resume."
        ) from None
    assert isinstance(destination, RemoteFolder)
    (marks_folder(folder) / stem).unlink(missing_ok=True)
    for name in (summary_name(stem), ledger_name(stem), tar_name(stem)):
        if name in destination.listing(name):
            destination.remove(name)
