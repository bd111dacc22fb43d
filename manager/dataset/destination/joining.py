"""Before a run: taking the destination, and making OUT agree with what is there."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from flowdc.errors import InputError, StorageError
from flowdc.format.names import (
    INFO_FILE,
    REMOVED_FILE,
    column_of,
    done_stems,
    ledger_name,
    summary_name,
)
from flowdc.manager.dataset.destination.lease import (
    OWN_FILE_PREFIX,
    DestinationLease,
    check_not_folder,
)
from flowdc.manager.dataset.destination.marks import PublishedShards
from flowdc.manager.dataset.destination.reconciling import Reconciler
from flowdc.manager.dataset.state import ResumeConflict, StateFolder, begun_dataset
from flowdc.settings.upload import UploadOptions
from flowdc.storage import Store, open_destination
from flowdc.text import printable

PROBE_FILE = f"{OWN_FILE_PREFIX}write-test"


@contextlib.contextmanager
def holding_destination(folder: Path, options: UploadOptions) -> Iterator[None]:
    """Check that the destination can be written, and keep other managers from it."""
    if not (options.upload or options.upload_command):
        yield
        return
    destination = open_destination(options)
    ours = begun_dataset(folder)
    if ours and (before := ours.settings.get("upload")) not in (None, options.upload):
        raise InputError(
            f"{folder} was started with --upload {printable(before)}. "
            "Resume it that way, or use a new folder."
        )
    StateFolder.of(folder).published.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        with _refusing():
            if destination.is_readable:
                held.enter_context(DestinationLease(folder, destination).held())
            else:
                _probe(destination, folder)
        yield


@contextlib.contextmanager
def joining_destination(folder: Path, options: UploadOptions) -> Iterator[list[str]]:
    """Take over what the destination has and OUT lacks. Yields notices for the user.

    The caller checks that its run continues the dataset in OUT. If it raises InputError for a
    dataset that has only just come from the destination, OUT is emptied again.
    """
    if not options.upload:
        yield []
        return
    destination, ours = open_destination(options), begun_dataset(folder)
    notices = []
    if destination.is_readable:
        with _refusing():
            notices = Reconciler(folder, destination).reconcile(ours)
    has_adopted = ours is None and begun_dataset(folder) is not None
    try:
        yield notices
    except InputError as error:
        if not has_adopted:
            raise
        _forget_dataset(folder, destination)
        if not isinstance(error, ResumeConflict):
            raise
        raise InputError(
            f"{options.upload} already holds a dataset. It was started with {error.difference}. "
            "Resume with the same manifest and settings, or give --upload another folder."
        ) from None


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise InputError(f"The destination cannot be used. {error}") from None


def _probe(destination: Store, folder: Path) -> None:
    probe = StateFolder.of(folder).path / PROBE_FILE
    probe.write_text("FLOW-DC wrote this to see that it can. You may delete it.\n")
    (folder / PROBE_FILE).unlink(missing_ok=True)
    destination.put_once(probe, PROBE_FILE)
    check_not_folder(destination, folder / PROBE_FILE)


def _forget_dataset(folder: Path, destination: Store) -> None:
    for stem in done_stems(os.listdir(folder)):
        PublishedShards(folder, destination).unmark(stem)
        for name in (summary_name(stem), ledger_name(stem)):
            (folder / name).unlink(missing_ok=True)
    for name in (*filter(column_of, os.listdir(folder)), REMOVED_FILE):
        (folder / name).unlink(missing_ok=True)
    (folder / INFO_FILE).unlink()
