"""Where a dataset's samples have been copied to, so that a takedown can follow them.

Each export has a note in the dataset's private OUT/.flowdc/exports, which moves with the dataset.
The user's state folder takes the notes of a dataset that is on S3 or read-only. It also has a copy
of those of a dataset that is itself an export, as its exports may outlive it.
"""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from flowdc.errors import DatasetError
from flowdc.files import write_atomically
from flowdc.format.digests import json_digest
from flowdc.format.info import DatasetInfo
from flowdc.format.names import STATE_FOLDER
from flowdc.format.records import decode_record, encode_indented
from flowdc.storage import is_s3


@dataclass(frozen=True)
class ExportNote:
    source: str  # where the dataset was at the time
    location: str
    created_at: str = ""  # tells the export from a later one in the same place
    is_federated: bool = False
    # The identity of each split that is a dataset, and so may have exports too, by its location.
    datasets: dict[str, str] = field(default_factory=dict)

    @property
    def file_name(self) -> str:
        return f"{json_digest([self.location, self.created_at])[:16]}.json"


def settled(location: str | os.PathLike[str]) -> str:
    """One spelling for a place, whatever the working folder and the links on the way."""
    if is_s3(location):
        return str(location).rstrip("/")
    return os.path.realpath(os.path.expanduser(location))


def note_export(source: DatasetInfo, note: ExportNote) -> bool:
    """Returns False if the note could be kept nowhere."""
    is_kept = False
    for folder in _folders(note.source, source.identity):
        if is_kept and not source.is_export:
            break
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / note.file_name, encode_indented(note))
            is_kept = True
    return is_kept


def forget_export(source: DatasetInfo, note: ExportNote) -> None:
    for folder in _folders(note.source, source.identity):
        with contextlib.suppress(OSError):
            (folder / note.file_name).unlink()


def noted_exports(location: str, identity: str) -> list[ExportNote]:
    """The exports of the dataset that is, or was, at `location`, oldest first."""
    notes = {}
    for path in _note_files(location, identity):
        try:
            notes[path.name] = decode_record(path.read_bytes(), ExportNote)
        except ValueError as error:
            raise DatasetError(
                f"{path} is damaged ({error}). It named an export of {location}. Delete the "
                "file, and run `flowdc remove` on that export too."
            ) from None
    return sorted(notes.values(), key=lambda note: note.created_at)


def _note_files(location: str, identity: str) -> list[Path]:
    folders = _folders(settled(location), identity)
    return [path for folder in folders for path in sorted(folder.glob("[!.]*.json"))]


def _folders(location: str, identity: str) -> list[Path]:
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    of_user = state / "flowdc" / "exports" / json_digest([location, identity])[:16]
    if is_s3(location):
        return [of_user]
    return [Path(location, STATE_FOLDER, "exports", identity), of_user]
