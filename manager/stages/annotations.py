"""The stored samples that lack some computed columns."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.errors import FlowdcError, InputError
from flowdc.format.added_columns import AddedColumn, places_in, read_lines
from flowdc.format.dataset import Dataset, by_partition
from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import SIDECAR_SUFFIXES, sample_lines
from flowdc.format.records import decode_record, encode_record
from flowdc.format.summary import Summary
from flowdc.images.placement import placement_box
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.stages.pending import Brief, Pending, PendingPartition
from flowdc.protocol.alterations import BOX_TRANSFORM
from flowdc.protocol.annotations import BOX_HINT, AnnotationOrder, Failure
from flowdc.protocol.copies import FILE_HINT, STORE_HINT
from flowdc.protocol.work_folder import WorkFolder

Wanted = Callable[[Summary, pa.Table], Mask]  # given a shard's lines, with `row` and `sha256`

_PLACES = [f"{suffix}_{what}" for suffix in SIDECAR_SUFFIXES for what in ("offset", "size")]
PLACEMENT_COLUMNS = ["original_width", "original_height", BOX_TRANSFORM]
_COLUMNS = ["row", "sha256", "size", "item_offset", "item_charset", *_PLACES]


class PendingAnnotations(Pending):
    """The samples are those of `source`, and the values go to the dataset of `writer`."""

    are_copies = True

    def __init__(
        self,
        writer: Writer,
        source: Dataset,
        order: AnnotationOrder,
        names: Sequence[str],
        wanted: Wanted | None = None,
    ) -> None:
        """`names` are the columns that the function is expected to give, if that is known."""
        super().__init__(writer)
        self.names: list[str] = []  # those that it has given
        self.error: FlowdcError | None = None
        self._source, self._order, self._expected, self._wanted = source, order, names, wanted
        self._shards = by_partition(shard for shard in source.summaries() if shard.tar)
        self._files: dict[PendingPartition, Path] = {}
        for index in sorted(self._shards):
            if count := sum(len(lines) for _, lines in self._lacking(index, [])):
                self._add(PendingPartition(index, None, count, 0))
                self.rows += count
        writer.state.scratch.mkdir(exist_ok=True)
        self._order_file = writer.state.scratch / f"annotation-{secrets.token_hex(8)}.json"
        self._order_file.write_bytes(encode_record(order))

    def brief(self, part: PendingPartition) -> Brief:
        return Brief({}, annotation=self._order_file)

    def take(
        self, active: Counter[str | None], admits: Callable[[PendingPartition], bool]
    ) -> PendingPartition | None:
        return None if self.error else super().take(active, admits)

    def split(self, part: PendingPartition, count: int) -> PendingPartition:
        """A piece is a list of keys."""
        rows = np.concatenate([lines["row"] for _, lines in self._lacking(part.index, [])])
        first, *others = (
            replace(part, rows_left=len(piece), piece=piece)
            for piece in np.array_split(rows, count)
        )
        for other in others:
            self.put_back(other)
        return first

    def positions(self, part: PendingPartition) -> list[int]:
        """Writes the task's file, of the samples that still lack a value."""
        table = pa.concat_tables(self._task_rows(part))
        if part.piece is not None:
            table = table.filter(np.isin(table["row"], part.piece))
        if stale := self._files.get(part):
            stale.unlink(missing_ok=True)
        self._files[part] = self._order_file.with_name(f"samples-{secrets.token_hex(8)}.parquet")
        pq.write_table(table, self._files[part], write_statistics=False)
        return list(range(len(table)))

    def partition_file(self, part: PendingPartition) -> Path:
        return self._files[part]

    def collect(self, folder: WorkFolder) -> Summary | None:
        """Its summary has no stem, and only counts the samples."""
        failure = folder.failure.exists() and decode_record(folder.failure.read_bytes(), Failure)
        found = self._writer.columns.collect(folder)
        if found and found.names:
            self.names = self._expected = found.names
        if failure:
            error = (InputError if failure.is_wrong_call else FlowdcError)(failure.message)
            self.error = self.error or error
            raise self.error
        if not found:
            return None
        return Summary(
            partition=found.partition,
            generation=0,
            tar_size=0,
            ledger_sha256="",
            count=found.samples,
            successes=found.samples - found.undecodable,
            bytes=0,
            started_at=0,
            finished_at=0,
            worker="",
            failures={"undecodable": found.undecodable} if found.undecodable else {},
            repeated=[],
        )

    def count(self, part: PendingPartition, summary: Summary) -> None:
        super().count(part, summary)
        self._files.pop(part).unlink()

    def _lacking(self, partition: int, columns: list[str]) -> Iterator[tuple[Summary, pa.Table]]:
        """Each shard's lines to annotate, in the order of its tar."""
        known = self._known_columns()
        store = self._writer.dataset.store
        files = [read_lines(store, column, partition, with_values=False) for column in known]
        for shard in self._shards[partition]:
            ledger = self._source.ledger(shard.stem, ["row", "sha256", "item_offset", *columns])
            lines = sample_lines(ledger).sort_by("item_offset")
            lacks = np.full(len(lines), not known)
            for column, file in zip(known, files, strict=True):
                lacks |= np.asarray(places_in(file, column, lines).is_null())
            yield shard, lines.filter(lacks & self._wanted(shard, lines) if self._wanted else lacks)

    def _known_columns(self) -> list[AddedColumn]:
        """Empty unless all that are expected have been begun."""
        fresh = self._order.heading.replaces_up_to
        begun = [c for c in self._writer.info.column_files if (c.number or 0) > fresh]
        known = [column for column in begun if column.name in self._expected]
        return known if len(known) == len(self._expected) else []

    def _task_rows(self, part: PendingPartition) -> Iterator[pa.Table]:
        info = self._source.info
        is_bare = info.layout == "imagefolder"  # its tars hold neither classes nor captions
        texts = {"cls": info.columns.label and "class_id", "txt": info.columns.caption}
        lacking = {suffix: name for suffix, name in texts.items() if name and is_bare}
        wanted = [*_COLUMNS, *PLACEMENT_COLUMNS, *lacking.values()]
        for shard, lines in self._lacking(part.index, wanted):
            columns = {name: lines[name] for name in _COLUMNS}
            columns |= {suffix: lines[name].cast(pa.string()) for suffix, name in lacking.items()}
            columns[STORE_HINT] = pa.repeat(self._source.tars([shard]).location, len(lines))
            columns[FILE_HINT] = pa.repeat(shard.tar, len(lines))
            columns[BOX_HINT] = picture_boxes(info, lines)
            yield pa.table(columns)


def picture_boxes(info: DatasetInfo, lines: pa.Table) -> pa.Array:
    """Where the host's picture lies in each item. Earlier releases recorded only its size."""
    boxes = list(map(placement_box, lines[BOX_TRANSFORM].to_pylist()))
    if info.settings.get("resize_mode") == "border" and "original_width" in lines.column_names:
        ratios = pc.divide(lines["original_width"].cast("double"), lines["original_height"])
        for place, ratio in enumerate(ratios.to_pylist()):
            if ratio and not boxes[place]:
                x, y = max(0, 1 - ratio) / 2, max(0, 1 - 1 / ratio) / 2
                boxes[place] = x, y, 1 - x, 1 - y
    return pa.array(boxes, pa.list_(pa.float64()))
