"""A class whose rows are all taken down keeps its number, but not its name: it may be a person."""

import contextlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowdc.errors import InputError
from flowdc.format.conditions import Condition
from flowdc.format.ledger import LABEL_HINT, NO_CLASS
from flowdc.format.marks import hidden_name
from flowdc.manager.dataset.change import Draft
from flowdc.manager.dataset.takedowns import Takedowns
from flowdc.manager.planning.row_forms import RowForms


class EmptiedClasses:
    """Tells which classes lose their last row, given all rows a table at a time."""

    def __init__(self) -> None:
        self._losing, self._in_use = set[int](), set[int]()

    def add_named(self, classes: list[str], label: str | None, rules: Iterable[Condition]) -> None:
        """A condition on the `label` alone also meets a class that has no rows by now."""
        for condition in (rule for rule in rules if rule.columns == [label]):
            with contextlib.suppress(InputError):  # the labels are numbers, which tell nothing
                names = pa.table({label: pa.array(classes, pa.string())})
                self._losing.update(np.flatnonzero(condition.matching(names)).tolist())

    def add(self, rows: pa.Table, is_removed: NDArray[np.bool_]) -> None:
        self._losing.update(rows["class_id"].filter(is_removed).unique().to_pylist())
        self._in_use.update(rows["class_id"].filter(~is_removed).unique().to_pylist())

    def hidden_among(self, classes: list[str]) -> list[str]:
        emptied = self._losing - self._in_use
        return [hidden_name(name) if n in emptied else name for n, name in enumerate(classes)]


def hidden_as_in(others: set[str], classes: list[str]) -> list[str]:
    return [hidden_name(name) if hidden_name(name) in others else name for name in classes]


def classes_to_publish(
    draft: Draft, forms: RowForms, takedowns: Takedowns, conditions: Iterable[Condition]
) -> list[str]:
    """A class gets its name back once it has rows again. A pinned list tells nothing of rows."""
    info, before = draft.revised_info, set(draft.info.classes)
    if not info.columns.label or info.has_pinned_classes:
        return info.classes
    # A manifest spells out the hidden names again, even those of rows that --where leaves out.
    emptied, classes = EmptiedClasses(), hidden_as_in(before, info.classes)
    emptied.add_named(classes, info.columns.label, conditions)
    for index in forms.partitions:
        planned = forms.planned(index, ["row", "class_id", LABEL_HINT])
        for rows in [planned, *forms.outdated_lines(index, ["row", "class_id"])]:
            emptied.add(rows, takedowns.has_rows(rows["row"]))
        kept = planned.filter(~takedowns.has_rows(planned["row"])).drop_columns("row")
        for row in kept.group_by(kept.column_names).aggregate([]).to_pylist():
            number, name = row["class_id"], row.get(LABEL_HINT)
            if name and number != NO_CLASS and classes[number] == hidden_name(name):
                classes[number] = name
    return emptied.hidden_among(classes)
