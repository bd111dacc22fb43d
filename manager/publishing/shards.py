"""What the checks and the publisher share."""

from pathlib import Path

from flowdc.manager.output import StateFolder
from flowdc.text import printable


def marks_folder(folder: Path) -> Path:
    """It has an empty file, named by the stem, for each shard that is whole at the destination."""
    marks = StateFolder.of(folder).published
    marks.mkdir(parents=True, exist_ok=True)
    return marks


def some_of(names: list[str]) -> str:
    shown = printable(", ".join(sorted(names)[:5]))
    return f"{shown} and {len(names) - 5:,} more" if len(names) > 5 else shown
