"""Finding the rows that a dataset's rules take down, and the marks that keep them out for good."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.errors import InputError
from flowdc.format.conditions import Condition
from flowdc.format.info import FORMAT_VERSION
from flowdc.format.ledger import DUPLICATE_HINT, outcome_fields
from flowdc.format.marks import MARK_TYPE, NO_MARK, Marks, url_marks
from flowdc.format.outcomes import Reason
from flowdc.manager.dataset.change import Draft
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.dataset.takedowns import (
    BARE_URL,
    MARKED_COLUMNS,
    Barred,
    Kind,
    Rule,
    RuleNumbers,
    Takedowns,
    marks_of,
)
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.planning.hidden_classes import classes_to_publish
from flowdc.manager.planning.removed_captions import drop_removed_captions
from flowdc.manager.planning.row_forms import RowForms

_OUTCOME_COLUMNS = frozenset(outcome_fields().names) - {"key"}
_DIGESTS = ["sha256", "original_sha256"]
_NUMBERINGS = frozenset(["row", "key", "class_id"])  # they mean other rows in another dataset


@dataclass
class Found:
    rows: int = 0
    samples: int = 0  # of those rows, the ones whose item was stored
    twins: int = 0  # of those rows, the ones that only repeat another's item
    shared: int = 0  # of those rows, the ones whose item a remaining row has too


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
        self._added = {column.name for column in writer.info.column_files}
        self.unjudged: list[Rule] = []  # their conditions do not fit these columns
        self._conditions = self._compiled()
        self.met_marks = np.empty(0, MARK_TYPE)  # all of the rows that `run` has met

    @property
    def awaits_outcomes(self) -> bool:
        """Whether some condition can only be judged once a row has been fetched."""
        return self.awaits_columns or any(map(needs_outcome, self._conditions.values()))

    @property
    def awaits_columns(self) -> bool:
        """Whether some condition is on a column that `annotate` fills."""
        return any(self._added.intersection(c.columns) for c in self._conditions.values())

    def run(self, partitions: Iterable[int], classes: list[str] | None = None) -> Found:
        """Add to the draft what the rules take down in these partitions.

        `classes` are the names that a split of an export is to share with the other splits.
        """
        hits, listed = [], []
        for index in sorted(set(partitions).intersection(self.forms.partitions)):
            traces = self.forms.traces(index)
            by_url = _hits(traces, self._before.rules_met(traces.drop_columns(_DIGESTS)))
            met = [by_url, _hits(traces, self._before.rules_met(traces.select(["row", *_DIGESTS])))]
            met += [self._meeting_shared_urls(index, traces), *self._meeting_conditions(index)]
            hits += [hit.only(np.isin(hit.values, traces["row"])) for hit in met]
            listed.append(by_url.only(np.isin(by_url.rules, self._new)))
        given = self._before.barred["row"]
        hit = Barred.joined([*hits, given.only(~self._standing.has_rows(given.values))])
        hit = hit.only(~self._standing.has_rows(hit.values) | np.isin(hit.rules, self._new))
        whole = Barred.joined([hit, self._repeating(Barred.joined(listed), hit, "item")])
        if self._draft.info.settings.get("dedupe"):
            whole = Barred.joined([whole, self._repeating(whole, whole, "url")])
        found = self._take_down(whole)
        found.twins = len(np.setdiff1d(whole.values, hit.values))
        draft, conditions = self._draft, self._conditions.values()
        classes = classes or classes_to_publish(draft, self.forms, self.takedowns, conditions)
        if classes != draft.revised_info.classes:
            draft.rename_classes(classes)
        drop_removed_captions(draft, self.forms, self.takedowns)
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

    def _meeting_shared_urls(self, index: int, traces: pa.Table) -> Barred:
        """To an inherited rule every row is new, but its condition tells them apart, if it can."""
        shared = self._before.barred["shared_url"]
        inherited = {rule.number for rule in self._before.rules if rule.inherited_from}
        shared = shared.only(~np.isin(shared.rules, list(inherited & set(self._conditions))))
        if not len(shared.values):
            return Barred.joined([])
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
                if not (self._is_asked and number in self._new):  # a null may be yet to come
                    awaited = ["reason"] * needs_outcome(condition)
                    for name in [*awaited, *self._added.intersection(condition.columns)]:
                        meets &= np.asarray(rows[name].is_valid(), np.bool_)
                found.append(_hits(rows, meets * np.int32(number)))
        return found

    def _repeating(self, firsts: Barred, hit: Barred, kind: Kind) -> Barred:
        """The rows not yet `hit` that have the bytes of one of `firsts`, or that repeat its URL.

        With --dedupe a URL's later rows have no sample but the first row's, so they go with it.
        """
        columns = ["url"] if kind == "url" else _DIGESTS

        def marked(partitions: list[int], *, are_firsts: bool) -> Iterator[tuple[pa.Table, Marks]]:
            for lines in map(self.forms.traces, partitions):
                if kind == "url":
                    lines = lines.filter(pc.not_equal(lines[DUPLICATE_HINT], are_firsts))
                if are_firsts:
                    lines = lines.filter(firsts.rules_of(np.asarray(lines["row"])) > 0)
                yield from ((lines, marks_of(lines, column)) for column in columns)

        sources = marked(self._partitions_with(firsts), are_firsts=True)
        marks = (Barred(own, firsts.rules_of(np.asarray(lines["row"]))) for lines, own in sources)
        barred = Barred.joined(marks, kind)
        others = marked(self.forms.partitions if len(barred.values) else [], are_firsts=False)
        found = Barred.joined(_hits(lines, barred.rules_of(own)) for lines, own in others)
        return found.only((hit.rules_of(found.values) == 0) & ~self._before.has_rows(found.values))

    def _take_down(self, hit: Barred) -> Found:
        found, draft, gone = Found(), self._draft, defaultdict[str, list[NDArray[Any]]](list)
        for index in self._partitions_with(hit):
            lines = self.forms.traces(index)
            lines = lines.filter(hit.rules_of(np.asarray(lines["row"])) > 0)
            rows = np.asarray(lines["row"])
            reasons = np.asarray(lines["reason"].fill_null(Reason.TAKEN_DOWN.value))
            is_new, is_stored = ~self._standing.has_rows(rows), reasons == Reason.OK.value
            found.rows += len(np.unique(rows[is_new]))
            found.samples += len(np.unique(rows[is_new & is_stored]))
            if (reasons[is_new] != Reason.TAKEN_DOWN.value).any():
                draft.rewrites.add(index)
            marks = {column: marks_of(lines, column) for column in MARKED_COLUMNS}
            for name, values in (marks | {"row": rows, "is_stored": is_stored}).items():
                gone[name].append(values)
        self.takedowns = self._before.plus("row", hit.values, hit.rules)
        if gone:
            found.shared = self._bar({name: np.concatenate(gone[name]) for name in gone}, hit)
        takedowns = self.takedowns
        is_plain_text = takedowns and draft.info.format_version < FORMAT_VERSION
        if is_plain_text or (len(takedowns), takedowns.rules) != self._stored:
            draft.takedowns = takedowns
        draft.lost_items += found.samples
        return found

    def _bar(self, gone: dict[str, NDArray[Any]], hit: Barred) -> int:
        """Bar the URLs and bytes of the rows that go, but not those that a remaining row has too.

        `gone` has the marks of their traces. Returns how many of the rows share their item.
        """
        rows, urls, is_stored = gone["row"], gone["url"], gone["is_stored"]
        self.met_marks = np.unique(np.concatenate([gone[column] for column in MARKED_COLUMNS]))
        rules, shared = hit.rules_of(rows), self._of_remaining_rows(self.met_marks)
        is_shared = np.isin(urls, shared)
        self.takedowns = self.takedowns.plus("shared_url", urls[is_shared], rules[is_shared])
        # A row with the same URL may not have been fetched yet, and would then get the same item.
        is_alone = ~np.isin(rows, rows[is_shared])
        # A row without bytes to bar is barred under any token, unless tokens tell URLs apart.
        _, firsts = np.unique(urls, return_index=True)
        bare, counts = np.unique(gone[BARE_URL][firsts], return_counts=True)
        needs_bare = np.isin(gone[BARE_URL], bare[counts == 1]) & ~np.isin(rows, rows[is_stored])
        originals = gone["original_sha256"]
        items = np.where(originals == NO_MARK, gone["sha256"], originals)  # the host's bytes
        barring: list[tuple[Kind, Marks, Mask]] = [
            ("url", urls, is_alone),
            ("url", gone[BARE_URL], is_alone & needs_bare),
            ("url", gone["final_url"], is_alone & is_stored),  # a failure's may be an error page
            ("item", items, is_alone),
        ]
        for kind, marks, applies in barring:
            which = applies & ~np.isin(marks, shared)
            self.takedowns = self.takedowns.plus(kind, marks[which], rules[which])
        return len(np.unique(rows[np.isin(items, shared)]))

    def _of_remaining_rows(self, marks: Marks) -> Marks:
        """`marks` are in ascending order."""
        is_shared = np.zeros(len(marks), np.bool_)
        for lines in map(self.forms.traces, self.forms.partitions):
            remaining = lines.filter(~self.takedowns.has_rows(lines["row"]))
            for column in MARKED_COLUMNS:
                theirs = marks_of(remaining, column)
                places = marks.searchsorted(theirs, "right") - 1
                is_shared[places[marks[places] == theirs]] = True
        return marks.compress(is_shared & (marks != NO_MARK))

    def _partitions_with(self, rows: Barred) -> list[int]:
        return [
            index
            for index in (self.forms.partitions if len(rows.values) else ())
            if rows.rules_of(np.asarray(self.forms.planned(index, ["row"])["row"])).any()
        ]


def needs_outcome(condition: Condition) -> bool:
    return bool(_OUTCOME_COLUMNS.intersection(condition.columns))


def _hits(lines: pa.Table, rules: RuleNumbers) -> Barred:
    return Barred.joined([Barred(np.asarray(lines["row"]), rules).only(rules > 0)])
