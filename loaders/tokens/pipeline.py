"""From a position to the batches that follow it. Nothing here changes as they are read."""

import dataclasses
import functools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from flowdc.errors import InputError
from flowdc.loaders.ranks import find_rank
from flowdc.loaders.tokens.config import Shuffle, TrainingDataLoaderConfig
from flowdc.loaders.tokens.encoder import Encoder, digest
from flowdc.loaders.tokens.feed import Lane, WeightedSource
from flowdc.loaders.tokens.layouts import Layout
from flowdc.loaders.tokens.mixing import Mixer
from flowdc.loaders.tokens.packing import Batch, BatchPacker
from flowdc.loaders.tokens.position import Bookmark, Cursor, LanePosition, Position
from flowdc.loaders.tokens.sources import open_source
from flowdc.loaders.tokens.sources.cache import CachedSource
from flowdc.loaders.tokens.workers import LaneReader

# A chunk from the cache has about this many tokens. Checkpoints depend on it.
_CACHED_CHUNK = 1 << 19


@dataclass(frozen=True)
class Node:
    rank: int = 0
    world_size: int = 1


@dataclass
class Pipeline:
    config: TrainingDataLoaderConfig
    tokenizer: Any
    batch_size: int
    seq_len: int
    workers: int

    def __post_init__(self) -> None:
        config = self.config
        specs, self._encoder = (
            [s for s in config.datasets if s.weight],
            Encoder(self.tokenizer, config),
        )
        self._sources: list[WeightedSource] = []
        for spec in specs:
            source, is_cut = open_source(spec, config, self._encoder)
            shuffle = spec.shuffle or config.shuffle or Shuffle(buffer_size=1)
            # Workers must not take turns at the lines of a text that is read in order.
            in_order = is_cut and len(specs) == 1 and shuffle.buffer_size == 1
            run = config.pretokenize_batch_size if in_order else 1
            self._sources.append(
                WeightedSource(
                    source, spec.label, spec.weight, shuffle.buffer_size, shuffle.seed, run
                )
            )
        sources = enumerate(weighted.source for weighted in self._sources)
        self._caches = {n: source for n, source in sources if isinstance(source, CachedSource)}
        stops = config.mixing.exhausted_policy == "stop" and len(self._sources) > 1
        self._carries = stops and config.mixing.carry_over

    def node(self) -> Node:
        config = self.config
        if config.node_split is False:
            return Node()
        return Node(*find_rank(config.node_rank, config.node_world_size, bool(config.node_split)))

    def length(self) -> int | None:
        """The batches in an epoch, where the cache tells them and all epochs have as many."""
        config, (reading, packing) = self.config, self._nodes()
        whole = ("drop",) if len(self._sources) > 1 else ("drop", "stop")
        if len(self._caches) < len(self._sources) or config.mixing.exhausted_policy not in whole:
            return None
        if config.packing != "windows" or reading.world_size > 1:
            return None
        targets = max(sum(cache.tokens for cache in self._caches.values()) - 1, 0)
        rows, rest = divmod(targets, self.seq_len * packing.world_size)
        return -(-(rows + bool(rest and not config.drop_last)) // self.batch_size)

    def first_position(self) -> Position:
        # Workers are for tokenizing, so the cache needs none.
        lanes = 1 if len(self._caches) == len(self._sources) else self.workers or 1
        start = LanePosition(0, (Cursor(),) * len(self._sources))
        return Position(0, 0, Bookmark((start,) * lanes), cached=tuple(self._caches), early=False)

    def next_epoch(self, at: Position) -> Position:
        return at.carried_over() if self._carries and at.ended else at.afresh(at.epoch + 1)

    def start_of(self, epoch: int, at: Position) -> Position:
        """Where sources carry over, this reads through the earlier epochs."""
        at = at.afresh(0 if self._carries else epoch)
        while at.epoch < epoch:
            deque(reader := self._reader(at), maxlen=0)
            at = dataclasses.replace(at, bookmark=reader.bookmark).carried_over()
        return at

    def steps(self, at: Position) -> Iterator[tuple[Batch | None, Position]]:
        """Each batch and the position after it, up to one that has `ended`."""
        config, (_, node), reader = self.config, self._nodes(), self._reader(at)
        layout = Layout(
            seq_len=self.seq_len,
            pad=self._encoder.pad,
            drop_last=config.drop_last,
            mask_padding=config.mask_padding,
            flags=config.return_boundaries or config.return_positions,
            apart=config.return_positions,
            rank=node.rank,
            ranks=node.world_size,
        )
        for batch, mark in BatchPacker(config, layout, self.batch_size).pack(reader, at.tokens):
            at = at.after_batch(*mark or (reader.bookmark, 0), ended=mark is None)
            yield batch, at
        yield None, dataclasses.replace(at, bookmark=reader.bookmark, tokens=0, ended=True)

    def basis(self) -> dict[str, object]:
        """All that the order of tokens depends on, beside the position."""
        node, _ = self._nodes()
        return {"rank": node.rank, "world size": node.world_size, **self._fixed_basis}

    def check_caches(self, at: Position) -> None:
        for place in set(at.cached) - self._caches.keys():
            raise InputError(
                f"{self._sources[place].label} came from the cache when the checkpoint was saved. "
                'To resume, set cache_dir, and "streaming": false for that dataset.'
            )

    @functools.cached_property
    def _fixed_basis(self) -> dict[str, object]:
        config, sources, mixing = self.config, self._sources, self.config.mixing
        weighing = ["by tokens"] if mixing.weight_by == "tokens" else []
        weights = [i.weight for i in sources]
        return {
            "pretokenize_batch_size": config.pretokenize_batch_size,
            "tokenizer": self._encoder.vocabulary_digest,
            "use of special tokens": digest(self._encoder.special_token_use),
            "dataset": digest([[i.source.outline, i.source.pieces] for i in sources]),
            "shuffle": digest([[i.buffer_size, i.seed] for i in sources]),
            "mixing": digest([weights, mixing.seed, mixing.exhausted_policy, *weighing]),
            "packing": config.packing,
            "seq_len": self.seq_len if config.packing == "best_fit" else None,
        }

    def _nodes(self) -> tuple[Node, Node]:
        """Ranks split either the records that they read, or the rows that all of them lay out."""
        return (Node(), self.node()) if self.config.equal_batches else (self.node(), Node())

    def _reader(self, at: Position) -> LaneReader:
        (node, _), count = self._nodes(), len(at.bookmark.lanes)
        epoch, readers = at.epoch - at.carried, node.world_size * count
        lanes = [
            Lane(node.rank * count + lane, readers, epoch, at.entropy, at.cached)
            for lane in range(count)
        ]
        chunk_size, workers = self.config.pretokenize_batch_size, self.workers
        if len(at.cached) == len(self._sources):
            longest = max(cache.mean_length for cache in self._caches.values())
            chunk_size, workers = _CACHED_CHUNK // max(longest, 32) + 1, 0
        mixer = Mixer(self._sources, self.config.mixing, chunk_size)
        return LaneReader(mixer, lanes, at.bookmark, workers)
