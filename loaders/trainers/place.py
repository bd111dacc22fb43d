"""What the shard stream and the token loader have in common: a place, kept right in any loop."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from torch.utils.data import IterableDataset, get_worker_info

from flowdc.errors import InputError
from flowdc.loaders.trainers.callers import Loop

Place = TypeVar("Place")


class PlaceKeeper(IterableDataset[Any], Generic[Place]):
    """One rank's batches. A subclass makes them, and says where it is as an immutable `Place`.

    A trainer may take batches that it does not train on: all those of an evaluation, and the one
    that it reads ahead. The loader then remembers the place before them. Checkpoints hold that
    place, and the next loop begins there.
    """

    batch_size: int
    _given_restart: bool | None = None  # the user's `restart`
    _is_for_evaluation = False  # by its settings, so that it restarts by default

    def __init__(self) -> None:
        self._loop = Loop()  # the latest
        self._return_to: Place | None = None
        self._is_new = True  # neither iterated nor given a place
        self._made_in_worker = get_worker_info() is not None

    @property
    @abstractmethod
    def world_size(self) -> int: ...

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`. In the middle of that very epoch, the place is kept."""
        if epoch != int(epoch) or epoch < 0:
            raise InputError(f"There is no epoch {epoch!r}. Give a whole number from 0.")
        self._settle()
        self._set_epoch(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was used, as a little data that JSON can hold."""
        return self._checkpoint(self._place() if self._return_to is None else self._return_to)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a checkpoint."""
        self._load(state_dict)
        self._return_to, self._is_new = None, False

    def _resume_between_loops(self, state_dict: Mapping[str, Any]) -> None:
        self._load_between_loops(state_dict)
        self._return_to, self._is_new = None, False

    def _run(self, loop: Loop) -> Iterator[Any]:
        self._settle()
        if loop.repeats and self._given_restart is not False:
            if self._restarts():  # a later loop of the user's begins at the start too
                self._to_start()
            self._return_to = self._place()
            self._to_start()
        self._loop = loop
        before = self._place() if loop.reads_ahead else None
        for number, batch in enumerate(self._batches()):
            if loop.reads_ahead:
                self._return_to, before = before, self._place()
            yield batch
            if loop.check and not number:
                loop.check()
            if loop.trains and self._loop.repeats:
                raise InputError(
                    "One loader cannot serve training and evaluation at once, as it has one place. "
                    "Make a second one for evaluation."
                )
        if loop.reads_ahead:
            self._return_to = None

    def _restarts(self) -> bool:
        """Whether each loop begins its epoch anew."""
        if self._given_restart is None:
            return self._is_for_evaluation and not self._loop.trains
        return self._given_restart

    def _settle(self) -> None:
        """Take back the batches that were not trained on. Whatever moves the place calls this."""
        if self._return_to is not None:
            self._load(self._checkpoint(self._return_to))
        self._return_to, self._is_new = None, False

    # What a subclass provides.

    @abstractmethod
    def _batches(self) -> Iterator[Any]: ...

    def _length(self) -> int | None:
        """The batches in every epoch, if that is known exactly."""
        return None

    @abstractmethod
    def _place(self) -> Place: ...

    @abstractmethod
    def _checkpoint(self, place: Place) -> dict[str, Any]: ...

    @abstractmethod
    def _load(self, state_dict: Mapping[str, Any]) -> None: ...

    def _load_between_loops(self, state_dict: Mapping[str, Any]) -> None:
        """Load a checkpoint that was saved after a trainer's epoch."""
        self._load(state_dict)

    @abstractmethod
    def _to_start(self) -> None:
        """Go to where an evaluation of all the data begins."""

    @abstractmethod
    def _set_epoch(self, epoch: int) -> None: ...

    def _model_inputs(self, batch: Any) -> Any:
        """A batch under the names that the models of transformers take."""
        return batch
