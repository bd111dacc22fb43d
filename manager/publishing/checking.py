"""Before a run: may OUT's dataset go to the destination, and what is there already?"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flowdc.errors import DatasetError, InputError, StorageError
from flowdc.files import write_atomically
from flowdc.format.info import DatasetInfo, read_info
from flowdc.format.names import INFO_FILE, done_stems, ledger_name, summary_name
from flowdc.format.summary import read_summary
from flowdc.manager.output import StateFolder
from flowdc.manager.publishing.shards import marks_folder, some_of
from flowdc.settings import Settings
from flowdc.store import FolderStore
from flowdc.text import printable
from flowdc.worker.upload import Destination, RemoteFolder, open_destination
from flowdc.worker.upload.destination import is_listed

PROBE_FILE = ".flowdc-write-test"
_FETCHES_AT_ONCE = 8


def check_destination(folder: Path, settings: Settings) -> None:
    """Refuse a destination that cannot take OUT's dataset, and fetch the shards that OUT lacks."""
    destination = open_destination(settings)
    ours = _begun_dataset(folder)
    if ours and (before := ours.settings.get("upload")) != settings.upload:
        began = f"with --upload {printable(before)}" if before else "without --upload"
        raise InputError(f"{folder} was started {began}. Resume it that way, or use a new folder.")
    with tempfile.TemporaryDirectory(dir=marks_folder(folder).parent) as scratch:
        try:
            if isinstance(destination, RemoteFolder):
                _Comparison(folder, destination, Path(scratch)).reconcile(ours)
            else:
                _probe(destination, folder, Path(scratch))
        except StorageError as error:
            raise InputError(f"The destination cannot be used. {error}") from None


@contextlib.contextmanager
def joining_destination(folder: Path, settings: Settings) -> Iterator[None]:
    """`check_destination`, around the checks of whether this run continues the dataset in OUT.

    If they refuse one that came from the destination, OUT is left new, and free for another.
    """
    was_new = _begun_dataset(folder) is None
    check_destination(folder, settings)
    has_adopted = was_new and _begun_dataset(folder) is not None
    try:
        yield
    except InputError as error:
        if not has_adopted:
            raise
        for stem in done_stems(os.listdir(folder)):
            _forget(folder, stem)
        shutil.rmtree(marks_folder(folder))
        (folder / INFO_FILE).unlink()
        reason = str(error).replace(f"{folder} was", "It was").replace("give -o", "give --upload")
        raise InputError(f"{settings.upload} already holds a dataset. {reason}") from None


class _Comparison:
    """OUT and the destination, as they stand before a run."""

    def __init__(self, folder: Path, remote: RemoteFolder, scratch: Path) -> None:
        self.folder, self.remote, self.scratch = folder, remote, scratch
        self.marks = marks_folder(folder)
        self.listing = remote.listing()
        self.here, self.there = done_stems(os.listdir(folder)), done_stems(self.listing)

    def reconcile(self, ours: DatasetInfo | None) -> None:
        marked, on_both_sides = set(os.listdir(self.marks)), self.here & self.there
        whole = set(filter(self._looks_whole_there, self.there))
        if INFO_FILE in self.listing:
            self._check_same_dataset(ours)
            self._check_same_history(on_both_sides - (whole & marked))
        else:
            self._check_unused()
            self.remote.create()
        _probe(self.remote, self.folder, self.scratch)
        if INFO_FILE in self.listing and not ours:
            for stale in StateFolder.of(self.folder).plan.glob("*"):
                stale.unlink()
            write_atomically(self.folder / INFO_FILE, (self.scratch / INFO_FILE).read_bytes())
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            list(pool.map(self._adopt, self.there - self.here))
        for stem in whole - marked:
            (self.marks / stem).touch()
        for stem in marked - whole:
            (self.marks / stem).unlink()
        for stem in self.here - self.there:
            self._forget_if_lost(stem)

    def _check_unused(self) -> None:
        names = [name for name in self.listing if not name.startswith((PROBE_FILE, INFO_FILE))]
        if names:
            raise InputError(
                f"{self.remote.url} is not a FLOW-DC dataset, and already holds "
                f"{some_of(names)}. Give --upload an empty or new folder."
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

    def _check_same_history(self, doubtful: set[str]) -> None:
        """If each side has shards that the other lacks, rows might be stored twice."""
        have_both_grown = self.here - self.there and self.there - self.here
        if have_both_grown or any(map(self._is_another_shard, doubtful)):
            raise InputError(
                f"{self.remote.url} was continued from another output folder than {self.folder}. "
                "Resume from that folder, or from a new one."
            )

    def _is_another_shard(self, stem: str) -> bool:
        self._fetch(summary_name(stem))
        try:
            theirs = read_summary(FolderStore(self.scratch), stem)
        except DatasetError:  # damaged there, and about to be replaced
            return False
        return theirs != read_summary(FolderStore(self.folder), stem)

    def _looks_whole_there(self, stem: str) -> bool:
        paths = (self.folder / ledger_name(stem), self.folder / summary_name(stem))
        return all(
            is_listed(self.listing, path.name, path.stat().st_size)
            for path in paths
            if path.exists()
        )

    def _adopt(self, stem: str) -> None:
        for name in (ledger_name(stem), summary_name(stem)):
            if name in self.listing:  # a missing ledger is for `flowdc verify --repair`
                write_atomically(self.folder / name, self._fetch(name))
                (self.scratch / name).unlink()

    def _forget_if_lost(self, stem: str) -> None:
        """A shard whose tar is in neither place can never be published: fetch its rows again."""
        summary = read_summary(FolderStore(self.folder), stem)
        if not summary.tar or (self.folder / summary.tar).exists():
            return
        if not is_listed(self.listing, summary.tar, summary.tar_size):
            _forget(self.folder, stem)

    def _fetch(self, name: str) -> bytes:
        self.remote.get(name, self.scratch / name)
        return (self.scratch / name).read_bytes()


def _begun_dataset(folder: Path) -> DatasetInfo | None:
    """None if OUT is new, or holds only a plan that is tied to no destination."""
    if not (folder / INFO_FILE).exists():
        return None
    info = read_info(FolderStore(folder))
    has_rows = done_stems(os.listdir(folder)) or any(StateFolder.of(folder).work.glob("*"))
    return info if has_rows or info.settings.get("upload") else None


def _probe(destination: Destination, folder: Path, scratch: Path) -> None:
    probe = scratch / PROBE_FILE
    probe.write_text("FLOW-DC wrote this to see that it can. You may delete it.\n")
    (folder / PROBE_FILE).unlink(missing_ok=True)
    destination.put_once(probe, PROBE_FILE)
    if (folder / PROBE_FILE).exists():  # a tar would be deleted here once it is "there"
        (folder / PROBE_FILE).unlink()
        raise InputError(
            f"--upload {destination.url} is the output folder itself. Give another, or none."
        )
    if isinstance(destination, RemoteFolder):
        with contextlib.suppress(StorageError):  # an account that may not delete can still upload
            destination.remove(PROBE_FILE)


def _forget(folder: Path, stem: str) -> None:
    for name in (summary_name(stem), ledger_name(stem)):
        (folder / name).unlink(missing_ok=True)
