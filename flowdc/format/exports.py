"""Where a dataset's samples have been copied to, so that a takedown can follow them.

Each export has a note in the dataset's private OUT/.flowdc/exports, which moves with the dataset.
The user's state folder has the notes of a dataset that is on S3 or read-only. It has a copy where
the exports may outlive the folder: of a dataset that is uploaded, or is itself an export.
"""

import contextlib
import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from flowdc.errors import DatasetError
from flowdc.files import state_folder, write_atomically
from flowdc.format.dataset import Dataset
from flowdc.format.digests import json_digest
from flowdc.format.names import REMOVED_FILE, STATE_FOLDER
from flowdc.format.records import decode_record, encode_indented
from flowdc.storage import is_s3


@dataclass(frozen=True)
class ExportNote:
    source: str  # where the dataset was at the time
    location: str
    created_at: str = ""  # tells the export from a later one in the same place
    is_federated: bool = False
    is_recipe: bool = False
    # The identity of each split that is a dataset, and so may have exports too, by its location.
    datasets: dict[str, str] = field(default_factory=dict)
    followed: str = ""  # the `takedown_state` that it has followed, or was last named for

    @property
    def file_name(self) -> str:
        return f"{json_digest([self.location, self.created_at])[:16]}.json"


class ExportNotes:
    """Those of the dataset that is, or was, at `location`. `home` is its destination, if any."""

    def __init__(
        self, location: str, identity: str, home: str | None = None, *, has_copies: bool = True
    ) -> None:
        self.location, self.identity, self.home = location, identity, home or location
        self._has_copies = has_copies
        own = [] if is_s3(location) else [Path(location, STATE_FOLDER, "exports", identity)]
        self._folders = [*own, state_folder() / "exports" / json_digest([self.home, identity])[:16]]
        # Only the folder in which this release began a dataset is sure to know all its exports.
        self.mark_of_origin = self._folders[0] / ".begun-here"

    @classmethod
    def of(cls, dataset: Dataset) -> "ExportNotes":
        info, upload = dataset.info, dataset.info.settings.get("upload")
        location, has_copies = settled(dataset.store.location), info.is_export or bool(upload)
        home = upload.rstrip("/") if upload and not info.is_export else None
        return cls(location, info.identity, home, has_copies=has_copies)

    def add(self, note: ExportNote) -> bool:
        """Returns False if the note could be kept nowhere."""
        is_kept = False
        for folder in self._folders:
            if self._has_copies or not is_kept:
                with contextlib.suppress(OSError):
                    folder.mkdir(parents=True, exist_ok=True)
                    write_atomically(folder / note.file_name, encode_indented(note))
                    is_kept = True
        return is_kept

    def forget(self, note: ExportNote) -> None:
        for folder in self._folders:
            with contextlib.suppress(OSError):
                (folder / note.file_name).unlink()

    def files(self) -> list[Path]:
        return [path for folder in self._folders for path in folder.glob("[!.]*.json")]

    def read(self) -> list[ExportNote]:
        """Oldest first."""
        notes = {}
        for path in self.files():
            try:
                notes[path.name] = decode_record(path.read_bytes(), ExportNote)
            except ValueError as error:
                raise DatasetError(
                    f"{path} is damaged ({error}). It named an export of {self.location}. Delete "
                    "the file, and run `flowdc remove` on that export too."
                ) from None
        return sorted(notes.values(), key=lambda note: (note.created_at, note.location))


def takedown_state(dataset: Dataset) -> str:
    """Changes with the dataset's rules, and with what they have taken down. Empty without any."""
    has_any = dataset.info.takedowns
    return hashlib.sha256(dataset.store.read(REMOVED_FILE)).hexdigest() if has_any else ""


def settled(location: str | os.PathLike[str]) -> str:
    """One spelling for a place, whatever the working folder and the links on the way."""
    if is_s3(location):
        return str(location).rstrip("/")
    return os.path.realpath(os.path.expanduser(location))
