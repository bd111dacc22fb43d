"""A loader inside a DataLoader that went through `accelerator.prepare`."""

from typing import Any

from flowdc.errors import InputError
from flowdc.loaders.trainers.callers import ACCELERATE, Loop, caller
from flowdc.loaders.trainers.place import PlaceKeeper


def begin_loop(loader: PlaceKeeper[Any]) -> Loop | None:
    if (prepared := caller(ACCELERATE)) is None:
        return None
    if loader.world_size > 1:
        raise InputError(
            f"A {type(loader).__name__} divides the data among ranks itself, and "
            "accelerator.prepare would divide it again and lose most of it. Leave it out of "
            "prepare, loop over it directly, and move each batch with "
            "accelerate.utils.send_to_device."
        )
    reads_ahead = type(prepared).__name__ in ("DataLoaderShard", "DataLoaderDispatcher")
    return Loop(reads_ahead=reads_ahead and prepared.dataset is loader and not prepared.batch_size)
