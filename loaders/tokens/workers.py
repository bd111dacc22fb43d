"""Running a rank's lanes, in this process or in one worker process each."""

from collections.abc import Iterator, Sequence

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from flowdc.errors import FlowdcError
from flowdc.loaders.tokens.feed import Lane
from flowdc.loaders.tokens.mixing import Mixer
from flowdc.loaders.tokens.position import Bookmark, LanePosition
from flowdc.loaders.tokens.records import Chunk

_Delivery = tuple[Chunk, LanePosition] | FlowdcError


class _LaneChunks(IterableDataset[_Delivery]):
    def __init__(self, mixer: Mixer, lane: Lane, start: LanePosition) -> None:
        self._mixer, self._lane, self._start = mixer, lane, start

    def __iter__(self) -> Iterator[_Delivery]:
        try:
            for chunk, end in self._mixer.chunks(self._lane, self._start):
                yield chunk.loaded() if get_worker_info() else chunk, end
        except FlowdcError as error:
            yield error  # raised here, its message would be wrapped in the worker's traceback


class LaneReader:
    """Chunks of records from each lane in turn, and the bookmark in front of each chunk.

    Lanes beyond the number of workers run in this process, so that number changes no order.
    """

    def __init__(self, mixer: Mixer, lanes: Sequence[Lane], start: Bookmark, workers: int) -> None:
        self.bookmark = start  # behind the last chunk so far
        self._running: dict[int, Iterator[_Delivery]] = {}
        for number, lane in enumerate(lanes):
            chunks = _LaneChunks(mixer, lane, start.lanes[number])
            # With a generator of its own, a DataLoader leaves the model's random numbers alone.
            self._running[number] = iter(
                DataLoader(chunks, None, num_workers=1, generator=torch.Generator())
                if number < workers
                else chunks
            )

    def __iter__(self) -> Iterator[tuple[Chunk, Bookmark]]:
        while self._running:
            before = self.bookmark
            lane = min(self._running, key=lambda n: (n - before.turn) % len(before.lanes))
            if (delivery := next(self._running[lane], None)) is None:
                del self._running[lane]
            elif isinstance(delivery, FlowdcError):
                raise delivery
            else:
                self.bookmark = before.after(lane, delivery[1])
                yield delivery[0], before
