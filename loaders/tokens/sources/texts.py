"""From a table's rows to the texts that are tokenized."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.errors import InputError
from flowdc.loaders.tokens.config import DatasetSpec, Normalization
from flowdc.loaders.tokens.encoder import Encoder
from flowdc.loaders.tokens.records import Array, Chunk
from flowdc.loaders.tokens.shares import PieceRows
from flowdc.loaders.tokens.sources.html import html_to_text
from flowdc.loaders.tokens.sources.protocols import TableSource
from flowdc.text import printable

_WHITESPACE = re.compile(r"\s+")
_PLACE = "flowdc:place"
_USUAL_RULES = {"normalize_newlines", "strip", "drop_empty"}  # stored digests name only the others


def check_columns(spec: DatasetSpec, present: Sequence[str]) -> None:
    for column in [*spec.needed_columns, *(spec.columns or ())]:
        if column not in present:
            close = difflib.get_close_matches(column, present, 1)
            remedy = f'Did you mean "{close[0]}"?' if close else f"It has {', '.join(present)}."
            raise InputError(printable(f'{spec.label} has no column "{column}". {remedy}'))


@dataclass(frozen=True)
class TextRecipe:
    """Filter the rows, join their columns, normalize, and append the separator."""

    spec: DatasetSpec
    normalization: Normalization
    separator: str
    suffix: list[int]  # the ids of the separator's end, from its first special token on

    @property
    def identity(self) -> object:
        spec = self.spec
        rules = {rule: on for rule, on in self.normalization if on != (rule in _USUAL_RULES)}
        parts = [spec.text_columns, spec.text_joiner, spec.filters, rules, self.separator]
        return [*parts, *["extract_html"] * spec.extract_html, *self.suffix]

    def texts(self, table: pa.Table) -> tuple[list[str], Array]:
        """The records' texts, and the places of the rows that they came from."""
        places = np.arange(len(table))
        if self.spec.filters:
            table = self._filtered(table.append_column(_PLACE, pa.array(places)))
            places = table[_PLACE].to_numpy()
        texts = self._normalized(self._joined(table))
        if self.normalization.drop_empty and not all(texts):
            places = places[np.fromiter(map(bool, texts), np.bool_, len(texts))]
            texts = list(filter(None, texts))
        return [text + self.separator for text in texts] if self.separator else texts, places

    def _filtered(self, table: pa.Table) -> pa.Table:
        try:
            return table.filter(pq.filters_to_expression(self.spec.filters))
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise InputError(
                f"{self.spec.label} cannot be filtered so: {printable(error)}. "
                "Give each filter a value of its column's type."
            ) from None

    def _joined(self, table: pa.Table) -> list[str]:
        columns = [self._strings(table, name) for name in self.spec.text_columns]
        if len(columns) == 1:
            return columns[0] if all(columns[0]) else [text or "" for text in columns[0]]
        join = self.spec.text_joiner.join
        return [join([t for t in row if t is not None]) for row in zip(*columns, strict=True)]

    def _strings(self, table: pa.Table, name: str) -> list[Any]:
        """With None for nulls."""
        try:
            strings: list[Any] = table[name].cast(pa.large_string()).to_numpy().tolist()
        except pa.ArrowException:
            raise InputError(
                f'{self.spec.label} has {printable(table[name].type)} in its column "{name}", '
                "which is not text. Name another in text_columns."
            ) from None
        # A download knows which of its items are pages, and has extracted those.
        if self.spec.extract_html and self.spec.name != "flowdc":
            return [text and html_to_text(text) for text in strings]
        return strings

    def _normalized(self, texts: list[str]) -> list[str]:
        rules = self.normalization
        if rules.normalize_newlines:
            texts = [t.replace("\r\n", "\n").replace("\r", "\n") if "\r" in t else t for t in texts]
        if rules.collapse_whitespace:
            texts = [_WHITESPACE.sub(" ", text) for text in texts]
        if rules.strip:
            texts = list(map(str.strip, texts))
        if rules.lowercase:
            texts = list(map(str.lower, texts))
        return texts


class TextSource:
    """Records that are tokenized as they are needed."""

    def __init__(self, origin: TableSource, recipe: TextRecipe, encoder: Encoder) -> None:
        self._tables, self._recipe, self._encoder = origin.open(), recipe, encoder
        self.pieces = self._tables.pieces
        self.outline = [origin.outline, recipe.identity]
        if self.pieces:  # a column or filter of the wrong type shows now, not during training
            next(self.handles(PieceRows(0)), None)

    def handles(self, part: PieceRows) -> Iterator[Array]:
        for table in self._tables.read(part):
            yield np.array(self._recipe.texts(table)[0], dtype=object)

    def records(self, handles: Array) -> Chunk:
        return self._encoder.encode(handles.tolist(), self._recipe.suffix).chunk()
