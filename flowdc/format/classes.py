"""When two labels name one class."""

import re
import unicodedata
from collections.abc import Sequence

_PADDING = "\0\ufeff\u200b"  # invisible, but not white space
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0+")


def class_name(label: str) -> str:
    """Spaces around it, the form of its accents and pandas' `7.0` for `7` make no difference."""
    name = unicodedata.normalize("NFC", label.strip(_PADDING).strip())
    return whole[1] if (whole := _WHOLE_FLOAT.fullmatch(name)) else name


def class_numbers(classes: Sequence[str]) -> dict[str, int]:
    """Each class's number by its `class_name`, and as spelt: an older list may have `7.0`."""
    numbers = {name: number for number, name in enumerate(classes)}
    return {class_name(name): number for name, number in numbers.items()} | numbers


def number_among(numbers: dict[str, int], label: str) -> int | None:
    """The number of a label's class, if any. `numbers` comes from `class_numbers`."""
    return numbers.get(label, numbers.get(class_name(label)))
