"""What the reader of each format provides."""

from collections.abc import Iterator

import pyarrow as pa

from flowdc.manager.manifests.grid import Grid
from flowdc.manager.manifests.reading import Form


class Reader:
    """Reads one file of a manifest, or a table in memory. This base class reads an empty file."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.schema = pa.schema([])
        self.grid: Grid | None = None  # of delimited text or a sheet
        self.bulky_columns: set[str] = set()  # too costly to search for URLs

    @property
    def form(self) -> Form:
        """The layout that was found. It is complete once the file has been read."""
        return Form()

    @property
    def notes(self) -> list[str]:
        """A few words on each guess about the file's form, so that the user can see a wrong one."""
        return []

    @property
    def notices(self) -> list[str]:
        """A sentence on each thing that was left out, or that the user should check."""
        return []

    @property
    def ends_mid_line(self) -> bool:
        """In a format that would still parse if it were cut there. Known once it has been read."""
        return False

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """The rows in order, with at least those `columns`."""
        return iter(())
