"""Two ways to lay a run of records into rows. Both need only the records' lengths, so every rank
makes the same plan, and reads the tokens of its own rows alone."""

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flowdc.loaders.tokens.position import Bookmark
from flowdc.loaders.tokens.records import Array, Chunk

IGNORED = np.int32(-100)  # cross_entropy's default ignore_index

# Best fit packs a pool of 2,048 rows at once. Of long rows, which waste less, it takes fewer.
# Checkpoints depend on these.
_POOL_ROWS, _POOL_TOKENS, _FEWEST_POOL_ROWS = 2048, 1 << 22, 128

# Inputs and targets; then, if they are asked for, flags on the inputs that begin a record, and on
# those that begin a stretch of attention.
Rows = tuple[Array, ...]
Chunks = Iterable[tuple[Chunk, Bookmark]]


@dataclass(frozen=True)
class Block:
    """`count` rows of the run, of which `own` are this rank's. After `n` of them, the run goes on
    `offset + n * stride` behind the bookmark."""

    count: int
    own: Rows
    bookmark: Bookmark
    offset: int
    stride: int


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Rank r takes rows r, r + ranks, and so on."""

    seq_len: int
    pad: int
    drop_last: bool
    mask_padding: bool
    flags: bool
    apart: bool  # no record's last token has the next record for its target
    rank: int
    ranks: int

    def padding(self, count: int) -> Rows:
        shape = count, self.seq_len
        target = IGNORED if self.mask_padding else self.pad
        rows = np.full(shape, self.pad, np.int32), np.full(shape, target, np.int32)
        return (*rows, np.zeros(shape, np.bool_), np.zeros(shape, np.bool_)) if self.flags else rows

    def windows(self, chunks: Chunks, skip: int) -> Iterator[Block]:
        """From token `skip` on. A window has `seq_len + 1` tokens, and its last is the next one's
        first."""
        size, done = self.seq_len, 0
        start = skip  # of the next window, from the chunk's first token; negative in the tail
        tail: Array = np.empty(0, np.uint8)
        tail_firsts: Array = np.empty(0, np.bool_)
        for chunk, bookmark in chunks:
            total = int(chunk.lengths.sum())
            if start < total and total:
                count = (total - start - 1) // size
                starts = start + size * np.append(self._own(done, count), count)
                inside = np.maximum(starts, 0)
                records, places = chunk.covering(inside, np.minimum(starts + size + 1, total))
                places += len(tail) + starts - inside
                tokens = np.concatenate([tail, records.tokens])
                firsts = (
                    np.append(tail_firsts, records.first_tokens()) if self.flags else tail_firsts
                )
                if count:
                    own = self._cut(tokens, firsts, places[:-1])
                    yield Block(count, own, bookmark, start, size)
                tail, tail_firsts = tokens[places[-1] :], firsts[places[-1] :]
                start, done = start + count * size, done + count
            start -= total
        if len(tail) > 1 and not self.drop_last:
            last = self.padding(len(self._own(done, 1)))
            if len(last[0]):
                self._put(last, 0, 0, tail, tail_firsts, 0, len(tail))
            yield Block(1, last, bookmark, total, 0)

    def best_fit(self, chunks: Chunks, skip: int) -> Iterator[Block]:
        """From row `skip` of the first pool on. Only a record longer than a row is cut."""
        done, pool_rows = 0, min(_POOL_ROWS, max(_POOL_TOKENS // self.seq_len, _FEWEST_POOL_ROWS))
        for pool, bookmark in _pools(chunks, pool_rows * self.seq_len):
            starts, sizes, record_ends = _pieces(pool.lengths, self.seq_len)
            rows, columns = _fit(sizes, self.seq_len)
            count, rows = int(rows.max()) + 1 - skip, rows - skip
            own_rows = self._own(done, count)
            own, mine = self.padding(len(own_rows)), np.flatnonzero(np.isin(rows, own_rows))
            mine = mine[np.argsort(columns[mine], kind="stable")]
            records, places = pool.covering(starts[mine], starts[mine] + sizes[mine])
            firsts, ends = records.first_tokens(), places + (record_ends - starts)[mine]
            plan = rows[mine] // self.ranks, columns[mine], places, ends
            for row, column, place, end in zip(*(part.tolist() for part in plan), strict=True):
                self._put(own, row, column, records.tokens, firsts, place, end)
                if end - place <= self.seq_len:
                    own[1][row, column + end - place - 1] = IGNORED
            yield Block(count, own, bookmark, skip, 1)
            done, skip = done + count, 0

    def _own(self, done: int, count: int) -> Array:
        """Which of the `count` rows after the first `done` are this rank's."""
        return np.arange((self.rank - done) % self.ranks, count, self.ranks)

    def _cut(self, tokens: Array, firsts: Array, places: Array) -> Rows:
        def at_places(values: Array) -> Array:
            if not len(places):
                return np.empty((0, self.seq_len + 1), values.dtype)
            return sliding_window_view(values, self.seq_len + 1)[places]

        windows = at_places(tokens)
        if not self.flags:
            return windows[:, :-1], windows[:, 1:]
        begins = at_places(firsts)
        targets = np.where(begins[:, 1:], IGNORED, windows[:, 1:]) if self.apart else windows[:, 1:]
        return windows[:, :-1], targets, begins[:, :-1], begins[:, :-1]

    def _put(
        self, rows: Rows, row: int, column: int, tokens: Array, firsts: Array, start: int, end: int
    ) -> None:
        """Writes a row's length, at most, of `tokens[start:end]` over padding."""
        inputs = tokens[start : min(end, start + self.seq_len)]
        targets = tokens[start + 1 : min(end, start + self.seq_len + 1)]
        after = column + len(inputs)
        rows[0][row, column:after] = inputs
        rows[1][row, column : column + len(targets)] = targets
        if self.flags:
            begins = firsts[start : start + len(inputs)]
            rows[2][row, column:after] = begins
            rows[3][row, column:after] |= begins
            rows[3][row, after : after + 1] = True
            if self.apart:
                rows[1][row, column : after - 1][begins[1:]] = IGNORED


def _pools(chunks: Chunks, tokens: int) -> Iterator[tuple[Chunk, Bookmark]]:
    held: list[tuple[Chunk, Bookmark]] = []
    total = 0
    for chunk, bookmark in chunks:
        held.append((chunk, bookmark))
        if (total := total + int(chunk.lengths.sum())) >= tokens:
            yield Chunk.join([chunk for chunk, _ in held]), held[0][1]
            held, total = [], 0
    if total:
        yield Chunk.join([chunk for chunk, _ in held]), held[0][1]


def _pieces(lengths: Array, size: int) -> tuple[Array, Array, Array]:
    """Records cut to at most `size`: each piece's first token, its size, and its record's end."""
    counts, ends = -(-lengths // size), lengths.cumsum()
    earlier = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    starts, ends = np.repeat(ends - lengths, counts) + earlier * size, np.repeat(ends, counts)
    return starts, np.minimum(ends - starts, size), ends


def _fit(sizes: Array, size: int) -> tuple[Array, Array]:
    """Each piece's row and column. The longest go first, each into the fullest row with room."""
    order = np.argsort(-sizes, kind="stable")
    open_rows: list[tuple[int, int]] = []  # room and row, sorted
    placed = []
    for piece, length in zip(order.tolist(), sizes[order].tolist(), strict=True):
        at = bisect.bisect_left(open_rows, (length, 0))
        room, row = open_rows.pop(at) if at < len(open_rows) else (size, piece)
        placed.append((row, size - room))
        if room > length:
            bisect.insort(open_rows, (room - length, row))
    # Each row is named for the piece that opened it, so that rows are not in order of size.
    names, columns = np.array(placed)[np.argsort(order)].T
    return np.unique(names, return_inverse=True)[1], columns
