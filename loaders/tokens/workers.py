"""Running a rank's lanes, in this process or in one worker process each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from flowdc.errors import FlowdcError
from flowdc.loaders.tokens.feed import Lane
from flowdc.loaders.tokens.mixing import Mixer
from flowdc.loaders.tokens.position import Bookmark, LanePosition
from flowdc.loaders.tokens.records import Records


@dataclass(frozen=True)
class _Chunk:
    lane: int
    records: Records
    end: LanePosition


class _Lanes(IterableDataset[_Chunk | FlowdcError]):
    def __init__(self, mixer: Mixer, lanes: Sequence[Lane], start: Bookmark) -> None:
        self._mixer, self._lanes, self._start = mixer, lanes, start

    def __iter__(self) -> Iterator[_Chunk | FlowdcError]:
        # A DataLoader asks its workers in turn, and always begins with the first.
        worker = get_worker_info()
        lane = (self._start.turn + (worker.id if worker else 0)) % len(self._lanes)
        try:
            for records, end in self._mixer.chunks(self._lanes[lane], self._start.lanes[lane]):
                yield _Chunk(lane, records, end)
        except FlowdcError as error:
            yield error  # raised here, its message would be wrapped in the worker's traceback


def read_lanes(
    mixer: Mixer, lanes: Sequence[Lane], start: Bookmark, workers: int
) -> Iterator[tuple[Records, Bookmark]]:
    """Chunks of records from each lane in turn, and the bookmark in front of each chunk."""
    # With a generator of its own, a DataLoader leaves the model's random numbers alone.
    chunks = DataLoader(
        _Lanes(mixer, lanes, start), None, num_workers=workers, generator=torch.Generator()
    )
    bookmark = start
    for chunk in chunks:
        if isinstance(chunk, FlowdcError):
            raise chunk
        yield chunk.records, bookmark
        bookmark = bookmark.after(chunk.lane, chunk.end)
