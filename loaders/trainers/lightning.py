"""A loader under Lightning's Trainer.

Lightning saves a training loader's state in each checkpoint, but has three habits that would lose
or repeat batches:

- It reads one batch ahead of a loader that has no length.
- It restores no loader from a checkpoint at an epoch's end, although with `limit_train_batches`
  the loader is then in the middle of its own epoch.
- It restores none after `estimated_stepping_batches` has set the loaders up.
"""

from typing import Any

from flowdc.errors import InputError
from flowdc.loaders.trainers.callers import Loop, caller, callers
from flowdc.loaders.trainers.place import PlaceKeeper

_LOOPS = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")
_FETCHERS = tuple(f"{package}fetchers" for package in _LOOPS)


def restore() -> None:
    """Called as a loop is set up, since a checkpoint may be saved before its first batch."""
    if (fetcher := caller(_FETCHERS)) is not None:
        trainer = _trainer()
        if fetcher is trainer.fit_loop._data_fetcher:
            _restore_loaders(trainer, fetcher.combined_loader.flattened)


def begin_loop(loader: PlaceKeeper[Any]) -> Loop | None:
    if (fetcher := caller(_FETCHERS)) is None:
        return None
    given = fetcher.combined_loader.flattened
    if not any(loader is one or loader is getattr(one, "dataset", None) for one in given):
        return None  # the user's own iterable runs this loop
    trainer = _trainer()
    if fetcher is not trainer.fit_loop._data_fetcher or trainer.overfit_batches:
        return Loop(repeats=True)
    _restore_loaders(trainer, given)  # the loop may have been set up before the checkpoint was read
    if loader._is_new:
        _take_epoch(loader, trainer.fit_loop)
    if fetcher.length is None and hasattr(fetcher, "prefetch_batches"):
        return Loop(trains=True, reads_ahead=True, check=_refuse_late_checkpoint)
    return Loop(trains=True)


def _trainer() -> Any:
    return next(loop.trainer for loop in callers(_LOOPS) if hasattr(loop, "trainer"))


def _refuse_late_checkpoint() -> None:
    if caller(_FETCHERS) is not None and _trainer().fit_loop._combined_loader_states_to_load:
        raise InputError(
            "Lightning took a batch from the loader before it read the checkpoint, because "
            "estimated_stepping_batches was used in setup(). Use it in configure_optimizers()."
        )


def _restore_loaders(trainer: Any, given: list[Any]) -> None:
    """Load the states that Lightning has read from the checkpoint and left unused."""
    states = trainer.fit_loop._combined_loader_states_to_load
    if loops := trainer._checkpoint_connector._loaded_checkpoint.get("loops"):
        states = loops["fit_loop"]["state_dict"].get("combined_loader", [])
    stateful = [one for one in given if hasattr(one, "load_state_dict")]
    if len(stateful) == len(states):
        for one, state in zip(stateful, states, strict=True):
            if hasattr(one, "_resume_between_loops"):
                one._resume_between_loops(state)
    states.clear()


def _take_epoch(loader: PlaceKeeper[Any], fit_loop: Any) -> None:
    """For a loader that is made anew for each epoch, or whose place the checkpoint lacks."""
    epochs, batches = fit_loop.epoch_progress.current, fit_loop.epoch_loop.batch_progress
    is_within_epoch = epochs.started > epochs.processed and batches.current.ready > 0
    if is_within_epoch and not batches.is_last_batch:
        raise InputError(
            f"Lightning resumes within epoch {epochs.processed}, but its checkpoint lacks the "
            "loader's place, so batches would repeat. Give the loader to the trainer without a "
            "DataLoader, which hides its state. To go on from this checkpoint, first call "
            f"set_epoch({epochs.processed + 1}) on the loader."
        )
    loader.set_epoch(epochs.processed + is_within_epoch)
