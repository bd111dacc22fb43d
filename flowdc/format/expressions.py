"""A SQL expression as DuckDB's parser sees it, and a database in which it can do no harm."""

import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from flowdc.format.sql import duckdb_threads

if TYPE_CHECKING:
    import duckdb

Node = dict[str, Any]


class ExpressionError(Exception):
    """Its message is a sentence for the author of the expression."""


def parse(sql: str) -> list[Node]:
    """The expressions in `sql`, which has commas between them."""
    if b"\0" in sql.encode():  # some versions of DuckDB would ignore what follows
        raise ExpressionError("It has a NUL character.")
    tree = _tree(sql)
    if tree["error"]:
        raise ExpressionError(f"{tree['error_message']}.")
    query = tree["statements"][0]["node"]
    nodes: list[Node] = query.get("select_list", [])
    if tree != _selecting(nodes) or any(node["alias"] for node in nodes):
        raise ExpressionError("It is not one condition, true or false.")
    return nodes


def to_sql(node: Node) -> str:
    tree = msgspec.json.encode(_selecting([node])).decode()
    return _call("json_deserialize_sql", tree).removeprefix("SELECT ")


def children(node: Node | list[Any]) -> Iterator[Node]:
    """The expressions directly inside `node`, in order. DuckDB's versions nest them differently."""
    for value in node.values() if isinstance(node, dict) else node:
        if isinstance(value, dict) and "class" in value:
            yield value
        elif isinstance(value, dict | list):
            yield from children(value)


def constant_type(node: Node) -> str | None:
    """VARCHAR, BOOLEAN, NULL, or the type of a number. None if `node` is no constant."""
    if node["class"] != "CONSTANT":
        return None
    if "literal" not in node:  # before DuckDB 2.0
        return str(node["value"]["type"]["id"])
    kind: str = node["literal"]["kind"]
    return {"STRING": "VARCHAR", "NUMERIC": "DECIMAL"}.get(kind, kind)


def quoted_text(node: Node) -> str | None:
    """The text of a constant in 'single quotes'."""
    if constant_type(node) != "VARCHAR":
        return None
    return str(node["literal"]["text"] if "literal" in node else node["value"]["value"])


@functools.cache
def parameter_types(function: str) -> list[set[str]]:
    """For each argument of `function`, the types that it may have."""
    places: dict[int, set[str]] = {}
    with cursor() as database:
        query = "SELECT parameter_types FROM duckdb_functions() WHERE function_name = ?"
        for (types,) in database.execute(query, [function]).fetchall():
            for place, name in enumerate(types):
                places.setdefault(place, set()).add(name)
    return list(places.values())


def cursor() -> "duckdb.DuckDBPyConnection":
    """It can read no file."""
    return _database(os.getpid()).cursor()


def _selecting(nodes: list[Node]) -> Node:
    """The tree of a query that has nothing but these expressions."""
    [statement] = (tree := _plain_query())["statements"]
    return tree | {"statements": [statement | {"node": statement["node"] | {"select_list": nodes}}]}


@functools.cache
def _plain_query() -> Node:
    return _tree("1")


def _tree(sql: str) -> Node:
    return msgspec.json.decode(_call("json_serialize_sql", f"SELECT {sql}"), type=Node)


def _call(function: str, text: str) -> str:
    with cursor() as database:
        return str(database.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0])


@functools.cache
def _database(pid: int) -> "duckdb.DuckDBPyConnection":
    """One for each process, as connecting takes longer than filtering a ledger."""
    import duckdb

    return duckdb.connect(
        config={
            "enable_external_access": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": "500MB",
            "temp_directory": "",
            **duckdb_threads(1),
        }
    )
