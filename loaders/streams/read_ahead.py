"""Fetching the next window of an epoch's order while the current one is consumed.

The training process fetches, and sends each batch's bytes along with its request. Every block
feeds every batch of its window, so workers that fetched for themselves would each read all of them.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from flowdc.errors import StorageError
from flowdc.loaders.shards.index import Ids
from flowdc.loaders.shards.stored import Run, SpanKey, StoredShard
from flowdc.loaders.streams.orders import Draw

log = logging.getLogger(__name__)

Spans = dict[SpanKey, bytes]

_THREADS = 16
_MAX_GAP = 256 << 10  # unwanted bytes between two samples that cost less than another request
_MAX_RUN = 8 << 20


@dataclass(frozen=True)
class _Fetched:
    """This rank's part of a window."""

    indices: Ids  # its samples, in rising order
    places: Ids  # for each: its run's number, or -1 if it has been removed; its offset; its size
    runs: list[tuple[StoredShard, Future[Run | None]]] = field(default_factory=list)


def read_ahead(
    draws: Iterable[Draw], shards: Sequence[StoredShard]
) -> Iterator[tuple[Draw, Spans]]:
    """Each draw with its samples' bytes. At most two windows are in memory."""
    first_samples = np.cumsum([0, *(len(shard.index) for shard in shards)])
    waiting: deque[tuple[Draw, list[int]]] = deque()
    wanted: dict[int, list[Ids]] = defaultdict(list)  # by window, until it is fetched
    fetched: dict[int, _Fetched] = {}
    pool = ThreadPoolExecutor(_THREADS, "flowdc-read-ahead")

    def advance(newest: float) -> Iterator[tuple[Draw, Spans]]:
        """No later draw has a window before `newest`, so all that is wanted of those is known."""
        for window in sorted(window for window in wanted if window < newest):
            indices = np.unique(np.concatenate(wanted.pop(window)))
            fetched[window] = _fetch(pool, shards, first_samples, indices)
        while waiting and max(waiting[0][1]) < newest - 1:
            draw, _ = waiting.popleft()
            yield draw, _spans_of(draw, fetched)
        needed = min(waiting[0][1]) if waiting else newest
        for window in [window for window in fetched if window < needed]:
            del fetched[window]

    try:
        newest = -1
        for draw in draws:
            assert draw.windows is not None
            waiting.append((draw, windows := draw.windows.tolist()))
            for window in set(windows):
                wanted[window].append(draw.indices[draw.windows == window])
            if max(windows) > newest:
                yield from advance(newest := max(windows))
        yield from advance(np.inf)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _spans_of(draw: Draw, fetched: dict[int, _Fetched]) -> Spans:
    assert draw.windows is not None
    spans = {}
    for number in set(draw.windows.tolist()):
        window = fetched[number]
        lines = np.searchsorted(window.indices, draw.indices[draw.windows == number])
        for run_number, start, size in window.places[lines].tolist():
            if run_number >= 0:
                shard, future = window.runs[run_number]
                if (run := future.result()) and len(span := run(start, size)) == size:
                    spans[shard.span_key(start)] = span
    return spans


def _fetch(
    pool: ThreadPoolExecutor, shards: Sequence[StoredShard], first_samples: Ids, indices: Ids
) -> _Fetched:
    fetched = _Fetched(indices, np.full((len(indices), 3), -1))
    numbers = np.searchsorted(first_samples, indices, "right") - 1
    for number in np.unique(numbers).tolist():
        own = np.flatnonzero(numbers == number)
        for shard, found, lines in shards[number].homes(indices[own] - first_samples[number]):
            starts, sizes = shard.index.spans(lines)
            order = np.argsort(starts)
            samples, starts, sizes = own[found][order], starts[order], sizes[order]
            fetched.places[samples, 1], fetched.places[samples, 2] = starts, sizes
            offsets, lengths = starts.tolist(), sizes.tolist()
            for run in _runs(offsets, lengths):
                fetched.places[samples[run], 0] = len(fetched.runs)
                fetched.runs.append((shard, pool.submit(_read, shard, offsets[run], lengths[run])))
    return fetched


def _runs(starts: list[int], sizes: list[int]) -> Iterator[slice]:
    """Groups of samples that one request fetches."""
    first = 0
    for at in range(1, len(starts)):
        gap = starts[at] - starts[at - 1] - sizes[at - 1]
        if gap > _MAX_GAP or starts[at] - starts[first] > _MAX_RUN:
            yield slice(first, at)
            first = at
    yield slice(first, len(starts))


def _read(shard: StoredShard, starts: list[int], sizes: list[int]) -> Run | None:
    try:
        return shard.read_run(starts, sizes)
    except (OSError, StorageError) as error:
        # Each sample is then read when its batch is made, so that an error is raised in its place.
        log.info("Could not read ahead in %s: %s", shard.path, error)
        return None
