"""With --dedupe, a URL's first row has the captions of its later rows. A takedown reaches them."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.dataset import Dataset
from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import own_names
from flowdc.format.outcomes import Reason
from flowdc.format.summary import Summary

_NAME, _PREFIX = "other_captions", "more_"


def captions_column(manifest_columns: list[str]) -> str:
    """The name of the column that gathers them."""
    name = _NAME
    while name in manifest_columns:
        name = _PREFIX + name
    return name


class RemovedCaptions:
    """`add` all the rows that are taken down, and then have their captions `taken_from` others."""

    def __init__(self, info: DatasetInfo, names: list[str]) -> None:
        """`names` are the columns of a plan or a ledger. `column` is None if none gathers."""
        gathers = info.settings.get("dedupe") and info.columns.caption and _NAME in names
        self.column = captions_column(names).removeprefix(_PREFIX) if gathers else None
        # The manifest may have a list of captions, of which a row's own is only one.
        listed, own = (info.manifests[-1].reading or {}).get("caption_list"), own_names(names)
        self.sources = [n for n in names if n == info.columns.caption or own.get(n, n) == listed]
        self._by_url = defaultdict[str | None, set[str]](set)

    @classmethod
    def left_in(cls, dataset: Dataset, shards: Sequence[Summary]) -> "RemovedCaptions":
        """Those that format 2 has kept in its ledgers. A later format has none."""
        info = dataset.info
        is_unclean = info.format_version == 2 and info.takedowns and shards
        removed = cls(info, dataset.ledger(shards[0].stem).column_names if is_unclean else [])
        for shard in shards if removed.column else ():
            lines = dataset.ledger(shard.stem, ["url", "reason", *removed.sources])
            removed.add(lines.filter(pc.equal(lines["reason"], Reason.TAKEN_DOWN.value)))
        return removed

    def add(self, removed: pa.Table) -> None:
        for row in removed.to_pylist():
            for cell in map(row.get, self.sources):
                self._by_url[row["url"]].update(cell if isinstance(cell, list) else [cell])

    def taken_from(self, rows: pa.Table) -> pa.Table:
        """`rows` have public URLs. If none has a removed caption, returns `rows` itself."""
        if self.column not in rows.column_names:
            return rows
        urls, gathered = rows["url"], rows[self.column]
        if not pc.any(pc.is_in(urls, pa.array(self._by_url, pa.string()))).as_py():
            return rows
        cells = gathered.to_pylist()
        for place, url in enumerate(urls.to_pylist()):
            if url and (removed := self._by_url.get(url)):
                cells[place] = [text for text in cells[place] or () if text not in removed] or None
        if (left := pa.chunked_array([cells], gathered.type)).equals(gathered):
            return rows
        return rows.set_column(rows.column_names.index(self.column), self.column, left)
