"""A FLOW-DC dataset as a source: its text items, its captions or other ledger columns."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer.utils import any_specified_encoding

from flowdc.encoding import decode_text
from flowdc.errors import DatasetError, InputError
from flowdc.format.dataset import Dataset
from flowdc.format.outcomes import Status
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.tokens.config import DatasetSpec
from flowdc.loaders.tokens.shares import PieceRows
from flowdc.loaders.tokens.sources.html import html_to_text
from flowdc.loaders.tokens.sources.texts import check_columns

_TEXT, _ITEM = "text", "item"
_FACTS = ["content_type", "item_charset"]  # what the ledger knows of an item
_ROWS = 256  # in a table, which holds its items in memory


class DownloadTables:
    """The rows that succeeded. A piece is a shard."""

    cut_at = None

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
        if any(column.name in spec.needed_columns for column in info.column_files):
            self.identity = self.outline = [*self.identity, f"columns {info.column_revision}"]
        self.dataset_identity = info.identity
        # The ledger's column for each name that a config may use.
        self._columns = {n: n for n in self._dataset.schema(self._shards[0].stem).names}
        if info.columns.caption:
            self._columns = dict.fromkeys([_TEXT, "caption"], info.columns.caption) | self._columns
        items = {_TEXT} if info.kind == "text" else set()
        if info.kind in ("text", "any"):
            items |= {_TEXT, _ITEM} - self._columns.keys()
        self._columns |= dict.fromkeys(items, "row")  # placeholders, which `read` replaces
        check_columns(spec, list(self._columns))
        self._item_names = [name for name in spec.needed_columns if name in items]
        self._items: ShardDataset | None = None

    def open(self) -> "DownloadTables":
        if self._item_names:
            self._items = ShardDataset(self._dataset.store.location)
        return self

    def scan(self) -> Iterator[Iterable[pa.Table]]:
        self.open()
        return (self.read(PieceRows(piece)) for piece in range(self.pieces))

    def read(self, part: PieceRows) -> Iterator[pa.Table]:
        names = self._spec.needed_columns
        columns = [self._columns[name] for name in names]
        stem = self._shards[part.piece].stem
        ledger = self._dataset.ledger(stem, list({"row", "status", *_FACTS, *columns}))
        ledger = ledger.filter(pc.equal(ledger["status"], Status.SUCCESS.value)).sort_by("row")
        table = ledger.select(columns).rename_columns(names)
        # A ShardDataset has the same rows in the same order.
        first_item = sum(shard.successes for shard in self._shards[: part.piece])
        picked = part.pick(0, len(table))
        for start in range(0, len(picked), _ROWS):
            rows = picked[start : start + _ROWS]
            chunk = table.take(rows)
            if self._item_names:
                facts = zip(*(ledger[name].take(rows).to_pylist() for name in _FACTS), strict=True)
                texts = [
                    self._text(first_item + row, *known)
                    for row, known in zip(rows.tolist(), facts, strict=True)
                ]
                for name in self._item_names:
                    chunk = chunk.set_column(
                        names.index(name), name, pa.array(texts, pa.large_string())
                    )
            yield chunk

    def _text(self, number: int, content_type: str, charset: str | None) -> str | None:
        """None for an item that is no text, such as an image among pages."""
        assert self._items is not None
        info = self._dataset.info
        if info.kind == "any" and not content_type.startswith("text/"):
            return None
        item = self._items[number][info.item_suffix]
        if content_type != "text/html":
            return decode_text(item, charset)
        page = decode_text(item, charset or any_specified_encoding(item))  # as in <meta charset>
        return html_to_text(page) if self._spec.extract_html else page


def _location(spec: DatasetSpec) -> str:
    if len(spec.files) != 1:
        raise InputError(
            f"{spec.label} needs one folder or s3:// URL in data_files, for the split "
            f'"{spec.split}". To train on several downloads, list each as a dataset.'
        )
    return spec.files[0]
