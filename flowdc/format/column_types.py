"""What a column that is stored as text holds. Every column of a CSV file is stored so."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.sql import literal, literals

# Gives all the rows, in parts that have at least the named columns. It may be called again.
ReadColumns = Callable[[list[str]], Iterable[pa.Table | pa.RecordBatch]]

NUMBER = r"^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity))$"
LEADING_ZERO = r"^[+-]?0[0-9]"
BOOLEANS = ("true", "false")
MISSING_MARKS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-")
_SPACE = " \t\r\n"
_DOUBLE_DIGITS = 15  # that a DOUBLE keeps exactly
MAX_DIGITS = 38  # of a HUGEINT or a DECIMAL
_EXPONENT_DECIMALS = 9  # kept of a number such as 1e-5, in a column with long whole numbers
_INT64_DIGITS = 18


class Holds(enum.StrEnum):
    NOTHING = "nothing"  # but blanks and marks of a missing value
    NUMBERS = "numbers"
    CODES = "codes"  # numbers of which some have leading zeros, as zip codes do
    BOOLEANS = "booleans"
    TEXT = "text"


@dataclass
class ColumnType:
    """The narrowest type that fits all the values that were added, in whatever order."""

    holds: Holds = Holds.NOTHING
    word: str | None = None  # a value that is no number
    digits: int = 0  # the most before the point
    decimals: int = 0  # the most after it

    def add(self, column: pa.Array | pa.ChunkedArray) -> None:
        if self.holds == Holds.TEXT and self.word:
            return
        values = _present(column)
        if _all(is_number := pc.match_substring_regex(values, NUMBER)):
            self._add_numbers(pc.ascii_lower(values))
        elif len(values):
            self.word = values.filter(pc.invert(is_number))[0].as_py()
            is_boolean = pc.is_in(pc.ascii_lower(values), pa.array(BOOLEANS))
            self._widen(Holds.BOOLEANS if _all(is_boolean) else Holds.TEXT)

    def value_sql(self, column: str) -> str:
        """The number or the boolean that the SQL expression `column` spells."""
        text = f"trim({column}::VARCHAR, {literal(_SPACE)})"
        present = f"CASE WHEN lower({text}) NOT IN ({literals(MISSING_MARKS)}) THEN {text} END"
        return f"CAST({present} AS {self._sql_type()})"

    def values(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """The numbers or booleans that `column` spells. Too long a number stays text."""
        kind = {"BOOLEAN": pa.bool_(), "DOUBLE": pa.float64()}.get(self._sql_type(), pa.int64())
        if kind == pa.int64() and (self.decimals or self.digits > _INT64_DIGITS):
            return column
        texts = pc.ascii_lower(pc.ascii_trim(column, _SPACE))
        texts = pc.if_else(pc.is_in(texts, pa.array(MISSING_MARKS)), None, texts)
        if kind == pa.int64():  # as in +7.0
            texts = pc.replace_substring_regex(texts, r"^\+|\.0*$", "")
            texts = pc.replace_substring_regex(texts, r"^-?$", "0")
        return texts.cast(kind)

    def _sql_type(self) -> str:
        if self.holds == Holds.BOOLEANS:
            return "BOOLEAN"
        if not self.decimals:
            return "HUGEINT" if self.digits <= MAX_DIGITS else "VARINT"
        if _DOUBLE_DIGITS < self.digits <= MAX_DIGITS - self.decimals:
            return f"DECIMAL({MAX_DIGITS}, {self.decimals})"
        return "DOUBLE"

    def _add_numbers(self, values: pa.Array) -> None:
        has_zeros = pc.any(pc.match_substring_regex(values, LEADING_ZERO)).as_py()
        self._widen(Holds.CODES if has_zeros else Holds.NUMBERS)
        has_letter = pc.match_substring_regex(values, "[a-z]")
        if len(scientific := values.filter(has_letter)):
            is_finite = not pc.any(pc.match_substring(scientific, "inf")).as_py()
            self.decimals = max(self.decimals, _EXPONENT_DECIMALS if is_finite else MAX_DIGITS)
        plain = values.filter(pc.invert(has_letter))
        points = np.asarray(pc.find_substring(plain, "."))
        digits = np.where(points < 0, pc.binary_length(plain), points)
        decimals = np.asarray(pc.binary_length(pc.ascii_rtrim(plain, "0"))) - digits - 1
        self.digits = int(digits.max(initial=self.digits))
        self.decimals = int(decimals.max(initial=self.decimals))

    def _widen(self, holds: Holds) -> None:
        both = {self.holds, holds} - {Holds.NOTHING}
        if both == {Holds.NUMBERS, Holds.CODES}:
            self.holds = Holds.CODES
        else:
            self.holds = holds if len(both) == 1 else Holds.TEXT


def column_types(
    names: Sequence[str], read: ReadColumns, recorded: Mapping[str, str] | None = None
) -> dict[str, ColumnType]:
    """`recorded` is what `recorded_types` found in a manifest of which these are some rows."""
    known = {name: Holds(held) for name, held in (recorded or {}).items() if held in list(Holds)}
    types = {name: ColumnType(known.get(name, Holds.NOTHING)) for name in names}
    for rows in read(list(names)) if names else ():
        for name, found in types.items():
            found.add(rows[name])
        if all(found.holds == Holds.TEXT and found.word for found in types.values()):
            break
    return types


def recorded_types(schema: pa.Schema, read: ReadColumns) -> dict[str, str]:
    """For dataset.json: what each text column of a manifest holds."""
    names = [field.name for field in schema if is_text(field.type)]
    return {name: found.holds.value for name, found in column_types(names, read).items()}


def first_number(name: str, read: ReadColumns) -> str | None:
    for rows in read([name]):
        values = _present(rows[name])
        if len(numbers := values.filter(pc.match_substring_regex(values, NUMBER))):
            return str(numbers[0].as_py())
    return None


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def for_duckdb(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """A parquet file may hold invalid UTF-8, which would disable DuckDB for the whole process.

    DuckDB also has no 16-bit floats.
    """
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    if is_text(column.type):
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            cells = column.cast(pa.large_binary()).to_pylist()
            return pa.array([cell and cell.decode(errors="replace") for cell in cells], column.type)
    return column


def _present(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    values = pc.ascii_trim(for_duckdb(pc.unique(column).drop_null()).cast(pa.string()), _SPACE)
    return values.filter(pc.invert(pc.is_in(pc.ascii_lower(values), pa.array(MISSING_MARKS))))


def _all(flags: pa.Array) -> bool:
    """False if there are none."""
    return bool(pc.all(flags).as_py())
