"""What a stream saves. It is plain JSON data, and the same on every rank."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pydantic

from flowdc.errors import InputError

VERSION = 1


@dataclass(frozen=True, kw_only=True)
class StreamState:
    version: int = VERSION
    seed: int
    shuffle: bool
    epoch: pydantic.NonNegativeInt
    position: pydantic.NonNegativeInt
    step_size: int
    samples: int
    fingerprint: str | None  # None, like `shards`, unless the dataset is a ShardDataset
    shards: list[str] | None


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
        if state.position <= state.samples:
            return state
        fault = "its position lies beyond its samples"
    raise InputError(f"The stream's checkpoint is damaged ({fault}). Use an earlier one.")
