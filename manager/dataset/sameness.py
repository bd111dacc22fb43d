"""Whether two forms of a row, such as its ledger line and its line in a new manifest, are alike."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.format.cells import python_values
from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import VOID_HINT
from flowdc.format.outcomes import Rejected
from flowdc.format.secrets import public_urls

Mask = NDArray[np.bool_]

MEASURED_DIGESTS = ("sha256", "original_sha256")  # the ledger's, after and before image options


def differing_rows(old: pa.Table, new: pa.Table) -> Mask:
    """All of them, if the columns' names, order or types differ."""
    old = old.select([name for name in old.column_names if name != VOID_HINT])
    if not old.schema.equals(new.schema):
        return np.ones(len(new), np.bool_)
    differs = np.zeros(len(new), np.bool_)
    for before, after in zip(old.columns, new.columns, strict=True):
        differs |= differing_cells(before, after)
    return differs


def item_columns(info: DatasetInfo) -> list[str]:
    """The columns of a row's old form that `names_another_item` looks at."""
    hashes = [columns.hash for columns in [info.columns, *info.earlier_columns]]
    names = ["url", *hashes, info.settings.get("bbox_col"), *MEASURED_DIGESTS]
    return list(filter(None, names))


def names_another_item(old: pa.Table, new: pa.Table, info: DatasetInfo) -> Mask:
    """Where the item of a row's old form may not be that of its new form.

    Another URL means another item, unless it differs in its credentials alone or a digest proves
    the item the same. A file name proves nothing: every photo of iNaturalist is medium.jpg.
    """
    differs = differing_cells(old["url"], new["url"])
    if differs.any():
        differs &= differing_cells(public_urls(old["url"]), public_urls(new["url"]))
    if (name := info.columns.hash) and name in new.column_names:
        wanted, before = published_digests(new, name), info.role_among("hash", old.column_names)
        is_proven = np.zeros(len(new), np.bool_)
        for known in (before, *MEASURED_DIGESTS):
            is_equal = pc.equal(wanted, published_digests(old, known))
            is_proven |= np.asarray(is_equal.fill_null(False), np.bool_)
        if before:  # a first column of digests casts no doubt on what is stored
            differs |= np.asarray(wanted.is_valid(), np.bool_)
        differs &= ~is_proven
    if (name := info.settings.get("bbox_col")) in old.column_names and name in new.column_names:
        differs |= _differing_boxes(old[name], new[name])
    return differs


def published_digests(rows: pa.Table, column: str | None) -> pa.ChunkedArray:
    """In one spelling. Null for a blank cell, and throughout if there is no such column of text."""
    if column not in rows.column_names or rows[column].type != pa.string():
        return pa.chunked_array([pa.nulls(len(rows), pa.string())])
    digests = pc.ascii_lower(pc.ascii_trim_whitespace(rows[column]))
    return pc.if_else(pc.equal(digests, ""), None, digests)


def differing_cells(old: pa.ChunkedArray, new: pa.ChunkedArray) -> Mask:
    """Two nulls are the same, and so are two NaNs."""
    if old.equals(new):
        return np.zeros(len(new), np.bool_)
    try:
        is_same = pc.coalesce(pc.equal(old, new), pc.and_(old.is_null(), new.is_null()))
        if pa.types.is_floating(old.type):
            is_same = pc.or_(is_same, pc.and_(pc.is_nan(old), pc.is_nan(new)).fill_null(False))
        return ~np.asarray(is_same, np.bool_)
    except pa.ArrowNotImplementedError:  # lists and objects
        pairs = zip(python_values(old), python_values(new), strict=True)
        return np.array([repr(before) != repr(after) for before, after in pairs], np.bool_)


def _differing_boxes(old: pa.ChunkedArray, new: pa.ChunkedArray) -> Mask:
    """The same boxes may come as lists or as JSON text, with or without spaces."""
    differs = differing_cells(old, new)
    for line in np.flatnonzero(differs):
        differs[line] = _boxes(old[line].as_py()) != _boxes(new[line].as_py())
    return differs


def _boxes(cell: object) -> object:
    from flowdc.images.blurring import parse_boxes

    try:
        return np.array(parse_boxes(cell), np.float32).tolist()
    except Rejected:
        return repr(cell)
