"""`--where`: a SQL condition on a manifest's or a ledger's rows. See docs/conditions.md."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowdc.errors import DatasetError, InputError
from flowdc.format import expressions
from flowdc.format.captions import RemovedCaptions
from flowdc.format.column_types import (
    ColumnType,
    Holds,
    ReadColumns,
    column_types,
    first_number,
    for_duckdb,
    is_text,
)
from flowdc.format.comparisons import Column, Rewriter
from flowdc.format.dataset import Dataset, by_partition
from flowdc.format.expressions import ExpressionError, Node
from flowdc.format.ledger import HINT_PREFIX, RESERVED_NAMES, meanings, without_taken_down
from flowdc.format.sql import identifier
from flowdc.format.summary import Summary

_POSITION = "flowdc:position"
_COLUMNS_SHOWN = 60
_MARK = "flowdc:column"  # of a node that names a column


class Condition:
    """One condition for all the rows that `read` gives. A wrong one is refused as it is made.

    `url_column` is the manifest's. `recorded` has the types of a manifest of which these are only
    some rows. A condition that `was_accepted` for this manifest, perhaps by an earlier release,
    is not refused now for a name with two meanings or for putting text in order.
    """

    def __init__(
        self,
        text: str,
        schema: pa.Schema,
        read: ReadColumns,
        *,
        url_column: str = "url",
        recorded: Mapping[str, str] | None = None,
        was_accepted: bool = False,
    ) -> None:
        self._text, self._read, self._was_accepted = text, read, was_accepted
        self._schema = pa.schema(f for f in schema if not f.name.startswith(HINT_PREFIX))
        self._url_column = url_column
        self._aliases: dict[str, str] = {}  # the stored column that each name in `_sql` stands for
        with self._refusing():
            self._parsed()
        self.columns = list(dict.fromkeys(self._aliases.values()))  # those that `matching` needs
        texts = [name for name in self.columns if is_text(schema.field(name).type)]
        self._types = column_types([n for n in texts if n not in RESERVED_NAMES], read, recorded)
        for name in RESERVED_NAMES.intersection(texts):
            self._types[name] = ColumnType(Holds.CODES if name == "key" else Holds.TEXT)
        self._compile()

    def matching(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Which of these rows meet it."""
        with self._refusing(), expressions.cursor() as database:
            found = database.from_arrow(self._aliased(rows)).filter(self._sql)
            positions = found.project(identifier(_POSITION)).fetchnumpy()[_POSITION]
        mask = np.zeros(len(rows), np.bool_)
        mask[positions] = True
        return mask

    def admit(self, rows: pa.Table) -> None:
        """Widen the columns' types for rows that `read` did not have at first."""
        before = repr(self._types)
        for name in self._types.keys() - RESERVED_NAMES:
            self._types[name].add(rows[name])
        if repr(self._types) != before:
            self._compile()

    def _compile(self) -> None:
        import duckdb

        nothing = self._aliased(self._schema.empty_table())
        with self._refusing(), expressions.cursor() as database:
            rows = database.from_arrow(nothing)

            def sql_type(node: Node) -> str:
                with contextlib.suppress(duckdb.Error):  # it may name a lambda's parameter
                    return str(rows.project(expressions.to_sql(node)).types[0])
                return ""

            tree = self._parsed()
            Rewriter(self._column_at, sql_type, self._was_accepted).rewrite(tree)
            self._sql = expressions.to_sql(tree)
            if [str(kind) for kind in rows.project(self._sql).types] != ["BOOLEAN"]:
                raise ExpressionError("It is not one condition, true or false.")
        self.matching(self._schema.empty_table())

    def _parsed(self) -> Node:
        trees = expressions.parse(self._text)
        if len(trees) != 1:
            raise ExpressionError("It is not one condition, true or false.")
        self._resolve_names(trees[0], frozenset())
        return trees[0]

    def _resolve_names(self, node: Node, parameters: frozenset[str]) -> None:
        """`parameters` are those of the lambdas around `node`."""
        if node["class"] == "POSITIONAL_REFERENCE" or node.get("columns") is True:
            raise ExpressionError("It does not name its columns.")
        if node["class"] == "COLUMN_REF" and node["column_names"][0] not in parameters:
            first, *fields = node["column_names"]
            if alias := self._alias(first):
                node["column_names"][0] = alias
                if not fields:
                    node[_MARK] = alias
        elif node["class"] == "FUNCTION" and node["schema"]:  # as in caption.lower()
            self._alias(node["catalog"] or node["schema"])
        elif node["class"] == "LAMBDA" and node["expr"]["class"] != "CONSTANT":  # not JSON's ->
            named = [node["lhs"], *expressions.children(node["lhs"])]
            parameters = parameters.union(*(part.get("column_names", ()) for part in named))
        for child in expressions.children(node):
            self._resolve_names(child, parameters)

    def _alias(self, name: str) -> str | None:
        """`name`, unless SQL would take it for another column that the condition names."""
        if not (found := meanings(name, self._schema.names, self._url_column)):
            return None
        if len(found) > 1 and not self._was_accepted:
            ways = (f"{identifier(spelling)} for {whose}" for _, spelling, whose in found)
            raise ExpressionError(
                f"{identifier(name)} could mean {len(found)} columns. Write {', or '.join(ways)}."
            )
        column = found[-1].column
        while any(a.lower() == name.lower() and c != column for a, c in self._aliases.items()):
            name += "_"
        name = next((alias for alias in self._aliases if alias.lower() == name.lower()), name)
        self._aliases[name] = column
        return name

    def _column_at(self, node: Node) -> Column | None:
        if _MARK not in node:
            return None
        name = self._aliases[node[_MARK]]

        def number() -> str | None:
            return None if name in RESERVED_NAMES else first_number(name, self._read)

        return Column(node[_MARK], self._schema.field(name).type, self._types.get(name), number)

    def _aliased(self, rows: pa.Table) -> pa.Table:
        columns = {alias: for_duckdb(rows[name]) for alias, name in self._aliases.items()}
        return pa.table({_POSITION: np.arange(len(rows)), **columns})

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except (ExpressionError, duckdb.Error, UnicodeError, RecursionError) as error:
            names, cause = self._schema.names, str(error).partition("\n")[0]
            shown = ", ".join(names[:_COLUMNS_SHOWN]) + ", ..." * (len(names) > _COLUMNS_SHOWN)
            raise InputError(
                f"Cannot filter by {self._text[:200]!r}: {cause[:500]} "
                f"A SQL condition has text in 'single quotes', and is on the columns {shown}."
            ) from None


def ledger_condition(dataset: Dataset, text: str, shards: Sequence[Summary]) -> Condition:
    """`shards` are all that the dataset has, and at least one."""
    stems = [shard.stem for shard in shards]
    return Condition(
        text,
        dataset.schema(stems[0]),
        functools.partial(_ledgers, dataset, stems),
        url_column=dataset.info.columns.url,
        recorded=dataset.info.manifests[-1].types,
    )


def _ledgers(dataset: Dataset, stems: list[str], columns: list[str]) -> Iterator[pa.Table]:
    return (dataset.ledger(stem, columns) for stem in stems)


def standing_rows(
    dataset: Dataset, where: str | None = None, columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """The ledger lines that stand and meet `where`: a table for each partition, in row order.

    A wrong condition or column is refused by this call, before the first table is read.
    """
    if not (summaries := dataset.summaries()):
        raise DatasetError(f"{dataset.store.location} has no finished shard yet. Let it download.")
    if any(map(dataset.awaits_rewrite, summaries)):
        raise DatasetError(
            f"An update or a removal in {dataset.store.location} is unfinished. Run it again."
        )
    names = dataset.schema(summaries[0].stem).names
    if unknown := [name for name in columns or () if name not in names]:
        raise InputError(f'The ledger has no column "{unknown[0]}". It has {", ".join(names)}.')
    condition = None if where is None else ledger_condition(dataset, where, summaries)
    wanted = list(dict.fromkeys(columns or names))
    captions = RemovedCaptions.left_in(dataset, summaries)  # format 2 kept all of a removed row

    def tables() -> Iterator[pa.Table]:
        for _, shards in sorted(by_partition(summaries).items()):
            read = ["url", "reason", *wanted, *(condition.columns if condition else [])]
            ledger = without_taken_down(captions.taken_from(dataset.merged_ledger(shards, read)))
            kept = ledger.select(wanted)
            yield kept.filter(condition.matching(ledger)) if condition else kept

    return tables()
