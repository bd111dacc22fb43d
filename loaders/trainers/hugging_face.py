"""A loader under Hugging Face's Trainer.

The Trainer takes a dataset's items for samples: it would batch our batches, divide them among the
ranks again, and resume by reading all that it has trained on. So it gets feeds in place of its own
DataLoaders, and a callback that keeps the loader's place in its checkpoints.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import find_batch_size, recursively_apply
from torch.utils.data import DataLoader, Dataset
from transformers import DataCollatorWithPadding, TrainingArguments, default_data_collator
from transformers.trainer_callback import ExportableState, TrainerCallback

from flowdc.errors import InputError
from flowdc.loaders.trainers.callers import Loop
from flowdc.loaders.trainers.place import PlaceKeeper

_IGNORED_LABEL = -100


def attach(trainer: Any) -> None:
    if not hasattr(trainer, "_get_dataloader"):
        raise InputError(
            f"This {type(trainer).__name__} is not a Trainer of transformers, or of one that is "
            "too old for FLOW-DC's loaders. Upgrade transformers."
        )
    make_own = functools.partial(type(trainer)._get_dataloader, trainer)

    def make(dataset: Any, *args: Any, is_training: bool = False, **options: Any) -> Any:
        if is_training:
            trainer.pop_callback(LoaderPlace)
        if not isinstance(dataset, PlaceKeeper):
            return make_own(dataset, *args, is_training=is_training, **options)
        return (_training_feed if is_training else _EvaluationFeed)(trainer, dataset)

    trainer._get_dataloader = make


def _training_feed(trainer: Any, loader: PlaceKeeper[Any]) -> DataLoader[Any]:
    """To resume, the Trainer skips numbers of this DataLoader's sampler, which reads nothing."""
    args, length = trainer.args, loader._length()
    _agree_on_batch_size(trainer, loader)
    if length is None and "epoch" in (args.save_strategy, args.eval_strategy):
        raise InputError(
            f"This {type(loader).__name__} has no length, so the Trainer cannot tell its epochs. "
            'Set save_strategy and eval_strategy to "steps".'
        )
    trainer.add_callback(LoaderPlace())
    return DataLoader(
        _NextBatch(trainer, loader),
        sampler=itertools.count() if length is None else range(length),
        collate_fn=itemgetter(0),
        generator=torch.Generator(),  # leaves the model's random numbers alone
    )


def _agree_on_batch_size(trainer: Any, loader: PlaceKeeper[Any]) -> None:
    """The loader's batch size holds, unless the user seems to expect the Trainer's."""
    args, name = trainer.args, type(loader).__name__
    asked = args.per_device_train_batch_size
    if asked == TrainingArguments.per_device_train_batch_size and loader.batch_size > 1:
        args.per_device_train_batch_size = trainer._train_batch_size = loader.batch_size
    elif asked not in (1, loader.batch_size):
        raise InputError(
            f"per_device_train_batch_size is {asked}, but the {name} makes the batches, and its "
            f"batch_size is {loader.batch_size}. Make the two equal."
        )
    for_each_rank = trainer._train_batch_size * args.gradient_accumulation_steps
    if loader.world_size > (copies := trainer.get_total_train_batch_size(args) // for_each_rank):
        raise InputError(
            f"The {name} divides its data among {loader.world_size} ranks, but the Trainer runs "
            f"{copies} copies of the model. Give the loader the data-parallel rank and world size."
        )


class _NextBatch(Dataset[Any]):
    """Any index gives the loader's next batch, so the Trainer's count of epochs and steps can
    lose none, even after a resume on other ranks."""

    def __init__(self, trainer: Any, loader: PlaceKeeper[Any]) -> None:
        self.loader, self._trainer = loader, trainer
        self.batches = self._epochs()

    def __getitem__(self, index: int) -> Any:
        return _inputs(self._trainer, self.loader, next(self.batches))

    def _epochs(self) -> Iterator[Any]:
        empty_loops = 0
        while empty_loops < 2:  # one may begin at an epoch's very end
            empty_loops += 1
            for batch in self.loader._run(Loop(trains=True)):
                empty_loops = 0
                yield batch
        raise InputError("The loader has too little data for one batch. Check its datasets.")


class LoaderPlace(TrainerCallback, ExportableState):  # type: ignore[misc]
    """Keeps the loader's state in trainer_state.json, under this class's name.

    It takes no arguments, because the Trainer may make it anew from a checkpoint.
    """

    _loader: PlaceKeeper[Any] | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        feed = parts["train_dataloader"]
        loader = self._loader = feed.dataset.loader
        self._global_batch = (
            loader.batch_size * loader.world_size * args.gradient_accumulation_steps
        )
        saved = state.stateful_callbacks.setdefault(type(self).__name__, {})
        if state.global_step and saved.get("loader") and not args.ignore_data_skip:
            if args.max_steps <= 0 and saved["global_batch"] != self._global_batch:
                raise InputError(
                    f"A step had {saved['global_batch']} samples, and now has "
                    f"{self._global_batch}. The Trainer counts epochs in steps, so it would end "
                    "early or late. Keep the product of batch_size, ranks and "
                    "gradient_accumulation_steps, or set max_steps."
                )
            try:
                loader.load_state_dict(saved["loader"])
            except InputError as error:
                remedy = "Under the Trainer, ignore_data_skip=True leaves the loader's place out."
                raise type(error)(f"{error} {remedy}") from None
        elif state.global_step and loader._is_new:
            _catch_up(feed.dataset, args, state.global_step)
        loader._settle()
        self._place = loader._place()

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        """A checkpoint within a step must not count the batches that the model has yet to learn."""
        self._place = parts["train_dataloader"].dataset.loader._place()

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        state.stateful_callbacks[type(self).__name__] = self.state()  # for trainer.save_state()

    def state(self) -> dict[str, Any]:
        if self._loader is None:
            return {}
        return {"loader": self._loader._checkpoint(self._place), "global_batch": self._global_batch}


def _catch_up(feed: _NextBatch, args: Any, steps: int) -> None:
    """Without a saved place, go where the Trainer's count of steps says, as it does itself."""
    if length := feed.loader._length():
        epoch, steps = divmod(steps, math.ceil(length / args.gradient_accumulation_steps))
        feed.loader.set_epoch(epoch)
    if not args.ignore_data_skip:
        for _ in range(steps * args.gradient_accumulation_steps):
            next(feed.batches)


class _EvaluationFeed(DataLoaderStateMixin):  # type: ignore[misc]
    """The Trainer gathers all ranks' results after each batch, and expects them equal in size.
    Ours may differ at the end, so this feed does the gathering, and each sample counts once."""

    def __init__(self, trainer: Any, loader: PlaceKeeper[Any]) -> None:
        self._trainer, self._loader = trainer, loader
        self.gradient_state = trainer.accelerator.gradient_state

    def __iter__(self) -> Iterator[Any]:
        steps = itertools.chain(self._steps(), [None])
        args = self._trainer.args
        averages = args.average_tokens_across_devices
        self.begin()
        try:
            for step, following in itertools.pairwise(steps):
                assert step
                inputs, sizes = step
                self.end_of_dataloader = following is None  # batch_eval_metrics waits for this
                self._trainer.gather_function = functools.partial(self._gather, sizes)
                # A loss that is scaled by all ranks' labels cannot be weighed by this rank's.
                args.average_tokens_across_devices = averages and len(set(sizes)) == 1
                yield inputs
        finally:
            args.average_tokens_across_devices = averages
            self.end()

    def _steps(self) -> Iterator[tuple[Any, list[int]]]:
        """This rank's batch and every rank's number of samples, until all ranks have ended."""
        accelerator, inputs = self._trainer.accelerator, None
        for batch in itertools.chain(self._loader._run(Loop(repeats=True)), itertools.repeat(None)):
            size = 0  # a rank that has ended runs its last batch again, for nothing
            if batch is not None:
                inputs = _inputs(self._trainer, self._loader, batch)
                size = find_batch_size(inputs)
            report = torch.tensor([[size, inputs is not None]], device=accelerator.device)
            sizes, have_inputs = accelerator.gather(report).T.tolist()
            if not all(have_inputs):
                raise InputError(
                    "The evaluation data has too few samples to give each rank a batch. "
                    "Use more data or fewer ranks."
                )
            if not any(sizes):
                return
            yield inputs, sizes

    def _gather(self, sizes: list[int], results: Any) -> Any:
        places = torch.arange(max(sizes))
        is_real = torch.cat([places < size for size in sizes])

        def gather(rows: torch.Tensor) -> Any:
            # Cycling pads a short batch. It also repeats the batch's loss once for each sample.
            rows = rows if rows.ndim else rows[None]
            return self._trainer.accelerator.gather(rows[places % len(rows)])[is_real]

        return recursively_apply(gather, results)


def _inputs(trainer: Any, loader: PlaceKeeper[Any], batch: Any) -> Any:
    """The model's arguments. A list is of samples, and anything else is packed already."""
    collator = trainer.data_collator
    if not isinstance(batch, list):
        inputs = loader._model_inputs(batch)
        if collator is default_data_collator or isinstance(collator, DataCollatorWithPadding):
            if inputs is not batch:
                return _language_model_inputs(trainer, inputs)
            collator = itemgetter(0)
        elif trainer.args.per_device_train_batch_size != 1:
            raise InputError(
                f"The {type(loader).__name__} packs its batches itself, so data_collator would "
                "have no samples to work on. Leave out data_collator, or a stream's packer."
            )
        batch = [batch]
    inputs = trainer._get_collator_with_removed_columns(collator)(batch)
    if not isinstance(inputs, Mapping):
        raise InputError(
            f"A batch is a {type(inputs).__name__}, and the Trainer needs a dict of the model's "
            'arguments. Let the transform return one, such as {"pixel_values": ..., "labels": ...}.'
        )
    return inputs


def _language_model_inputs(trainer: Any, tokens: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """Our targets are one token ahead, whereas a model shifts its `labels` itself."""
    inputs: dict[str, Any] = {name: tensor.long() for name, tensor in tokens.items()}
    targets = inputs["shift_labels"]
    inputs["labels"] = torch.nn.functional.pad(targets[:, :-1], (1, 0), value=_IGNORED_LABEL)
    if not trainer.model_accepts_loss_kwargs or trainer.label_smoother or trainer.compute_loss_func:
        del inputs["shift_labels"]  # each row's last target goes unused
    if "position_ids" in inputs:
        inputs["use_cache"] = False  # with a cache, attention would cross between documents
    return inputs
