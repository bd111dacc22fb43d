"""A sample's place in storage, and bytes that were fetched before they were asked for."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass

from flowdc.format.tar import BLOCK
from flowdc.loaders.shards.data_store import DataStore
from flowdc.loaders.shards.index import ShardIndex
from flowdc.loaders.shards.readers import Reader, TarFile

SpanKey = tuple[str, int]  # a tar's path, and a sample's offset in it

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

    @property
    def sample_bytes(self) -> int:
        """What the chosen samples take up in the tar."""
        return int(self.index.arrays["blocks"].sum()) * BLOCK

    def read_sample(self, line: int) -> bytes:
        """Raises ValueError if the tar is cut short."""
        start, size = self.index.span(line)
        if (spans := _READ_AHEAD.get()) and (span := spans.get((self.path, start))):
            return span
        span = None if self.memory is None else self.memory.get((self.tar, start))
        if span is None:
            if len(span := self.reader.read(self.tar, start, size)) < size:
                raise ValueError("the tar ends too soon")
            if self.memory is not None:
                self.memory.put((self.tar, start), span)
        return span

    def read_run(self, starts: list[int], sizes: list[int]) -> dict[SpanKey, bytes]:
        """Neighbouring samples, in one request. Those that the tar lacks are left out."""
        memory, first = self.memory, starts[0]
        if memory is not None:
            held = {(self.path, at): span for at in starts if (span := memory.get((self.tar, at)))}
            if len(held) == len(starts):
                return held
        run = self.reader.read_run(self.tar, first, starts[-1] + sizes[-1] - first)
        spans = {
            (self.path, start): run[start - first : start - first + size]
            for start, size in zip(starts, sizes, strict=True)
            if start - first + size <= len(run)
        }
        if memory is not None:
            for (_, start), span in spans.items():
                memory.put((self.tar, start), span)
        return spans
