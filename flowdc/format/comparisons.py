"""Rewriting a condition so that it compares a column's values, however they are stored.

A column of numbers that is stored as text becomes a number wherever it is used, except where text
is asked for: `id LIKE '12%'` sees the digits as the manifest wrote them. A column with both
numbers and words is never put in order, because as text "90" comes after "1000".
"""

import copy
import enum
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from flowdc.format import expressions
from flowdc.format.column_types import BOOLEANS, LEADING_ZERO, MAX_DIGITS, NUMBER, ColumnType, Holds
from flowdc.format.expressions import ExpressionError, Node, children, quoted_text
from flowdc.format.sql import identifier

_EQUALITIES = {"EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM"}
_MEMBERSHIPS = {"contains", "list_contains", "list_has", "array_contains", "array_has"}
_EXTREMES = {"least", "greatest"}
_TAKE_TEXT = {"||", "concat", "concat_ws"}  # though DuckDB says that they take any type
_TAKE_AS_STORED = {"hash", "isnan"}
_NUMBER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE|VAR)INT|U?INTEGER|BIGNUM|FLOAT|DOUBLE|DECIMAL.*")


class Use(enum.Enum):
    VALUE = enum.auto()  # whatever the column holds
    NUMBER = enum.auto()
    TEXT = enum.auto()
    STORED = enum.auto()


@dataclass(frozen=True)
class Column:
    alias: str  # its name in the rewritten condition
    stored: pa.DataType
    type: ColumnType | None  # if it is stored as text
    first_number: Callable[[], str | None]


@dataclass(frozen=True)
class Rewriter:
    column_at: Callable[[Node], Column | None]
    sql_type: Callable[[Node], str]  # of an expression; empty if it cannot be told
    may_order_text: bool  # allow < and > on a column that has both words and numbers

    def rewrite(self, node: Node, use: Use = Use.VALUE) -> None:
        """Changes `node` in place."""
        _spell_out_nullif(node)
        function = node.get("function_name", "")
        if column := self.column_at(node):
            if (sql := self._column_sql(column, use)) != identifier(column.alias):
                _replace([node], [sql])
        elif node["type"].startswith("COMPARE_") or _is_membership(node):
            self._compare(node)
        elif node["class"] == "CAST":
            is_number = _NUMBER_TYPE.fullmatch(self.sql_type(node))
            self.rewrite(node["child"], Use.VALUE if is_number else Use.STORED)
        elif node["type"] == "ARRAY_SLICE":
            for place, child in enumerate(children(node)):
                self.rewrite(child, Use.VALUE if place else Use.STORED)
        elif _results(node):
            for leaf in list(self._leaves(node)):
                self.rewrite(leaf, use)
        else:
            for place, child in enumerate(children(node)):
                self.rewrite(child, _argument_use(function, place) if function else Use.VALUE)

    def _compare(self, node: Node) -> None:
        leaves = [leaf for side in children(node) for leaf in self._leaves(side)]
        columns = [column for leaf in leaves if (column := self.column_at(leaf))]
        quoted = [leaf for leaf in leaves if quoted_text(leaf) is not None]
        others = [leaf for leaf in leaves if quoted_text(leaf) is None and not self.column_at(leaf)]
        for leaf in others:
            self.rewrite(leaf)
        if not columns:
            return
        is_equality = node["type"].removeprefix("COMPARE_") in _EQUALITIES or _is_membership(node)
        spelt = [_holds_of(str(quoted_text(leaf))) for leaf in quoted]
        use = self._use(columns, set(spelt), others, is_equality)
        for leaf in [leaf for leaf in leaves if self.column_at(leaf)]:
            self.rewrite(leaf, use)
        if use == Use.NUMBER:  # beside a whole number, DuckDB would round '7.4' to 7
            numbers = [leaf for leaf in quoted if re.match(NUMBER, str(quoted_text(leaf)))]
            _replace(numbers, [_number_sql(str(quoted_text(leaf))) for leaf in numbers])

    def _use(
        self, columns: list[Column], quoted: set[Holds], others: list[Node], is_equality: bool
    ) -> Use:
        """How to compare `columns` with each other, with `quoted` constants, and with `others`."""
        held = {column.type.holds for column in columns if column.type}
        types = {expressions.constant_type(node) or self.sql_type(node) for node in others}
        if any(map(_NUMBER_TYPE.fullmatch, types)) or any(_is_number(c.stored) for c in columns):
            return Use.NUMBER
        has_words = Holds.TEXT in quoted or "VARCHAR" in types
        if is_equality:
            has_zeros = (quoted and Holds.CODES in held | quoted) or held == {Holds.CODES}
            if has_words or has_zeros or held & {Holds.TEXT, Holds.NOTHING}:
                return Use.STORED
        elif self.may_order_text and (has_words or Holds.TEXT in held):
            return Use.STORED
        if held & {Holds.NUMBERS, Holds.CODES}:
            return Use.NUMBER
        if not is_equality and Holds.TEXT not in quoted:
            for column in columns:
                if column.type and column.type.holds == Holds.TEXT and column.first_number():
                    raise _no_numbers(column)
        return Use.NUMBER if held == {Holds.NOTHING} and not has_words else Use.VALUE

    def _leaves(self, node: Node) -> Iterator[Node]:
        """The expressions whose value `node` may give, as a CASE's results. Rewrites the others."""
        _spell_out_nullif(node)
        if not (results := set(map(id, _results(node)))):
            yield node
            return
        if node.get("function_name") in _EXTREMES:
            self._compare(node)
        for child in children(node):
            if id(child) in results:
                yield from self._leaves(child)
            else:
                self.rewrite(child)

    def _column_sql(self, column: Column, use: Use) -> str:
        name = identifier(column.alias)
        if use == Use.TEXT and (_is_number(column.stored) or pa.types.is_boolean(column.stored)):
            return f"{name}::VARCHAR"
        if use in (Use.TEXT, Use.STORED):
            return name
        if column.type is None:
            # pandas writes NaN for a missing number, and DuckDB takes NaN for the largest of all.
            return f"nullif({name}, 'NaN')" if pa.types.is_floating(column.stored) else name
        if column.type.holds == Holds.TEXT and use == Use.NUMBER:
            raise _no_numbers(column)
        if column.type.holds in (Holds.TEXT, Holds.NOTHING) and use == Use.VALUE:
            return name
        return column.type.value_sql(name)


def _results(node: Node) -> list[Node]:
    """Those of its arguments that `node` may give back, as coalesce(a, b) gives a or b."""
    function = node.get("function_name")
    if node["class"] == "CASE":
        return [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    if node["type"] == "OPERATOR_COALESCE" or function in ("list_value", *_EXTREMES):
        return list(children(node))
    return list(children(node))[1:] if function == "if" else []


def _spell_out_nullif(node: Node) -> None:
    """nullif(a, b) both compares `a` and gives it back, and each use may need another type."""
    if node.get("function_name") == "nullif" and len(arguments := list(children(node))) == 2:
        _replace([node], ["CASE WHEN a = b THEN NULL ELSE a END"])
        node["case_checks"][0]["when_expr"].update(left=arguments[0], right=arguments[1])
        node["else_expr"] = copy.deepcopy(arguments[0])


def _is_membership(node: Node) -> bool:
    """Whether it is `id IN [1, 2]`, with a list."""
    is_call = node.get("function_name") in _MEMBERSHIPS
    return is_call and next(children(node), {}).get("function_name") == "list_value"


def _argument_use(function: str, place: int) -> Use:
    if function in _TAKE_TEXT | _TAKE_AS_STORED:
        return Use.TEXT if function in _TAKE_TEXT else Use.STORED
    types = dict(enumerate(expressions.parameter_types(function))).get(place, set())
    takes_numbers = any(_NUMBER_TYPE.fullmatch(str(name)) for name in types)
    if takes_numbers == ("VARCHAR" in types):
        return Use.VALUE
    return Use.NUMBER if takes_numbers else Use.TEXT


def _holds_of(text: str) -> Holds:
    if re.match(NUMBER, text):
        return Holds.CODES if re.match(LEADING_ZERO, text) else Holds.NUMBERS
    return Holds.BOOLEANS if text.lower() in BOOLEANS else Holds.TEXT


def _number_sql(text: str) -> str:
    if len(text) > MAX_DIGITS and text.lstrip("+-").isdigit():
        return f"'{text}'::VARINT"
    return f"'{text}'::DOUBLE" if "inf" in text.lower() else text


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _replace(nodes: list[Node], sqls: list[str]) -> None:
    for node, new in zip(nodes, expressions.parse(", ".join(sqls)) if nodes else (), strict=True):
        alias = node["alias"]
        node.clear()
        node.update(new, alias=alias)


def _no_numbers(column: Column) -> ExpressionError:
    assert column.type is not None
    name, word = identifier(column.alias), column.type.word
    value = repr(word[:60]) if word else "words in rows of the manifest that were not taken"
    is_long = (number := column.first_number() or "").isdigit() and int(float(number)) > 2**53
    return ExpressionError(
        f"{name} is not a column of numbers: it has {value}. To compare its numbers and skip its "
        f"other rows, write TRY_CAST({name} AS {'HUGEINT' if is_long else 'DOUBLE'}). "
        f"To compare it as text, write {name}::VARCHAR."
    )
