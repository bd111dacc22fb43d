"""A manifest of one or many files, read as one stream of rows under the ledger's column names."""

import contextlib
import lzma
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import orjson
import pyarrow as pa
import xxhash

from flowdc.errors import InputError, StorageError
from flowdc.format.info import Columns
from flowdc.format.ledger import ledger_names
from flowdc.manager.manifests.columnar import TablePart
from flowdc.manager.manifests.content import infer_kind, urls_among
from flowdc.manager.manifests.fingerprint import file_digest, values_digest
from flowdc.manager.manifests.formats import open_part
from flowdc.manager.manifests.part import Part
from flowdc.manager.manifests.roles import find_columns
from flowdc.manager.manifests.schemas import common_schema, conform
from flowdc.manager.manifests.sources import Source, find_sources
from flowdc.settings.manifest import ManifestOptions

_SAMPLE_ROWS = 2_000
_FORM_OPTIONS = ("encoding", "delimiter", "quoting", "header_row", "sheet")


def open_manifest(source: str | os.PathLike[str] | Any, options: ManifestOptions) -> "Manifest":
    """Open a file, a folder, a pattern, an s3:// URL, or an Arrow or pandas table."""
    if not isinstance(source, str | os.PathLike):
        table = TablePart(source)
        return Manifest(table.name, [table], [], options)
    name = os.fspath(source)
    with _reading(name):
        sources = find_sources(name)
    parts = []
    for file in sources:
        with _reading(file.name):
            if part := open_part(file, options):
                parts.append(part)
    return Manifest(name, parts, sources, options)


class Manifest:
    """It has at least one row. Its URL, caption and hash columns are text."""

    def __init__(
        self, name: str, parts: Sequence[Part], sources: Sequence[Source], options: ManifestOptions
    ) -> None:
        self.name = os.fsencode(name).decode(errors="replace")
        self._parts = parts
        self._sources = sources
        schema = common_schema(parts)
        with _reading(self.name):
            sample = self._sample(schema)
            own = find_columns(self.name, sample, options)
            self.kind = options.kind or infer_kind(urls_among(sample[own.url]))
        for part in parts:
            if part.schema.names and own.url not in part.schema.names:
                raise InputError(
                    f'{part.name} has no column "{own.url}", unlike the other files. '
                    "Rename its URL column, or leave it out with a pattern such as '*.parquet'."
                )
        names = ledger_names(schema.names, own.url)
        texts = [own.url, own.caption, own.hash]
        if own.label and schema.field(own.label).type == pa.binary():
            texts.append(own.label)
        self._fields = {
            names[field.name]: field.with_type(pa.string()) if field.name in texts else field
            for field in schema
        }
        self.schema = pa.schema({name: field.type for name, field in self._fields.items()})
        roles = {role: names[column] for role, column in vars(own).items() if column is not None}
        self.columns = Columns(**roles)
        self._form = [getattr(options, name) for name in _FORM_OPTIONS]

    @property
    def notes(self) -> list[str]:
        """How the files were understood. It is complete once they have been read."""
        notes = dict.fromkeys(note for part in self._parts for note in part.notes)
        return [f"{len(self._sources):,} files"] * (len(self._sources) > 1) + list(notes)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The rows in order, in batches that are never empty."""
        names = list(columns or self.schema.names)
        for batch in self._read([self._fields[name] for name in names]):
            yield batch.rename_columns(names)

    def fingerprint(self) -> str:
        """Covers the content and how it is read, but neither file names nor times."""
        with _reading(self.name):
            content = list(map(file_digest, self._sources)) or [values_digest(self.batches())]
        reading = [self.schema.names, self.columns, self.kind, self._form]
        return xxhash.xxh3_128_hexdigest(orjson.dumps([content, reading]))

    def _read(self, fields: list[pa.Field]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(fields)
        for part in self._parts:
            present = [name for name in schema.names if name in part.schema.names]
            with _reading(part.name):
                for batch in filter(len, part.batches(present or part.schema.names[:1])):
                    yield pa.record_batch(
                        [conform(part.name, batch, field) for field in fields], schema
                    )

    def _sample(self, schema: pa.Schema) -> pa.Table:
        """Rows spread over the first batch that has a URL, or else the last batch."""
        sample = None
        for batch in self._read(list(schema)):
            for rows in (batch[:: -(-len(batch) // _SAMPLE_ROWS)], batch):
                sample = pa.table(rows)
                if any(len(urls_among(column)) for column in sample.columns):
                    return sample
        if sample is None:
            raise InputError(f"{self.name} has no rows. Give a manifest with at least one URL.")
        return sample


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn whatever a damaged or unreadable file raises into an InputError."""
    try:
        yield
    except StorageError as error:
        raise InputError(str(error)) from None
    except (
        OSError,
        EOFError,
        zlib.error,
        lzma.LZMAError,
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
