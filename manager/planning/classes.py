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
_PADDING = "\0\ufeff\u200b"  # invisible, but not white space
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com[0-9]|lpt[0-9]", re.IGNORECASE)


class Classes:
    """One sorted list of class names for the whole manifest."""

    def __init__(self, labels: Collection[str]) -> None:
        """`labels` are the distinct values of `label_texts`."""
        spelt = {
            label: unicodedata.normalize("NFC", label.strip(_PADDING).strip()) for label in labels
        }
        self.names = sorted(set(filter(None, spelt.values())))
        if all(map(_INTEGER.fullmatch, self.names)):
            self.names.sort(key=int)
        numbers = {name: number for number, name in enumerate(self.names)}
        self._labels = pa.array(list(spelt), pa.string())
        self._numbers = pa.array(list(map(numbers.get, spelt.values())), pa.int32())

    def numbers_of(self, labels: pa.Array) -> pa.Array:
        """Null where there is no label."""
        return self._numbers.take(pc.index_in(label_texts(labels), self._labels))


def label_texts(labels: pa.Array) -> pa.Array:
    if pa.types.is_floating(labels.type):  # pandas' form of integers with gaps
        labels = pc.if_else(pc.is_nan(labels), None, labels)
    return labels.cast(pa.string())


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
