"""A class whose rows are all taken down keeps its number, but not its name: it may be a person."""

import numpy as np
import pyarrow as pa

from flowdc.format.ledger import LABEL_HINT, NO_CLASS
from flowdc.format.marks import hidden_name
from flowdc.format.outcomes import Reason
from flowdc.manager.dataset.change import Draft
from flowdc.manager.dataset.takedowns import Takedowns
from flowdc.manager.planning.row_forms import RowForms


def hide_emptied_classes(
    draft: Draft, forms: RowForms, takedowns: Takedowns, *, has_fetched: bool = False
) -> None:
    """Also gives a class its name back once it has rows again.

    A pinned list tells nothing of the rows, and the splits of an export must keep the same list.
    """
    info = draft.revised_info
    if not info.columns.label or info.has_pinned_classes or info.is_export:
        return
    emptied: set[int] = set()
    in_use: dict[int, str | None] = {}
    for index in forms.partitions:
        rows = forms.planned(index, ["row", "class_id", LABEL_HINT])
        is_removed = takedowns.has_rows(rows["row"])
        if has_fetched:  # tasks refuse barred bytes under any URL
            is_removed |= np.isin(rows["row"], forms.failed_rows(index, Reason.TAKEN_DOWN))
        emptied.update(np.unique(rows["class_id"].filter(is_removed)).tolist())
        for lines in forms.outdated_lines(index, ["row", "class_id"]):
            kept = lines["class_id"].filter(~takedowns.has_rows(lines["row"]))
            in_use = dict.fromkeys(np.unique(kept).tolist()) | in_use
        in_use |= _names(rows.filter(~is_removed))
    classes = list(info.classes)
    for number in emptied - in_use.keys() - {NO_CLASS}:
        classes[number] = hidden_name(classes[number])
    for number, name in in_use.items():
        if name and number != NO_CLASS and classes[number] == hidden_name(name):
            classes[number] = name
    if classes != info.classes:
        draft.rename_classes(classes)


def _names(rows: pa.Table) -> dict[int, str | None]:
    numbers, firsts = np.unique(rows["class_id"], return_index=True)
    if LABEL_HINT not in rows.column_names:
        return dict.fromkeys(numbers.tolist())
    return dict(zip(numbers.tolist(), rows[LABEL_HINT].take(firsts).to_pylist(), strict=True))
