"""The loader that users hold: its epochs and checkpoints."""

import dataclasses
import numbers
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from flowdc.errors import InputError
from flowdc.loaders.tokens.config import ConfigSource, load_training_dataloader_config
from flowdc.loaders.tokens.early import with_early_defaults
from flowdc.loaders.tokens.packing import Batch
from flowdc.loaders.tokens.pipeline import Node, Pipeline
from flowdc.loaders.tokens.position import Position, check_basis, from_checkpoint, to_checkpoint
from flowdc.loaders.trainers.loader import Loader

_HELD_OUT_SPLITS = ("val", "test", "dev", "eval")


class TrainingDataLoader(Loader[Position]):
    """Batches of `(inputs, targets)`, each `[batch_size, seq_len]`, with targets one token ahead.

    Iteration, `next_batch` and checkpoints all share one position.

    With `restart`, each loop gives the same batches as the last. That is the default for
    a trainer's evaluation, and for splits that are named for validation or testing.
    """

    def __init__(
        self,
        config: ConfigSource,
        tokenizer: Any,
        batch_size: int,
        seq_len: int,
        num_workers: int = 0,
        *,
        restart: bool | None = None,
    ) -> None:
        super().__init__()
        self._config = load_training_dataloader_config(config)
        self.batch_size = _whole("batch_size", batch_size, minimum=1)
        seq_len = _whole("seq_len", seq_len, minimum=1)
        workers = _whole("num_workers", num_workers, minimum=0)
        self._pipeline = Pipeline(self._config, tokenizer, self.batch_size, seq_len, workers)
        self._given_restart, specs = restart, self._config.datasets
        self._is_for_evaluation = all(spec.split.startswith(_HELD_OUT_SPLITS) for spec in specs)
        self._to_start()

    @property
    def epoch(self) -> int:
        return self._position.epoch

    @property
    def world_size(self) -> int:
        return self._pipeline.node().world_size

    def next_batch(self) -> Batch:
        """The next batch, from the next epoch if this one has no more."""
        self._settle()
        if batch := self._advance():
            return batch
        self.reset()
        if batch := self._advance():
            return batch
        raise InputError(
            f"An epoch has too few tokens to fill one sequence of {self._pipeline.seq_len} for "
            "each rank. Check the datasets and their filters, lower seq_len, or set drop_last to "
            "false."
        )

    def reset(self) -> None:
        """Go to the start of the next epoch, which is shuffled anew."""
        self._settle()
        self._seek(self._pipeline.next_epoch(self._position))

    def close(self) -> None:
        """End the worker processes. A later batch starts them again, at the same position."""
        self._steps: Iterator[tuple[Batch | None, Position]] | None = None
        self._node: Node | None = None  # for which the steps were begun

    def _batches(self) -> Iterator[Batch]:
        restart = self._restarts()
        if restart and self._loop_start:
            self._seek(self._loop_start)
        elif self._position.ended:
            self._seek(self._pipeline.next_epoch(self._position))
        self._loop_start: Position | None = self._position if restart else None
        if self._node != self._pipeline.node():  # trainers start their ranks late
            self.close()
        while batch := self._advance():
            yield batch

    def _length(self) -> int | None:
        return self._pipeline.length()

    def _place(self) -> Position:
        return self._position

    def _checkpoint(self, place: Position) -> dict[str, Any]:
        return to_checkpoint(place, self._pipeline.basis())

    def _load(self, state_dict: Mapping[str, Any]) -> None:
        position, basis = from_checkpoint(state_dict)
        config = with_early_defaults(self._config) if position.early else self._config
        pipeline = self._pipeline
        if config != pipeline.config:
            pipeline = dataclasses.replace(pipeline, config=config)
        check_basis(basis, pipeline.basis())
        pipeline.check_caches(position)
        if position.early and pipeline is not self._pipeline:
            warnings.warn(
                "This run began under FLOW-DC 0.1 or 0.2, so the token loader keeps their defaults "
                "for the keys that its config leaves out. See Checkpoints in docs/token-loader.md.",
                stacklevel=3,
            )
        self._pipeline = pipeline
        self._seek(position)

    def _set_epoch(self, epoch: int) -> None:
        at = self._position
        if epoch == at.epoch + 1 and at.batches:
            self._seek(self._pipeline.next_epoch(at))
        elif epoch != at.epoch or at.ended:
            self._seek(self._pipeline.start_of(epoch, at))

    def _model_inputs(self, batch: Batch) -> dict[str, Any]:
        positions = {"position_ids": batch[-2]} if self._config.return_positions else {}
        return {"input_ids": batch[0], "shift_labels": batch[1], **positions}

    def _to_start(self) -> None:
        self._seek(self._pipeline.first_position())

    def _seek(self, position: Position) -> None:
        self._position, self._loop_start = position, None
        self.close()

    def _advance(self) -> Batch | None:
        if self._position.ended:
            return None
        # After an error or an interrupt, the next call starts afresh from the position.
        steps, self._steps = self._steps, None
        if steps is None:
            self._node = self._pipeline.node()
            steps = self._pipeline.steps(self._position)
        batch, self._position = next(steps)
        self._steps = None if self._position.ended else steps
        return batch


def _whole(name: str, value: Any, minimum: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} cannot be {value!r}. Give a whole number of at least {minimum}.")
    return int(value)
