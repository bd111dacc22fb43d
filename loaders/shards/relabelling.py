"""One list of classes for several datasets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowdc.errors import InputError
from flowdc.format.classes import class_name, class_numbers, number_among
from flowdc.format.ledger import NO_CLASS
from flowdc.loaders.shards.catalog import Sample
from flowdc.text import some_of


def joined_classes(lists: Iterable[Sequence[str]]) -> list[str]:
    """The first list, and then the classes that the others add."""
    first, *others = lists
    known = set(map(class_name, first))
    added = {class_name(name): name for classes in others for name in classes}
    return [*first, *(name for plain, name in added.items() if plain not in known)]


@dataclass(frozen=True)
class Relabelling:
    classes: list[str]
    numbers: list[int]  # the new number for each stored one, and last for NO_CLASS

    @classmethod
    def between(cls, stored: Sequence[str], wanted: Sequence[str], location: str) -> "Relabelling":
        if isinstance(wanted, str):
            raise InputError(f"The classes are {wanted!r}. Give a list, such as dataset.classes.")
        classes = list(map(str, wanted))
        places = class_numbers(classes)
        found = {name: number_among(places, name) for name in stored}
        if lacking := [name for name, number in found.items() if number is None]:
            raise InputError(
                f"{location} has classes that the list lacks: {some_of(lacking)}. Add them."
            )
        return cls(classes, [*(n for n in found.values() if n is not None), NO_CLASS])

    def column(self, stored: pa.ChunkedArray) -> pa.ChunkedArray:
        return pa.chunked_array([np.array(self.numbers, np.int32)[stored.to_numpy()]])

    def apply(self, sample: Sample, *, decodes_labels: bool) -> None:
        if (own := int(sample.get("cls", NO_CLASS))) >= len(self.numbers) - 1:
            raise InputError(
                f"Sample {sample['__key__']} has the label {own} but no class names, so it cannot "
                "share the others' list. Mix plain tars with labels only with each other."
            )
        number = self.numbers[own]
        sample["cls"] = number if decodes_labels else b"%d" % number
        for fields in (sample, sample.get("json")):
            if isinstance(fields, dict) and "class_id" in fields:
                fields["class_id"] = number
