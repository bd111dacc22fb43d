"""Parquet files. Their encodings can hide gigabytes in kilobytes, so sizes are looked at first."""

import itertools
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.errors import InputError
from flowdc.manager.manifests.reader import Reader
from flowdc.manager.manifests.sizes import BATCH_BYTES, BATCH_ROWS, MAX_ROW_BYTES
from flowdc.manager.manifests.sources import Source
from flowdc.text import format_bytes
from flowdc.urls import MAX_URL_LENGTH

PARQUET_MARK = b"PAR1"

# Arrow unpacks one page of each column at a time, and keeps a dictionary page twice.
MAX_PAGES_BYTES = 410_000_000

_BUFFERS_BYTES = 32 << 20  # for all columns together
_MAX_BUFFER_BYTES = 1 << 20
_MAX_PROBED_BYTES = 64 << 20  # looking into a dictionary takes three times its size
_CAUTIOUS_ROWS = 16  # in a batch, where nothing tells how long a value may be
_PANDAS_INDEX = "__index_level_0__"


class _Chunk(NamedTuple):
    """One leaf column of one row group."""

    leaf: int
    about: pq.ColumnChunkMetaData


class ParquetReader(Reader):
    def __init__(self, source: Source) -> None:
        super().__init__(source.name)
        self._source = source
        with self._source.open_unpacked() as file:
            parquet = pq.ParquetFile(file)
            schema = parquet.schema_arrow
            paths = parquet.reader.column_paths
            for leaf, about in (
                _chunks(parquet, 0, range(len(paths))) if parquet.num_row_groups else ()
            ):
                usual = max(_MAX_PROBED_BYTES, MAX_URL_LENGTH * about.num_values)
                if about.total_uncompressed_size > usual:
                    self.bulky_columns.add(paths[leaf][0])
        fields = (field for field in schema if field.name != _PANDAS_INDEX)
        self.schema = pa.schema(fields, schema.metadata)

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        buffer_size = min(_MAX_BUFFER_BYTES, _BUFFERS_BYTES // len(columns))
        with self._source.open_unpacked() as file:
            parquet = pq.ParquetFile(file, buffer_size=buffer_size, pre_buffer=False)
            wanted = set(columns)
            leaves = [i for i, path in enumerate(parquet.reader.column_paths) if path[0] in wanted]
            for index in range(parquet.num_row_groups):
                if parquet.metadata.row_group(index).num_rows > 0:
                    chunks = _chunks(parquet, index, leaves)
                    rows = self._batch_rows(file, parquet, index, chunks)
                    yield from parquet.reader.iter_batches(rows, [index], leaves, use_threads=False)

    def _batch_rows(
        self, file: BinaryIO, parquet: pq.ParquetFile, group: int, chunks: list[_Chunk]
    ) -> int:
        """How many rows fit in a batch, even if each has the longest value of every dictionary."""
        rows = parquet.metadata.row_group(group).num_rows
        unpacked = sum(chunk.about.total_uncompressed_size for chunk in chunks)
        batch_bytes = BATCH_BYTES
        if unpacked > MAX_PAGES_BYTES // 2:
            pages = sum(_first_pages_bytes(file, chunk.about) for chunk in chunks)
            self._check(pages, MAX_PAGES_BYTES, "pages that must be unpacked together")
            batch_bytes //= 16 if pages > MAX_PAGES_BYTES // 2 else 1
        spelt_out = sum(
            chunk.about.num_values * _hidden_bytes(file, parquet, group, chunk) for chunk in chunks
        )
        cells = sum(chunk.about.num_values for chunk in chunks)
        self._check(8 * cells // rows, MAX_ROW_BYTES, "rows")
        return int(max(1, min(BATCH_ROWS, batch_bytes * rows // max(1, unpacked, spelt_out))))

    def _check(self, size: int, limit: int, what: str) -> None:
        if size > limit:
            raise InputError(
                f"{self.name} has {what} of {format_bytes(size)}, and the limit is "
                f"{format_bytes(limit)}. Leave out its largest columns, or write it with smaller "
                "row groups."
            )


def _chunks(parquet: pq.ParquetFile, group: int, leaves: Sequence[int]) -> list[_Chunk]:
    # Asked for a chunk's damaged metadata, pyarrow aborts the process. Its reader raises instead,
    # so that goes first, for no rows.
    next(parquet.reader.iter_batches(0, [group], leaves, use_threads=False), None)
    columns = parquet.metadata.row_group(group)
    return [_Chunk(leaf, columns.column(leaf)) for leaf in leaves]


def _hidden_bytes(file: BinaryIO, parquet: pq.ParquetFile, group: int, chunk: _Chunk) -> int:
    """The most that a value can take which the file stores as a mere reference to another."""
    about = chunk.about
    if about.physical_type != "BYTE_ARRAY":
        return int(max(8, parquet.schema.column(chunk.leaf).length))
    cautious = min(about.total_uncompressed_size, BATCH_BYTES // _CAUTIOUS_ROWS)
    if "DELTA_BYTE_ARRAY" in about.encodings:
        return int(cautious)
    if not about.has_dictionary_page:
        return 4
    if about.total_uncompressed_size * about.num_values < _MAX_BUFFER_BYTES:
        return int(about.total_uncompressed_size)
    if _page_bytes(file, about.dictionary_page_offset) > _MAX_PROBED_BYTES:
        return int(cautious)
    probe = pq.ParquetFile(
        file,
        metadata=parquet.metadata,
        read_dictionary=[about.path_in_schema],
        buffer_size=_MAX_BUFFER_BYTES,
        pre_buffer=False,
    )
    for batch in probe.reader.iter_batches(1024, [group], [chunk.leaf], use_threads=False):
        if longest := _longest(batch.column(0)):  # the dictionary comes with the first value
            return longest
    return 4


def _longest(values: pa.Array) -> int:
    while pa.types.is_nested(values.type):
        values = values.field(0) if pa.types.is_struct(values.type) else values.values
    if isinstance(values, pa.DictionaryArray) and len(values.dictionary):
        return 4 + int(pc.max(pc.binary_length(values.dictionary)).as_py())
    return 0 if isinstance(values, pa.DictionaryArray) else 32  # a decimal


def _first_pages_bytes(file: BinaryIO, about: pq.ColumnChunkMetaData) -> int:
    offsets = {about.data_page_offset, about.dictionary_page_offset} - {None, 0}
    return sum(_page_bytes(file, offset) for offset in offsets)


def _page_bytes(file: BinaryIO, offset: int) -> int:
    """A page's size unpacked. Its Thrift header starts: tag, type, tag, that size as a varint."""
    file.seek(offset)
    digits = file.read(8)[3:]
    length = 1 + sum(1 for _ in itertools.takewhile(lambda digit: digit > 127, digits))
    return sum((digit & 127) << 7 * place for place, digit in enumerate(digits[:length])) >> 1
