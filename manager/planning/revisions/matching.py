"""Which of the dataset's rows each row of a manifest is, and which key it gets.

Rows are reduced to a few numbers, and joined in the scratch database. `new` has the manifest's,
`old` the dataset's. `chosen` and `kept` are those of chosen_rows.py.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.ledger import DUPLICATE_HINT, ROW_FIELDS, without_hints
from flowdc.format.secrets import without_secrets
from flowdc.manager.dataset.sameness import published_digests
from flowdc.manager.manifests.ids import id_texts
from flowdc.manager.planning.revisions.digests import digests_of
from flowdc.manager.scratch_database import ScratchDatabase

NEW = -1  # as the partition of a row that the dataset does not have

_MAX_COMPARED_COLUMNS = 20

# Rows pair up by the first of these in which they agree, and in their order where several do.
# `is_duplicate` lets the row that --dedupe fetches pair with the one that it fetched before.
_LIKENESSES = (
    "identity, is_duplicate, content",
    "identity, is_duplicate, caption",
    "identity, is_duplicate",
    "item, is_duplicate",
    "identity",
    "digest, is_duplicate",
)
_UNPAIRED = """
    WITH n AS NOT MATERIALIZED (
             SELECT row, hash({likeness}) AS likeness FROM {new} WHERE {first} NOTNULL),
         o AS NOT MATERIALIZED (
             SELECT row, hash({likeness}) AS likeness FROM {old} WHERE {first} NOTNULL)
"""
_KEEP_UNPAIRED = """
    CREATE OR REPLACE TABLE new_left AS FROM {new} n ANTI JOIN pairs ON n.row = pairs.row;
    CREATE OR REPLACE TABLE old_left AS FROM {old} o ANTI JOIN pairs ON o.row = pairs.key
"""
# DuckDB's window functions do not fit in memory for tens of millions of rows. So the first row of
# each likeness, which is nearly always the only one, is paired without.
_PAIR_FIRSTS = """
    SELECT min(row) FILTER (is_new) AS first_new, min(row) FILTER (NOT is_new) AS first_old
    FROM (SELECT *, true AS is_new FROM n UNION ALL SELECT *, false FROM o)
    GROUP BY likeness HAVING first_new NOTNULL AND first_old NOTNULL
"""
_PAIR_OTHERS = """
    SELECT n.row, o.row
    FROM (SELECT *, row_number() OVER (PARTITION BY likeness ORDER BY row) AS nth
          FROM n SEMI JOIN o USING (likeness)) n
    JOIN (SELECT *, row_number() OVER (PARTITION BY likeness ORDER BY row) AS nth
          FROM o SEMI JOIN n USING (likeness)) o
    USING (likeness, nth)
"""
_WANTED = """
    CREATE TABLE wanted AS
    SELECT n.file, n.position, n.row, n.item, n.url, n.has_host, key,
           o.is_duplicate AS was_duplicate, coalesce(o.file, {new}) AS partition,
           coalesce(o.position, 0) AS old_position, (o.item = n.item) IS TRUE AS has_same_item
    FROM new n LEFT JOIN pairs USING (row) LEFT JOIN old o ON o.row = key
    WHERE key NOTNULL OR {is_chosen}
"""
# With --dedupe, one row of each URL is fetched: the one that was before, or else the first.
_FETCHED = """
    CREATE TABLE fetched AS
    SELECT coalesce(min(row) FILTER (has_same_item AND NOT was_duplicate), min(row)) AS row
    FROM wanted GROUP BY url
"""
_FATES = """
    SELECT file, position, partition, old_position, coalesce(key, {new_key}) AS key,
           {is_duplicate} AS is_duplicate
    FROM wanted LEFT JOIN (SELECT row, rowid AS nth FROM added) USING (row)
    ORDER BY file, position
"""


@dataclass(frozen=True, kw_only=True)
class MatchRules:
    has_choices: bool  # otherwise every row is chosen, and there is no table `chosen`
    keeps_unchosen: bool  # a row that the dataset has stays even if it is not in `kept`
    first_new_key: int | None  # None while keys are the rows' positions in the manifest
    id_column: str | None = None
    hash_column: str | None = None
    caption_column: str | None = None
    dedupes: bool = False


class Matcher:
    def __init__(self, database: ScratchDatabase, rules: MatchRules) -> None:
        self._database, self._rules = database, rules
        self._compared: list[str] = []

    def match(self, new: Iterable[pa.Table], old: Iterable[pa.Table]) -> int:
        """`new` are the partitions of the manifest's own plan. Returns how many rows are wanted."""
        database, rules = self._database, self._rules
        (new, new_schema), (old, old_schema) = _with_schema(new), _with_schema(old)
        self._compared = _compared_columns(new_schema, old_schema)
        for table, partitions in {"new": new, "old": old}.items():
            for file, rows in enumerate(partitions):
                if len(rows):
                    database.append(table, self._reduced(rows, file))
        database.run("CREATE TABLE IF NOT EXISTS old AS FROM new LIMIT 0")
        is_chosen = "n.row IN (FROM chosen)" if rules.has_choices else "true"
        if rules.has_choices and not rules.keeps_unchosen:
            database.run(f"DELETE FROM new n WHERE NOT {is_chosen} AND row NOT IN (FROM kept)")
        self._pair()
        database.run(_WANTED.format(new=NEW, is_chosen=is_chosen))
        for table in ("new", "old", "pairs"):
            database.run(f"DROP TABLE {table}")
        database.run("CREATE TABLE added AS SELECT row FROM wanted WHERE key ISNULL ORDER BY row")
        if rules.dedupes:
            database.run(_FETCHED)
        return int(database.first("SELECT count(*) FROM wanted"))

    def fates(self) -> Iterator[tuple[int, pa.Table]]:
        """For each of the manifest's files, the rows that the dataset is to have: their `position`,
        `key` and `is_duplicate`, and their `partition` and `old_position`."""
        first = self._rules.first_new_key
        query = _FATES.format(
            new_key="row" if first is None else f"{first} + nth",
            is_duplicate="has_host AND row NOT IN (FROM fetched)"
            if self._rules.dedupes
            else "false",
        )
        return self._database.groups("file", query)

    def _pair(self) -> None:
        database = self._database
        database.run("CREATE TABLE pairs (row BIGINT, key BIGINT)")
        if self._rules.first_new_key is None:
            database.run("INSERT INTO pairs SELECT row, row FROM old")
            return
        if self._rules.dedupes and self._rules.has_choices:  # a URL's first row may not be chosen
            firsts = "SELECT min(row) FROM new SEMI JOIN chosen USING (row) GROUP BY url"
            database.run(f"UPDATE new SET is_duplicate = false WHERE row IN ({firsts})")
        tables = {"new": "new", "old": "old"}
        for likeness, pairing in itertools.product(_LIKENESSES, (_PAIR_FIRSTS, _PAIR_OTHERS)):
            unpaired = _UNPAIRED.format(likeness=likeness, first=likeness.split(",")[0], **tables)
            database.run(f"INSERT INTO pairs {unpaired} {pairing}")
            database.run(_KEEP_UNPAIRED.format(**tables))
            tables = {"new": "new_left", "old": "old_left"}
            if not all(database.first(f"SELECT count(*) FROM {name}") for name in tables.values()):
                break

    def _reduced(self, rows: pa.Table, file: int) -> pa.Table:
        count, rules = len(rows), self._rules
        whole_urls, rows = rows["url"], without_secrets(rows)
        is_matched = rules.first_new_key is not None
        items, unused = digests_of(rows["url"]), pa.nulls(count, pa.uint64())
        has_hint = DUPLICATE_HINT in rows.column_names
        return pa.table(
            {
                "file": np.full(count, file, np.int32),
                "position": np.arange(count, dtype=np.int32),
                "row": rows["row"],
                "item": items,
                "url": digests_of(whole_urls) if rules.dedupes else unused,
                "identity": self._identities(rows, items) if is_matched else unused,
                "content": self._contents(rows) if is_matched else unused,
                "caption": self._captions(rows, unused) if is_matched else unused,
                "digest": _or_else(published_digests(rows, rules.hash_column), unused),
                "has_host": rows["host"].is_valid(),
                "is_duplicate": rows[DUPLICATE_HINT] if has_hint else pa.repeat(False, count),
            }
        )

    def _identities(self, rows: pa.Table, items: pa.Array) -> pa.Array:
        if (name := self._rules.id_column) is None:
            return items
        if name not in rows.column_names:
            raise InputError(
                f'The dataset has no column "{name}" to match rows by. '
                "Add it with an update that matches by URL, without --id-col."
            )
        return _or_else(id_texts(rows[name], name), items)

    def _captions(self, rows: pa.Table, unused: pa.Array) -> pa.Array:
        name = self._rules.caption_column
        return digests_of(rows[name]) if name in self._compared else unused

    def _contents(self, rows: pa.Table) -> pa.Array:
        """Tells apart rows of one identity, as the five captions of one picture."""
        fields = [rows.field(name) for name in self._compared if name in rows.column_names]
        texts = [rows[field.name].cast(pa.string()) for field in fields if _is_plain(field.type)]
        cells = [rows["url"], *texts]
        return digests_of(pc.binary_join_element_wise(*cells, "\t", null_handling="replace"))


def _or_else(texts: pa.ChunkedArray, fallback: pa.Array) -> pa.Array:
    """The digests of `texts`, and `fallback` where one is blank."""
    is_blank = pc.equal(texts.fill_null(""), "")
    return (
        fallback if pc.all(is_blank).as_py() else pc.if_else(is_blank, fallback, digests_of(texts))
    )


def _with_schema(partitions: Iterable[pa.Table]) -> tuple[Iterator[pa.Table], pa.Schema]:
    """The partitions again, and the schema of the first that has rows."""
    rest, seen = iter(partitions), []
    for rows in rest:
        seen.append(rows)
        if len(rows):
            break
    return itertools.chain(seen, rest), seen[-1].schema if seen else ROW_FIELDS


def _compared_columns(new: pa.Schema, old: pa.Schema) -> list[str]:
    """A column that only one side has would make every row look different."""
    shared = {field.name for field in old if _is_plain(field.type)} - set(ROW_FIELDS.names)
    fields = without_hints(new.empty_table()).schema
    names = [field.name for field in fields if _is_plain(field.type) and field.name in shared]
    return names[:_MAX_COMPARED_COLUMNS]


def _is_plain(kind: pa.DataType) -> bool:
    return bool(kind in (pa.string(), pa.bool_()) or pa.types.is_integer(kind))
