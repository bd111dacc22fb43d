"""What the reader of each format provides."""

from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa


class Part(Protocol):
    """One file of a manifest, or a table in memory."""

    @property
    def name(self) -> str: ...

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def notes(self) -> list[str]:
        """What was guessed about the file's form, so that the user can see a wrong guess."""

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """The rows in order, with at least those `columns`."""
