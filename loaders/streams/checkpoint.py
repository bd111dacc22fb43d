"""What a stream saves. It is plain JSON data, and the same on every rank."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pydantic

from flowdc.errors import InputError
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.shards.mixed import MixedDataset, is_split_by_lots, stored_shards
from flowdc.loaders.streams.batches import Samples
from flowdc.loaders.streams.epochs import Epoch, Shuffle
from flowdc.loaders.streams.local_order import WindowShape, layout_digest
from flowdc.loaders.streams.weights import SampleWeights

VERSION = 1

_NEW_EPOCH = "To train on regardless, load only the model, and call set_epoch with the next epoch."
_EARLIER_SPLIT = "If an earlier release made its split, pass exact=True for the same one. "


@dataclass(frozen=True, kw_only=True)
class StreamState:
    version: int = VERSION
    seed: int
    shuffle: Shuffle
    epoch: pydantic.NonNegativeInt
    position: pydantic.NonNegativeInt
    step_size: int
    samples: int
    fingerprint: str | None  # None unless the dataset is one of ours
    shards: list[str] | None  # None unless it is a ShardDataset
    # None unless the stream is weighted, or shuffled locally. Release 0.1 stored none of them.
    weights: str | None = None
    window: WindowShape | None = None
    layout: str | None = None


def make_state(epoch: Epoch, position: int, step_size: int) -> dict[str, Any]:
    dataset, is_local = epoch.dataset, epoch.shuffle == "local"
    state = StreamState(
        seed=epoch.seed,
        shuffle=epoch.shuffle,
        epoch=epoch.number,
        position=position,
        step_size=step_size,
        samples=len(dataset),
        fingerprint=_fingerprint(dataset),
        shards=dataset.shard_names if isinstance(dataset, ShardDataset) else None,
        weights=epoch.weights.digest if epoch.weights else None,
        window=epoch.window if is_local else None,
        layout=layout_digest(stored_shards(dataset)) if is_local else None,
    )
    return dataclasses.asdict(state)


def check_same_data(state: StreamState, dataset: Samples, weights: SampleWeights | None) -> None:
    """Refuse a checkpoint whose order this data would not continue."""
    fingerprints = {state.fingerprint, _fingerprint(dataset)} - {None}
    shards = stored_shards(dataset)
    if len(fingerprints) > 1 or len(dataset) != state.samples:
        former = {name for shard in shards or () for name in shard.tar.former_names}
        earlier_split = _EARLIER_SPLIT * is_split_by_lots(dataset)
        if former and (state.shards is None or former.intersection(state.shards)):
            raise InputError(
                f"The checkpoint is of other samples ({state.samples:,} of them) than this "
                f"stream's {len(dataset):,}: samples were removed or updated since, so its order "
                f"cannot be continued. {earlier_split}{_NEW_EPOCH}"
            )
        raise InputError(
            f"The checkpoint is of other samples ({state.samples:,} of them) than this "
            f"stream's {len(dataset):,}. Use the same dataset, filter and split. "
            f"{earlier_split}If the dataset has only gained shards, pass follow=True. "
            f"If samples were removed, its order cannot be continued. {_NEW_EPOCH}"
        )
    if not 0 < state.position < state.samples:
        return  # between two epochs, the order is free to change
    if state.weights != (weights.digest if weights else None):
        raise InputError(
            "The checkpoint was saved in the middle of an epoch with other weights. "
            f"Give the stream the same weights. {_NEW_EPOCH}"
        )
    if state.layout not in (None, layout_digest(shards)):
        raise InputError(
            "The checkpoint is of a local shuffle of other tars: the dataset was updated or "
            f"downloaded again since. Use a copy of the same files. {_NEW_EPOCH}"
        )


def _fingerprint(dataset: Samples) -> str | None:
    return dataset.fingerprint() if isinstance(dataset, ShardDataset | MixedDataset) else None


def check_version(state: object, what: str) -> None:
    if not isinstance(state, Mapping) or not isinstance(version := state.get("version"), int):
        raise InputError(f"This is not a {what}'s checkpoint. Give what state_dict() returned.")
    if version > VERSION:
        raise InputError(
            f"The {what}'s checkpoint has version {version}, and this FLOW-DC reads up to "
            f"{VERSION}. Upgrade FLOW-DC."
        )


def parse_state(fields: Mapping[str, Any]) -> StreamState:
    check_version(fields, "stream")
    try:
        state = pydantic.TypeAdapter(StreamState).validate_python(dict(fields))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        fault = f"{first['loc'][0]}: {first['msg']}"
    else:
        window = state.window
        if state.position > state.samples:
            fault = "its position lies beyond its samples"
        elif state.shuffle == "local" and not (window and window.slots > 0 and window.blocks > 0):
            fault = "it lacks its window"
        else:
            return state
    raise InputError(f"The stream's checkpoint is damaged ({fault}). Use an earlier one.")
