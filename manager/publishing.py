"""Keeping the dataset at `--upload` in step with OUT.

Workers put the tars. The manager adds each accepted shard's ledger and then its summary, so a
shard counts at the destination only once it is whole there. An empty file in
OUT/.flowdc/published marks that this has happened.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flowdc.errors import DatasetError, InputError, StorageError
from flowdc.files import write_atomically
from flowdc.format.info import DatasetInfo, read_info
from flowdc.format.names import (
    INFO_FILE,
    STATE_FOLDER,
    ledger_name,
    stem_of,
    summary_name,
    tar_name,
)
from flowdc.format.summary import read_summary
from flowdc.settings import Settings
from flowdc.settings.upload import UploadOptions
from flowdc.store import FolderStore
from flowdc.text import printable
from flowdc.worker.upload import Destination, RemoteFolder, open_destination
from flowdc.worker.upload.destination import Listing, is_listed

PROBE_FILE = ".flowdc-write-test"
_DRAFT_SUFFIX = re.compile(r"(\.[0-9a-f]+)?\.partial$")  # rclone's, and ours for scp
_FETCHES_AT_ONCE = 8


class Publisher:
    def __init__(self, folder: Path, settings: UploadOptions) -> None:
        self._folder = folder
        self._destination = open_destination(settings)
        self._marks = _marks_folder(folder)

    def publish_info(self) -> None:
        self._destination.put(self._folder / INFO_FILE, INFO_FILE)

    def unpublished(self) -> list[str]:
        """The stems accepted in OUT but not yet whole at the destination, in numeric order."""
        return sorted(_done(os.listdir(self._folder)) - set(os.listdir(self._marks)), key=int)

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
        if not isinstance(destination, RemoteFolder):
            return []
        notices = []
        try:
            if strays := self._strays(destination.listing()):
                for name in strays:
                    destination.remove(name)
                notices.append(
                    f"Removed from {destination.url} what unfinished attempts left: "
                    f"{_some_of(strays)}."
                )
            for name, upload_id in destination.unfinished_uploads():
                if stem_of(name):
                    destination.abort_upload(name, upload_id)
        except StorageError as error:
            notices.append(f"Could not look for leftovers of unfinished attempts. {error}")
        return notices

    def _strays(self, listing: Listing) -> list[str]:
        counted = _done(listing) | _done(os.listdir(self._folder))
        return [
            name
            for name in listing
            if (stem := stem_of(_DRAFT_SUFFIX.sub("", name)))
            and (stem not in counted or _DRAFT_SUFFIX.search(name))
        ]


def check_destination(folder: Path, settings: Settings) -> None:
    """Refuse a destination that cannot take OUT's dataset, and fetch the shards that OUT lacks."""
    destination = open_destination(settings)
    ours = read_info(FolderStore(folder)) if (folder / INFO_FILE).exists() else None
    if ours and (before := ours.settings.get("upload")) != settings.upload:
        began = f"with --upload {printable(before)}" if before else "without --upload"
        raise InputError(f"{folder} was started {began}. Resume it that way, or use a new folder.")
    with tempfile.TemporaryDirectory(dir=_marks_folder(folder).parent) as scratch:
        try:
            if isinstance(destination, RemoteFolder):
                _Comparison(folder, destination, Path(scratch)).reconcile(ours)
            else:
                _probe(destination, Path(scratch))
        except StorageError as error:
            raise InputError(f"The destination cannot be used. {error}") from None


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
    (_marks_folder(folder) / stem).unlink(missing_ok=True)
    for name in (summary_name(stem), ledger_name(stem), tar_name(stem)):
        if name in destination.listing(name):
            destination.remove(name)


class _Comparison:
    """OUT and the destination, as they stand before a run."""

    def __init__(self, folder: Path, remote: RemoteFolder, scratch: Path) -> None:
        self.folder, self.remote, self.scratch = folder, remote, scratch
        self.marks = _marks_folder(folder)
        self.listing = remote.listing()
        self.here, self.there = _done(os.listdir(folder)), _done(self.listing)

    def reconcile(self, ours: DatasetInfo | None) -> None:
        if INFO_FILE in self.listing:
            self._check_same_dataset(ours)
            self._check_same_history()
        else:
            self._check_unused()
            self.remote.create()
        _probe(self.remote, self.scratch)
        if INFO_FILE in self.listing and not ours:
            write_atomically(self.folder / INFO_FILE, (self.scratch / INFO_FILE).read_bytes())
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            list(pool.map(self._adopt, self.there - self.here))
        marked = set(os.listdir(self.marks))
        for stem in self.there - marked:
            (self.marks / stem).touch()
        for stem in marked - self.there:
            (self.marks / stem).unlink()
        for stem in self.here - self.there:
            self._forget_if_lost(stem)

    def _check_unused(self) -> None:
        names = [name for name in self.listing if not name.startswith((PROBE_FILE, INFO_FILE))]
        if names:
            raise InputError(
                f"{self.remote.url} is not a FLOW-DC dataset, and already holds "
                f"{_some_of(names)}. Give --upload an empty or new folder."
            )
        if os.listdir(self.marks):
            raise InputError(
                f"{self.remote.url} is empty, though {self.folder} has uploaded shards to it. "
                "Check that the storage's endpoint and account are the same as before, or start "
                "again with a new output folder."
            )

    def _check_same_dataset(self, ours: DatasetInfo | None) -> None:
        self._fetch(INFO_FILE)
        try:
            theirs = read_info(FolderStore(self.scratch))
        except DatasetError as error:
            raise DatasetError(str(error).replace(str(self.scratch), self.remote.url)) from None
        if ours and (ours.created_at, ours.plan_digest) != (theirs.created_at, theirs.plan_digest):
            raise InputError(
                f"{self.remote.url} holds another dataset than {self.folder} does. "
                "Use a new output folder: with this --upload to go on with that dataset, "
                "or with another to start afresh."
            )

    def _check_same_history(self) -> None:
        """If each side has shards that the other lacks, rows might be stored twice."""
        unconfirmed = (self.here & self.there) - set(os.listdir(self.marks))
        if (self.here - self.there and self.there - self.here) or any(
            self._fetch(name) != (self.folder / name).read_bytes()
            for name in map(summary_name, unconfirmed)
        ):
            raise InputError(
                f"{self.remote.url} was continued from another output folder than {self.folder}. "
                "Resume from that folder, or from a new one."
            )

    def _adopt(self, stem: str) -> None:
        for name in (ledger_name(stem), summary_name(stem)):
            write_atomically(self.folder / name, self._fetch(name))
            (self.scratch / name).unlink()

    def _forget_if_lost(self, stem: str) -> None:
        """A shard whose tar is in neither place can never be published: fetch its rows again."""
        summary = read_summary(FolderStore(self.folder), stem)
        if not summary.tar or (self.folder / summary.tar).exists():
            return
        if not is_listed(self.listing, summary.tar, summary.tar_size):
            (self.folder / summary_name(stem)).unlink()
            (self.folder / ledger_name(stem)).unlink(missing_ok=True)

    def _fetch(self, name: str) -> bytes:
        self.remote.get(name, self.scratch / name)
        return (self.scratch / name).read_bytes()


def _probe(destination: Destination, scratch: Path) -> None:
    probe = scratch / PROBE_FILE
    probe.write_text("FLOW-DC wrote this to see that it can. You may delete it.\n")
    destination.put_once(probe, PROBE_FILE)
    if isinstance(destination, RemoteFolder):
        with contextlib.suppress(StorageError):  # an account that may not delete can still upload
            destination.remove(PROBE_FILE)


def _marks_folder(folder: Path) -> Path:
    marks = folder / STATE_FOLDER / "published"
    marks.mkdir(parents=True, exist_ok=True)
    return marks


def _done(names: Iterable[str]) -> set[str]:
    """The stems that have a summary among these files."""
    return {stem for name in names if (stem := stem_of(name)) and name == summary_name(stem)}


def _some_of(names: list[str]) -> str:
    shown = printable(", ".join(sorted(names)[:5]))
    return f"{shown} and {len(names) - 5:,} more" if len(names) > 5 else shown
