"""`--format parquet`: items and columns together, as Hugging Face stores them."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.encoding import decode_text
from flowdc.errors import DatasetError
from flowdc.format.info import DatasetInfo
from flowdc.format.names import Kind, ledger_name, sample_key
from flowdc.format.records import encode_record
from flowdc.manager.export.samples import (
    Sample,
    joined,
    ledger_column,
    manifest_columns,
    read_samples,
)
from flowdc.manager.export.stored_split import (
    Keys,
    StoredSplit,
    digest_of,
    open_parquet,
    row_groups,
    shard_tables,
)
from flowdc.manager.manifests.sizes import spans
from flowdc.protocol.copies import hint
from flowdc.worker.shard.partition import Partition

_ROW_GROUP_ROWS, _ROW_GROUP_BYTES = 100, 32 << 20  # Hugging Face's viewer reads a group at a time
_MAX_PARQUET_ITEM = 2**31 - _ROW_GROUP_BYTES - 1
_FEATURES = {"image": "Image", "audio": "Audio", "video": "Video", "pdf": "Pdf"}


def write_parquet(rows: pa.Table, info: DatasetInfo, stem: str, into: Path) -> None:
    """With the features of Hugging Face, which then decodes the items and names the classes."""
    item = item_column(info.kind)
    features: dict[str, Any] = {item: {"_type": _FEATURES[item]}} if item in _FEATURES else {}
    table = sample_columns(rows, info)
    item_type = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    item_type = {"text": pa.string(), "data": pa.binary()}.get(item, item_type)
    schema = pa.schema([pa.field(item, item_type), *table.schema], described(info, features))
    cells = map(_cell(item), read_samples(rows, into), ledger_column(rows, "item_charset"))
    with pq.ParquetWriter(into / ledger_name(stem), schema) as writer:
        weights = np.maximum(rows[hint("size")], _ROW_GROUP_BYTES // _ROW_GROUP_ROWS)
        for group in (table[span] for span in spans(weights, _ROW_GROUP_BYTES)):
            items = pa.array(itertools.islice(cells, len(group)), item_type, size=len(group))
            writer.write_table(pa.table([items, *group.columns], schema=schema))


def item_column(kind: Kind) -> str:
    return "data" if kind == "any" else kind


def sample_columns(rows: pa.Table, info: DatasetInfo) -> pa.Table:
    """All that is said of a partition's samples, beside their items."""
    ours = {"key": pa.array(map(sample_key, rows["row"].to_pylist())), "url": rows["url"]}
    if info.columns.label:
        ours["label"] = rows["class_id"].cast(pa.int64())
    if info.columns.caption:
        ours["caption"] = pa.array(Partition(rows, info.columns).captions, pa.string())
    ours["size"], ours["sha256"] = rows[hint("size")], rows[hint("sha256")]
    ours["original_sha256"] = pc.coalesce(rows[hint("original_sha256")], ours["sha256"])
    others = manifest_columns(rows, info.columns.url, info.columns.label, info.columns.caption)
    return joined(ours, others, also_taken=item_column(info.kind))


def described(info: DatasetInfo, features: dict[str, Any]) -> dict[str, bytes]:
    """A schema's metadata, from which Hugging Face takes `features` and the classes' names."""
    if info.columns.label:
        features = features | {"label": {"_type": "ClassLabel", "names": info.classes}}
    return {"huggingface": encode_record({"info": {"features": features}})}


class ParquetSplit(StoredSplit):
    def listings(self) -> Iterator[tuple[str, pa.Table]]:
        item, sizes = item_column(self.description.kind), self.store.sizes()
        for name in shard_tables(self.store):
            with open_parquet(self.store, name) as file:
                table = pa.concat_tables(
                    row_groups(file, [n for n in file.schema_arrow.names if n != item])
                )
            yield name, self._as_ledger(table, sizes[name])

    def digests(self, file: str, samples: pa.Table) -> list[str | None]:
        item, digests = item_column(self.description.kind), list[str | None]()
        with open_parquet(self.store, file) as parquet:
            for group in row_groups(parquet, [item]):
                cells = pc.struct_field(group[item], "bytes") if item in _FEATURES else group[item]
                digests += (digest_of([body]) for body in cells.cast(pa.binary()).to_pylist())
        return digests

    def drop(self, file: str, keys: Keys, scratch: Path) -> None:
        self._drop_rows(file, keys, scratch, item_column(self.description.kind))


def _cell(item: str) -> Callable[[Sample, str | None], object]:
    def cell(sample: Sample, charset: str | None) -> object:
        if len(sample.body) > _MAX_PARQUET_ITEM:
            raise DatasetError(f"Sample {sample.key} is over parquet's 2 GB. Use another --format.")
        if item in _FEATURES:
            return {"bytes": sample.body[:], "path": f"{sample.key}.{sample.extension}"}
        return decode_text(sample.body[:], charset) if item == "text" else sample.body[:]

    return cell
