"""Digests that tell whether a manifest is still the one that a dataset was planned from."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from flowdc.format.info import Columns
from flowdc.format.names import Kind
from flowdc.manager.manifests.reading import FORM_OPTIONS, Form
from flowdc.manager.manifests.sources import Source

_READ_BYTES = 8 << 20


def fingerprint_of(
    content: list[Any], names: list[str], columns: Columns, kind: Kind, asked: Form
) -> str:
    """Datasets store this, so it must never change. `content` has the digests of the files."""
    roles = {role: getattr(columns, role) for role in ("url", "label", "caption", "hash")}
    reading = [names, roles, kind, [getattr(asked, name) for name in FORM_OPTIONS]]
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode([content, reading]))


def file_digest(source: Source) -> str:
    digest = xxhash.xxh3_128()
    with source.open_stored() as file:
        while block := file.read(_READ_BYTES):
            digest.update(block)
    return digest.hexdigest()


def values_digest(batches: Iterable[pa.RecordBatch]) -> str:
    """A digest of the values alone, however they are cut into batches or laid out in memory."""
    streams: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)

    def feed(path: str, values: pa.Array) -> None:
        streams[f"{path} nulls"].update(_bytes_of(values.is_null()))
        values, kind = values.drop_null(), values.type
        if not len(values):
            return
        if pa.types.is_struct(kind):
            for field, child in zip(kind, values.flatten(), strict=True):
                feed(f"{path}.{field.name}", child)
        elif pa.types.is_map(kind):
            entries = pa.struct([kind.key_field, kind.item_field])
            feed(path + "{}", values.cast(pa.list_(entries)))
        elif pa.types.is_nested(kind):
            streams[f"{path} lengths"].update(_bytes_of(pc.list_value_length(values)))
            feed(f"{path}[]", values.flatten())
        elif kind in (pa.string(), pa.binary()):
            streams[f"{path} lengths"].update(_bytes_of(pc.binary_length(values)))
            offsets = np.frombuffer(values.buffers()[1], np.int32)[values.offset :]
            streams[path].update(values.buffers()[2][offsets[0] : offsets[len(values)]])
        else:
            streams[path].update(_bytes_of(values))

    for batch in batches:
        for name in batch.schema.names:
            feed(name, batch[name])
    lines = sorted(f"{path} {stream.hexdigest()}\n" for path, stream in streams.items())
    return xxhash.xxh3_128_hexdigest("".join(lines).encode())


def _bytes_of(values: pa.Array) -> pa.Buffer:
    """The values of an array of fixed width and without nulls."""
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.uint8())
    width = values.type.byte_width
    return (
        values.buffers()[1].slice(values.offset * width, len(values) * width)
        if len(values)
        else b""
    )
