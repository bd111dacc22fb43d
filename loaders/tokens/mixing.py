"""Records of several sources, interleaved by weight."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flowdc.loaders.tokens.config import Mixing
from flowdc.loaders.tokens.feed import Feed, Lane, WeightedSource, random_numbers
from flowdc.loaders.tokens.position import LanePosition
from flowdc.loaders.tokens.records import Array, Chunk

_FIRST_LOOK = 100  # records of a source that give a first idea of their length


class _TokenBalance:
    """Turns shares of tokens into shares of records. Each chunk makes up for what the earlier ones
    gave too much or too little, so the shares hold even where records change in length."""

    def __init__(
        self, sources: Sequence[WeightedSource], lane: Lane, start: LanePosition, repeat: bool
    ) -> None:
        self.delivered = list(start.delivered or [(0, 0)] * len(sources))  # records and tokens
        self._first_lengths = np.ones(len(sources))
        for place, weighted in enumerate(sources):
            if not self.delivered[place][0]:
                handles = Feed(weighted, place, lane, start.cursors[place], repeat).take(
                    _FIRST_LOOK
                )
                tokens = weighted.source.records(handles).lengths.sum()
                self._first_lengths[place] = tokens / max(len(handles), 1)

    def count(self, place: int, chunk: Chunk) -> None:
        records, tokens = self.delivered[place]
        self.delivered[place] = records + len(chunk.lengths), tokens + int(chunk.lengths.sum())

    def record_weights(self, weights: Array, chunk_size: int) -> Array:
        records, tokens = np.array(self.delivered, np.float64).T
        lengths = np.where(records > 0, tokens / np.maximum(records, 1), self._first_lengths)
        lengths, shares = np.maximum(lengths, 1), weights / weights.sum()
        total_after_chunk = tokens[weights > 0].sum() + chunk_size / (shares / lengths).sum()
        missing_records: Array = np.maximum(shares * total_after_chunk - tokens, 0) / lengths
        return missing_records


@dataclass(frozen=True)
class Mixer:
    sources: Sequence[WeightedSource]
    mixing: Mixing
    chunk_size: int

    def chunks(self, lane: Lane, start: LanePosition) -> Iterator[tuple[Chunk, LanePosition]]:
        """A lane's records, about `chunk_size` at a time, and the position after each chunk."""
        policy, number = self.mixing.exhausted_policy, start.chunks
        feeds = [
            Feed(weighted, place, lane, start.cursors[place], repeat=policy == "repeat")
            for place, weighted in enumerate(self.sources)
        ]
        balance = None
        if self.mixing.weight_by == "tokens" and len(feeds) > 1:
            balance = _TokenBalance(self.sources, lane, start, policy == "repeat")
        is_over = any if policy == "stop" else all
        while not is_over(feed.cursor.ended for feed in feeds):
            if len(feeds) == 1:
                records = self.sources[0].source.records(feeds[0].take(self.chunk_size))
            else:
                weights = np.array([weighted.weight for weighted in self.sources])
                weights[[feed.cursor.ended for feed in feeds]] = 0
                if balance:
                    weights = balance.record_weights(weights, self.chunk_size)
                records = self._interleaved(feeds, self._draw(weights, lane, number), balance)
            number += 1
            cursors = tuple(feed.cursor for feed in feeds)
            yield (
                records,
                LanePosition(number, cursors, tuple(balance.delivered if balance else ())),
            )

    def _draw(self, weights: Array, lane: Lane, chunk: int) -> Array:
        """For each record of a chunk, the source that it is to come from."""
        numbers = random_numbers(lane.seed(self.mixing.seed), lane.number, chunk)
        return numbers.choice(len(weights), self.chunk_size, p=weights / weights.sum())

    def _interleaved(self, feeds: list[Feed], draws: Array, balance: _TokenBalance | None) -> Chunk:
        wanted = [np.flatnonzero(draws == place) for place in range(len(feeds))]
        taken = [feed.take(len(places)) for feed, places in zip(feeds, wanted, strict=True)]
        end = len(draws)
        if self.mixing.exhausted_policy == "stop":
            unfilled = (places[len(got) :] for places, got in zip(wanted, taken, strict=True))
            end = np.concatenate(list(unfilled)).min(initial=end)
        parts, filled = [], []
        for place, feed in enumerate(feeds):
            count = min(len(taken[place]), int(wanted[place].searchsorted(end)))
            feed.stop_after(count)
            parts.append(self.sources[place].source.records(taken[place][:count]))
            filled.append(wanted[place][:count])
            if balance:
                balance.count(place, parts[-1])
        return Chunk.join(parts).pick(np.argsort(np.concatenate(filled)))
