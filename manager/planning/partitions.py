"""Writing the partitions' files, each of a size that a worker can hold."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flowdc.files import sync
from flowdc.format.ledger import DUPLICATE_HINT, NO_CLASS
from flowdc.manager.dataset.plan import PlannedPartition, partition_path
from flowdc.manager.dataset.writer import NO_DATASET
from flowdc.manager.manifests import Manifest
from flowdc.manager.manifests.recipes import KEY_HINT
from flowdc.manager.manifests.sizes import row_bytes, spans
from flowdc.manager.planning.duplicates import RowSet
from flowdc.manager.planning.rebuilding import ClassHints
from flowdc.manager.planning.survey import Survey
from flowdc.settings.manifest import PlanOptions

MAX_PARTITION_BYTES = 32_000_000

_USUAL_ROW_BYTES = 1_000  # a large --chunk-size is obeyed for rows up to this size
_WRITERS = 2
_SYNCS_AT_ONCE = 8  # they share the file system's commits


def cut_by_bytes(rows: pa.Table | Iterable[pa.RecordBatch], chunk_size: int) -> Iterator[pa.Table]:
    """One partition's rows, as several partitions if they hold too many bytes for one."""
    limit = max(MAX_PARTITION_BYTES, chunk_size * _USUAL_ROW_BYTES)
    held: list[pa.RecordBatch] = []
    for batch in rows.to_batches() if isinstance(rows, pa.Table) else rows:
        held.append(batch)
        if 2 * sum(piece.get_total_buffer_size() for piece in held) > limit:
            table = pa.Table.from_batches(held)
            *full, rest = (table[span] for span in spans(row_bytes(table), limit))
            yield from full
            held = rest.to_batches()
    if held:
        yield pa.Table.from_batches(held)


class PartitionWriter:
    """Spells out the host and class numbers, which keep the rows small while they are sorted."""

    def __init__(
        self, manifest: Manifest, options: PlanOptions, survey: Survey, repeats: RowSet
    ) -> None:
        self._manifest = manifest
        self._options = options
        self._survey = survey
        self._repeats = repeats
        labelled = replace(NO_DATASET, columns=manifest.columns, classes=survey.classes.names)
        self._hints = ClassHints(replace(labelled, layout=options.layout))

    def write_all(
        self, groups: Iterable[tuple[int, pa.RecordBatch]], folder: Path
    ) -> list[PlannedPartition]:
        """`groups` has the rows of each partition that the grouping made."""
        partitions = []
        writing: deque[Future[PlannedPartition]] = deque()
        with ThreadPoolExecutor(_WRITERS) as writers:
            for index, rows in enumerate(self._tables(groups)):
                writing.append(writers.submit(self._write, rows, partition_path(folder, index)))
                if len(writing) > _WRITERS:
                    partitions.append(writing.popleft().result())
            partitions += [write.result() for write in writing]
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
            list(threads.map(sync, (partition_path(folder, i) for i in range(len(partitions)))))
        return partitions

    def _tables(self, groups: Iterable[tuple[int, pa.RecordBatch]]) -> Iterator[pa.Table]:
        for _, group in itertools.groupby(groups, lambda pair: pair[0]):
            batches = (batch for _, batch in group)
            yield from cut_by_bytes(batches, self._options.chunk_size)

    def _write(self, rows: pa.Table, path: Path) -> PlannedPartition:
        columns = {
            "row": rows[KEY_HINT if self._manifest.recipe else "row"],
            "url": rows[self._manifest.columns.url],
            "host": self._survey.host_names.take(rows["host"]),
            "class_id": rows["class_id"].fill_null(NO_CLASS),
        }
        columns |= {
            name: rows[name] for name in rows.column_names if name not in (*columns, KEY_HINT)
        }
        table = self._hints.added_to(pa.table(columns))
        if self._options.dedupe:
            table = table.append_column(DUPLICATE_HINT, [self._repeats.has(rows["row"].to_numpy())])
        with pa.OSFile(str(path), "wb") as file:
            pq.write_table(
                table, file, compression="lz4", use_dictionary=["host"], write_statistics=False
            )
        return PlannedPartition(len(rows), self._main_host(rows["host"].to_numpy()))

    def _main_host(self, hosts: NDArray[np.int32]) -> str | None:
        median = np.sort(hosts)[len(hosts) // 2]  # a majority, if there is one, covers the middle
        name: str | None = self._survey.host_names[median].as_py()
        return name if 2 * np.count_nonzero(hosts == median) > len(hosts) else None
