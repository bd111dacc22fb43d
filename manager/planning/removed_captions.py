"""Taking the captions of removed rows out of the rows that --dedupe has gathered them in."""

import pyarrow.compute as pc

from flowdc.format.captions import RemovedCaptions
from flowdc.manager.dataset.change import Draft
from flowdc.manager.dataset.takedowns import Takedowns
from flowdc.manager.planning.rebuilding import with_column
from flowdc.manager.planning.row_forms import RowForms
from flowdc.worker.shard.partition import read_partition


def drop_removed_captions(draft: Draft, forms: RowForms, takedowns: Takedowns) -> None:
    names = forms.planned(forms.partitions[0]).column_names if forms.partitions else []
    if not (column := (removed := RemovedCaptions(draft.revised_info, names)).column):
        return
    for index in forms.partitions:
        rows = forms.planned(index, ["row", "url", *removed.sources])
        removed.add(rows.filter(takedowns.has_rows(rows["row"])))
    for index in forms.partitions:
        rows = forms.planned(index, ["row", "url", column])
        # A row that is taken down keeps its own, for the case that its rule is lifted.
        urls = pc.if_else(takedowns.has_rows(rows["row"]), None, rows["url"])
        rows = with_column(rows, "url", urls)
        if (left := removed.taken_from(rows)) is not rows:
            whole = read_partition(draft.partition_path(index))
            draft.write_partition(index, with_column(whole, column, left[column]))
            draft.rewrites.add(index)
