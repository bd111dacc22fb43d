"""An annotation task: one that computes columns from stored samples, and writes no shard.

Its partition file has the samples' ledger lines, and the hints that say where their tars are. The
task appends each batch's values to its work folder, so whatever ends it loses one batch at most.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

import pyarrow as pa

from flowdc.format.records import decode_record, encode_record
from flowdc.protocol.work_folder import WorkFolder

# A batch's first two columns. One that has no others is of samples that cannot be decoded.
ROW, ITEM = "flowdc:row", "flowdc:item"
BOX_HINT = "flowdc:box"  # where the picture lies within its borders; null if it has none

_HEADING_KEY = b"flowdc"


@dataclass(frozen=True)
class Heading:
    """Whose values a batch has."""

    origin: str
    code: str
    replaces_up_to: int = 0  # columns of the same names up to this number start afresh


@dataclass(frozen=True)
class AnnotationOrder:
    """It has a function, or else the names under which to record what --images measures."""

    heading: Heading
    image_columns: dict[str, str] = field(default_factory=dict)
    code: bytes = b""  # the text of a Python file, or without a `name` a pickle
    file: str = ""  # where that text is on the manager's machine
    name: str = ""
    import_paths: list[str] = field(default_factory=list)
    batch_size: int = 64
    threads: int = 1
    taken: dict[str, str] = field(default_factory=dict)  # why a name, casefolded, cannot be used


@dataclass(frozen=True)
class Failure:
    """Why a task ended early. Another try would end the same way."""

    message: str
    is_wrong_call: bool  # the function is unusable, whatever the sample


def append_batch(file: BinaryIO, heading: Heading, partition: int, batch: pa.Table) -> None:
    """Each is a stream of its own, as a later batch may have floats where this has integers."""
    batch = batch.replace_schema_metadata({_HEADING_KEY: encode_record([heading, partition])})
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as stream:
        stream.write_table(batch)
    file.write(sink.getvalue())
    file.flush()


def read_batches(folder: WorkFolder) -> Iterator[tuple[Heading, int, pa.Table]]:
    """Those that are whole, each with its partition."""
    with contextlib.suppress(OSError, ValueError, pa.ArrowException):
        content = pa.BufferReader(folder.values.read_bytes())
        while True:
            batch = pa.ipc.open_stream(content).read_all()
            batch.validate(full=True)
            heading = decode_record(batch.schema.metadata[_HEADING_KEY], tuple[Heading, int])
            yield *heading, batch.replace_schema_metadata()
