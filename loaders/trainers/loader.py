"""The base of both loaders. It notices which trainer is calling it."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import get_worker_info

from flowdc.errors import InputError
from flowdc.loaders.trainers import accelerate, lightning
from flowdc.loaders.trainers.callers import (
    ACCELERATE,
    TRANSFORMERS,
    Loop,
    caller,
    is_called_directly_by,
)
from flowdc.loaders.trainers.place import Place, PlaceKeeper


class Loader(PlaceKeeper[Place]):
    def __bool__(self) -> bool:
        return True  # Python would ask __len__, which may raise

    def __len__(self) -> int:
        """The batches that this rank has in a whole epoch."""
        # Hugging Face's Trainer asks this as it is made, and nothing else before it trains.
        trainer = caller(TRANSFORMERS) if is_called_directly_by(TRANSFORMERS) else None
        if getattr(trainer, "train_dataset", None) is self:
            self.attach(trainer)
        if (length := self._length()) is None:
            raise TypeError(f"This {type(self).__name__} is endless, or its length is not known.")
        return length

    def __iter__(self) -> Iterator[Any]:
        """The rest of the current epoch, or all of the next if this one has ended."""
        lightning.restore()
        return self._run_for_caller()

    def _run_for_caller(self) -> Iterator[Any]:
        name = type(self).__name__
        if get_worker_info() and not self._made_in_worker:
            raise InputError(
                f"A {name} cannot keep its position inside a DataLoader's workers. "
                f"Iterate over it directly, and give num_workers to the {name}."
            )
        if is_called_directly_by(TRANSFORMERS):
            raise InputError(
                f"Hugging Face's Trainer would batch and divide this {name}'s batches again, and "
                "not save its place. Call loader.attach(trainer) first, and do not override the "
                "Trainer's methods that make its DataLoaders."
            )
        yield from self._run(lightning.begin_loop(self) or accelerate.begin_loop(self) or Loop())

    def attach(self, trainer: Any) -> None:
        """Make a Hugging Face Trainer take the batches of FLOW-DC's loaders as they are, and save
        their place. That happens by itself if its `train_dataset` is such a loader."""
        from flowdc.loaders.trainers import hugging_face  # imports transformers

        hugging_face.attach(trainer)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. In the middle of that very epoch, the place is kept."""
        if caller(ACCELERATE) is None:
            super().set_epoch(epoch)
        # accelerate's loaders count from 0 in every run, which would undo a resume.
        elif not is_called_directly_by(TRANSFORMERS):
            accelerate.begin_loop(self)
