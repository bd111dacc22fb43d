"""What the source of an export has now, by which a takedown judges the export's samples."""

import numpy as np
import pyarrow as pa

from flowdc.format.captions import RemovedCaptions
from flowdc.format.dataset import Dataset
from flowdc.format.marks import url_marks
from flowdc.format.names import INFO_FILE
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.dataset.takedowns import Takedowns
from flowdc.manager.export.places import open_place
from flowdc.manager.planning.hidden_classes import EmptiedClasses


class SourceRows:
    """There are none if the source has been deleted."""

    def __init__(self, location: str, standing: Takedowns) -> None:
        self.emptied = EmptiedClasses()  # a class that the source has rows of keeps its name
        self._captions: dict[int, set[str]] = {}  # of URLs that have lost a row
        self._column = ""  # the one that gathers them
        keys, shared = [np.empty(0, np.int64)], standing.barred["shared_url"]
        exists = open_place(location).sizes(INFO_FILE)
        for shard in (dataset := Dataset(location)).summaries() if exists else ():
            may_gather = dataset.info.settings.get("dedupe") and len(shared.values)
            lines = dataset.ledger(shard.stem, None if may_gather else ["row", "class_id"])
            keys.append(lines["row"].to_numpy())
            self.emptied.add(lines, np.zeros(len(lines), np.bool_))
            if column := RemovedCaptions(dataset.info, lines.column_names).column:
                for row in lines.filter(shared.rules_of(url_marks(lines["url"])) > 0).to_pylist():
                    self._column, self._captions[row["row"]] = column, set(row[column] or ())
        self._keys = np.sort(np.concatenate(keys))

    def has(self, exported: pa.Table) -> Mask:
        rows = exported["row"].to_numpy()
        return np.asarray(self._keys.searchsorted(rows) < self._keys.searchsorted(rows, "right"))

    def lacks_captions_of(self, exported: pa.Table) -> Mask:
        """With --dedupe, a sample may hold the caption of another row that is taken down."""
        lacks = np.zeros(len(exported), np.bool_)
        if (column := self._column) in exported.column_names:
            for place, line in enumerate(exported.select(["row", column]).to_pylist()):
                if (left := self._captions.get(line["row"])) is not None:
                    lacks[place] = not left.issuperset(line[column] or ())
        return lacks
