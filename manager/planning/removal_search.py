"""Finding the rows that a dataset's rules take down, and the marks that keep them out for good."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowdc.errors import InputError
from flowdc.format.conditions import Condition
from flowdc.format.ledger import outcome_fields
from flowdc.format.marks import NO_MARK, Marks, item_marks, url_marks
from flowdc.format.outcomes import Reason
from flowdc.manager.dataset.change import Draft
from flowdc.manager.dataset.takedowns import (
    MARKED_COLUMNS,
    Barred,
    Kind,
    Rule,
    RuleNumbers,
    Takedowns,
    barring_nothing,
    marks_of,
)
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.planning.hidden_classes import hide_emptied_classes
from flowdc.manager.planning.removed_captions import drop_removed_captions
from flowdc.manager.planning.row_forms import RowForms

_OUTCOME_COLUMNS = frozenset(outcome_fields().names) - {"key"}
_NUMBERINGS = frozenset(["row", "key", "class_id"])  # they mean other rows in another dataset


@dataclass
class Found:
    rows: int = 0
    samples: int = 0  # of those rows, the ones whose item was stored
    twins: int = 0  # of those rows, the ones that only have the same bytes as a listed URL
    shared: int = 0  # of those rows, the ones whose item a remaining row has too


@dataclass(frozen=True)
class _Traces:
    """The marks of some lines of `RowForms.traces`. Only a stored item's redirect counts."""

    rows: NDArray[np.int64]
    urls: Marks
    final_urls: Marks
    items: Marks  # of the host's bytes

    @classmethod
    def of(cls, lines: pa.Table) -> "_Traces":
        is_stored = np.asarray(lines["reason"]) == Reason.OK.value
        originals = item_marks(lines["original_sha256"])
        return cls(
            np.asarray(lines["row"]),
            url_marks(lines["url"]),
            np.where(is_stored, url_marks(lines["final_url"]), NO_MARK),
            np.where(originals == NO_MARK, item_marks(lines["sha256"]), originals),
        )


class Search:
    """Applies `takedowns` to the rows of `draft`. `new` numbers the rules not yet applied."""

    def __init__(
        self,
        writer: Writer,
        draft: Draft,
        takedowns: Takedowns,
        new: Collection[int] = (),
        *,
        is_asked: bool = False,
        standing: Takedowns | None = None,
    ) -> None:
        """`standing` are those whose rows count as removed already: by default the dataset's."""
        self._standing = writer.takedowns if standing is None else standing
        self._draft, self._before = draft, takedowns
        self.takedowns = takedowns  # with the rows and marks that `run` adds
        self._stored = len(writer.takedowns), writer.takedowns.rules
        self._new, self._is_asked = list(new), is_asked
        self.forms = RowForms(writer, draft)
        self.unjudged: list[Rule] = []  # their conditions do not fit these columns
        self._conditions = self._compiled()
        self._matched = [barring_nothing("url")]

    @property
    def awaits_outcomes(self) -> bool:
        """Whether some condition can only be judged once a row has been fetched."""
        return any(map(_needs_outcome, self._conditions.values()))

    def unmatched(self, marks: Marks) -> Marks:
        """Those of the new rules' marks that `run` has found in no row."""
        return marks.compress(_joined(self._matched).rules_of(marks) == 0)

    def run(self, partitions: Iterable[int]) -> Found:
        """Add to the draft what the rules take down in these partitions."""
        hits, listed = [], []
        for index in sorted(set(partitions).intersection(self.forms.partitions)):
            traces = self.forms.traces(index)
            by_url = self._meeting_marks(traces, ["url", "final_url"])
            by_item = self._meeting_marks(traces, ["sha256", "original_sha256"])
            met = [by_url, by_item, self._meeting_shared_urls(index, traces)]
            met += self._meeting_conditions(index)
            hits += [hit.only(np.isin(hit.values, traces["row"])) for hit in met]
            listed.append(by_url.only(np.isin(by_url.rules, self._new)))
        given = self._before.barred["row"]
        hit = _joined([*hits, given.only(~self._standing.has_rows(given.values))])
        was_removed = self._standing.has_rows(hit.values)
        hit = hit.only(~was_removed | np.isin(hit.rules, self._new))
        twins = self._twins(_joined(listed), hit)
        found = self._take_down(_joined([hit, twins]))
        found.twins = len(np.unique(twins.values))
        hide_emptied_classes(self._draft, self.forms, self.takedowns)
        drop_removed_captions(self._draft, self.forms, self.takedowns)
        return found

    def _compiled(self) -> dict[int, Condition]:
        rules = [rule for rule in self._before.rules if rule.where is not None]
        if not (rules and self.forms.partitions):
            return {}
        schema, conditions = self.forms.with_outcomes(self.forms.partitions[0]).schema, {}
        info = self._draft.revised_info
        for rule in rules:
            try:
                condition = Condition(
                    str(rule.where),
                    schema,
                    self.forms.read_columns,
                    url_column=info.columns.url,
                    recorded=info.manifests[-1].types,
                )
            except InputError:
                if self._is_asked and rule.number in self._new:
                    raise
                self.unjudged.append(rule)
            else:
                if not (rule.inherited_from and _NUMBERINGS.intersection(condition.columns)):
                    conditions[rule.number] = condition
        return conditions

    def _meeting_marks(self, traces: pa.Table, columns: list[str]) -> Barred:
        found, barred = [], self._before.barred[MARKED_COLUMNS[columns[0]]]
        for column in columns if len(barred.values) else ():
            rules = barred.rules_of(marks := marks_of(traces, column))
            found.append(_hits(traces, rules))
            self._matched.append(self._matched[0].plus(marks[np.isin(rules, self._new)], 1))
        return _joined(found)

    def _meeting_shared_urls(self, index: int, traces: pa.Table) -> Barred:
        """To an inherited rule every row is new, but its condition tells them apart, if it can."""
        shared = self._before.barred["shared_url"]
        inherited = {rule.number for rule in self._before.rules if rule.inherited_from}
        shared = shared.only(~np.isin(shared.rules, list(inherited & set(self._conditions))))
        if not len(shared.values):
            return barring_nothing("row")
        rules = shared.rules_of(url_marks(traces["url"]))
        is_new = np.isin(traces["row"], self.forms.new_rows(index))
        return _hits(traces, rules * (is_new | np.isin(rules, list(inherited & set(self._new)))))

    def _meeting_conditions(self, index: int) -> list[Barred]:
        if not self._conditions:
            return []
        found, planned = [], self.forms.with_outcomes(index)
        outdated = (t for t in self.forms.outdated_lines(index) if t.schema.equals(planned.schema))
        for rows in [planned, *outdated]:
            for number, condition in self._conditions.items():
                meets = condition.matching(rows)
                if _needs_outcome(condition) and not (self._is_asked and number in self._new):
                    meets &= np.asarray(rows["reason"].is_valid(), np.bool_)
                found.append(_hits(rows, meets * np.int32(number)))
        return found

    def _twins(self, listed: Barred, hit: Barred) -> Barred:
        """The other rows that have the bytes of a row whose URL was listed."""
        items, twins = [barring_nothing("item")], []
        for index in self._partitions_with(listed):
            lines = self.forms.traces(index)
            traces = _Traces.of(lines.filter(listed.rules_of(np.asarray(lines["row"])) > 0))
            items.append(items[0].plus(traces.items, listed.rules_of(traces.rows)))
        barred = _joined(items)
        for index in self.forms.partitions if len(barred.values) else ():
            lines = self.forms.traces(index)
            for column in ("sha256", "original_sha256"):
                twins.append(_hits(lines, barred.rules_of(marks_of(lines, column))))
        found = _joined(twins)
        return found.only((hit.rules_of(found.values) == 0) & ~self._before.has_rows(found.values))

    def _take_down(self, hit: Barred) -> Found:
        found, draft, gone = Found(), self._draft, []
        for index in self._partitions_with(hit):
            lines = self.forms.traces(index)
            lines = lines.filter(hit.rules_of(np.asarray(lines["row"])) > 0)
            gone.append(traces := _Traces.of(lines))
            is_new = ~self._standing.has_rows(traces.rows)
            reasons = np.asarray(lines["reason"].fill_null(Reason.TAKEN_DOWN.value))
            found.rows += len(np.unique(traces.rows[is_new]))
            found.samples += len(np.unique(traces.rows[is_new & (reasons == Reason.OK.value)]))
            if (reasons[is_new] != Reason.TAKEN_DOWN.value).any():
                draft.rewrites.add(index)
        takedowns = self._before.plus("row", hit.values, hit.rules)
        if gone:
            columns = zip(*(vars(traces).values() for traces in gone), strict=True)
            traces = _Traces(*map(np.concatenate, columns))
            shared = self._shared(traces, takedowns)
            found.shared = len(np.unique(traces.rows[np.isin(traces.items, shared)]))
            takedowns = _marked(takedowns, traces, hit.rules_of(traces.rows), shared)
        self.takedowns = takedowns
        if (len(takedowns), takedowns.rules) != self._stored:
            draft.takedowns = takedowns
        draft.lost_items += found.samples
        return found

    def _shared(self, gone: _Traces, takedowns: Takedowns) -> Marks:
        """The marks of the rows that go which a remaining row has too."""
        marks = np.unique(np.concatenate([gone.urls, gone.final_urls, gone.items]))
        is_shared = np.zeros(len(marks), np.bool_)
        for index in self.forms.partitions:
            lines = self.forms.traces(index)
            lines = lines.filter(~takedowns.has_rows(lines["row"]))
            for column in MARKED_COLUMNS:
                theirs = marks_of(lines, column)
                places = marks.searchsorted(theirs, "right") - 1
                is_shared[places[marks[places] == theirs]] = True
        return marks.compress(is_shared & (marks != NO_MARK))

    def _partitions_with(self, rows: Barred) -> list[int]:
        return [
            index
            for index in (self.forms.partitions if len(rows.values) else ())
            if rows.rules_of(np.asarray(self.forms.planned(index, ["row"])["row"])).any()
        ]


def _marked(takedowns: Takedowns, gone: _Traces, rules: RuleNumbers, shared: Marks) -> Takedowns:
    """Bar the URLs and bytes of the rows that go, but not the `shared` ones."""
    has_shared_url = np.isin(gone.urls, shared)
    takedowns = takedowns.plus("shared_url", gone.urls[has_shared_url], rules[has_shared_url])
    # A row with the same URL may not have been fetched yet, and would then get the same item.
    is_alone = ~np.isin(gone.rows, gone.rows[has_shared_url])
    for values in (gone.urls, gone.final_urls, gone.items):
        which = is_alone & ~np.isin(values, shared)
        kind: Kind = "item" if values is gone.items else "url"
        takedowns = takedowns.plus(kind, values[which], rules[which])
    return takedowns


def _needs_outcome(condition: Condition) -> bool:
    return bool(_OUTCOME_COLUMNS.intersection(condition.columns))


def _hits(lines: pa.Table, rules: RuleNumbers) -> Barred:
    return barring_nothing("row").plus(np.asarray(lines["row"])[rules > 0], rules[rules > 0])


def _joined(parts: list[Barred]) -> Barred:
    first, *others = parts or [barring_nothing("row")]
    if not others:
        return first
    values, rules = [part.values for part in others], [part.rules for part in others]
    return first.plus(np.concatenate(values), np.concatenate(rules))
