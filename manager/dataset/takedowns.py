"""A dataset's takedowns: standing rules, and the marks of what they keep out.

The rules' conditions and reasons are private, in .flowdc/rules.json. removed.jsonl is published.
Each of its lines has a rule's number, and a row that the rule took down or a mark that it bars.
"""

import dataclasses
import hashlib
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from flowdc.errors import DatasetError
from flowdc.format.dataset import Dataset
from flowdc.format.marks import MARK_SIZE, MARK_TYPE, NO_MARK, Marks, item_marks, url_marks
from flowdc.format.names import REMOVED_FILE, STATE_FOLDER
from flowdc.format.records import decode_record, encode_indented, encode_record
from flowdc.manager.dataset.state import RULES_FILE
from flowdc.storage import FolderStore
from flowdc.text import printable

# A shared URL is one that other rows have too, as with a picture's captions. It bars only new rows.
Kind = Literal["row", "url", "shared_url", "item"]
RuleNumbers = NDArray[np.int32]  # for each of some rows; 0 where no rule applies

BARE_URL = "flowdc:bare_url"  # without its plain tokens, which may be signatures or name the item
MARKED_COLUMNS: dict[str, Kind] = {
    "url": "url",
    BARE_URL: "url",
    "final_url": "url",
    "sha256": "item",
    "original_sha256": "item",
}

_KINDS: tuple[Kind, ...] = get_args(Kind)
_LINE = pa.schema(
    {"rule": pa.int32(), "origin": pa.string(), "has_condition": pa.bool_(), "row": pa.int64()}
    | dict.fromkeys([*_KINDS[1:], "sha256", "why"], pa.string())  # the last two are format 2's
)
_PRIVATE_FIELDS = ("where", "why", "urls", "digests")  # giving a rule again restores them
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One call of `remove`. A copy of the dataset without .flowdc knows little but its number."""

    number: int
    origin: str  # a digest, which tells whether a rule that is given or inherited is this one
    has_condition: bool = False
    where: str | None = None
    urls: int = 0  # how many were listed
    digests: int = 0
    why: str | None = None
    made_at: str | None = None
    inherited_from: str | None = None  # a dataset that was reused, and has other keys
    rows: int = 0  # those that it has taken down

    def __str__(self) -> str:
        parts = [f"where {self.where}"] * bool(self.where)
        parts += ["a condition that only the original's .flowdc has"] * self.lacks_condition
        parts += [f"{self.urls:,} URL(s)"] * bool(self.urls)
        parts += [f"{self.digests:,} digest(s)"] * bool(self.digests)
        facts = [
            f"Rule {self.number}: {', '.join(parts) or 'digests only'}",
            f"{self.rows:,} row(s) taken down",
            self.made_at and f"Since {self.made_at[:10]}",
            self.inherited_from and f"From {self.inherited_from}",
            self.why and f"Why: {self.why}",
        ]
        return printable(". ".join(filter(None, facts)))

    @property
    def lacks_condition(self) -> bool:
        return self.has_condition and self.where is None


@dataclass(frozen=True)
class _Private:
    dataset: str
    rules: list[Rule]  # lifted ones too, so that --reuse does not bring them back


@dataclass(frozen=True)
class Barred:
    """Keys or marks in ascending order, each with a rule's number. Two rules may bar the same."""

    values: NDArray[Any]
    rules: RuleNumbers

    @staticmethod
    def joined(parts: Iterable["Barred"], kind: Kind = "row") -> "Barred":
        """The parts may be in any order, and have repeats and blank marks."""
        no_values = np.empty(0, np.int64 if kind == "row" else MARK_TYPE)
        parts = [Barred(no_values, np.empty(0, np.int32)), *parts]
        values = np.concatenate([part.values for part in parts])
        rules = np.concatenate([part.rules for part in parts])
        order = np.lexsort([rules, values])
        values, rules = values[order], rules[order]
        is_kept = np.ones(len(values), np.bool_) if kind == "row" else values != NO_MARK
        is_kept[1:] &= (values[1:] != values[:-1]) | (rules[1:] != rules[:-1])
        return Barred(values[is_kept], rules[is_kept])

    def only(self, which: NDArray[np.bool_]) -> "Barred":
        return Barred(self.values[which], self.rules[which])

    def rules_of(self, values: NDArray[Any]) -> RuleNumbers:
        """The newest rule that bars each."""
        if not len(self.values):
            return np.zeros(len(values), np.int32)
        places = self.values.searchsorted(values, "right") - 1
        return np.where(self.values[places] == values, self.rules[places], np.int32(0))


@dataclass(frozen=True, eq=False)
class Takedowns:
    rules: tuple[Rule, ...] = ()
    barred: dict[Kind, Barred] = field(
        default_factory=lambda: {kind: Barred.joined([], kind) for kind in _KINDS}
    )
    lifted: tuple[Rule, ...] = ()
    is_asked: bool = False  # the user has just given it, so a wrong condition is an error

    @classmethod
    def asked(
        cls, where: str | None, urls: pa.Array, digests: pa.Array, why: str | None
    ) -> "Takedowns":
        listed = cls().plus("url", url_marks(urls), 1).plus("item", item_marks(digests), 1)
        marks = [listed.barred[kind].values for kind in ("url", "item")]
        rule = Rule(
            number=1,
            origin=_origin(repr(where).encode(), *(values.tobytes() for values in marks)),
            has_condition=where is not None,
            where=where,
            urls=len(marks[0]),
            digests=len(marks[1]),
            why=why,
            made_at=datetime.now(UTC).isoformat(timespec="seconds"),
        )
        return cls((rule,), listed.barred, is_asked=True)

    @classmethod
    def of_rows(cls, keys: NDArray[np.int64]) -> "Takedowns":
        keys = np.unique(keys)
        return cls((Rule(number=1, origin=_origin(keys.tobytes())),)).plus("row", keys, 1)

    @classmethod
    def read(cls, dataset: Dataset) -> "Takedowns":
        private = {rule.number: rule for rule in _private_rules(dataset)}
        rules: dict[int, Rule] = {}
        found: dict[Kind, list[Barred]] = {kind: [] for kind in _KINDS}
        for lines in _lines(dataset):
            for head in lines.select(["rule", "origin", "has_condition"]).drop_null().to_pylist():
                bare = Rule(number=head.pop("rule"), **head)
                known = private.pop(bare.number, bare)
                rules[bare.number] = known if known.origin == bare.origin else bare
            is_of_format_2 = lines["why"].null_count < len(lines)
            barring = _upgraded(lines, rules, dataset) if is_of_format_2 else _barring(lines)
            for kind, part in barring:
                found[kind].append(part)
        barred = {kind: Barred.joined(found.pop(kind), kind) for kind in _KINDS}
        return cls(tuple(rules.values()), barred, tuple(private.values()))

    def write(self, folder: Path, identity: str) -> None:
        """Write both files into `folder`."""
        private = _Private(identity, [*self.rules, *self.lifted])
        (folder / RULES_FILE).write_bytes(encode_indented(private))
        self.write_marks(folder)

    def write_marks(self, folder: Path) -> None:
        with (folder / REMOVED_FILE).open("wb") as file:
            for rule in self.rules:
                head = {"origin": rule.origin, "has_condition": rule.has_condition}
                file.write(encode_record({"rule": rule.number} | head) + b"\n")
            for kind, barred in self.barred.items():
                for value, number in zip(barred.values, barred.rules, strict=True):
                    shown = int(value) if kind == "row" else value.ljust(MARK_SIZE, b"\0").hex()
                    file.write(encode_record({"rule": int(number), kind: shown}) + b"\n")

    def __len__(self) -> int:
        """The lines of removed.jsonl."""
        return len(self.rules) + sum(len(barred.values) for barred in self.barred.values())

    @property
    def removed_rows(self) -> NDArray[np.int64]:
        return np.unique(self.barred["row"].values)

    def has_rows(self, keys: pa.ChunkedArray | NDArray[np.int64]) -> NDArray[np.bool_]:
        return self.barred["row"].rules_of(np.asarray(keys)) > 0

    def rules_met(self, rows: pa.Table) -> RuleNumbers:
        """The newest rule that bars a URL or a digest of each ledger line. Conditions aside."""
        met = np.zeros(len(rows), np.int32)
        for column, kind in MARKED_COLUMNS.items():
            if column in rows.column_names and len(self.barred[kind].values):
                met = np.maximum(met, self.barred[kind].rules_of(marks_of(rows, column)))
        return met

    def counted_rules(self) -> list[Rule]:
        numbers = self.barred["row"].rules
        return [dataclasses.replace(r, rows=int((numbers == r.number).sum())) for r in self.rules]

    def plus(self, kind: Kind, values: NDArray[Any], rules: RuleNumbers | int) -> "Takedowns":
        if not len(values):
            return self
        more = Barred(values, np.broadcast_to(np.int32(rules), len(values)))
        barred = Barred.joined([self.barred[kind], more], kind)
        return dataclasses.replace(self, barred=self.barred | {kind: barred})

    def adopting(
        self, other: "Takedowns", reused: str | None = None
    ) -> tuple["Takedowns", list[int]]:
        """These and the `other` rules, and the numbers that those have here.

        `reused` is the location of a dataset whose keys are not ours.
        """
        rules = {rule.origin: rule for rule in self.rules}
        refused = {rule.origin for rule in self.lifted if reused} - set(rules)
        free = itertools.count(1 + max((r.number for r in self.rules + self.lifted), default=0))
        numbers = np.zeros(1 + max((rule.number for rule in other.rules), default=0), np.int32)
        for rule in other.rules:
            if rule.origin not in refused:
                ours = rules.get(rule.origin) or dataclasses.replace(
                    rule, number=next(free), inherited_from=reused or rule.inherited_from
                )
                told = {name: value for name in _PRIVATE_FIELDS if (value := getattr(rule, name))}
                told |= {"inherited_from": None} if other.is_asked else {}
                rules[rule.origin] = dataclasses.replace(ours, **told)
                numbers[rule.number] = ours.number
        both = dataclasses.replace(self, rules=tuple(rules.values()))
        for kind, theirs in other.barred.items():
            if not (kind == "row" and reused):
                theirs = theirs.only(numbers[theirs.rules] > 0)
                both = both.plus(kind, theirs.values, numbers[theirs.rules])
        return both, numbers[numbers > 0].tolist()

    def lifting(self, number: int) -> "Takedowns":
        origin = next(rule.origin for rule in self.rules if rule.number == number)
        return Takedowns(
            tuple(rule for rule in self.rules if rule.number != number),
            {kind: barred.only(barred.rules != number) for kind, barred in self.barred.items()},
            (*self.lifted, Rule(number=number, origin=origin)),
        )


def marks_of(rows: pa.Table, column: str) -> Marks:
    return (item_marks if column.endswith("sha256") else url_marks)(rows[column])


def _origin(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(p).digest() for p in parts)).hexdigest()[:32]


def _private_rules(dataset: Dataset) -> list[Rule]:
    if not isinstance(dataset.store, FolderStore):
        return []
    path = dataset.store.folder / STATE_FOLDER / RULES_FILE
    try:
        private = decode_record(path.read_bytes(), _Private)
    except (FileNotFoundError, PermissionError):
        return []
    except ValueError as error:
        raise DatasetError(
            f"{path} is damaged ({error}). Restore it, or delete it and give `flowdc remove` "
            "its conditions again. What was taken down stays out either way."
        ) from None
    return private.rules if private.dataset == dataset.info.identity else []


def _lines(dataset: Dataset) -> Iterator[pa.Table]:
    """Those of removed.jsonl, a megabyte at a time."""
    if not (expected := dataset.info.takedowns):
        return
    options = pa.json.ParseOptions(explicit_schema=_LINE, unexpected_field_behavior="ignore")
    count = 0
    try:
        file = io.BytesIO(dataset.store.read(REMOVED_FILE))
        while block := file.read(_BLOCK_BYTES) + file.readline():
            whole = pa.json.ReadOptions(use_threads=False, block_size=len(block))
            lines = pa.json.read_json(pa.BufferReader(block), whole, options)
            marked = lines.filter(lines["why"].is_null())
            for kind in _KINDS[1:]:
                are_whole = pc.match_substring_regex(marked[kind], "^[0-9a-f]{64}$")
                if not pc.all(are_whole, min_count=0).as_py():
                    raise ValueError("a digest has been changed")
            count += len(lines)
            yield lines
        if count < expected:
            raise ValueError(f"it has {count:,} of {expected:,} lines")
    except (OSError, ValueError) as error:
        raise DatasetError(
            f"{dataset.store.location}/{REMOVED_FILE} is missing or damaged ({error}). Without it, "
            "samples that were taken down could come back. Restore it from a copy or from the "
            "destination."
        ) from None


def _barring(lines: pa.Table) -> Iterator[tuple[Kind, Barred]]:
    for kind in _KINDS:
        cells, rules = lines.select([kind, "rule"]).drop_null().columns
        if kind == "row":
            yield kind, Barred(cells.to_numpy(), rules.to_numpy())
        else:
            marks = np.frombuffer(bytes.fromhex("".join(cells.to_pylist())), MARK_TYPE)
            yield kind, Barred(marks, rules.to_numpy())


def _upgraded(
    lines: pa.Table, rules: dict[int, Rule], dataset: Dataset
) -> Iterator[tuple[Kind, Barred]]:
    """Format 2's lines have a plain `url` or `sha256`, and a `why`. Each why joins `rules`."""
    whys = lines["why"].fill_null("").to_pylist()
    numbers = {rule.why: rule.number for rule in rules.values()}
    for why in dict.fromkeys(whys):
        number = numbers.setdefault(why, len(numbers) + 1)
        rules[number] = Rule(number=number, origin=f"{dataset.info.identity} {number}", why=why)
    numbered = np.array([numbers[why] for why in whys], np.int32)
    urls, has_row = Barred(marks_of(lines, "url"), numbered), np.asarray(lines["row"].is_valid())
    # A row may have been taken down by a condition, and share its URL with rows that stayed.
    is_firm = ~has_row | np.array([why == "its URL was taken down" for why in whys])
    yield "row", Barred(lines["row"].fill_null(0).to_numpy(), numbered).only(has_row)
    yield "url", urls.only(is_firm)
    yield "shared_url", urls.only(~is_firm)
    yield "item", Barred(marks_of(lines, "sha256"), numbered)
