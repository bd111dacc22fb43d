"""OUT/.flowdc, and what keeps a run out of OUT: a live run, or another dataset."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flowdc.errors import InputError
from flowdc.files import is_disk_full, sync
from flowdc.format.names import STATE_FOLDER
from flowdc.protocol.work_folder import WorkFolder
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


@dataclass(frozen=True)
class StateFolder:
    """OUT/.flowdc: what a run needs, and a dataset's readers do not."""

    path: Path

    @classmethod
    def of(cls, output: Path) -> "StateFolder":
        return cls(output / STATE_FOLDER)

    @property
    def plan(self) -> Path:
        return self.path / "plan"

    @property
    def work(self) -> Path:
        return self.path / "work"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def published(self) -> Path:
        return self.path / "published"

    @property
    def damaged(self) -> Path:
        return self.path / "damaged"

    @property
    def staged(self) -> Path:
        """The files of a revision, until they take their places."""
        return self.path / "staged"

    @property
    def scratch(self) -> Path:
        """What a run needs only while it lives."""
        return self.path / "scratch"

    def work_folders(self) -> list[WorkFolder]:
        """File managers leave files of their own among them, such as .DS_Store."""
        return [WorkFolder(path) for path in self.work.glob("*") if path.is_dir()]

    @property
    def numbers(self) -> Path:
        """The shard numbers that were given out for uploads."""
        return self.path / "numbers"

    def issued_numbers(self) -> set[int]:
        words = self.numbers.read_text().split() if self.numbers.exists() else []
        return {int(word) for word in words if word.isdigit()}

    def record_issued(self, number: int) -> None:
        with self.numbers.open("a") as log:
            log.write(f"\n{number}\n")  # apart from whatever a cut-off write left
        sync(self.numbers)

    @property
    def live(self) -> Path:
        return self.path / "live.json"

    @property
    def lock_file(self) -> Path:
        return self.path / "lock"

    def is_in_use(self) -> bool:
        return is_locked(self.lock_file)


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
