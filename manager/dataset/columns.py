"""Writing a dataset's added columns. `format/added_columns.py` says how they are stored.

A file goes to the destination before it takes its place in OUT. So what OUT has is there too, and
a step that a kill cut short is simply taken again.
"""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.errors import DatasetError, InputError
from flowdc.files import replacing, write_atomically
from flowdc.format.added_columns import AddedColumn, encode_type, read_lines
from flowdc.format.dataset import Dataset
from flowdc.format.names import INFO_FILE, column_file_name, column_of
from flowdc.format.secrets import without_secrets
from flowdc.manager.dataset.destination import Publisher
from flowdc.manager.dataset.stored_settings import stored_settings
from flowdc.protocol.annotations import ITEM, ROW, Heading, read_batches
from flowdc.protocol.work_folder import WorkFolder
from flowdc.settings import Settings


@dataclasses.dataclass(frozen=True)
class Collected:
    """What a work folder had."""

    partition: int
    samples: int
    undecodable: int  # of the samples
    names: list[str]


class ColumnWriter:
    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self._dataset, self._settings = dataset, settings
        self._folder = Path(dataset.store.location)
        self._last_number = 0

    def named(self, name: str) -> AddedColumn | None:
        return next((c for c in self._dataset.info.added_columns if c.name == name), None)

    def new(self, name: str, kind: pa.DataType, origin: str, *, is_computed: bool) -> AddedColumn:
        """It counts only once it is committed. Its number has named no other column's files."""
        self._last_number = max(self._last_number, self._dataset.info.column_revision) + 1
        return AddedColumn(name, encode_type(kind), origin, self._last_number, is_computed)

    def commit(self, columns: Iterable[AddedColumn] = (), dropped: Iterable[str] = ()) -> None:
        """These take the places of any that have their names."""
        info, dropped = self._dataset.info, set(dropped)
        by_name = {column.name: column for column in [*info.added_columns, *columns]}
        self._dataset.info = dataclasses.replace(
            info,
            added_columns=[column for name, column in by_name.items() if name not in dropped],
            column_revision=max(self._last_number, info.column_revision + 1),
        )
        write_atomically(self._folder / INFO_FILE, self._dataset.info.to_json())
        if self._publisher:
            self._publisher.publish_info()

    def finish(self, columns: Sequence[AddedColumn]) -> None:
        """Commit them with a file for every partition, so that a lost one is noticed."""
        count = len(self._dataset.info.partition_rows)
        for column in columns:
            for partition in range(column.partitions, count):
                if not self._path(column, partition).exists():
                    self.write(column, partition, column.file_schema.empty_table())
        self.commit(dataclasses.replace(column, partitions=count) for column in columns)
        self.delete_unused()

    def write(self, column: AddedColumn, partition: int, lines: pa.Table) -> None:
        with replacing(path := self._path(column, partition)) as draft:
            pq.write_table(
                without_secrets(lines.cast(column.file_schema)),
                draft,
                compression="zstd",
                write_statistics=False,
                write_page_checksum=True,
            )
            if self._publisher:
                self._publisher.publish_file(draft, path.name)

    def add(
        self, column: AddedColumn, partition: int, lines: pa.Table, *, overwrites: bool
    ) -> None:
        """Unless it `overwrites`, a value stays for as long as its item does."""
        old = read_lines(self._dataset.store, column, partition)
        if not overwrites:
            items = old["item"].take(pc.index_in(lines["row"], old["row"].combine_chunks()))
            lines = lines.filter(pc.not_equal(items, lines["item"]).fill_null(True))
        if len(lines):
            kept = old.filter(pc.invert(pc.is_in(old["row"], lines["row"].combine_chunks())))
            self.write(column, partition, pa.concat_tables([kept, lines.cast(old.schema)]))

    def collect(self, folder: WorkFolder) -> Collected | None:
        """Commit the values that an annotation task has left, and remove its folder."""
        try:
            collected = self._collect(list(read_batches(folder)))
        except InputError:
            shutil.rmtree(folder.path, ignore_errors=True)  # they would never fit
            raise
        shutil.rmtree(folder.path, ignore_errors=True)
        return collected

    def salvage(self, folders: Iterable[WorkFolder]) -> None:
        """Keep what the tasks of an earlier run had computed when it ended."""
        for folder in folders:
            if folder.values.exists():
                with contextlib.suppress(InputError):
                    self.collect(folder)
                self.commit()  # readers may have cached the columns as the kill left them

    def keep_only(self, partition: int, rows: pa.ChunkedArray) -> None:
        for column in self._dataset.info.column_files:
            try:
                lines = read_lines(self._dataset.store, column, partition)
            except DatasetError:  # a takedown does not wait for a repair
                self._forget(column, partition)
                continue
            if len(kept := lines.filter(pc.is_in(lines["row"], rows.combine_chunks()))) < len(
                lines
            ):
                self.write(column, partition, kept)

    def repair(self) -> None:
        """Forget the values of damaged files, so that `annotate` gives them again."""
        for column, partition in list(damaged_files(self._dataset)):
            self._forget(column, partition)

    def delete_unused(self) -> None:
        """The files of columns that were dropped or replaced, or never committed."""
        used = {None, *(column.number for column in self._dataset.info.column_files)}
        for store in filter(None, (self._dataset.uploaded_to, self._dataset.store)):
            for name in store.sizes() if store.is_readable else ():
                if column_of(name) not in used:
                    store.remove(name)

    @functools.cached_property
    def _publisher(self) -> Publisher | None:
        settings = stored_settings(self._dataset.info, self._settings)
        return Publisher(self._folder, settings) if settings.upload else None

    def _path(self, column: AddedColumn, partition: int) -> Path:
        assert column.number is not None
        return self._folder / column_file_name(partition, column.number)

    def _forget(self, column: AddedColumn, partition: int) -> None:
        self.write(column, partition, column.file_schema.empty_table())
        self.commit()

    def _collect(self, batches: list[tuple[Heading, int, pa.Table]]) -> Collected | None:
        if not batches:
            return None
        heading, partition, _ = batches[0]
        tables = [table for *_, table in batches]
        names = list(dict.fromkeys(name for table in tables for name in table.column_names[2:]))
        columns = [self._widened(name, heading, tables) for name in names]
        if any(column != self.named(column.name) for column in columns):
            self.commit(columns)
        for column in self._dataset.info.column_files:
            if (column.origin, column.code) == (heading.origin, heading.code):
                parts = [_lines_of(table, column) for table in tables if _tells(table, column)]
                lines = pa.concat_tables([column.file_schema.empty_table(), *parts])
                self.add(column, partition, lines, overwrites=False)
        undecodable = sum(len(table) for table in tables if table.num_columns == 2)
        return Collected(partition, sum(map(len, tables)), undecodable, names)

    def _widened(self, name: str, heading: Heading, tables: list[pa.Table]) -> AddedColumn:
        """The column of that name, with a type that fits its earlier values and these."""
        column = self.named(name)
        if not column or (column.number or 0) <= heading.replaces_up_to:
            column = self.new(name, pa.null(), heading.origin, is_computed=True)
        kinds = [table[name].type for table in tables if name in table.column_names]
        kind = common_type(name, [column.type, *kinds])
        return dataclasses.replace(column, arrow_type=encode_type(kind), code=heading.code)


def common_type(name: str, kinds: list[pa.DataType]) -> pa.DataType:
    try:
        schemas = [pa.schema({name: kind}) for kind in dict.fromkeys(kinds)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        said = " and ".join(str(kind) for kind in dict.fromkeys(kinds) if kind != pa.null())
        raise InputError(
            f'The column "{name}" cannot hold {said} together. Give it values of one type, or '
            "start it afresh with --again."
        ) from None


def damaged_files(dataset: Dataset) -> Iterator[tuple[AddedColumn, int]]:
    """The column and the partition of each."""
    for column in dataset.info.column_files:
        for partition in range(len(dataset.info.partition_rows)):
            try:
                read_lines(dataset.store, column, partition)
            except DatasetError:
                yield column, partition


def _tells(batch: pa.Table, column: AddedColumn) -> bool:
    """A sample that cannot be decoded gets a null, and so is not tried again."""
    return column.name in batch.column_names or batch.num_columns == 2


def _lines_of(batch: pa.Table, column: AddedColumn) -> pa.Table:
    values = batch[column.name] if batch.num_columns > 2 else pa.nulls(len(batch))
    return pa.table({"row": batch[ROW], "item": batch[ITEM], "value": values.cast(column.type)})
