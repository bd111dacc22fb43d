"""A copy task: one whose items come from stored shards instead of the network.

Its partition file says everything. Hint columns name each row's stored item and carry its
outcome, and the file's metadata holds a `CopyOrder`. The samples are written in the rows' order,
and the shard counts only if the task got to the last row.
"""

from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from flowdc.errors import DatasetError
from flowdc.format.ledger import (
    ADDED_FIELDS,
    EXIF_FIELD,
    HINT_PREFIX,
    IMAGE_FIELDS,
    planned_columns,
)
from flowdc.format.names import sample_key
from flowdc.format.records import decode_record, encode_record

STORE_HINT = "flowdc:store"  # a folder's absolute path, or a URL that --upload takes
FILE_HINT = "flowdc:file"  # the tar there
PROCESS_HINT = "flowdc:process"  # true where the task's image options apply to the item

# The ledger's columns that a copy keeps, each as the hint "flowdc:NAME". Those of an item that
# has no ledger may be null, but for `reason`, `item_offset` and `size`.
CARRIED_COLUMNS = [
    *("reason", "http_status", "error_message", "attempts", "fetched_at", "final_url"),
    *("content_type", "size", "sha256", "item_offset"),
    *dict.fromkeys([*ADDED_FIELDS.names, *IMAGE_FIELDS.names]),
    EXIF_FIELD.name,
]

_ORDER_KEY = b"flowdc:copy"


@dataclass(frozen=True)
class CopyOrder:
    """What a copy is for, which decides what becomes of an item that turns out to be unusable.

    export: the task fails. rewrite and reuse: the row is left without an outcome, to be fetched.
    Reused items are also checked as downloads are, against the kind and the manifest's hashes.
    """

    purpose: Literal["export", "rewrite", "reuse"] = "export"
    replaces: list[str] = field(default_factory=list)  # becomes the summary's


def copy_hints(
    ledger: pa.Table, store: str, tar: str, *, process: bool = False
) -> dict[str, pa.Array | pa.ChunkedArray]:
    """The hint columns for these lines of the ledger of `tar`, which lies in `store`."""
    constants = {STORE_HINT: store, FILE_HINT: tar, PROCESS_HINT: process}
    hints = {name: pa.repeat(value, len(ledger)) for name, value in constants.items()}
    outcome = set(ledger.column_names) - set(planned_columns(ledger.column_names))
    return hints | {hint(name): ledger[name] for name in CARRIED_COLUMNS if name in outcome}


def hint(ledger_column: str) -> str:
    return HINT_PREFIX + ledger_column


def is_copy(partition: pa.Table) -> bool:
    return STORE_HINT in partition.column_names


def carried_columns(partition: pa.Table) -> list[str]:
    present = set(partition.column_names)
    return [name for name in CARRIED_COLUMNS if hint(name) in present]


def with_order(partition: pa.Table, order: CopyOrder) -> pa.Table:
    return partition.replace_schema_metadata({_ORDER_KEY: encode_record(order)})


def order_of(partition: pa.Table) -> CopyOrder:
    return decode_record((partition.schema.metadata or {}).get(_ORDER_KEY, b"{}"), CopyOrder)


def damaged_item(row: int, store: str, tar: str) -> DatasetError:
    return DatasetError(
        f"The item of sample {sample_key(row)} in {store}/{tar} is damaged. "
        "Run `flowdc verify --repair` on that dataset."
    )
