"""Who runs a loop over a loader, and what for.

A trainer tells an iterable neither that it is there nor whether it trains or evaluates. Only the
stack does.
"""

import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

ACCELERATE = ("accelerate.data_loader",)
TRANSFORMERS = ("transformers.trainer",)
_GO_BETWEENS = ("flowdc.loaders.", "torch.utils.data.", *ACCELERATE)


@dataclass(frozen=True)
class Loop:
    """What is known of one loop. Of a loop that the user wrote, nothing is."""

    trains: bool = False
    repeats: bool = False  # it evaluates, so the next loop is to get the same batches
    reads_ahead: bool = False  # it takes a batch before it has used the one before
    check: Callable[[], None] | None = None  # is called before the second batch


def callers(modules: tuple[str, ...]) -> Iterator[Any]:
    """The objects whose methods in these modules are on the stack, from the innermost."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").startswith(modules) and "self" in frame.f_locals:
            yield frame.f_locals["self"]


def caller(modules: tuple[str, ...]) -> Any:
    return next(callers(modules), None)


def is_called_directly_by(modules: tuple[str, ...]) -> bool:
    """With at most a DataLoader in between. A callback's own loop is not its trainer's."""
    frames = traceback.walk_stack(sys._getframe())
    names = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    nearest = next((name for name in names if not name.startswith(_GO_BETWEENS)), "")
    return bool(nearest.startswith(modules))
