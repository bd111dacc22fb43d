"""A whole download, from the manifest to the final counts."""

import dataclasses
import os
import sys
from collections.abc import Mapping
from typing import Any

from flowdc.format.added_columns import RECHECK
from flowdc.format.exports import ExportNotes
from flowdc.format.ledger import RECIPE_DIGEST
from flowdc.manager.dataset.run_record import EngineName, RunRecord
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.engines.batch.pool import worker_pool
from flowdc.manager.engines.batch.schedulers import check_cluster
from flowdc.manager.planned_dataset import planned_dataset
from flowdc.manager.planning.sources import (
    check_header_commands,
    check_some_row_is_allowed,
    with_path_base,
)
from flowdc.manager.report.flags import flags_of
from flowdc.manager.rot import count_verdicts
from flowdc.manager.run import OnProgress, run_stages
from flowdc.manager.status import DatasetStatus, status_of
from flowdc.manager.steering import resumed_run
from flowdc.proxies import Proxies
from flowdc.settings import Settings
from flowdc.text import printable, some_of


def run_download(
    source: Any,
    output: str | os.PathLike[str],
    settings: Settings,
    engine: EngineName = "local",
    on_progress: OnProgress | None = None,
    *,
    audits: bool = True,
    is_recheck: bool = False,
) -> DatasetStatus:
    """What has been fetched is kept before KeyboardInterrupt, or the callback's error, goes on."""
    if engine == "local":  # a config may be for both engines
        settings = dataclasses.replace(settings, batch="off")
    if engine == "local" or settings.local_workers:
        Proxies.from_environment().check()
    if engine == "taskvine":
        check_cluster(settings)
    check_header_commands(settings)
    settings = with_path_base(source, settings)
    with planned_dataset(source, output, settings, engine) as planned:
        writer, planned.writer.is_recheck = planned.writer, is_recheck
        stored = {shard.stem for shard in writer.shards.summaries()}
        if settings.dry_run:
            status = status_of(writer.dataset, writer.shards.summaries(), [])
        else:
            check_some_row_is_allowed(writer)
            with worker_pool(settings, writer.state.path) as pool:
                status = run_stages(
                    writer,
                    engine,
                    pool,
                    audits=audits,
                    on_progress=on_progress,
                    kind_is_guess=planned.kind_is_guess,
                )
    if ExportNotes.of(writer.dataset).files() and not (settings.dry_run or status.problems):
        from flowdc.manager.removal import pass_on_takedowns  # it imports all of exporting

        exports = pass_on_takedowns(writer)
        if any(exports.exports.values()) or exports.unreached or exports.notes:
            print(*exports.lines_on_exports(), sep="\n", file=sys.stderr)
        if exports.problems:
            status = status_of(writer.dataset, writer.shards.summaries(), exports.problems)
    is_copy = writer.info.columns.hash == RECIPE_DIGEST and not (is_recheck or settings.dry_run)
    return dataclasses.replace(
        status,
        changes=planned.changes,
        recipe=count_verdicts(writer.dataset) if is_copy else None,
        warnings=status.warnings + _unannotated(writer, stored) * (not settings.dry_run),
    )


def _unannotated(writer: Writer, earlier: set[str]) -> list[str]:
    """`earlier` are the stems that the dataset had before this run."""
    origins = {column.origin for column in writer.info.column_files} - {RECHECK}
    new = (s for s in writer.shards.summaries() if not (s.stem in earlier or s.replaces))
    if not (origins and any(shard.successes for shard in new)):
        return []
    return [f"The new samples lack the columns of {some_of(origins)}. Run `flowdc annotate` again."]


def resume_download(
    output: str | os.PathLike[str],
    config: str | os.PathLike[str] | None,
    options: Mapping[str, Any],
    on_progress: OnProgress | None = None,
) -> DatasetStatus:
    manifest, engine, settings = resumed_run(output, config, options)
    if not settings.quiet:
        flags = " ".join(flags_of(RunRecord.of(manifest, engine, settings)))
        print(printable(f"Going on with {manifest} {flags}".rstrip()), file=sys.stderr)
    return run_download(manifest, output, settings, engine, on_progress)
