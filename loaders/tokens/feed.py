"""One lane's share of one source, shuffled."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from flowdc.errors import InputError
from flowdc.loaders.shuffle import Permutation
from flowdc.loaders.tokens.position import Cursor
from flowdc.loaders.tokens.records import Array
from flowdc.loaders.tokens.shares import Share
from flowdc.loaders.tokens.sources.cache import CachedSource
from flowdc.loaders.tokens.sources.protocols import Source

# Without a shuffle, a buffer only reads ahead. Checkpoints depend on its size.
_PLAIN_BUFFER = 1024
_STRETCH = 8192  # places of a permutation that are computed at once


def random_numbers(seed: int, *purpose: int) -> np.random.RandomState:
    """NumPy promises that these two never change their numbers, unlike its Generator."""
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=purpose)))


@dataclass(frozen=True)
class WeightedSource:
    """A source, and how the mix uses it."""

    source: Source
    label: str
    weight: float
    buffer_size: int  # 1 is no shuffle
    seed: int | None
    run: int  # rows that stay together where lanes share a piece


@dataclass(frozen=True)
class Lane:
    """One reader of an epoch's rows. Each worker is a lane. Without `equal_batches`, each rank has
    lanes of its own: 4 ranks with 2 workers each make 8."""

    number: int
    count: int
    epoch: int
    entropy: int
    cached: tuple[int, ...]  # the sources that are shuffled over all their records

    def seed(self, configured: int | None) -> int:
        return (self.entropy if configured is None else configured) + self.epoch


class Feed:
    def __init__(
        self, weighted: WeightedSource, place: int, lane: Lane, cursor: Cursor, repeat: bool
    ) -> None:
        """`place` tells this source from others with the same seed."""
        self._weighted, self._place, self._lane = weighted, place, lane
        self._shuffles = weighted.buffer_size > 1
        self._buffers = self._laps(cursor, repeat)
        self._unused: Array = np.empty(0)
        self._taken: list[tuple[Cursor, Array]] = []
        self.cursor = cursor

    def take(self, count: int) -> Array:
        """The handles of the next `count` records, or of all that are left."""
        self._taken = []
        while count and not self.cursor.ended:
            if len(self._unused):
                handles, self._unused = self._unused[:count], self._unused[count:]
                self._taken.append((self.cursor, handles))
                self.cursor = dataclasses.replace(self.cursor, used=self.cursor.used + len(handles))
                count -= len(handles)
            else:
                self.cursor, buffer = next(self._buffers)
                self._unused = buffer[self.cursor.used :]
        return np.concatenate([handles for _, handles in self._taken] or [np.empty(0, np.int64)])

    def stop_after(self, count: int) -> None:
        """Of the last `take`, only `count` were used. The cursor goes back to the next."""
        for cursor, handles in self._taken:
            if count < len(handles):
                self.cursor = dataclasses.replace(cursor, used=cursor.used + count)
                return
            count -= len(handles)

    def _laps(self, start: Cursor, repeat: bool) -> Iterator[tuple[Cursor, Array]]:
        source = self._weighted.source
        lap: Callable[[Cursor], Iterator[tuple[Cursor, Array]]] = self._buffered_lap
        if isinstance(source, CachedSource) and self._shuffles and self._place in self._lane.cached:
            lap = functools.partial(self._permuted_lap, source)
        empty_laps = 0
        # A lap is one pass over a share, and each lap takes another share. The source is empty
        # only if all shares are; one more lap is allowed because a resumed lap is partial.
        while empty_laps <= self._lane.count or not repeat:
            empty_laps += 1
            for cursor, buffer in lap(start):
                if repeat and empty_laps and self._has_tokens(buffer):
                    empty_laps = 0
                yield cursor, buffer
            if not (repeat or start.carried):
                yield Cursor(start.lap, ended=True), np.empty(0)
                return
            start = Cursor(lap=start.lap + 1)
        raise InputError(
            f"{self._weighted.label} has no tokens to repeat. Check its filters and columns, "
            "and that the tokenizer knows its characters."
        )

    def _has_tokens(self, buffer: Array) -> bool:
        """Tokenizes one record at a time, as the first nearly always settles it."""
        source = self._weighted.source
        return any(source.records(buffer[at : at + 1]).lengths[0] for at in range(len(buffer)))

    def _permuted_lap(self, source: CachedSource, start: Cursor) -> Iterator[tuple[Cursor, Array]]:
        """This lane's part of one order of all the rows."""
        lane, share, cursor = self._lane, self._share_number(start), start
        order = Permutation(source.rows, lane.seed(self._weighted.seed), self._place, start.lap)
        first, end = (source.rows * n // lane.count for n in (share, share + 1))
        while (at := first + cursor.record) < end:
            yield cursor, source.records_among(order.between(at, min(at + _STRETCH, end)))
            cursor = dataclasses.replace(cursor, record=cursor.record + _STRETCH, used=0)

    def _buffered_lap(self, start: Cursor) -> Iterator[tuple[Cursor, Array]]:
        """Each buffer in its final order, with the cursor that fills it again."""
        size = self._weighted.buffer_size if self._shuffles else _PLAIN_BUFFER
        cursor, room = start, size
        held: list[Array] = []
        for piece, record, handles in self._read(start):
            while len(handles) >= room:
                yield cursor, self._shuffled(np.concatenate([*held, handles[:room]]), cursor)
                handles, record = handles[room:], record + room
                cursor, held, room = (
                    dataclasses.replace(start, piece=piece, record=record, used=0),
                    [],
                    size,
                )
            held.append(handles)
            room -= len(handles)
        if room < size:
            yield cursor, self._shuffled(np.concatenate(held), cursor)

    def _read(self, start: Cursor) -> Iterator[tuple[int, int, Array]]:
        """Handles from `start` on, each array after the piece and record where it begins."""
        source = self._weighted.source
        share = Share(
            source.pieces, self._share_number(start), self._lane.count, self._weighted.run
        )
        order = self._shuffled(share.piece_numbers(), Cursor(start.lap), of_pieces=True)
        for piece in range(start.piece, len(order)):
            record, wanted = 0, start.record if piece == start.piece else 0
            for handles in source.handles(share.part(int(order[piece]))):
                skipped = max(wanted - record, 0)
                if skipped < len(handles):
                    yield piece, record + skipped, handles[skipped:]
                record += len(handles)

    def _share_number(self, at: Cursor) -> int:
        """Shares rotate among lanes, or a small share would repeat more often than a large."""
        rotation = at.lap + (self._lane.epoch if self._shuffles else 0)
        return (self._lane.number + rotation) % self._lane.count

    def _shuffled(self, items: Array, at: Cursor, of_pieces: bool = False) -> Array:
        if not self._shuffles:
            return items
        purpose = self._lane.number, self._place, at.lap, at.piece, at.record, int(of_pieces)
        numbers = random_numbers(self._lane.seed(self._weighted.seed), *purpose)
        return items[numbers.permutation(len(items))]
