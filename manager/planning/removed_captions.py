"""With --dedupe, a row's caption is also in its URL's first row. A takedown reaches it there."""

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.ledger import DUPLICATE_HINT
from flowdc.manager.dataset.change import Draft
from flowdc.manager.dataset.takedowns import Takedowns
from flowdc.manager.planning.captions import OTHER_CAPTIONS
from flowdc.manager.planning.rebuilding import with_column
from flowdc.manager.planning.row_forms import RowForms
from flowdc.worker.shard.partition import read_partition


def drop_removed_captions(draft: Draft, forms: RowForms, takedowns: Takedowns) -> None:
    names = forms.planned(forms.partitions[0]).column_names if forms.partitions else []
    gathered = [name for name in names if name.replace("more_", "") == OTHER_CAPTIONS]
    if not (gathered and DUPLICATE_HINT in names and (own := draft.revised_info.columns.caption)):
        return
    column, removed = max(gathered, key=len), defaultdict[str, set[str]](set)
    for index in forms.partitions:
        rows = forms.planned(index, ["row", "url", own])
        for row in rows.filter(takedowns.has_rows(rows["row"])).to_pylist():
            removed[row["url"]].update(row[own] if isinstance(row[own], list) else [row[own]])
    for index in forms.partitions if removed else ():
        rows = forms.planned(index, ["url", column])
        if not pc.any(pc.is_in(rows["url"], pa.array(removed, pa.string()))).as_py():
            continue
        before = rows[column].to_pylist()
        after = [
            [text for text in texts or () if text not in removed.get(url, ())] or None
            for url, texts in zip(rows["url"].to_pylist(), before, strict=True)
        ]
        if after != before:
            whole, cells = read_partition(draft.partition_path(index)), rows[column].type
            draft.write_partition(index, with_column(whole, column, pa.array(after, cells)))
            draft.rewrites.add(index)
