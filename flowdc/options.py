"""The keywords of the Python API, derived from the settings.

Type checkers run no code, so setup.py writes these types out as options.pyi in a built package.
Without that file, as in a checkout, they accept any keyword.
"""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, get_args, get_origin

from flowdc.settings import Settings
from flowdc.settings.curating import AnnotateSettings, RecheckSettings, RecipeSettings
from flowdc.settings.export import ExportSettings
from flowdc.settings.limits import SteerableOptions
from flowdc.settings.option import Option

_MODELS = {
    "Options": Settings,
    "ControlKeywords": SteerableOptions,
    "ExportKeywords": ExportSettings,
    "AnnotateKeywords": AnnotateSettings,
    "RecipeKeywords": RecipeSettings,
    "RecheckKeywords": RecheckSettings,
}


def stub() -> str:
    """The text of options.pyi. Editors show each keyword's help."""
    lines = ["import collections.abc, os, typing"]
    for name, model in _MODELS.items():
        lines.append(f"\nclass {name}(typing.TypedDict, total=False):")
        for field in dataclasses.fields(model):
            lines.append(f"    {field.name}: {_accepted(field)}".replace("NoneType", "None"))
            lines.append(f"    {field.metadata['option'].help!r}")
    return "\n".join(lines) + "\n"


def _accepted(field: dataclasses.Field[Any]) -> Any:
    """What a caller may give, such as "2GB" for a number of bytes. `loading` converts it."""
    option: Option = field.metadata["option"]
    stored: Any = field.type
    text: Any = str | os.PathLike[str] if option.metavar in ("FILE", "DIR") else str
    if get_origin(stored) is dict:
        limit = get_args(stored)[1]
        by_host = Mapping[str, limit | str] | Sequence[str] | None  # type: ignore[valid-type]
        return by_host | limit if option.host_is_optional else by_host
    if option.is_by_column:
        return Mapping[str, Any] | Sequence[str] | None
    if list[str] in (stored, *get_args(stored)):
        words = Sequence[text] | text | None
        return words | bool if bool in get_args(stored) else words
    return stored | text | None if option.unit or text is not str else stored | None


def _keywords(name: str) -> Any:
    types = {field.name: _accepted(field) for field in dataclasses.fields(_MODELS[name])}
    return TypedDict(name, types, total=False)  # type: ignore[operator]


Options: Any = _keywords("Options")
ControlKeywords: Any = _keywords("ControlKeywords")
ExportKeywords: Any = _keywords("ExportKeywords")
AnnotateKeywords: Any = _keywords("AnnotateKeywords")
RecipeKeywords: Any = _keywords("RecipeKeywords")
RecheckKeywords: Any = _keywords("RecheckKeywords")
