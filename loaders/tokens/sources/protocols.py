"""What the kinds of source have in common.

A piece is what can be read on its own: a file, a shard, or a run of a map-style dataset's rows.
All of these objects can be pickled, for workers that are spawned.
"""

from collections.abc import Iterable, Iterator
from typing import Protocol

import pyarrow as pa

from flowdc.loaders.tokens.records import Array, Chunk
from flowdc.loaders.tokens.shares import PieceRows


class Tables(Protocol):
    """A dataset's rows."""

    @property
    def pieces(self) -> int: ...

    def read(self, part: PieceRows) -> Iterator[pa.Table]: ...


class TableSource(Protocol):
    """A dataset that has been found, but not read."""

    @property
    def identity(self) -> object:
        """Changes whenever the data may have."""

    @property
    def outline(self) -> object:
        """Tells datasets apart, but stays the same when one is moved or copied."""

    @property
    def cut_at(self) -> str | None:
        """Where rows are parts of a text file: what stood between them."""

    def open(self) -> Tables:
        """Raises InputError if a column is missing."""

    def scan(self) -> Iterator[Iterable[pa.Table]]:
        """The pieces that `open` has, in one pass."""


class Source(Protocol):
    """A dataset's records. They are shuffled as handles: texts, or places in the cache."""

    @property
    def pieces(self) -> int: ...

    @property
    def outline(self) -> object:
        """Changes with the data's outline, and with how records are made of it."""

    def handles(self, part: PieceRows) -> Iterator[Array]: ...

    def records(self, handles: Array) -> Chunk: ...
