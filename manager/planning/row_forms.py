"""A dataset's rows as a change will leave them, beside what its ledgers say of them now."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flowdc.format.dataset import is_stored
from flowdc.format.ledger import (
    DUPLICATE_HINT,
    VOID_HINT,
    clear_of,
    outcome_fields,
    planned_columns,
    without_hints,
)
from flowdc.format.names import sample_key
from flowdc.format.secrets import bare_urls, public_urls, without_secrets
from flowdc.manager.dataset.change import Draft
from flowdc.manager.dataset.sameness import Mask, differing_cells
from flowdc.manager.dataset.takedowns import BARE_URL, MARKED_COLUMNS
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.planning.rebuilding import rows_from_ledgers, with_column
from flowdc.worker.shard.partition import read_partition

_TRACES = pa.schema(
    {"row": pa.int64(), "reason": pa.string(), DUPLICATE_HINT: pa.bool_()}
    | dict.fromkeys(MARKED_COLUMNS, pa.string())
)


class RowForms:
    """Each method reads one partition, given by its number."""

    def __init__(self, writer: Writer, draft: Draft) -> None:
        self._writer, self._draft = writer, draft
        self.partitions = [i for i, planned in enumerate(draft.plan.partitions) if planned.rows]
        settings = writer.settings
        self._outcome = outcome_fields(images=settings.decodes_images, exif=settings.extract_exif)
        for shard in writer.shards.summaries()[:1]:
            schema = writer.dataset.schema(shard.stem)
            added = {column.name for column in writer.info.column_files}
            planned = set(planned_columns(schema.names)) - added
            self._outcome = pa.schema(field for field in schema if field.name not in planned)

    def planned(self, index: int, columns: list[str] | None = None) -> pa.Table:
        with pq.ParquetFile(self._draft.partition_path(index)) as file:
            return without_secrets(file.read(columns, use_threads=False))

    def with_outcomes(self, index: int) -> pa.Table:
        """With a ledger's columns. A row that is not fetched yet has nulls for its outcome."""
        rows = without_hints(self.planned(index))
        outcome = {field.name: pa.nulls(len(rows), field.type) for field in self._outcome}
        if shards := self._writer.shards.of(index):
            ledger = self._writer.dataset.merged_ledger(shards, self._outcome.names)
            ledger = ledger.take(pc.index_in(rows["row"], ledger["row"]))
            outcome |= {name: ledger[name] for name in ledger.column_names if name in outcome}
        outcome["key"] = pa.array(map(sample_key, rows["row"].to_pylist()), pa.string())
        names = clear_of(self._outcome.names, rows.column_names)
        return pa.table(dict(zip(names, rows.columns, strict=True)) | outcome)

    def read_columns(self, columns: list[str]) -> Iterator[pa.Table]:
        """Of all partitions, for a condition to tell the columns' types."""
        for index in self.partitions:
            rows = self.planned(index, columns)
            yield rows if rows.num_columns == len(columns) else self.with_outcomes(index)

    def outdated_lines(self, index: int, columns: list[str] | None = None) -> list[pa.Table]:
        """The ledgers that have samples in an earlier form."""
        shards = [shard for shard in self._writer.shards.of(index) if shard.outdated]
        dataset = self._writer.dataset
        return [dataset.ledger(s.stem, columns or dataset.schema(s.stem).names) for s in shards]

    def traces(self, index: int) -> pa.Table:
        """Every URL and digest that a row has: a line for its plan, and one for each ledger's."""
        planned = self.planned(index, ["row", "url", DUPLICATE_HINT])
        tables = [_TRACES.empty_table(), planned.append_column(BARE_URL, bare_urls(planned["url"]))]
        for _, lines in self._writer.shards.ledgers(index, _TRACES.names):
            places = pc.index_in(lines["row"], planned["row"])
            is_other = differing_cells(lines["url"], planned["url"].take(places))
            lines = with_column(lines, "url", pc.if_else(is_other, lines["url"], None))
            tables.append(lines.filter(places.is_valid()))
        return pa.concat_tables(tables, promote_options="default")

    def before_and_after(self, index: int) -> tuple[pa.Table, pa.Table]:
        """The rows, with whole URLs. Before, a new row has nulls."""
        writer, after = self._writer, read_partition(self._draft.partition_path(index))
        if (
            writer.info.identity == self._draft.info.identity
            and writer.partition_path(index).exists()
        ):
            before = read_partition(writer.partition_path(index))
        else:
            before = rows_from_ledgers(writer.dataset, writer.shards.of(index))
        return before.take(pc.index_in(after["row"], before["row"])), after

    def new_rows(self, index: int) -> NDArray[np.int64]:
        """The keys of those that the change adds, or gives another item to fetch."""
        before, after = self.before_and_after(index)
        is_new = differing_cells(public_urls(before["url"]), public_urls(after["url"]))
        if DUPLICATE_HINT in before.column_names and DUPLICATE_HINT in after.column_names:
            is_new |= differing_cells(before[DUPLICATE_HINT], after[DUPLICATE_HINT])
        return np.asarray(after["row"])[is_new]

    def failed_rows(self, index: int) -> NDArray[np.int64]:
        """The keys of those that some ledger has without an item."""
        ledgers = self._writer.shards.ledgers(index, ["row", "reason"])
        return np.concatenate([np.asarray(lines["row"])[~is_stored(lines)] for _, lines in ledgers])

    def ask_again(self, index: int, which: Mask) -> None:
        """Make the failures of these rows void, so that the rewrite leaves them to be fetched."""
        before, after = self.before_and_after(index)
        has_hint = VOID_HINT in before.column_names
        if which.any() or has_hint:  # an earlier change may still await its rewrite
            earlier = np.asarray(before[VOID_HINT].fill_null(0)) if has_hint else 0
            since = np.where(which, self._draft.info.revision + 1, earlier)
            self._draft.write_partition(index, with_column(after, VOID_HINT, pa.array(since)))
        if which.any():
            self._draft.rewrites.add(index)
