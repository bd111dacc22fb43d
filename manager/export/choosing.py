"""The flags that choose samples by lists, ranks, classes or looks."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from flowdc.errors import InputError
from flowdc.format.column_types import ColumnType, Holds, column_types, is_text
from flowdc.manager.computing import Workforce, check_has_pictures
from flowdc.manager.export.copies import inferior_copies
from flowdc.manager.export.likeness import lookalikes
from flowdc.manager.export.source import Source
from flowdc.manager.export.stored import sources_at
from flowdc.manager.manifests.files import as_input_error
from flowdc.manager.manifests.fingerprint import file_digest
from flowdc.manager.planning.lookups import Lookup, ledger_field
from flowdc.manager.scratch_database import ScratchDatabase
from flowdc.settings.export import ExportOptions

Step = tuple[str, str]  # a flag, and the SQL condition of the `samples` that it leaves out


class Choosing:
    """Making one refuses a wrong column, file or share. `notes` fills as its steps are taken."""

    def __init__(self, source: Source, options: ExportOptions) -> None:
        self._source, self._options, self.notes = source, options, list[str]()
        self._lists = [
            (flag, Lookup(*self._column_and(entry, flag, "FILE")))
            for flag, entries in {"--only": options.only, "--except": options.except_}.items()
            for entry in entries
        ]
        self._tops = [self._top(entry) for entry in options.top]
        self._others = [other for place in options.unlike for other in sources_at(place).values()]
        if options.per_class and not source.info.columns.label:
            raise InputError("--per-class needs classes, and the dataset has no label column.")
        if options.dedupe_near or self._others:
            for each in (source, *self._others):
                check_has_pictures(each.dataset, "--unlike" if self._others else "--dedupe-near")
        if unfinished := [other for other in self._others if not other.is_finished]:
            raise InputError(
                f"{unfinished[0].dataset.store.location} is unfinished, so --unlike would miss "
                "some of its pictures. Finish its download."
            )

    @property
    def identity(self) -> list[object]:
        """Tells it from any other choice. Empty if it chooses nothing."""
        with as_input_error("A list"):
            lists = [
                [flag, lookup.ours.name, *map(file_digest, lookup.files.sources)]
                for flag, lookup in self._lists
            ]
        options, tops = self._options, [[name, share] for name, _, share in self._tops]
        others = [other.version for other in self._others]
        parts = [lists, tops, others, options.per_class, options.dedupe_near, options.drop_columns]
        return [parts] * any(parts)

    @property
    def columns(self) -> list[str]:
        """Those of the ledger that `facts` reads."""
        listed = [lookup.ours.name for _, lookup in self._lists]
        return ["class_id", *listed, *(name for name, *_ in self._tops)]

    def facts(self, ledger: pa.Table) -> dict[str, pa.ChunkedArray]:
        facts = {"class_id": ledger["class_id"]}
        for number, (_, lookup) in enumerate(self._lists):
            facts[f"id_{number}"] = lookup.our_ids(ledger)
        for number, (name, spelt, _) in enumerate(self._tops):
            values = spelt.values(ledger[name]) if spelt else ledger[name]
            facts[f"rank_{number}"] = values.cast(pa.float64(), safe=False)
        return facts

    def by_content(
        self, database: ScratchDatabase, scratch: Path, workforce: Workforce
    ) -> Iterator[Step]:
        """Each is to be taken before the next is asked for."""
        for number, (flag, lookup) in enumerate(self._lists):
            self._find_listed(database, lookup, f"id_{number}", flag)
            yield flag, f"number {'NOT ' * (flag == '--only')}IN (FROM found)"
        if self._others:
            wanted = self._wanted(database)
            found = lookalikes(self._source, wanted, self._others, scratch, workforce)
            yield "--unlike", _among(database, found)
        if self._options.dedupe_near:
            found = inferior_copies(self._source, self._wanted(database), scratch, workforce)
            yield "--dedupe-near", _among(database, found)

    def by_count(self, database: ScratchDatabase) -> Iterator[Step]:
        """These take a part of what all the others have left."""
        if self._tops:  # each judges the same samples, so their order does not matter
            is_best = np.ones(self._source.samples, np.bool_)
            for number, (*_, share) in enumerate(self._tops):
                is_best &= self._best(database, f"rank_{number}", share)
            yield "--top", _among(database, np.flatnonzero(~is_best))
        if most := self._options.per_class:
            yield "--per-class", _among(database, self._beyond(database, most))

    def _column_and(self, entry: str, flag: str, what: str) -> tuple[pa.Field, str]:
        name, _, value = entry.partition("=")
        if not (name and value):
            raise InputError(f"{flag} cannot be {entry!r}. Write it as COLUMN={what}.")
        return ledger_field(self._source.dataset, self._source.schema, name, flag), value

    def _top(self, entry: str) -> tuple[str, ColumnType | None, float]:
        field, text = self._column_and(entry, "--top", "SHARE")
        try:
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            share = math.nan
        if not 0 < share <= 1:
            raise InputError(f"--top cannot keep the share {text!r}. Write it as 0.3 or as 30%.")
        spelt, kind = None, field.type
        if is_text(kind):
            read = self._source.ledgers
            [spelt] = column_types([field.name], lambda names: (t for _, t in read(names))).values()
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        if not (is_number or pa.types.is_decimal(kind) or (spelt and spelt.holds == Holds.NUMBERS)):
            raise InputError(f'--top ranks by numbers, which "{field.name}" does not hold.')
        return field.name, spelt, share

    def _find_listed(self, database: ScratchDatabase, lookup: Lookup, ours: str, flag: str) -> None:
        """Make `found`: the samples that are listed."""
        database.run("CREATE OR REPLACE TABLE listed (id UHUGEINT)")
        first = None
        for ids in lookup.their_ids():
            given, first = pa.table({"id": ids}), first or ids[0].as_py()
            database.run("INSERT INTO listed SELECT md5_number(id) FROM given", given=given)
        database.run(
            "CREATE OR REPLACE TABLE found AS SELECT number "
            f"FROM samples SEMI JOIN listed ON md5_number({ours}) = id; DROP TABLE listed"
        )
        if not database.first("SELECT count(*) FROM found"):
            example = database.first(f"SELECT any_value({ours}) FROM samples")
            said = (
                f'{flag}: {lookup.name} has the "{lookup.ours.name}" of no sample. It begins with '
                f'"{(first or "")[:100]}", and the dataset has "{str(example)[:100]}".'
            )
            if flag == "--only" or lookup.looks_like_a_table(first):
                raise InputError(f"{said} A table needs a header with that column's name.")
            self.notes.append(said)

    def _wanted(self, database: ScratchDatabase) -> np.ndarray:
        is_wanted = np.zeros(self._source.samples, np.bool_)
        for batch in database.batches("SELECT number FROM samples WHERE is_wanted"):
            is_wanted[np.asarray(batch[0])] = True
        return is_wanted

    def _best(self, database: ScratchDatabase, rank: str, share: float) -> np.ndarray:
        ranked = f"FROM samples WHERE is_wanted AND NOT isnan({rank})"
        left = max(1, round(share * database.first(f"SELECT count(*) {ranked}")))
        is_best = np.zeros(self._source.samples, np.bool_)
        for batch in database.batches(f"SELECT number {ranked} ORDER BY {rank} DESC, key"):
            is_best[np.asarray(batch[0])[: max(0, left)]] = True
            left -= len(batch)
        return is_best

    def _beyond(self, database: ScratchDatabase, most: int) -> np.ndarray:
        """Each sample draws by its own key, so a dataset that grows keeps most of its choice."""
        draw = f"md5_number('{self._options.seed} class ' || key)"
        query = f"SELECT number, class_id FROM samples WHERE is_wanted ORDER BY class_id, {draw}"
        beyond, last, seen = [np.empty(0, np.int64)], None, 0
        for batch in database.batches(query):
            numbers, classes = map(np.asarray, batch.columns)
            places = (
                np.arange(len(batch)) - classes.searchsorted(classes) + seen * (classes == last)
            )
            beyond.append(numbers[places >= most])
            last, seen = classes[-1], places[-1] + 1
        return np.concatenate(beyond)


def _among(database: ScratchDatabase, numbers: np.ndarray) -> str:
    database.run("CREATE OR REPLACE TABLE found AS FROM given", given=pa.table({"n": numbers}))
    return "number IN (FROM found)"
