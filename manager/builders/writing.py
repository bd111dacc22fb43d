"""The steps that all sources share: filter, balance the classes, write the manifest."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb

from flowdc.errors import InputError
from flowdc.files import sync
from flowdc.manager.builders.database import Database, explanation, literal, literals
from flowdc.manager.builders.selection import Selection

# From "CC-BY-NC", "CC_BY_NC_4_0" or a creativecommons.org address to the first of these forms.
_LICENSE_CODE = r"""
    CASE WHEN regexp_matches(license, '(?i)cc0|publicdomain/zero') THEN 'CC0'
    ELSE 'CC-' || upper(translate(regexp_extract(
        license, '(?i)(?:cc[-_ ]|licenses/)(by(?:[-_ ](?:nc|nd|sa))*)', 1
    ), '_ ', '--')) END
"""


@dataclass(frozen=True)
class Built:
    rows: int
    classes: int
    unlabelled: int


def write_manifest(
    database: Database, selection: Selection, output: Path, *, columns: str, order: str
) -> Built:
    """Write those `columns` of the view `items`, sorted by `order`.

    `items` has url, label, kingdom, license, observed_on, latitude and longitude.
    """
    chosen = f"SELECT {columns} FROM items WHERE {' AND '.join(_conditions(selection))}"
    try:
        database.run(f"CREATE TABLE chosen AS {chosen}")
    except (duckdb.ProgrammingError, duckdb.ConversionException) as error:
        if not selection.where or isinstance(error, duckdb.InvalidInputException):
            raise
        names = ", ".join(column[0] for column in database.run("DESCRIBE items"))
        raise InputError(
            f"--where cannot be used: {explanation(error)}\nIts columns are: {names}."
        ) from None
    _part_homonyms(database)
    _balance(database, selection, order)
    [counts] = database.run(
        "SELECT count(*), count(DISTINCT label), count(*) - count(label) FROM chosen"
    )
    built = Built(*counts)
    if not built.rows:
        raise InputError("No item passes the filters, so nothing was written. Loosen them.")
    draft = database.folder / "manifest.parquet"
    database.run("SET preserve_insertion_order = true")
    database.run(f"""
        COPY (FROM chosen ORDER BY {order}) TO {literal(draft)} (FORMAT parquet, COMPRESSION zstd)
    """)
    sync(draft)
    draft.replace(output)
    return built


def _conditions(selection: Selection) -> Iterator[str]:
    yield "url IS NOT NULL"
    if selection.licenses:
        yield f"{_LICENSE_CODE} IN ({literals(selection.licenses)})"
    if selection.since:
        yield f"observed_on >= {literal(selection.since)}"
    if selection.until:
        yield f"observed_on <= {literal(selection.until)}"
    if box := selection.box:
        yield f"latitude BETWEEN {box.south} AND {box.north}"
        both = "AND" if box.west <= box.east else "OR"
        yield f"(longitude >= {box.west} {both} longitude <= {box.east})"
    if selection.where:
        yield f"({selection.where}\n)"  # it may end in a comment


def _part_homonyms(database: Database) -> None:
    """A name is unique only within its kingdom: Morus is both the mulberries and the gannets."""
    database.run("""
        UPDATE chosen SET label = label || ' (' || kingdom || ')'
        WHERE kingdom IS NOT NULL
          AND label IN (SELECT label FROM chosen GROUP BY label HAVING count(DISTINCT kingdom) > 1)
    """)


def _balance(database: Database, selection: Selection, order: str) -> None:
    if least := selection.min_per_class:
        database.run(f"""
            DELETE FROM chosen
            WHERE label IS NULL
               OR label IN (SELECT label FROM chosen GROUP BY label HAVING count(*) < {least})
        """)
    if most := selection.max_per_class:
        # md5, unlike DuckDB's own hash, gives the same sample in every version.
        lot = f"md5_number(concat_ws(' ', {selection.seed}, {order}))"
        database.run(f"""
            DELETE FROM chosen WHERE rowid IN (
                SELECT rowid FROM chosen
                QUALIFY row_number() OVER (PARTITION BY label ORDER BY {lot}) > {most}
            )
        """)
