"""A download's --where may name a person or a signature, so dataset.json has only its digest.

The text is in OUT/.flowdc/conditions. With --upload the user's state folder has a copy, for another
folder that takes the dataset over.
"""

import contextlib
import dataclasses
import os
from pathlib import Path

from flowdc.files import state_folder, write_atomically
from flowdc.format.info import DatasetInfo
from flowdc.format.marks import hidden_condition
from flowdc.format.names import STATE_FOLDER
from flowdc.settings import Settings


def with_hidden_conditions(info: DatasetInfo, folder: Path, settings: Settings) -> DatasetInfo:
    """Keeps this run's condition and those of `info`, which release 0.2 published as text."""
    record = info.manifests[-1]
    for where in filter(None, [settings.where, *(choice.where for choice in record.choices)]):
        if text := condition_text(where, folder):
            own, of_user = _paths(where, folder)
            _keep(text, own)
            if settings.upload:
                with contextlib.suppress(OSError):  # a cluster's home may be read-only
                    _keep(text, of_user)
    choices = [dataclasses.replace(c, where=hidden_condition(c.where)) for c in record.choices]
    record = dataclasses.replace(record, choices=choices)
    return dataclasses.replace(info, manifests=[*info.manifests[:-1], record])


def condition_text(where: str, folder: Path) -> str | None:
    """None if `where` is a digest whose text is neither in `folder` nor the user's."""
    if where != hidden_condition(where):
        return where
    kept = (path for path in _paths(where, folder) if os.access(path, os.R_OK))
    return next((os.fsdecode(path.read_bytes()) for path in kept), None)


def _paths(where: str, folder: Path) -> list[Path]:
    homes = (folder / STATE_FOLDER, state_folder())
    return [home / "conditions" / str(hidden_condition(where)) for home in homes]


def _keep(text: str, path: Path) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, os.fsencode(text))
