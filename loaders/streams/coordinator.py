"""The streams of one run."""

import copy
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from flowdc.errors import FlowdcError, InputError
from flowdc.files import write_atomically
from flowdc.format.classes import class_name
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.shards.mixed import MixedDataset
from flowdc.loaders.shards.relabelling import joined_classes
from flowdc.loaders.streams.batches import Samples
from flowdc.loaders.streams.checkpoint import VERSION, check_version
from flowdc.loaders.streams.stream import DataStream

_TRAINING = re.compile(r"(pre[_-]?)?train.*|fit", re.IGNORECASE)
_EVALUATION: dict[str, Any] = {
    "uneven": True,
    "drop_last": False,
    "endless": False,
    "restart": True,
    "weights": None,
    "weight_by": None,
}


class DataCoordinator(Mapping[str, DataStream]):
    """One stream for each execution mode, and one checkpoint for them all.

    A mode is any name: training, validation, tournament, testing, inference. Give it a stream,
    or a dataset, which gets a stream with `options`. Such a stream gives every sample exactly
    once, in order, unless the mode's name begins with "train" or "pretrain", or is "fit".

    In every mode, `cls` counts in `classes`: the training data's list, then what the others add.
    """

    def __init__(self, modes: Mapping[str, DataStream | Samples], **options: Any) -> None:
        training_first = sorted(modes, key=lambda mode: not _TRAINING.fullmatch(mode))
        lists = filter(None, (_classes_of(modes[mode]) for mode in training_first))
        self.classes = joined_classes([next(lists, []), *lists])
        self._streams = {
            mode: _stream(mode, _numbered_by(self.classes, mode, source), options)
            for mode, source in modes.items()
        }
        trains = any(_TRAINING.fullmatch(m) or isinstance(s, DataStream) for m, s in modes.items())
        if not trains and (options.get("shuffle") is True or options.get("weights") is not None):
            warnings.warn(
                f"No mode of {', '.join(modes)} is for training, so none is shuffled or weighted. "
                'Call one "training", or give it a DataStream.',
                stacklevel=2,
            )

    def __getitem__(self, mode: str) -> DataStream:
        if mode not in self._streams:
            raise KeyError(f"There is no mode {mode!r}, only {', '.join(self)}.")
        return self._streams[mode]

    def __iter__(self) -> Iterator[str]:
        return iter(self._streams)

    def __len__(self) -> int:
        return len(self._streams)

    def state_dict(self) -> dict[str, Any]:
        streams = {mode: stream.state_dict() for mode, stream in self.items()}
        if any(map(_TRAINING.fullmatch, self)):
            # An evaluation that training cut short, such as a sanity check, is not to be resumed.
            for mode, stream in self.items():
                if stream._will_restart() and not _TRAINING.fullmatch(mode):
                    streams[mode]["position"] = 0
        return {"version": VERSION, "streams": streams}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore every stream, or none."""
        check_version(state_dict, "coordinator")
        states = state_dict.get("streams", {})
        if set(states) != set(self):
            raise InputError(
                f"The checkpoint has the modes {sorted(states)}, and this coordinator "
                f'{sorted(self)}. To restore one stream, give it state["streams"][MODE].'
            )
        before = self.state_dict()["streams"]
        for done, (mode, stream) in enumerate(self.items()):
            try:
                stream.load_state_dict(states[mode])
            except FlowdcError as error:
                for restored in list(self)[:done]:
                    self[restored].load_state_dict(before[restored])
                raise type(error)(f"Mode {mode!r}: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the checkpoint as JSON. A crash leaves the earlier file whole."""
        # json keeps the name of a plain tar that is not UTF-8, which msgspec refuses.
        write_atomically(Path(path), json.dumps(self.state_dict(), indent=2).encode() + b"\n")

    def load(self, path: str | os.PathLike[str]) -> None:
        try:
            state = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not a checkpoint that `save` wrote ({error}).") from None
        self.load_state_dict(state)


def _classes_of(source: DataStream | Samples) -> list[str]:
    dataset = source.dataset if isinstance(source, DataStream) else source
    return dataset.classes if isinstance(dataset, ShardDataset | MixedDataset) else []


def _numbered_by(
    classes: list[str], mode: str, source: DataStream | Samples
) -> DataStream | Samples:
    for number, (own, shared) in enumerate(zip(_classes_of(source), classes, strict=False)):
        if class_name(own) != class_name(shared):
            if isinstance(source, ShardDataset | MixedDataset):
                return source.with_classes(classes)
            raise InputError(
                f"Class {number} is {own!r} in the stream of mode {mode!r}, and {shared!r} in "
                "another mode. Give that mode a dataset instead, or make its stream from "
                "dataset.with_classes(training.classes)."
            )
    return source


def _stream(mode: str, source: DataStream | Samples, options: dict[str, Any]) -> DataStream:
    if isinstance(source, DataStream):
        return source
    if _TRAINING.fullmatch(mode):
        options = {"restart": False} | options
        return DataStream(source, **options)
    if isinstance(source, MixedDataset):
        source = copy.copy(source)
        source.weights = None
    # Data that needs the local shuffle to be read quickly needs it for evaluation too.
    options = options | _EVALUATION
    options["shuffle"] = "local" if options.get("shuffle") == "local" else False
    return DataStream(source, **options)
