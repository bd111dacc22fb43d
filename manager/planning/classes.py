"""From labels to class numbers and folder names."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.names import UNLABELLED_FOLDER

_MAX_FOLDER_BYTES = 64  # with the key and a suffix, it fits a plain tar header's 100 bytes
_TAG_LENGTH = 12
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com[0-9]|lpt[0-9]", re.IGNORECASE)


def class_names(labels: pa.Array) -> pa.Array:
    """The labels as text without surrounding spaces; null where there is none."""
    if pa.types.is_floating(labels.type):  # pandas' form of integers with gaps
        labels = pc.if_else(pc.is_nan(labels), None, labels)
    names = pc.utf8_trim_whitespace(labels.cast(pa.string()))
    return pc.if_else(pc.equal(names, ""), None, names)


def sort_classes(names: Collection[str]) -> list[str]:
    if all(map(_INTEGER.fullmatch, names)):
        return sorted(names, key=lambda name: (int(name), name))
    return sorted(names)


def folder_names(classes: list[str]) -> list[str]:
    """A folder for each class: safe in paths and shells, and distinct even if case is ignored."""
    folders = [_safe(name) for name in classes]
    uses = Counter(map(_folded, [*folders, UNLABELLED_FOLDER]))
    return [
        folder if _can_stand(folder) and uses[_folded(folder)] == 1 else _tagged(folder, name)
        for name, folder in zip(classes, folders, strict=True)
    ]


def _safe(name: str) -> str:
    """Dots go too: readers of tars take a member's first dot for the end of its key."""
    name = unicodedata.normalize("NFC", name)
    kept = (c if c == "-" or unicodedata.category(c)[0] in "LMN" else "_" for c in name)
    return re.sub(r"^-|_+", "_", "".join(kept))


def _folded(folder: str) -> str:
    return unicodedata.normalize("NFKC", folder.upper()).casefold()


def _can_stand(folder: str) -> bool:
    return len(folder.encode()) <= _MAX_FOLDER_BYTES and not _WINDOWS_DEVICE.fullmatch(folder)


def _tagged(folder: str, name: str) -> str:
    """No safe name has a plus sign, so a tagged one cannot equal another class's."""
    start = folder.encode()[: _MAX_FOLDER_BYTES - _TAG_LENGTH - 1].decode(errors="ignore")
    return f"{start}+{hashlib.sha256(name.encode()).hexdigest()[:_TAG_LENGTH]}"
