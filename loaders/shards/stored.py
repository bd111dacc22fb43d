"""A sample's place in storage, and bytes that were fetched before they were asked for."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from flowdc.format.tar import BLOCK
from flowdc.loaders.shards.data_store import DataStore
from flowdc.loaders.shards.index import Ids, ShardIndex
from flowdc.loaders.shards.readers import Reader, TarFile

SpanKey = tuple[str, str, int]  # a tar's path and version, and a sample's offset in it
Run = Callable[[int, int], bytes]  # gives the span at an offset, as far as the tar has it

# The bytes travel beside `dataset[index]` and not through it, so that a subclass which overrides
# `__getitem__` works with read-ahead too.
_READ_AHEAD: ContextVar[Mapping[SpanKey, bytes] | None] = ContextVar("read_ahead", default=None)


@contextlib.contextmanager
def serving(spans: Mapping[SpanKey, bytes] | None) -> Iterator[None]:
    """In this thread, samples are taken from `spans` where it has them."""
    token = _READ_AHEAD.set(spans)
    try:
        yield
    finally:
        _READ_AHEAD.reset(token)


@dataclass(frozen=True, slots=True)
class StoredShard:
    """The chosen samples of one tar, and the way to their bytes."""

    path: str
    tar: TarFile
    index: ShardIndex
    reader: Reader
    memory: DataStore | None
    successors: "Callable[[TarFile], list[StoredShard] | None] | None" = None

    def home(self, line: int) -> "tuple[StoredShard, int] | None":
        """The shard that has a sample now, and its line there. None if the sample has left."""
        if not self.successors or self.successors(self.tar) is None:
            return self, line
        return next(((s, lines.item()) for s, _, lines in self.homes(np.array([line]))), None)

    def homes(self, lines: Ids) -> "Iterator[tuple[StoredShard, Ids, Ids]]":
        """As `home`, for many: each shard, its samples' places among `lines`, and their lines."""
        places = np.arange(len(lines))
        if not self.successors or (successors := self.successors(self.tar)) is None:
            yield self, places, lines
            return
        for shard in successors:
            has, own_lines = shard.index.lines_of(self.index.ids[lines[places]])
            if len(own_lines):
                yield shard, places[has], own_lines
            places = places[~has]

    def span_key(self, start: int) -> SpanKey:
        return self.path, self.tar.version, start

    @property
    def sample_bytes(self) -> int:
        """What the chosen samples take up in the tar."""
        return int(self.index.arrays["blocks"].sum()) * BLOCK

    def read_sample(self, line: int) -> bytes:
        """Raises ValueError if the tar is cut short."""
        start, size = self.index.span(line)
        if (spans := _READ_AHEAD.get()) and (span := spans.get(self.span_key(start))):
            return span
        span = None if self.memory is None else self.memory.get((self.tar, start))
        if span is None:
            if len(span := self.reader.read(self.tar, start, size)) < size:
                raise ValueError("the tar ends too soon")
            if self.memory is not None:
                self.memory.put((self.tar, start), span)
        return span

    def read_run(self, starts: list[int], sizes: list[int]) -> Run:
        """Neighbouring samples, in one request. Each is copied out only when it is needed."""
        memory, first = self.memory, starts[0]
        if memory is not None:
            held = {start: span for start in starts if (span := memory.get((self.tar, start)))}
            if len(held) == len(starts):
                return lambda start, size: held[start]
        content = self.reader.read_run(self.tar, first, starts[-1] + sizes[-1] - first)

        def run(start: int, size: int) -> bytes:
            return bytes(content[start - first : start - first + size])

        if memory is not None:
            for start, size in zip(starts, sizes, strict=True):
                if len(span := run(start, size)) == size:
                    memory.put((self.tar, start), span)
        return run
