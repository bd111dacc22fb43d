"""OUT/.flowdc, and what keeps a run out of OUT: a live run, or another dataset."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from flowdc.errors import InputError
from flowdc.files import is_disk_full, sync
from flowdc.format.info import DatasetInfo, read_info
from flowdc.format.names import INFO_FILE, STATE_FOLDER, stem_of
from flowdc.protocol.work_folder import WorkFolder
from flowdc.storage import FolderStore
from flowdc.storage.locks import LockBusy, holding_lock, is_locked
from flowdc.text import printable

RECORD_FILE = "run.json"
RULES_FILE = "rules.json"

_LOCK_PATIENCE = 1.0  # `flowdc status` takes the lock for a moment


class ResumeConflict(InputError):
    """This run cannot continue the dataset in `folder`."""

    def __init__(self, folder: Path, difference: str, can_update: bool = False) -> None:
        super().__init__(folder, difference, can_update)
        self.can_update = can_update
        self.folder = folder
        self.difference = difference  # completes "It was started with ..."

    def __str__(self) -> str:
        update = "add --update to make the dataset match this one, " * self.can_update
        return (
            f"{self.folder} was started with {self.difference}. "
            f"Resume with the same manifest and settings, {update}or give -o another folder."
        )


class StateFolder:
    """OUT/.flowdc: what a run needs, and a dataset's readers do not."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan = path / "plan"
        self.work = path / "work"  # a folder for each task
        self.logs = path / "logs"
        self.published = path / "published"  # a mark for each shard that is uploaded
        self.damaged = path / "damaged"
        self.staged = path / "staged"  # the files of a change, until they take their places
        self.scratch = path / "scratch"  # what a run needs only while it lives
        self.numbers = path / "numbers"  # the shard numbers that were given out for uploads
        self.live = path / "live.json"
        self.lock_file = path / "lock"

    @classmethod
    def of(cls, output: Path) -> "StateFolder":
        return cls(output / STATE_FOLDER)

    def work_folders(self) -> list[WorkFolder]:
        """File managers leave files of their own among them, such as .DS_Store."""
        return [WorkFolder(path) for path in self.work.glob("*") if path.is_dir()]

    def issued_numbers(self) -> set[int]:
        words = self.numbers.read_text().split() if self.numbers.exists() else []
        return {int(word) for word in words if word.isdigit()}

    def record_issued(self, number: int) -> None:
        with self.numbers.open("a") as log:
            log.write(f"\n{number}\n")  # apart from whatever a cut-off write left
        sync(self.numbers)

    def is_in_use(self) -> bool:
        return is_locked(self.lock_file)


def begun_dataset(folder: Path) -> DatasetInfo | None:
    """None if `folder` is new, or holds only a plan, which another dataset may replace."""
    if not (folder / INFO_FILE).exists():
        return None
    info = read_info(FolderStore(folder))
    has_rows = any(map(stem_of, os.listdir(folder))) or StateFolder.of(folder).work_folders()
    return info if has_rows or info.takedowns or info.settings.get("upload") else None


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[StateFolder]:
    if re.search("[\ud800-\udfff]", str(folder)):  # Arrow and JSON take no other paths
        raise InputError(
            f"The path {printable(str(folder))} is not valid UTF-8. "
            "Rename the folder, or give -o another."
        )
    state = StateFolder.of(folder)
    with contextlib.ExitStack() as held:
        try:
            for part in (state.plan, state.work, state.logs):
                part.mkdir(parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):
                raise PermissionError(0, "Permission denied")
            held.enter_context(holding_lock(state.lock_file, _LOCK_PATIENCE))
        except LockBusy:
            raise InputError(
                f"Another run is using {folder}. Wait for it, stop it, or give -o another folder."
            ) from None
        except OSError as error:
            if is_disk_full(error):
                raise
            raise InputError(
                f"Cannot write to {folder}: {error.strerror}. "
                "Give -o a folder that you may write to."
            ) from None
        yield state
