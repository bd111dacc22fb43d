"""`annotate --from`: the columns of a table, matched with the dataset's rows."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.added_columns import AddedColumn, encode_type, objection_to
from flowdc.format.column_types import Holds, column_types, is_text
from flowdc.format.conditions import standing_rows
from flowdc.format.dataset import by_partition
from flowdc.format.outcomes import Reason
from flowdc.manager.annotate.session import taken_names
from flowdc.manager.dataset.columns import common_type
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.manifests.roles import listed
from flowdc.manager.planning.lookups import Lookup, ledger_field
from flowdc.manager.planning.sorter import Sorter
from flowdc.manager.scratch_database import ScratchDatabase, scratch_database
from flowdc.protocol.annotations import ROW
from flowdc.text import printable


@dataclass(frozen=True)
class Joined:
    names: list[str]
    rows: int  # of the dataset
    matched: int  # of those
    unused: int  # lines of the table that match no row


def join(writer: Writer, source: Any, on: str, names: Sequence[str], *, again: bool) -> Joined:
    """A row that the table lacks keeps the value of an earlier join, unless this is `again`."""
    ours, _, theirs = on.partition("=")
    schema = writer.dataset.schema(writer.shards.summaries()[0].stem)
    lookup = Lookup(ledger_field(writer.dataset, schema, ours, "--on"), source, theirs)
    fields, scratch = _chosen_fields(writer, lookup, names, again), writer.state.scratch
    with scratch_database(scratch) as database:
        lines, rows = _match(database, writer, lookup)
        matched = database.first("SELECT count(*) FROM pairs")
        used = database.first("SELECT count(*) FROM (SELECT DISTINCT line FROM pairs)")
        with contextlib.closing(Sorter(scratch, len(writer.info.partition_rows))) as sorter:
            for values, partitions in _matched_values(database, lookup, fields):
                sorter.add(values, partitions)
                kinds = values.schema
            origin = printable(Path(lookup.name).name)
            columns = [
                writer.columns.new(f.name, kinds.field(f.name).type, origin, is_computed=False)
                for f in fields
            ]
            columns = [column if again else _with_earlier(writer, column) for column in columns]
            for partition, values in sorter.tables():
                for column in columns:
                    given = [values[ROW], pa.nulls(len(values), pa.string()), values[column.name]]
                    table = pa.table(given, column.file_schema.names)
                    writer.columns.add(column, partition, table, overwrites=True)
    writer.columns.finish(columns)
    return Joined([field.name for field in fields], rows, matched, lines - used)


def _chosen_fields(
    writer: Writer, lookup: Lookup, names: Sequence[str], again: bool
) -> list[pa.Field]:
    schema, key = lookup.files.schema, lookup.theirs.name
    if unknown := [name for name in names if name not in schema.names]:
        raise InputError(
            f'{lookup.name} has no column "{unknown[0]}". It has {listed(schema.names)}.'
        )
    if not (chosen := [name for name in dict.fromkeys(names or schema.names) if name != key]):
        raise InputError(
            f'{lookup.name} has no header with "{key}" and further columns. If it has another '
            f"name for that column, write --on {lookup.ours.name}=NAME."
        )
    joined = {c.name.casefold() for c in writer.info.added_columns if not c.is_computed}
    taken = taken_names(writer, None if again else "")
    taken = {name: why for name, why in taken.items() if name not in joined}
    for name in chosen:
        if objection := objection_to(name, taken):
            raise InputError(
                f'{lookup.name} has the column "{name}". {objection} '
                "--columns takes only the columns that it names."
            )
    return list(map(schema.field, chosen))


def _match(database: ScratchDatabase, writer: Writer, lookup: Lookup) -> tuple[int, int]:
    """Make `pairs`. Returns how many lines the table has, and how many rows the dataset."""
    database.run("CREATE TABLE theirs (line BIGINT, id UHUGEINT)")
    database.run("CREATE TABLE ours (partition BIGINT, row BIGINT, id UHUGEINT)")
    lines, rows, examples = 0, 0, dict[str, object]()
    for ids in lookup.their_ids():
        given = pa.table({"line": np.arange(lines, lines := lines + len(ids)), "id": ids})
        database.run(
            "INSERT INTO theirs SELECT line, md5_number(id) FROM given WHERE id != ''", given=given
        )
        examples.setdefault("table", ids[0])
    repeats = "SELECT max(line) FROM theirs GROUP BY id HAVING count(*) > 1"
    if (line := database.first(f"SELECT min(line) FROM ({repeats}) AS repeats(line)")) is not None:
        raise InputError(
            f'{lookup.name} has "{_id_at(lookup, line)}" more than once in "{lookup.theirs.name}". '
            "Keep one line for each, or give --on a column that tells them apart."
        )
    ledgers = standing_rows(writer.dataset, columns=["row", "reason", lookup.ours.name])
    for partition, ledger in zip(
        sorted(by_partition(writer.shards.summaries())), ledgers, strict=True
    ):
        ledger = ledger.filter(pc.not_equal(ledger["reason"], Reason.TAKEN_DOWN.value))
        given = pa.table({"row": ledger["row"], "id": lookup.our_ids(ledger)})
        database.run(
            f"INSERT INTO ours SELECT {partition}, row, md5_number(id) FROM given", given=given
        )
        rows += len(ledger)
        examples["dataset"] = given["id"][0] if len(given) else examples.get("dataset")
    database.run(
        "CREATE TABLE pairs AS SELECT line, partition, row FROM ours JOIN theirs USING (id)"
    )
    if not database.first("SELECT count(*) FROM pairs"):
        shown = ", and ".join(f'the {side} has "{str(id)[:100]}"' for side, id in examples.items())
        raise InputError(
            f'No value of "{lookup.theirs.name}" in {lookup.name} is in the dataset\'s '
            f'"{lookup.ours.name}": {shown}. Give --on a column that both have.'
        )
    return lines, rows


def _id_at(lookup: Lookup, line: int) -> str:
    for ids in lookup.their_ids():
        if (line := line - len(ids)) < 0:
            break
    return str(ids[line])[:200]


def _matched_values(
    database: ScratchDatabase, lookup: Lookup, fields: list[pa.Field]
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """The table's values for the rows that match, with those rows' keys and partitions."""
    schema = pa.schema(fields)
    texts = [field.name for field in fields if is_text(field.type)]
    types = column_types(texts, lambda names: lookup.files.batches(list(map(schema.field, names))))
    batches, batch, start = lookup.files.batches(fields), schema.empty_table(), 0
    for pairs in database.batches("FROM pairs ORDER BY line"):
        while len(pairs):
            lines = pairs["line"].to_numpy()
            while lines[0] >= start + len(batch):
                start, batch = start + len(batch), pa.table(next(batches))
            count = int(lines.searchsorted(start + len(batch)))
            found = batch.take(lines[:count] - start)
            values = {ROW: pairs["row"][:count]}
            for name, column in zip(found.column_names, found.columns, strict=True):
                if lookup.files.has_only_text and types[name].holds in (
                    Holds.NUMBERS,
                    Holds.BOOLEANS,
                ):
                    column = types[name].values(column)
                is_float = pa.types.is_floating(column.type)  # NaN would meet `score > 0.5`
                values[name] = pc.if_else(pc.is_nan(column), None, column) if is_float else column
            yield pa.table(values), pairs["partition"][:count].to_numpy()
            pairs = pairs[count:]


def _with_earlier(writer: Writer, column: AddedColumn) -> AddedColumn:
    """Fill the files of `column` with the values that an earlier join has given."""
    if not (earlier := writer.columns.named(column.name)):
        return column
    kind = common_type(column.name, [earlier.type, column.type])
    column = replace(column, arrow_type=encode_type(kind))
    for partition, shards in by_partition(writer.shards.summaries()).items():
        ledger = writer.dataset.merged_ledger(shards, [column.name])
        ledger = ledger.filter(ledger[column.name].is_valid())
        given = [ledger["row"], pa.nulls(len(ledger), pa.string()), ledger[column.name]]
        writer.columns.write(column, partition, pa.table(given, column.file_schema.names))
    return column
