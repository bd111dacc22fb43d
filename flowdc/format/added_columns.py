"""Columns that were added to a dataset after its download. They lie beside the ledgers.

A column has a parquet file for each partition, since a row stays in its partition for life while
its shard may be rewritten. The file has a line for each row that was given a value, even a null.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.errors import DatasetError
from flowdc.format.names import column_file_name
from flowdc.storage import FolderStore, Store

IMAGES, RECHECK = "--images", "recheck"  # the origins of our own columns
OUR_PREFIX = "flowdc_"  # of such a column, where the manifest has one of its name

_ITEM_DIGITS = 16


@dataclass(frozen=True)
class AddedColumn:
    name: str
    arrow_type: bytes  # as `encode_type` gives it
    origin: str  # such as "my.py:Score", or the name of the table that was joined
    # Names its files. It is None in an export or a recipe's copy, whose ledgers have the values.
    number: int | None = None
    is_computed: bool = False  # from the item, so a value holds only for as long as that does
    code: str = ""  # a digest of the function that last gave values
    partitions: int = 0  # each partition below this has a file

    @property
    def type(self) -> pa.DataType:
        return pa.ipc.read_schema(pa.py_buffer(self.arrow_type)).types[0]

    @property
    def file_schema(self) -> pa.Schema:
        return pa.schema({"row": pa.int64(), "item": pa.string(), "value": self.type})

    def inherited(self) -> "AddedColumn":
        return AddedColumn(self.name, self.arrow_type, self.origin)


def encode_type(kind: pa.DataType) -> bytes:
    return bytes(pa.schema({"value": kind}).serialize())


def image_column(columns: Sequence[AddedColumn], what: str) -> str | None:
    """The name of the column in which --images has put `what`, such as "phash"."""
    ours = (column.name for column in columns if column.origin == IMAGES)
    return next((name for name in ours if name.removeprefix(OUR_PREFIX) == what), None)


def objection_to(name: str, taken: Mapping[str, str]) -> str | None:
    """Why a user's column cannot have this name. `taken` says it of names that are casefolded."""
    if name.casefold().startswith(OUR_PREFIX[:-1]):
        return "Names that begin so are FLOW-DC's own. Give it another."
    return taken.get(name.casefold())


def item_marks(ledger: pa.Table) -> pa.ChunkedArray:
    """What ties a computed value to the item that it was computed from."""
    return pc.utf8_slice_codeunits(ledger["sha256"], 0, _ITEM_DIGITS)


def read_lines(
    store: Store, column: AddedColumn, partition: int, *, with_values: bool = True
) -> pa.Table:
    assert column.number is not None
    name = column_file_name(partition, column.number)
    schema = column.file_schema if with_values else column.file_schema.remove(2)
    try:
        is_local = isinstance(store, FolderStore)
        with store.open(name) if is_local else pa.BufferReader(store.read(name)) as content:
            file = pq.ParquetFile(content, page_checksum_verification=True, pre_buffer=False)
            return file.read(schema.names, use_threads=False).cast(schema)
    except (OSError, ValueError, pa.ArrowException) as error:
        if isinstance(error, FileNotFoundError) and partition >= column.partitions:
            return schema.empty_table()
        raise DatasetError(
            f'{store.location}/{name}, of the column "{column.name}", is missing or damaged '
            f"({error}). Open the dataset again if it has changed. Otherwise run "
            "`flowdc verify --repair` on it, and then add the column again."
        ) from None


def places_in(lines: pa.Table, column: AddedColumn, ledger: pa.Table) -> pa.ChunkedArray:
    """Which of a file's `lines` holds for each line of `ledger`, or null if none does."""
    places = pc.index_in(ledger["row"], lines["row"].combine_chunks())
    if not column.is_computed:
        return places
    return pc.if_else(pc.equal(lines["item"].take(places), item_marks(ledger)), places, None)


def read_values(
    store: Store, column: AddedColumn, partition: int, ledger: pa.Table
) -> pa.ChunkedArray:
    """`ledger` has lines of that partition, with their `row` and `sha256`."""
    lines = read_lines(store, column, partition)
    return lines["value"].take(places_in(lines, column, ledger))
