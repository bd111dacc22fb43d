"""Reading the samples that an annotation task's partition names."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.ledger import SIDECAR_SUFFIXES
from flowdc.protocol.copies import FILE_HINT, STORE_HINT, damaged_item, hint
from flowdc.worker.http.body import Spool
from flowdc.worker.shard.stored import read_stored


class Stored(NamedTuple):
    line: dict[str, Any]  # of the partition
    members: dict[str, bytes]  # by suffix, the item first


def read_samples(partition: pa.Table, item_suffix: str, scratch: Path) -> Iterator[Stored]:
    """Where a tar lacks a sample's class or caption, the partition has it as `cls` or `txt`."""
    ends = [pc.add(partition[f"{s}_offset"], partition[f"{s}_size"]) for s in SIDECAR_SUFFIXES]
    starts = partition["item_offset"]
    sizes = pc.subtract(pc.max_element_wise(pc.add(starts, partition["size"]), *ends), starts)
    spans = partition.select([STORE_HINT, FILE_HINT])
    spans = spans.append_column(hint("item_offset"), starts).append_column(hint("size"), sizes)
    lines = (line for batch in partition.to_batches(1024) for line in batch.to_pylist())
    with contextlib.closing(read_stored(spans, scratch)) as bodies:
        for line, body in zip(lines, bodies, strict=True):
            assert body is not None
            span = body[:]
            if isinstance(body, Spool):
                body.close()
            yield Stored(line, _members(line, span, item_suffix))


def _members(line: dict[str, Any], span: bytes, item_suffix: str) -> dict[str, bytes]:
    members = {item_suffix: span[: line["size"]]}
    if hashlib.sha256(members[item_suffix]).hexdigest() != line["sha256"]:
        raise damaged_item(line["row"], line[STORE_HINT], line[FILE_HINT])
    for suffix in SIDECAR_SUFFIXES:
        if (offset := line[f"{suffix}_offset"]) is not None:
            start = offset - line["item_offset"]
            members[suffix] = span[start : start + line[f"{suffix}_size"]]
        elif suffix in line:
            members[suffix] = (line[suffix] or "").encode()
    return members
