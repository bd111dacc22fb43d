"""`flowdc annotate`: adding columns from a table, from the pictures, or from a function."""

import dataclasses
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from flowdc.errors import InputError
from flowdc.format.added_columns import IMAGES
from flowdc.format.dataset import Dataset
from flowdc.format.outcomes import Reason
from flowdc.format.summary import Summary
from flowdc.manager.annotate.functions import UserFunction, order_for
from flowdc.manager.annotate.joining import join
from flowdc.manager.annotate.session import Outcome, adding_columns, own_column_name, taken_names
from flowdc.manager.annotate.twins import record_twins
from flowdc.manager.computing import MEASURES, Workforce, check_has_pictures, compute, hiring
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.dataset.writer import Writer, output_folder
from flowdc.manager.engines.batch.schedulers import check_cluster
from flowdc.manager.manifests.roles import listed
from flowdc.manager.run import OnProgress
from flowdc.manager.stages.annotations import Wanted
from flowdc.protocol.annotations import AnnotationOrder, Heading
from flowdc.resources import usable_cores
from flowdc.settings.curating import AnnotateSettings
from flowdc.settings.loading import task_settings
from flowdc.text import counted, printable


@dataclass(kw_only=True)
class Annotation(Outcome):
    """The result of `flowdc.annotate`."""

    columns: list[str] = field(default_factory=list)
    rows: int = 0  # that this call gave values, or with a table matched
    undecodable: int = 0  # further samples, which got nulls

    def __str__(self) -> str:
        return "\n".join(map(printable, [*self.notes, *self.problems]))


def annotate(
    output: str | os.PathLike[str],
    table: Any,
    function: UserFunction | None,
    options: AnnotateSettings,
    on_progress: OnProgress | None = None,
) -> Annotation:
    folder, result = output_folder(output), Annotation()
    order = _checked_call(Dataset(folder), table, function, options)
    with adding_columns(folder, task_settings(options), result) as writer:
        if options.drop:
            _drop(writer, options.drop, result)
        elif order is None:
            _join(writer, table, options, result)
        else:
            with hiring(options, writer.state.path, on_progress) as workforce:
                _compute(writer, order, options, workforce, result)
    return result


def _checked_call(
    dataset: Dataset, table: Any, function: UserFunction | None, options: AnnotateSettings
) -> AnnotationOrder | None:
    if sum([table is not None, function is not None, options.images, bool(options.drop)]) != 1:
        raise InputError("Give one of --from FILE, --images, --function FILE:NAME and --drop NAME.")
    if (table is None) != (options.on is None) or (table is None and options.columns):
        raise InputError(
            "--from needs --on, the column that matches rows. Only it takes --columns."
        )
    if options.task_gpus and options.engine == "local":
        raise InputError(
            "--task-gpus is for --engine taskvine. On this machine, a function sees all its GPUs: "
            "give --processes as many as fit into their memory."
        )
    if options.engine == "taskvine":
        check_cluster(options)
    if options.images:
        check_has_pictures(dataset, "--images")
        return AnnotationOrder(Heading(IMAGES, ""))
    return None if function is None else order_for(function)


def _drop(writer: Writer, names: list[str], result: Annotation) -> None:
    own = [column.name for column in writer.info.column_files]
    if others := [name for name in names if name not in own]:
        raise InputError(
            f'"{others[0]}" was not added to this dataset, which has '
            f"{listed(own) or 'no such column'}. "
            "To leave out a column of the ledgers, use `flowdc export --drop-columns`."
        )
    writer.columns.commit(dropped=names)
    writer.columns.delete_unused()
    result.notes.append(f"Dropped {', '.join(names)}.")


def _join(writer: Writer, table: Any, options: AnnotateSettings, result: Annotation) -> None:
    joined = join(writer, table, str(options.on), options.columns, again=options.again)
    result.columns, result.rows = joined.names, joined.matched
    result.notes.append(
        f"Joined {', '.join(joined.names)}: {joined.matched:,} of {joined.rows:,} rows matched, "
        f"and {counted(joined.unused, 'line')} of the table matched none."
    )


def _compute(
    writer: Writer,
    order: AnnotationOrder,
    options: AnnotateSettings,
    workforce: Workforce,
    result: Annotation,
) -> None:
    order, origin = _completed(order, writer, options), order.heading.origin
    earlier = [] if options.again else [c for c in writer.info.column_files if c.origin == origin]
    current = [column for column in earlier if column.code == order.heading.code]
    names = list(order.image_columns.values()) or [c.name for c in current or earlier]
    done = compute(writer, writer.dataset, order, names, workforce)
    if earlier and not (current or done.reasons or done.problems):
        # No sample lacks the columns, but the changed function may give others. One will tell.
        done = compute(writer, writer.dataset, order, [], workforce, _first_sample(writer))
        if not done.problems:
            done = compute(writer, writer.dataset, order, done.names, workforce)
    result.columns, result.problems = list(done.names), done.problems
    result.rows, result.undecodable = done.reasons[Reason.OK], done.reasons[Reason.UNDECODABLE]
    what = ", ".join(done.names) or "its columns"
    if result.rows or not done.problems:
        result.notes.append(
            f"Computed {what} for {counted(result.rows, 'sample')}."
            if done.reasons
            else f"Every sample has {what} already. --again computes them anew."
        )
    if result.undecodable:
        result.notes.append(f"{result.undecodable:,} more cannot be decoded, and have nulls.")
    if not current and {column.name for column in earlier}.intersection(done.names):
        result.notes.append(f"{origin} has changed. Earlier values stay, unless you add --again.")
    if done.problems:
        result.problems.append(
            "What was computed is kept. Without --again, a run goes on from here."
        )
        return
    writer.columns.finish([c for c in writer.info.column_files if c.name in done.names])
    if order.image_columns:
        twins, groups = record_twins(writer)
        result.notes.append(f"{twins:,} have a near twin, in {counted(groups, 'group')}.")


def _completed(
    order: AnnotationOrder, writer: Writer, options: AnnotateSettings
) -> AnnotationOrder:
    origin = order.heading.origin
    threads = max(1, usable_cores() // (options.processes or usable_cores()))
    measured = MEASURES.names if origin == IMAGES else []
    return dataclasses.replace(
        order,
        heading=dataclasses.replace(
            order.heading, replaces_up_to=writer.info.column_revision * options.again
        ),
        image_columns={what: own_column_name(writer, what, IMAGES) for what in measured},
        batch_size=options.batch_size,
        threads=threads if options.engine == "local" else options.task_cores,
        taken=taken_names(writer, None if options.again else origin),
    )


def _first_sample(writer: Writer) -> Wanted:
    stem = next(shard.stem for shard in writer.shards.summaries() if shard.tar)

    def is_first(shard: Summary, lines: pa.Table) -> Mask:
        return np.asarray(np.arange(len(lines)) < (shard.stem == stem))

    return is_first
