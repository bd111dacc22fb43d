"""config.json: what the manager asks of one task, and how the task says that it ended."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import orjson

from flowdc.format.info import Columns
from flowdc.format.names import Kind
from flowdc.parc import Memory
from flowdc.settings import Settings

PROGRESS_FILE = "progress.jsonl"
# Set for a vine_worker that shares the manager's disk: its tasks write their shards there.
WORK_ROOT_VARIABLE = "FLOWDC_WORK_ROOT"
CRASHED = 1


class Ending(IntEnum):
    """A task's exit status. Any other status is a crash."""

    DONE = 0  # it sealed a shard, unless no row reached an outcome
    DISK_FULL = 70
    ITEM_EXCEEDS_DISK = 71  # not even one item fits into the disk that the task declared
    UNLINKED = 72  # it could not reach the manager, and sent no request
    EVICTED = 73  # its worker went away


@dataclass(frozen=True)
class LinkAddress:
    host: str
    port: int
    token: str = field(repr=False)
    certificate_sha256: str | None  # None where the link is not encrypted


@dataclass(frozen=True)
class Turn:
    """Leave to send to a host, with what the last task to do so learned."""

    host: str
    memory: Memory | None
    share: float
    notes: dict[str, Any]
    is_update: bool = False  # for a present holder, and void if it has released the host since


@dataclass(frozen=True, kw_only=True)
class Order:
    task: str
    partition: int
    generation: int
    positions: list[int] | None  # the partition's rows to fetch; None for all
    kind: Kind
    columns: Columns
    settings: Settings
    certificates: str | None  # the content of --ca-file
    parked: dict[str, str]  # hosts not to contact, with the reason
    canaries: dict[str, str]  # hosts that banned an earlier run, with a URL that worked
    disk: int | None  # the most bytes that the task may write
    link: LinkAddress | None
    turns: list[Turn]  # without a link, the task's turns are given here, once and for all

    def to_json(self) -> bytes:
        return orjson.dumps(self)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Order":
        nested: dict[str, Any] = {
            "columns": Columns(**fields["columns"]),
            "settings": Settings(**fields["settings"]),
            "link": fields["link"] and LinkAddress(**fields["link"]),
            "turns": [Turn(**turn) for turn in fields["turns"]],
        }
        return cls(**fields | nested)
