"""The local shuffle: an order in which each rank reads large blocks, and no block twice.

1. Each tar is cut into blocks of neighbouring samples, of about 2 MB.
2. The blocks are shuffled across all shards, and laid end to end as one sequence of samples.
3. The sequence is cut into windows of some 64 blocks, and each window into as many equal slots as
   a global batch has samples.
4. Each step takes one random sample from every slot of the current window.

A rank's share of a step comes from a run of slots, and so from the same blocks for a whole window.
That holds for any number of ranks, which therefore get the same global batches.

Checkpoints rely on this order, so it and the constants here never change.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowdc.loaders.shards.index import Ids, narrowest
from flowdc.loaders.shards.stored import StoredShard
from flowdc.loaders.shuffle import Indices, uniform
from flowdc.loaders.streams.orders import Draw
from flowdc.loaders.streams.schedule import Schedule

_BLOCK_BYTES = 2 << 20  # takes S3 about as long to send as to begin sending
_BLOCK_SAMPLES = 64  # in a dataset that is not made of tars
_MIN_WINDOW_BLOCKS = 64
_MAX_RANK_BLOCKS = 128  # bounds a rank's memory, however large its batch
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # as a fraction of 2**64


@dataclass(frozen=True)
class WindowShape:
    slots: int
    blocks: int

    @classmethod
    def fitting(cls, schedule: Schedule) -> "WindowShape":
        """A large batch takes two samples from each block."""
        blocks = min(schedule.step_size // 2, _MAX_RANK_BLOCKS * schedule.world_size)
        return cls(schedule.step_size, max(blocks, _MIN_WINDOW_BLOCKS))


def layout_digest(shards: Sequence[StoredShard] | None) -> str:
    """Tells apart two downloads of one manifest, whose tars hold the samples in other orders."""
    digest = hashlib.sha256()
    for shard in shards or ():
        if len(shard.index):
            digest.update(f"{shard.tar.size} {shard.tar.ledger_sha256}\n".encode())
    return digest.hexdigest()[:32]


class _BlockSequence:
    """Steps 1 and 2. A sample that comes n times is in n passes over its block, which are spread
    evenly over the epoch."""

    def __init__(
        self, size: int, shards: Sequence[StoredShard] | None, counts: Ids | None, *seed: int
    ) -> None:
        self._shards = None if shards is None else [s for s in shards if len(s.index)]
        self._counts = counts
        self._file_orders: list[Ids] = []  # kept only with weights, whose passes are many and small
        if self._shards is None:
            self._lengths, blocks = np.array([size]), np.array([size // _BLOCK_SAMPLES])
        else:
            self._lengths = np.array([len(shard.index) for shard in self._shards])
            blocks = np.array([round(shard.tar.size / _BLOCK_BYTES) for shard in self._shards])
        self._shard_blocks = np.clip(blocks, 1, self._lengths)
        self._first_blocks, self._first_samples = (
            _starts(self._shard_blocks),
            _starts(self._lengths),
        )
        shard = np.repeat(np.arange(len(blocks)), self._shard_blocks)
        number = np.arange(len(shard)) - self._first_blocks[shard]
        firsts = self._first_samples[shard] + self._block_start(shard, number)
        sizes = np.diff(firsts, append=size)
        # A shard's blocks are spread evenly over [0, 1), so neighbours are of different shards.
        shuffled = np.argsort(shard + uniform(len(shard), "blocks", *seed) / 2, kind="stable")
        places = (number[shuffled] + uniform(len(shard), "places", *seed)) / self._shard_blocks[
            shard
        ]
        self.blocks = len(shard)  # those that the epoch reads
        self._first_passes: Indices | None = None
        if counts is not None:
            sizes, places = self._passes(counts, firsts, sizes, places)
        self._order = np.argsort(places, kind="stable")
        self.ends = sizes[self._order].cumsum()

    def samples(self, place: int) -> Indices:
        """Those of the block at this place in the sequence, as they lie in the tar."""
        block, repeat = int(self._order[place]), 0
        if self._first_passes is not None:
            number = int(np.searchsorted(self._first_passes, block, "right")) - 1
            block, repeat = number, block - self._first_passes[number]
        shard = int(np.searchsorted(self._first_blocks, block, "right")) - 1
        start, stop = self._block_start(shard, block - self._first_blocks[shard] + np.arange(2))
        lines = (
            np.arange(start, stop) if self._shards is None else self._by_offset(shard)[start:stop]
        )
        indices: Indices = self._first_samples[shard] + lines
        return indices if self._counts is None else indices[self._counts[indices] > repeat]

    def _block_start(self, shard: Indices | int, number: Indices) -> Indices:
        lines: Indices = number * self._lengths[shard] // self._shard_blocks[shard]
        return lines

    def _by_offset(self, shard: int) -> Ids:
        assert self._shards is not None
        if self._file_orders:
            return self._file_orders[shard]
        return self._shards[shard].index.file_order()

    def _passes(
        self, counts: Ids, firsts: Indices, sizes: Indices, places: np.ndarray
    ) -> tuple[Indices, np.ndarray]:
        """The size and the place of each pass. Pass k has the samples that come over k times."""
        if self._shards is not None:
            self._file_orders = [narrowest(shard.index.file_order()) for shard in self._shards]
            pieces = enumerate(np.split(counts, self._first_samples[1:]))
            counts = np.concatenate([piece[self._by_offset(shard)] for shard, piece in pieces])
        passes = np.maximum.reduceat(counts, firsts).astype(np.int64)
        self.blocks = int(np.count_nonzero(passes))
        self._first_passes = _starts(passes)
        last_passes = (np.repeat(self._first_passes - 1, sizes) + counts)[counts > 0]
        # A pass has the samples whose last pass is this one or a later one of the same block.
        ended = np.append(0, np.bincount(last_passes, minlength=passes.sum()).cumsum())
        block = np.repeat(np.arange(len(passes)), passes)
        repeat = np.arange(len(block)) - self._first_passes[block]
        pass_sizes = ended[(self._first_passes + passes)[block]] - ended[:-1]
        return pass_sizes, (places[block] + repeat / passes[block]) % 1


class _Window:
    """A stretch of the sequence. Only the blocks that this rank draws on are looked up."""

    def __init__(self, sequence: _BlockSequence, start: int, lengths: Indices, *seed: int) -> None:
        self._sequence, self._start, self._slot_starts = sequence, start, _starts(lengths)
        slot = np.repeat(np.arange(len(lengths)), lengths)
        self._shuffled = np.argsort(slot + uniform(len(slot), "window", *seed) / 2, kind="stable")
        self._indices: Indices = np.full(len(slot), -1)

    def take(self, slots: Indices, rows: Indices) -> Indices:
        offsets = self._shuffled[self._slot_starts[slots] + rows]
        if len(unknown := offsets[self._indices[offsets] < 0]):
            ends = self._sequence.ends
            for place in np.unique(np.searchsorted(ends, self._start + unknown, "right")).tolist():
                samples = self._sequence.samples(place)
                at = np.arange(-len(samples), 0) + ends[place] - self._start
                inside = (at >= 0) & (at < len(self._indices))
                self._indices[at[inside]] = samples[inside]
        indices: Indices = self._indices[offsets]
        return indices


class LocalOrder:
    """Steps 3 and 4. The positions form a table, with a row for each step and a column for each
    slot. After a resume with another global batch, steps no longer match the rows."""

    has_windows = True

    def __init__(
        self,
        size: int,
        shards: Sequence[StoredShard] | None,
        counts: Ids | None,
        shape: WindowShape,
        seed: int,
        epoch: int,
    ) -> None:
        self._sequence = _BlockSequence(size, shards, counts, seed, epoch)
        self._seed, self._width = (seed, epoch), shape.slots
        rows, self._spare = divmod(size, shape.slots)  # the last window has the spare samples
        windows = max(min(round(self._sequence.blocks / shape.blocks), rows), 1)
        self._first_rows = np.arange(windows + 1) * rows // windows
        # Any run of columns is spread evenly over the slots. So in a step that is shorter or
        # longer than a row, each rank still finds its share in about the same slots.
        self._columns = np.argsort(np.arange(shape.slots, dtype=np.uint64) * _GOLDEN_RATIO)
        self._slots = np.argsort(self._columns)
        self._windows: dict[int, _Window] = {}

    def draw(self, step: range, share: range) -> Draw:
        rows, columns = np.divmod(np.arange(step.start, step.stop), self._width)
        slots = self._slots[columns]
        mine = np.argsort(slots, kind="stable")[share.start - step.start : share.stop - step.start]
        rows, slots = rows[mine], slots[mine]
        windows = np.searchsorted(self._first_rows[:-1], rows, "right") - 1
        indices = np.empty_like(rows)
        numbers = np.unique(windows).tolist()
        self._windows = {n: self._windows.get(n) or self._window(n) for n in numbers}
        for number, window in self._windows.items():
            here = windows == number
            indices[here] = window.take(slots[here], rows[here] - self._first_rows[number])
        return Draw(indices, windows)

    def _window(self, number: int) -> _Window:
        first, end = self._first_rows[number : number + 2].tolist()
        lengths = np.full(self._width, end - first)
        if number == len(self._first_rows) - 2:
            lengths += self._columns < self._spare
        return _Window(self._sequence, first * self._width, lengths, *self._seed, number)


def _starts(lengths: Indices) -> Indices:
    starts: Indices = lengths.cumsum() - lengths
    return starts
