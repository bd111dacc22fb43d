"""A FLOW-DC dataset as a source: its text items, its captions or other ledger columns."""

import codecs
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import DatasetError, InputError
from flowdc.format.dataset import Dataset
from flowdc.format.outcomes import Status
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.tokens.config import DatasetSpec
from flowdc.loaders.tokens.shares import Part
from flowdc.loaders.tokens.sources.texts import check_columns

_TEXT = "text"
_ROWS = 256  # in a table, which holds its items in memory


class Download:
    """The rows that succeeded. A piece is a shard."""

    def __init__(self, spec: DatasetSpec) -> None:
        self._spec = spec
        self._dataset = Dataset(_location(spec))
        summaries = self._dataset.summaries()
        # Ranks that saw different shards of a running download would not split them alike.
        if not self._dataset.is_finished(summaries):
            raise DatasetError(f"{spec.label} is unfinished. Run the download again to finish it.")
        self._shards = [summary for summary in summaries if summary.successes]
        if not self._shards:
            raise DatasetError(f"{spec.label} has no samples. `flowdc status` shows why.")
        self.pieces = len(self._shards)
        self.identity = self.outline = [shard.ledger_sha256 for shard in self._shards]
        info = self._dataset.info
        # The ledger's column for each name that a config may use.
        self._columns = {n: n for n in self._dataset.ledger(self._shards[0].stem).column_names}
        if info.columns.caption:
            self._columns = dict.fromkeys([_TEXT, "caption"], info.columns.caption) | self._columns
        if info.kind == "text":
            self._columns[_TEXT] = "row"  # holds the items' place until they are read
        check_columns(spec, list(self._columns))
        self._items: ShardDataset | None = None

    def open(self) -> "Download":
        if self._dataset.info.kind == "text" and _TEXT in self._spec.needed_columns:
            self._items = ShardDataset(self._dataset.store.location)
        return self

    def scan(self) -> Iterator[Iterable[pa.Table]]:
        self.open()
        return (self.read(Part(piece)) for piece in range(self.pieces))

    def read(self, part: Part) -> Iterator[pa.Table]:
        names = self._spec.needed_columns
        columns = [self._columns[name] for name in names]
        stem = self._shards[part.piece].stem
        ledger = self._dataset.ledger(stem, list({"row", "status", *columns}))
        ledger = ledger.filter(pc.equal(ledger["status"], Status.SUCCESS.value)).sort_by("row")
        table = ledger.select(columns).rename_columns(names)
        # A ShardDataset has the same rows in the same order.
        first_item = sum(shard.successes for shard in self._shards[: part.piece])
        picked = part.pick(0, len(table))
        for start in range(0, len(picked), _ROWS):
            rows = picked[start : start + _ROWS]
            chunk = table.take(rows)
            if self._items is not None:
                texts = [_decoded(self._items[first_item + row]["txt"]) for row in rows.tolist()]
                chunk = chunk.set_column(names.index(_TEXT), _TEXT, pa.array(texts))
            yield chunk


def _location(spec: DatasetSpec) -> str:
    if len(spec.files) != 1:
        raise InputError(
            f"{spec.label} needs one folder or s3:// URL in data_files, for the split "
            f'"{spec.split}". To train on several downloads, list each as a dataset.'
        )
    return spec.files[0]


def _decoded(item: bytes) -> str:
    """A few stray bytes in a downloaded text must not end a training run."""
    is_wide = item.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return item.decode("utf-16" if is_wide else "utf-8-sig", "replace")
