"""Records of several sources, interleaved by weight."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flowdc.loaders.tokens.config import Mixing
from flowdc.loaders.tokens.feed import Feed, Ingredient, Lane, random_numbers
from flowdc.loaders.tokens.position import LanePosition
from flowdc.loaders.tokens.records import Array, Records


@dataclass(frozen=True)
class Mixer:
    ingredients: Sequence[Ingredient]
    mixing: Mixing
    chunk_size: int

    def chunks(self, lane: Lane, start: LanePosition) -> Iterator[tuple[Records, LanePosition]]:
        """A lane's records, about `chunk_size` at a time, and the position after each chunk."""
        policy, number = self.mixing.exhausted_policy, start.chunks
        feeds = [
            Feed(ingredient, place, lane, start.cursors[place], repeat=policy == "repeat")
            for place, ingredient in enumerate(self.ingredients)
        ]
        is_over = any if policy == "stop" else all
        while not is_over(feed.cursor.ended for feed in feeds):
            if len(feeds) == 1:
                records = self.ingredients[0].source.records(feeds[0].take(self.chunk_size))
            else:
                records = self._interleaved(feeds, self._draw(feeds, lane, number))
            number += 1
            yield records, LanePosition(number, tuple(feed.cursor for feed in feeds))

    def _draw(self, feeds: list[Feed], lane: Lane, chunk: int) -> Array:
        """For each record of a chunk, the source that it is to come from."""
        weights = np.array([ingredient.weight for ingredient in self.ingredients])
        weights[[feed.cursor.ended for feed in feeds]] = 0
        numbers = random_numbers(lane.seed(self.mixing.seed), lane.number, chunk)
        return numbers.choice(len(feeds), self.chunk_size, p=weights / weights.sum())

    def _interleaved(self, feeds: list[Feed], draws: Array) -> Records:
        parts, places = [], []
        end = len(draws)
        for place, feed in enumerate(feeds):
            wanted = np.flatnonzero(draws == place)
            handles = feed.take(len(wanted))
            parts.append(self.ingredients[place].source.records(handles))
            places.append(wanted[: len(handles)])
            if len(handles) < len(wanted) and self.mixing.exhausted_policy == "stop":
                end = min(end, wanted[len(handles)])
        filled = np.concatenate(places)
        order = np.argsort(filled)
        return Records.join(parts).take(order[filled[order] < end])
