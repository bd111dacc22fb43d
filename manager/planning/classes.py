"""From labels to class numbers and folder names."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.classes import class_name, class_numbers, number_among
from flowdc.format.column_types import MISSING_MARKS
from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import NO_CLASS
from flowdc.format.marks import hidden_name
from flowdc.format.names import UNLABELLED_FOLDER
from flowdc.text import printable, some_of

_MAX_FOLDER_BYTES = 64  # with the key and a suffix, it fits a plain tar header's 100 bytes
_TAG_LENGTH = 12
_NUMBER = re.compile(r"[+-]?[0-9]{1,100}(\.[0-9]{1,100})?")
_CLASS_NUMBER = re.compile(r"-1|0|[1-9][0-9]{0,8}")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com[0-9]|lpt[0-9]", re.IGNORECASE)


@dataclass(frozen=True)
class KnownClasses:
    """Those that have their numbers before a manifest is read."""

    names: Sequence[str] = ()
    is_pinned: bool = False  # no label may add another

    @classmethod
    def of(cls, info: DatasetInfo) -> "KnownClasses":
        return cls(info.classes, info.has_pinned_classes)


NO_KNOWN_CLASSES = KnownClasses()


class Classes:
    """One list of class names for the whole manifest: the known ones, then the others, sorted."""

    def __init__(self, labels: Collection[str], known: KnownClasses = NO_KNOWN_CLASSES) -> None:
        """`labels` are the distinct values of `label_texts`."""
        shown = {hidden_name(name): name for name in map(class_name, labels)}
        known = replace(known, names=[shown.get(name, name) for name in known.names])
        numbers = class_numbers(known.names)
        unknown = [label for label in labels if number_among(numbers, label) is None]
        # Labels of another sort altogether start afresh.
        kept = list(known.names) if known.is_pinned or len(unknown) < len(labels) else []
        new = set(filter(None, map(class_name, unknown)))
        unlabelled = {name for name in new if name.lower() in MISSING_MARKS}
        others = [*kept, *new - unlabelled]
        if not others or not all(map(_NUMBER.fullmatch, others)):
            unlabelled = set()  # among words, "NA" may be Namibia
        count = 0 if known.is_pinned else _count_if_numbered(kept, new - unlabelled)
        if count or known.is_pinned or kept[:1] == ["0"]:
            unlabelled |= new & {str(NO_CLASS)}
        added = sorted(new - unlabelled)
        if all(map(_NUMBER.fullmatch, added)):
            added.sort(key=Decimal)
        self.names = list(map(str, range(count))) if count else [*kept, *added]
        numbers = class_numbers(self.names)
        found = [number_among(numbers, label) for label in labels]
        self._labels = pa.array(list(labels), pa.string())
        self._numbers = pa.array(found, pa.int32())
        self.notices = [
            f'Rows with the label "{name}" have no class. If it is one, list it in --classes.'
            for name in sorted(unlabelled)
        ] + [
            f'The label "{name}" is a class. If it marks a missing label, empty those cells.'
            for name in sorted({"NA", "NaN"}.intersection(added))
        ]
        if known.is_pinned and set(range(len(kept))).difference(found) == {0}:
            self.notices.append(f'Only class 0, "{kept[0]}", has no rows. Is it the list\'s title?')

    def numbers_of(self, labels: pa.Array) -> pa.Array:
        """Null where there is no label."""
        return self._numbers.take(pc.index_in(label_texts(labels), self._labels))


def _count_if_numbered(kept: list[str], new: set[str]) -> int:
    """How many classes there are if each label is its own class's number, and else 0."""
    if kept != list(map(str, range(len(kept)))) or not all(map(_CLASS_NUMBER.fullmatch, new)):
        return 0
    numbers = {*range(len(kept)), *map(int, new)}
    count = max(numbers, default=NO_CLASS) + 1
    return count if 2 * len(numbers) >= count + (NO_CLASS in numbers) else 0


def numbers_in(classes: Sequence[str], labels: pa.Array) -> pa.Array:
    """Each label's place in `classes`, or NO_CLASS."""
    texts, numbers = label_texts(labels), class_numbers(classes)
    distinct = texts.drop_null().unique()
    found = pa.array([number_among(numbers, text) for text in distinct.to_pylist()], pa.int32())
    return found.take(pc.index_in(texts, distinct)).fill_null(NO_CLASS)


def outside_the_list(labels: Collection[str], pinned: Sequence[str], manifest: str) -> InputError:
    return InputError(
        f"{manifest} has labels that are not among the {len(pinned):,} pinned classes: "
        f"{some_of(labels)}. The list begins with {printable(', '.join(pinned[:3]))}. Correct the "
        "labels, give --classes a list that ends with them, or leave their rows out by --where."
    )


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
