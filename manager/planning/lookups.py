"""Matching a ledger's column with one of a user's table, by digests that DuckDB can join."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.column_types import for_duckdb
from flowdc.format.dataset import Dataset
from flowdc.format.ledger import meanings, own_names
from flowdc.format.secrets import public_urls
from flowdc.manager.manifests.ids import id_texts
from flowdc.manager.manifests.plain_tables import open_table
from flowdc.manager.manifests.roles import listed, match_name


def ledger_field(dataset: Dataset, schema: pa.Schema, name: str, flag: str) -> pa.Field:
    """The column that a user means, as in a condition."""
    found = meanings(name, schema.names, dataset.info.columns.url)
    if len(found) > 1:
        ways = ", or ".join(f'"{spelling}" for {whose}' for _, spelling, whose in found)
        raise InputError(f'{flag}: "{name}" could mean {len(found)} columns. Write {ways}.')
    if not found:
        raise InputError(
            f'{flag}: the dataset has no column "{name}". It has {listed(schema.names)}.'
        )
    return schema.field(found[0].column)


class Lookup:
    """`source` has values of the ledger's column `ours`, in a column of the name `theirs`."""

    def __init__(self, ours: pa.Field, source: Any, theirs: str | None = None) -> None:
        wanted = theirs or own_names([ours.name]).get(ours.name, ours.name)
        self.files, self.ours = open_table(source, wanted), ours
        self.name, names = self.files.readers[0].name, self.files.schema.names
        found = match_name(wanted, names) or match_name(ours.name, names)
        if not (found or len(names) == 1):
            raise InputError(f'{self.name} has no column "{wanted}". It has {listed(names)}.')
        self.theirs = self.files.schema.field(found or names[0])
        self._are_numbers = ours.name == "key" or any(
            pa.types.is_integer(f.type) or pa.types.is_floating(f.type) for f in (ours, self.theirs)
        )
        for field in (ours, self.theirs):
            self._spelt(pa.chunked_array([pa.nulls(1, field.type)]), field.name)

    def our_ids(self, ledger: pa.Table) -> pa.ChunkedArray:
        return self._spelt(ledger[self.ours.name], self.ours.name)

    def their_ids(self) -> Iterator[pa.ChunkedArray]:
        """Without their URLs' secrets, as the ledger's are."""
        for batch in self.files.batches([self.theirs]):
            yield public_urls(self._spelt(pa.chunked_array([batch[0]]), self.theirs.name))

    def looks_like_a_table(self, first_id: str | None) -> bool:
        """Whether what was read as a list may be the lines of a table that lacks the column."""
        return len(self.files.schema) == 1 and bool(re.search("[\t,;|]", first_id or ""))

    def _spelt(self, values: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
        texts = id_texts(for_duckdb(values), name, are_numbers=self._are_numbers)
        return pc.utf8_trim_whitespace(texts)
