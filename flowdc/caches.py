"""Where this machine's caches hold parts of a dataset, so that a takedown can delete them.

A loader's cache may be in any folder, so the loader leaves a note in the default one.
"""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

from flowdc.files import cache_folder

_UNATTRIBUTED = "samples-v2"  # the cache of earlier releases, whose entries name no dataset


def note_copy(identity: str, path: Path) -> None:
    """`path` is a file or folder of our own making, with samples of the dataset `identity`."""
    link = _notes(identity) / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    with contextlib.suppress(OSError):  # it is there already, or the home folder is read-only
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)


def delete_copies(identity: str) -> None:
    """The notes stay, since a loader that is running will not leave them again."""
    links = filter(Path.is_symlink, _notes(identity).glob("*"))
    for path in [cache_folder() / _UNATTRIBUTED, *map(Path.readlink, links)]:
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            path.unlink()


def _notes(identity: str) -> Path:
    return cache_folder() / "copies" / identity
