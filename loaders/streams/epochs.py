"""From a place in an epoch to the requests for this rank's batches."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import tee

from flowdc.loaders.shards.mixed import stored_shards
from flowdc.loaders.shards.stored import StoredShard
from flowdc.loaders.streams.batches import BatchRequest, Samples
from flowdc.loaders.streams.defaults import Shuffle as Shuffle
from flowdc.loaders.streams.defaults import is_slow_remote, why_slow
from flowdc.loaders.streams.local_order import LocalOrder, WindowShape
from flowdc.loaders.streams.orders import Draw, EpochOrder, GlobalOrder
from flowdc.loaders.streams.read_ahead import Spans, read_ahead
from flowdc.loaders.streams.schedule import Schedule
from flowdc.loaders.streams.weights import SampleWeights

_WINDOW_BYTES = 64 << 20  # what a rank reads ahead at a time, when it reads in order


@dataclass(frozen=True)
class Epoch:
    """All that an epoch's order depends on.

    It must not refer to the stream: the buffer keeps its requests, and the cycle would keep the
    worker processes alive after the stream is dropped.
    """

    dataset: Samples
    weights: SampleWeights | None
    shuffle: Shuffle
    window: WindowShape
    seed: int
    number: int

    def requests(self, schedule: Schedule, position: int) -> Iterator[BatchRequest]:
        steps, again = tee(schedule.steps(position, len(self.dataset)))
        shards = stored_shards(self.dataset)
        order = self._order(shards, schedule)
        draws = (order.draw(step, schedule.share(step)) for step in steps)
        fetched: Iterable[tuple[Draw, Spans | None]] = ((draw, None) for draw in draws)
        if shards and order.has_windows:
            fetched = read_ahead(draws, shards)
        has_peers = schedule.world_size > 1
        # Other ranks would wait for ever if this one missed a step.
        least = (
            schedule.batch_size if schedule.drop_last else int(has_peers and not schedule.uneven)
        )
        for (draw, spans), step in zip(fetched, again, strict=True):
            place = self.seed, self.number, schedule.share(step).start
            yield BatchRequest(draw.indices.tolist(), place, least, has_peers, spans)

    def _order(self, shards: list[StoredShard] | None, schedule: Schedule) -> EpochOrder:
        size = len(self.dataset)
        counts = self.weights.counts(self.seed, self.number) if self.weights else None
        if self.shuffle == "local":
            return LocalOrder(size, shards, counts, self.window, self.seed, self.number)
        window = None
        if shards and not self.shuffle and is_slow_remote(shards):
            step_bytes = schedule.batch_size * sum(shard.sample_bytes for shard in shards) // size
            window = schedule.step_size * max(_WINDOW_BYTES // step_bytes, 1)
        return GlobalOrder(size, counts, self.shuffle, self.seed, self.number, window)


def warn_if_slow(dataset: Samples, shuffled: bool) -> bool:
    """Warn if a checkpoint has brought a global shuffle that is slow, and return whether so."""
    if reason := why_slow(stored_shards(dataset) or ()) if shuffled else None:
        warnings.warn(
            f"This stream keeps its checkpoint's global shuffle, which is slow: {reason}. "
            'Give it shuffle="local" to change that from the next epoch on.',
            stacklevel=4,
        )
    return reason is not None
