"""What a running task and the manager tell each other, as lines of JSON."""

from dataclasses import dataclass
from typing import Any, get_args

import orjson

from flowdc.parc import Memory, Reading
from flowdc.worker.order import Turn

LONGEST_LINE = 1 << 24


@dataclass(frozen=True)
class Hello:
    task: str
    token: str
    address: str  # stands for the address that hosts see


@dataclass(frozen=True)
class Progress:
    reasons: dict[str, int]  # the rows that have ended so far
    item_bytes: int
    cpu: float  # the share of a core that this task uses
    busy: bool  # its process can do no more
    readings: dict[str, Reading]  # for the hosts whose turn it holds


@dataclass(frozen=True)
class Want:
    host: str


@dataclass(frozen=True)
class Release:
    host: str
    memory: Memory | None
    notes: dict[str, Any]


@dataclass(frozen=True)
class Parked:
    host: str
    reason: str


@dataclass(frozen=True)
class Sealed:
    """The shard is whole. A task that uploads its tar now waits for `Numbered`."""

    travelling: int  # the bytes that the manager's disk is about to receive
    wants_number: bool


@dataclass(frozen=True)
class Welcome:
    pass


@dataclass(frozen=True)
class GiveBack:
    host: str


@dataclass(frozen=True)
class Numbered:
    """No two executions get the same number, so a duplicate cannot replace the winner's tar."""

    stem: str


@dataclass(frozen=True)
class Stop:
    pass


FromTask = Hello | Progress | Want | Release | Parked | Sealed
FromManager = Welcome | Turn | GiveBack | Numbered | Stop
Message = FromTask | FromManager

_TYPES: dict[str, type[Message]] = {kind.__name__: kind for kind in get_args(Message)}


def encode(message: Message) -> bytes:
    return orjson.dumps([type(message).__name__, message], option=orjson.OPT_APPEND_NEWLINE)


def decode(line: bytes) -> Message:
    """Raises ValueError unless `line` is a message."""
    try:
        name, fields = orjson.loads(line)
        return _TYPES[name](**fields)
    except (KeyError, TypeError) as error:
        raise ValueError(f"not a message: {error}") from None
