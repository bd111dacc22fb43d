"""The columns of partitions and ledgers."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.outcomes import Reason

NO_CLASS = -1

# What the plan gives each row. The manifest's own columns follow.
ROW_FIELDS = pa.schema(
    [("row", pa.int64()), ("url", pa.string()), ("host", pa.string()), ("class_id", pa.int32())]
)

# A partition may also have these. They guide the worker, and stay out of the ledger.
LABEL_HINT = "flowdc:label"  # the class's name; null without one
FOLDER_HINT = "flowdc:folder"  # the class's folder in the imagefolder layout
DUPLICATE_HINT = "flowdc:duplicate"  # true where --dedupe drops the row
VOID_HINT = "flowdc:void_before"  # the row's failures from before this revision no longer count
HINTS = (LABEL_HINT, FOLDER_HINT, DUPLICATE_HINT)
HINT_PREFIX = "flowdc:"

# Only in a recipe and its copies: the sha256 of what the host sent when the first dataset was made.
RECIPE_DIGEST = "flowdc_recipe_sha256"
VALIDATOR_COLUMN = "flowdc_validator"  # of a recheck's rows: the stored item's `http_validator`

# What the worker finds out. An offset is that of a member's first byte of content in the tar.
OUTCOME_FIELDS = pa.schema(
    [
        ("key", pa.string()),
        ("status", pa.string()),
        ("reason", pa.string()),
        ("retryable", pa.bool_()),
        ("http_status", pa.int16()),
        ("error_message", pa.string()),
        ("attempts", pa.int32()),
        ("fetched_at", pa.timestamp("ms", "UTC")),
        ("final_url", pa.string()),
        ("content_type", pa.string()),
        ("size", pa.int64()),
        ("sha256", pa.string()),
        ("item_offset", pa.int64()),
        ("json_offset", pa.int64()),
        ("json_size", pa.int64()),
        ("cls_offset", pa.int64()),
        ("cls_size", pa.int64()),
        ("txt_offset", pa.int64()),
        ("txt_size", pa.int64()),
    ]
)

# Added since the first release. Older ledgers lack them, and `Dataset.ledger` gives them as nulls.
# They are not reserved, as that would rename a column of a manifest that is half downloaded.
ADDED_FIELDS = pa.schema(
    [
        ("declared_size", pa.int64()),
        ("item_charset", pa.string()),
        ("box_transform", pa.string()),
        ("original_sha256", pa.string()),  # also an image field: a reused item may need it alone
        ("http_validator", pa.string()),
        ("reencoded", pa.bool_()),
    ]
)

# Present only in datasets whose images were decoded on the worker.
IMAGE_FIELDS = pa.schema(
    [
        ("original_width", pa.int32()),
        ("original_height", pa.int32()),
        ("original_sha256", pa.string()),
        ("stored_width", pa.int32()),
        ("stored_height", pa.int32()),
    ]
)

EXIF_FIELD = pa.field("exif", pa.string())  # present only with --extract-exif

# The members beside the item. Each has SUFFIX_offset and SUFFIX_size, null where it is absent.
SIDECAR_SUFFIXES = ("json", "cls", "txt")

RESERVED_NAMES = frozenset([*ROW_FIELDS.names, *OUTCOME_FIELDS.names, *IMAGE_FIELDS.names, *HINTS])

REFUSAL = r"^rule (?P<rule>[0-9]+)$"  # the message of a row whose item or redirect a rule bars
_KEPT_OF_A_REMOVED_ROW = (
    *("row", "key", "status", "reason", "retryable"),
    *("http_status", "attempts", "fetched_at"),
)


def outcome_fields(*, images: bool = True, exif: bool = True) -> pa.Schema:
    """The columns that follow the planned ones in a ledger."""
    optional = [*IMAGE_FIELDS] * images + [EXIF_FIELD] * exif
    return pa.schema(dict.fromkeys([*OUTCOME_FIELDS, *optional, *ADDED_FIELDS]).keys())


def without_hints(partition: pa.Table) -> pa.Table:
    names = [name for name in partition.column_names if not name.startswith(HINT_PREFIX)]
    return partition.select(names).replace_schema_metadata()


def planned_columns(ledger_columns: list[str]) -> list[str]:
    """Those of a ledger's columns that its partition gave it. The outcome's follow them."""
    return ledger_columns[: ledger_columns.index("key")] if "key" in ledger_columns else []


def clear_of(ours: list[str], names: list[str]) -> list[str]:
    """A partition's column `names`, with `manifest_` before any that is among `ours`."""
    cleared = []
    for name in names:
        if name in ours:
            while name in names:
                name = f"manifest_{name}"
        cleared.append(name)
    return cleared


def own_names(ledger_columns: list[str]) -> dict[str, str]:
    """What the manifest calls those of these columns that `ledger_names` has renamed."""
    names = {name: name.removeprefix("manifest_") for name in ledger_columns}
    return {name: own for name, own in names.items() if own != name and own in RESERVED_NAMES}


def sample_lines(ledger: pa.Table) -> pa.Table:
    """The lines that have a sample in the shard's tar."""
    return ledger.filter(ledger["item_offset"].is_valid())


def without_taken_down(ledger: pa.Table) -> pa.Table:
    """Of a row that is taken down, only its number and its outcome are published."""
    is_removed = np.asarray(pc.equal(ledger["reason"], Reason.TAKEN_DOWN.value), np.bool_)
    if not is_removed.any():
        return ledger
    blank = ledger.take(pa.array(np.arange(len(ledger)), mask=is_removed))
    columns = {
        n: (ledger if n in _KEPT_OF_A_REMOVED_ROW else blank)[n] for n in ledger.column_names
    }
    if "class_id" in columns:
        columns["class_id"] = blank["class_id"].fill_null(NO_CLASS)
    if "error_message" in columns:
        names_a_rule = pc.match_substring_regex(messages := ledger["error_message"], REFUSAL)
        columns["error_message"] = pc.if_else(names_a_rule, messages, blank["error_message"])
    return pa.table(columns)


class Meaning(NamedTuple):
    column: str
    spelling: str  # a name that means this column alone
    whose: str


def meanings(name: str, columns: list[str], url_column: str) -> list[Meaning]:
    """The `columns` that `name` could mean in a condition, ours first.

    SQL ignores case, and a manifest's `status` is still called that though it is stored as
    `manifest_status`. Ours is also called `flowdc_status`.
    """
    ours = {*RESERVED_NAMES, *outcome_fields().names}
    if name in columns and name not in ours:
        return [Meaning(name, name, "the manifest's")]
    folded, own = name.lower(), re.compile(f"(manifest_)+{re.escape(name.lower())}")
    theirs = [
        Meaning(column, column, "the manifest's")
        for column in columns
        if column not in ours
        and (column.lower() == folded or (folded in ours and own.fullmatch(column)))
        and not (column == url_column and folded == "url")  # it is the same as our url
    ]
    if (our := folded if theirs else folded.removeprefix("flowdc_")) in ours and our in columns:
        return [Meaning(our, f"flowdc_{our}", "FLOW-DC's"), *theirs]
    return theirs


def ledger_names(manifest_columns: list[str], url_column: str) -> dict[str, str]:
    """Each manifest column's name in the ledger. The URL column, if called `url`, is our `url`."""
    names: dict[str, str] = {}
    for column in manifest_columns:
        name = column
        is_ours = column in RESERVED_NAMES or column.startswith(HINT_PREFIX)
        if is_ours and not column == url_column == "url":
            while name in manifest_columns or name in names.values():
                name = f"manifest_{name}"
        names[column] = name
    return names
