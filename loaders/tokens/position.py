"""Places in an epoch, and checkpoints of them.

The fields' names are the keys of stored checkpoints, so they never change.

A shuffle buffer is never saved. Its order follows from the seed and from where it was filled, so
a resumed loader fills it again.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from flowdc.errors import InputError

_VERSION = 2
_ADDED_TO_BASIS = {"packing": "windows", "seq_len": None}  # by version 2


@dataclass(frozen=True)
class Cursor:
    """A lane's place in one source: where its buffer was filled, and how much of it is used."""

    lap: int = 0  # how often the source has been restarted since all sources began together
    piece: int = 0  # a place in the lane's own order of pieces
    record: int = 0  # within that piece
    used: int = 0
    ended: bool = False
    carried: bool = False  # the lap began in an earlier epoch, so its end does not end this one

    def carried_over(self) -> "Cursor":
        return Cursor(self.lap + 1) if self.ended else dataclasses.replace(self, carried=True)


@dataclass(frozen=True)
class LanePosition:
    chunks: int
    cursors: tuple[Cursor, ...]
    delivered: tuple[tuple[int, int], ...] = ()  # each source's records and tokens, if they count


@dataclass(frozen=True)
class Bookmark:
    """A place between two chunks of records. The lanes deliver those in turn."""

    lanes: tuple[LanePosition, ...]
    turn: int = 0  # the lane that delivers the next chunk

    def after(self, lane: int, position: LanePosition) -> "Bookmark":
        lanes = (*self.lanes[:lane], position, *self.lanes[lane + 1 :])
        return Bookmark(lanes, (lane + 1) % len(lanes))


@dataclass(frozen=True)
class Position:
    epoch: int
    entropy: int  # stands in for the seeds that the config leaves out; 0 unless `early`
    bookmark: Bookmark
    tokens: int = 0  # after the bookmark; with best-fit packing, rows
    ended: bool = False
    batches: int = 0  # handed out in this epoch
    carried: int = 0  # epochs since all sources began together
    cached: tuple[int, ...] = ()  # the sources that are shuffled over all their records
    early: bool = True  # the run began with version 1, and keeps its defaults

    def after_batch(self, bookmark: Bookmark, tokens: int, ended: bool) -> "Position":
        same = self.carried, self.cached, self.early
        return Position(self.epoch, self.entropy, bookmark, tokens, ended, self.batches + 1, *same)

    def afresh(self, epoch: int) -> "Position":
        """The start of `epoch`, with every source at its beginning."""
        lanes = [LanePosition(0, (Cursor(),) * len(lane.cursors)) for lane in self.bookmark.lanes]
        return self._start(epoch, lanes, carried=0)

    def carried_over(self) -> "Position":
        """The start of the next epoch, in which each source goes on from where it was."""
        lanes = [
            dataclasses.replace(lane, cursors=tuple(map(Cursor.carried_over, lane.cursors)))
            for lane in self.bookmark.lanes
        ]
        return self._start(self.epoch + 1, lanes, self.carried + 1)

    def _start(self, epoch: int, lanes: list[LanePosition], carried: int) -> "Position":
        kept = self.cached, self.early
        return Position(epoch, self.entropy, Bookmark(tuple(lanes)), 0, False, 0, carried, *kept)


def to_checkpoint(position: Position, basis: Mapping[str, object]) -> dict[str, Any]:
    return {"version": _VERSION, "basis": dict(basis), "position": dataclasses.asdict(position)}


def from_checkpoint(state: Mapping[str, Any]) -> tuple[Position, dict[str, object]]:
    try:
        if state["version"] > _VERSION:
            raise InputError(
                f"The loader's checkpoint has version {state['version']}, and this FLOW-DC reads "
                f"up to {_VERSION}. Upgrade FLOW-DC."
            )
        position = TypeAdapter(Position).validate_python(state["position"])
        return position, _ADDED_TO_BASIS | state["basis"]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        raise InputError(
            "This is not a TrainingDataLoader's checkpoint. Pass what state_dict() returned."
        ) from None


def check_basis(saved: Mapping[str, object], basis: Mapping[str, object]) -> None:
    for name, value in basis.items():
        if saved.get(name) != value:
            values = f" ({saved.get(name)}, now {value})" if isinstance(value, int) else ""
            remedy = "set the loader up as it was"
            if name in ("rank", "world size"):
                remedy = (
                    'set "equal_batches" as it was. Where it is false, keep the number of ranks, '
                    "and give each its own checkpoint"
                )
            raise InputError(
                f"The checkpoint was saved with another {name}{values}. To resume, {remedy}."
            )
