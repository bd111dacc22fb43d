"""Which shards are done, and which are published."""

from collections.abc import Iterable
from pathlib import Path

from flowdc.format.names import (
    stem_of,
    summary_name,
)
from flowdc.manager.output import StateFolder
from flowdc.text import printable


def marks_folder(folder: Path) -> Path:
    """It has an empty file, named by the stem, for each shard that is whole at the destination."""
    marks = StateFolder.of(folder).published
    marks.mkdir(parents=True, exist_ok=True)
    return marks


def done_stems(names: Iterable[str]) -> set[str]:
    """The stems that have a summary among these files."""
    return {stem for name in names if (stem := stem_of(name)) and name == summary_name(stem)}


def some_of(names: list[str]) -> str:
    shown = printable(", ".join(sorted(names)[:5]))
    return f"{shown} and {len(names) - 5:,} more" if len(names) > 5 else shown
