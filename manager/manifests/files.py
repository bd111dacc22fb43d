"""All the files of a manifest as one table, under the manifest's own column names."""

import contextlib
import dataclasses
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence

import pyarrow as pa

from flowdc.errors import InputError, StorageError
from flowdc.manager.manifests.content import NoUrlsError
from flowdc.manager.manifests.formats import open_reader
from flowdc.manager.manifests.reader import Reader
from flowdc.manager.manifests.reading import Form
from flowdc.manager.manifests.roles import listed
from flowdc.manager.manifests.schemas import common_schema, conform
from flowdc.manager.manifests.sizes import MAX_ROW_BYTES, joined_small, row_bytes
from flowdc.manager.manifests.sources import Source
from flowdc.manager.manifests.spool import Spool
from flowdc.text import format_bytes

_MAX_NOTICES = 5  # about single files, of which there may be thousands


class Files:
    """`sources` has one entry for each reader, or none if the manifest is a table in memory."""

    def __init__(self, readers: Sequence[Reader], sources: Sequence[Source]) -> None:
        self.readers = readers
        self.sources = sources
        # The values that each file's folders give it, as in `label=oak/part-0.parquet`.
        self.folder_values = [s.folder_values for s in sources]
        self.schema = common_schema(readers)
        for name in dict.fromkeys(name for values in self.folder_values for name in values):
            if self.schema.get_field_index(name) < 0:
                self.schema = self.schema.append(pa.field(name, pa.string()))
        self._empty: dict[str, None] = {}

    @classmethod
    def open(cls, sources: Sequence[Source], forms: Sequence[Form]) -> "Files":
        readers, spool = [], Spool()
        refusals = []
        for source, form in zip(sources, forms, strict=True):
            with as_input_error(source.name):
                try:
                    readers.append(open_reader(source, form, spool))
                except NoUrlsError as refusal:
                    # An export comes with notes, and a job that writes parts leaves bare headers.
                    if not (source.member or refusal.has_no_rows):
                        raise
                    readers.append(Reader(source.name))
                    refusals.append(refusal)
        if refusals and not any(reader.schema.names for reader in readers):
            raise refusals[0]
        if not forms[0].literal:
            _lend_header(readers)
        return cls(readers, sources)

    @property
    def has_only_text(self) -> bool:
        """Whether its format has no types, as CSV has none."""
        return all(reader.grid for reader in self.readers)

    @property
    def notes(self) -> list[str]:
        notes = dict.fromkeys(note for reader in self.readers for note in reader.notes)
        if names := dict.fromkeys(name for values in self.folder_values for name in values):
            notes[f"{listed(list(names))} from the folders' names"] = None
        return [f"{len(self.sources):,} files"] * (len(self.sources) > 1) + list(notes)

    @property
    def notices(self) -> list[str]:
        notices = [notice for reader in self.readers for notice in reader.notices]
        if len(notices) > _MAX_NOTICES:
            notices[_MAX_NOTICES:] = [f"And {len(notices) - _MAX_NOTICES:,} more such notices."]
        if empty := list(self._empty):
            more = f" and {len(empty) - _MAX_NOTICES:,} more" * (len(empty) > _MAX_NOTICES)
            notices.append(
                f"No rows with URLs are in {', '.join(empty[:_MAX_NOTICES])}{more}. "
                "If there should be some, fetch or export the manifest again."
            )
        return notices

    def batches(self, fields: Sequence[pa.Field]) -> Iterator[pa.RecordBatch]:
        """The rows in order, in batches that are never empty."""
        schema = pa.schema(fields)
        for index, reader in enumerate(self.readers):
            values = self.folder_values[index] if self.sources else {}
            is_empty = True
            for batch in joined_small(self._conformed(reader, schema, values)):
                is_empty = False
                yield batch
            if is_empty:
                self._empty[reader.name] = None

    def _conformed(
        self, reader: Reader, schema: pa.Schema, folder_values: dict[str, str | None]
    ) -> Iterator[pa.RecordBatch]:
        own = set(reader.schema.names)
        present = [name for name in schema.names if name in own]
        constants = {name: value for name, value in folder_values.items() if name not in own}
        fields = list(schema)
        # A column that a file lacks takes room too.
        step = max(1, (1 << 22) // max(1, len(fields) - len(present)))
        with as_input_error(reader.name):
            for whole in reader.batches(present or reader.schema.names[:1]):
                for name, value in constants.items():
                    whole = whole.append_column(
                        name, pa.repeat(pa.scalar(value, "string"), len(whole))
                    )
                for start in range(0, len(whole), step):
                    piece = whole if len(whole) <= step else whole.slice(start, step)
                    batch = pa.record_batch(
                        [conform(reader.name, piece, f) for f in fields], schema
                    )
                    self._check_size(reader.name, batch)
                    yield batch

    def _check_size(self, name: str, batch: pa.RecordBatch) -> None:
        if batch.nbytes > MAX_ROW_BYTES and (size := int(row_bytes(batch).max())) > MAX_ROW_BYTES:
            raise InputError(
                f"{name} has a row of {format_bytes(size)}, and the limit is "
                f"{format_bytes(MAX_ROW_BYTES)}. Leave out its largest column."
            )


def _lend_header(readers: Sequence[Reader]) -> None:
    """A table that was cut into parts has its header in one of them. A bare list needs none."""
    grids = [(reader, reader.grid) for reader in readers if reader.grid]
    headers = {(tuple(g.names), g.url_index): reader.name for reader, g in grids if g.header}
    for reader, grid in grids:
        if not headers or grid.header:
            continue
        fitting = [n for n, index in headers if (len(n), index) == (grid.width, grid.url_index)]
        if len(fitting) == 1:
            names = [lent or own for lent, own in zip(fitting[0], grid.names, strict=True)]
            reader.grid = dataclasses.replace(grid, names=names, remark="one header for all parts")
            reader.schema = reader.grid.schema
        elif grid.width > 1:
            raise InputError(
                f"{reader.name} has no header, and its {grid.width:,} columns fit "
                f"{'several' if fitting else 'none'} of the other files' headers, such as that of "
                f"{next(iter(headers.values()))}. Give it a header of its own."
            )


@contextlib.contextmanager
def as_input_error(name: str) -> Iterator[None]:
    """Whatever a damaged or unreadable file raises becomes an InputError."""
    try:
        yield
    except StorageError as error:
        raise InputError(str(error)) from None
    except (
        OSError,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
        NotImplementedError,  # a zip file's method of compression
        pa.ArrowException,
        UnicodeError,
    ) as error:
        if isinstance(error, MemoryError):
            raise
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: {error.strerror}. Check the path and its rights.") from None
        raise InputError(
            f"{name} cannot be read: {str(error).strip().rstrip('.')[:300]}. "
            "If it is cut short or damaged, fetch or export it again."
        ) from None
