"""Making a plan: one pass surveys the manifest, and a second deals its rows into partitions."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from flowdc.errors import InputError
from flowdc.files import sync
from flowdc.format.ledger import DUPLICATE_HINT, FOLDER_HINT, LABEL_HINT, NO_CLASS
from flowdc.format.names import UNLABELLED_FOLDER
from flowdc.manager.manifests import Manifest
from flowdc.manager.planning.ahead import one_ahead
from flowdc.manager.planning.classes import folder_names
from flowdc.manager.planning.grouping import Grouping, HostGrouping, StandardGrouping
from flowdc.manager.planning.hosts import NO_HOST
from flowdc.manager.planning.plan import Partition, Plan, clear_plan, partition_path, save_plan
from flowdc.manager.planning.sorter import Sorter
from flowdc.manager.planning.survey import Survey, take_survey
from flowdc.settings.manifest import PlanOptions

_LARGEST_HOSTS = 20
_SYNCS_AT_ONCE = 8  # they share the file system's commits


def make_plan(manifest: Manifest, options: PlanOptions, folder: Path) -> Plan:
    """Write the partitions into `folder`, and then the plan that marks them as finished."""
    folder.mkdir(parents=True, exist_ok=True)
    clear_plan(folder)
    with (
        tempfile.TemporaryFile(dir=folder) as row_hosts,
        tempfile.TemporaryFile(dir=folder) as scratch,
    ):
        survey = take_survey(manifest, row_hosts, folder)
        grouping_name = options.grouping or ("host" if survey.hosts > 1 else "standard")
        grouping: Grouping = (
            HostGrouping(survey.host_rows, options.chunk_size)
            if grouping_name == "host"
            else StandardGrouping(survey.rows, options.chunk_size, options.seed)
        )
        sorter = Sorter(scratch, keys=grouping.partitions, rows=survey.rows)
        digest = xxhash.xxh3_128()
        for batch, assigned in one_ahead(_assigned(manifest, survey, row_hosts, grouping)):
            digest.update(assigned.astype("<i8").tobytes())
            sorter.add(batch, assigned)
        writer = _PartitionWriter(manifest, options, survey)
        partitions = [
            writer.write(rows, partition_path(folder, index))
            for index, rows in enumerate(one_ahead(sorter.groups()))
        ]
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
        list(threads.map(sync, (partition_path(folder, i) for i in range(len(partitions)))))
    plan = Plan(
        rows=survey.rows,
        grouping=grouping_name,
        partitions=partitions,
        classes=survey.classes.names,
        digest=digest.hexdigest(),
        hosts=survey.hosts,
        largest_hosts=survey.largest_hosts(_LARGEST_HOSTS),
        invalid_urls=int(survey.host_rows[NO_HOST]),
        duplicate_urls=survey.duplicates.count,
        first_invalid_row=survey.first_invalid_row,
        notes=manifest.notes,
    )
    save_plan(plan, folder)
    return plan


def _assigned(
    manifest: Manifest, survey: Survey, row_hosts: IO[bytes], grouping: Grouping
) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int64]]]:
    """The rows with their row, host and class numbers, and the partition of each."""
    row_hosts.seek(0)
    done = 0
    for batch in manifest.batches():
        rows = np.arange(done, done + len(batch))
        done += len(batch)
        if done > survey.rows:
            break
        hosts = np.frombuffer(row_hosts.read(4 * len(batch)), np.int32)
        if label := manifest.columns.label:
            class_ids = survey.classes.numbers_of(batch[label])
        else:
            class_ids = pa.nulls(len(batch), pa.int32())
        for name, values in {"row": rows, "host": hosts, "class_id": class_ids}.items():
            batch = batch.append_column(name, pa.array(values))
        yield batch, grouping.assign(rows, hosts)
    if done != survey.rows:
        raise InputError(f"{manifest.name} changed while it was read. Run again once it is whole.")


class _PartitionWriter:
    """Spells out the host and class numbers, which keep the rows small while they are sorted."""

    def __init__(self, manifest: Manifest, options: PlanOptions, survey: Survey) -> None:
        self._manifest = manifest
        self._dedupe = options.dedupe
        self._survey = survey
        self._classes = pa.array(survey.classes.names, pa.string())
        self._folders = None
        if options.layout == "imagefolder":
            self._folders = pa.array(folder_names(survey.classes.names), pa.string())

    def write(self, rows: pa.Table, path: Path) -> Partition:
        columns = {
            "row": rows["row"],
            "url": rows[self._manifest.columns.url],
            "host": self._survey.host_names.take(rows["host"]),
            "class_id": rows["class_id"].fill_null(NO_CLASS),
        }
        columns |= {name: rows[name] for name in self._manifest.schema.names}
        if self._manifest.columns.label:
            columns[LABEL_HINT] = self._classes.take(rows["class_id"])
        if self._folders is not None:
            columns[FOLDER_HINT] = self._folders.take(rows["class_id"]).fill_null(UNLABELLED_FOLDER)
        if self._dedupe:
            columns[DUPLICATE_HINT] = self._survey.duplicates.has(rows["row"].to_numpy())
        with pa.OSFile(str(path), "wb") as file:
            pq.write_table(pa.table(columns), file, use_dictionary=False, write_statistics=False)
        return Partition(len(rows), self._main_host(rows["host"].to_numpy()))

    def _main_host(self, hosts: NDArray[np.int32]) -> str | None:
        median = np.sort(hosts)[len(hosts) // 2]  # a majority, if there is one, covers the middle
        name: str | None = self._survey.host_names[median].as_py()
        return name if 2 * np.count_nonzero(hosts == median) > len(hosts) else None
