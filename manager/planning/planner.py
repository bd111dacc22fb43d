"""Making a plan: one pass surveys the manifest, and a second deals its rows into partitions."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from flowdc.errors import InputError
from flowdc.format.splits import GROUP_COLUMN
from flowdc.manager.dataset.plan import Plan, clear_plan, save_plan
from flowdc.manager.manifests import Manifest
from flowdc.manager.manifests.content import scheme_advice
from flowdc.manager.planning.ahead import one_ahead
from flowdc.manager.planning.captions import OtherCaptions
from flowdc.manager.planning.classes import NO_KNOWN_CLASSES, KnownClasses
from flowdc.manager.planning.duplicates import Duplicates
from flowdc.manager.planning.grouping import Grouping, HostGrouping, StandardGrouping
from flowdc.manager.planning.hosts import NO_HOST
from flowdc.manager.planning.large_hosts import hosts_with_enough_rows
from flowdc.manager.planning.partitions import PartitionWriter
from flowdc.manager.planning.row_groups import first_groups
from flowdc.manager.planning.sorter import Sorter
from flowdc.manager.planning.survey import Survey, take_survey
from flowdc.manager.scratch_database import scratch_database
from flowdc.settings.manifest import PlanOptions
from flowdc.settings.published import published_rules

log = logging.getLogger(__name__)

_LARGEST_HOSTS = 20
_SCRATCH = ".flowdc-planning"  # a fixed name, so that what a killed run left goes too


def make_plan(
    manifest: Manifest,
    options: PlanOptions,
    folder: Path,
    known: KnownClasses = NO_KNOWN_CLASSES,
    *,
    groups_rows: bool = True,
) -> Plan:
    """Write the partitions into `folder`, and then the plan that marks them as finished."""
    folder.mkdir(parents=True, exist_ok=True)
    clear_plan(folder)
    with contextlib.ExitStack() as stack:
        row_hosts = stack.enter_context(tempfile.TemporaryFile(dir=folder))
        stack.callback(shutil.rmtree, folder / _SCRATCH, ignore_errors=True)
        with scratch_database(folder / _SCRATCH) as database:
            duplicates = Duplicates(database, folder)
            stack.callback(duplicates.close)
            survey = take_survey(manifest, row_hosts, duplicates, known)
            repeats = duplicates.find(survey.rows)
            captions = None
            if options.dedupe and manifest.columns.caption:
                captions = OtherCaptions(manifest, survey.rows, folder)
                stack.callback(captions.close)
                if repeats.count:
                    captions.gather(duplicates)
        grouping_name = options.grouping or ("host" if survey.hosts > 1 else "standard")
        grouping: Grouping = (
            HostGrouping(survey.host_rows, options.chunk_size)
            if grouping_name == "host"
            else StandardGrouping(survey.rows, options.chunk_size, options.seed)
        )
        sorter = Sorter(folder, grouping.partitions)
        stack.callback(sorter.close)
        digest = xxhash.xxh3_128()
        groups_rows &= manifest.has_several_urls and GROUP_COLUMN not in manifest.schema.names
        assigned = _assigned(manifest, survey, row_hosts, grouping, captions, groups_rows)
        for batch, keys in one_ahead(assigned):
            digest.update(keys.astype("<i8", copy=False).data)
            sorter.add(batch, keys)
        pa.default_memory_pool().release_unused()  # what the reader held
        writer = PartitionWriter(manifest, options, survey, repeats)
        partitions = writer.write_all(sorter.batches(), folder)
    notices = manifest.notices + survey.classes.notices + _scheme_notices(survey)
    if len(partitions) > grouping.partitions:
        digest.update(np.array([partition.rows for partition in partitions], "<i8").data)
        notices.append(
            "The manifest's rows are so large that partitions have fewer than --chunk-size."
        )
    plan = Plan(
        rows=survey.rows,
        grouping=grouping_name,
        partitions=partitions,
        classes=survey.classes.names,
        digest=digest.hexdigest(),
        hosts=survey.hosts,
        largest_hosts=survey.largest_hosts(_LARGEST_HOSTS),
        invalid_urls=int(survey.host_rows[NO_HOST]),
        duplicate_urls=repeats.count,
        first_invalid_row=survey.first_invalid_row,
        notes=manifest.notes,
        notices=notices,
        large_hosts=hosts_with_enough_rows(survey.host_names, survey.host_rows),
        hosts_with_rules=survey.hosts_among(list(published_rules())),
    )
    save_plan(plan, folder)
    log.info("Planned %d rows on %d hosts in %d partitions", plan.rows, plan.hosts, len(partitions))
    return plan


def _assigned(
    manifest: Manifest,
    survey: Survey,
    row_hosts: IO[bytes],
    grouping: Grouping,
    captions: OtherCaptions | None,
    groups_rows: bool,
) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int64]]]:
    """The rows with their row, host and class numbers, and the partition of each."""
    row_hosts.seek(0)
    done = 0
    for batch, first_urls in manifest.batches_with_first_urls():
        rows = np.arange(done, done + len(batch))
        done += len(batch)
        if done > survey.rows:
            break
        hosts = np.frombuffer(row_hosts.read(4 * len(batch)), np.int32)
        added = {"row": pa.array(rows), "host": pa.array(hosts)}
        if label := manifest.columns.label:
            added["class_id"] = survey.classes.numbers_of(batch[label])
        else:
            added["class_id"] = pa.nulls(len(batch), pa.int32())
        if captions:
            added[captions.name] = captions.of(int(rows[0]), batch[manifest.columns.caption])
        if groups_rows:
            added[GROUP_COLUMN] = first_groups(first_urls)
        for name, values in added.items():
            batch = batch.append_column(name, values)
        yield batch, grouping.assign(rows, hosts)
    if done != survey.rows:
        raise InputError(f"{manifest.name} changed while it was read. Run again once it is whole.")


def _scheme_notices(survey: Survey) -> list[str]:
    return [
        f"{rows:,} of the URLs start{'s' * (rows == 1)} with {scheme}. {scheme_advice(scheme)}"
        for scheme, rows in survey.other_schemes.most_common(3)
    ]
