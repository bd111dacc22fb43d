"""Running a function over a dataset's stored samples, and the pictures' hashes that commands need.

Only `annotate` changes the dataset. Any other command computes the hashes that are missing into a
folder of its own, so it also works on a dataset that is read-only, or someone else's.
"""

import contextlib
import dataclasses
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import DatasetError, FlowdcError, InputError
from flowdc.format.added_columns import IMAGES, image_column, read_values
from flowdc.format.dataset import Dataset
from flowdc.format.ledger import sample_lines
from flowdc.format.summary import Summary
from flowdc.images.near import Places, Views, is_hash, near_groups
from flowdc.images.perceptual import VIEW
from flowdc.manager.dataset.run_record import EngineName
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.dataset.writer import NO_DATASET, Writer, writing
from flowdc.manager.engines import credentials
from flowdc.manager.engines.batch.pool import WorkerPool, worker_pool
from flowdc.manager.engines.batch.schedulers import check_cluster
from flowdc.manager.run import OnProgress, run_tasks
from flowdc.manager.stages.annotations import PendingAnnotations, Wanted
from flowdc.protocol.annotations import AnnotationOrder, Heading
from flowdc.settings import Settings
from flowdc.settings.loading import task_settings
from flowdc.settings.run import EngineOptions

MEASURES = pa.schema({"width": pa.int64(), "height": pa.int64(), "phash": pa.string()})

_HASHING = "Hashing the pictures of {}. `flowdc annotate --images` would keep the hashes."


@dataclass(frozen=True)
class Workforce:
    """Where a command's tasks run."""

    settings: Settings
    engine: EngineName
    pool: WorkerPool | None
    on_progress: OnProgress | None


@contextlib.contextmanager
def hiring(
    options: EngineOptions, state: Path, on_progress: OnProgress | None
) -> Iterator[Workforce]:
    """The same workers serve every step of a command. `state` is a private folder."""
    settings = task_settings(options)
    if options.engine == "taskvine":
        check_cluster(settings)
        password = credentials.password_file(settings.password_file, state)
        settings = dataclasses.replace(settings, password_file=str(password))
    with worker_pool(settings, state) as pool:
        yield Workforce(settings, options.engine, pool, on_progress)


@dataclass
class Computed:
    names: Sequence[str]  # of the columns
    reasons: Counter[str] = field(default_factory=Counter)  # of the samples that were given values
    problems: list[str] = field(default_factory=list)


def compute(
    writer: Writer,
    source: Dataset,
    order: AnnotationOrder,
    names: Sequence[str],
    workforce: Workforce,
    wanted: Wanted | None = None,
) -> Computed:
    """For the samples that lack the columns `names`, and then those that the function does give."""
    computed, stages = Computed(names), list[PendingAnnotations]()

    def to_do() -> Iterator[PendingAnnotations]:
        while True:
            stages.append(PendingAnnotations(writer, source, order, computed.names, wanted))
            if stages[-1]:
                check_readable(source)
                yield stages[-1]
            expected, computed.names = computed.names, stages[-1].names or computed.names
            if not expected or set(computed.names) <= set(expected):
                return

    before = writer.info.column_revision
    try:
        problems = run_tasks(
            writer, to_do(), workforce.engine, workforce.pool, workforce.on_progress
        )
    finally:
        if has_changed := writer.info.column_revision != before or any(s.names for s in stages):
            writer.columns.commit()  # readers may have cached the columns half done
    if isinstance(error := stages[-1].error, InputError) and not has_changed:
        raise error
    computed.names, computed.problems = stages[-1].names or computed.names, problems
    for stage in stages:
        computed.reasons += stage.reasons
    return computed


def check_readable(dataset: Dataset) -> None:
    if not (store := dataset.tars(dataset.summaries())).is_readable:
        raise DatasetError(
            f"The tars are at {store.location}, which was written through --upload-command "
            f"and cannot be read. Copy them into {dataset.store.location}."
        )


def check_has_pictures(dataset: Dataset, flag: str) -> None:
    if (kind := dataset.info.kind) != "image":
        raise InputError(
            f"{flag} is for pictures, and the items of {dataset.store.location} "
            f'are of the kind "{kind}".'
        )


class Pictures:
    """The size and the perceptual hash of each sample of a dataset, as far as they are known."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._computed: Dataset | None = None

    def complete(self, parent: Path, workforce: Workforce, wanted: Wanted | None = None) -> None:
        """Compute those that are missing, into a folder in `parent`."""
        info = self.dataset.info

        def is_missing(shard: Summary, lines: pa.Table) -> Mask:
            hashes = self.of(shard)["phash"]
            return ~is_hash(hashes) & wanted(shard, lines) if wanted else ~is_hash(hashes)

        folder = parent / f"pictures-{info.identity}-{info.revision}"
        blank = dataclasses.replace(NO_DATASET, kind=info.kind, partition_rows=info.partition_rows)
        order = AnnotationOrder(Heading(IMAGES, ""), {name: name for name in MEASURES.names})
        with writing(folder, workforce.settings, export=blank) as writer:
            writer.notices += [_HASHING.format(self.dataset.store.location)] * (
                not workforce.settings.quiet
            )
            done = compute(writer, self.dataset, order, MEASURES.names, workforce, is_missing)
        if done.problems:
            raise FlowdcError("\n".join(["The pictures could not be hashed.", *done.problems]))
        self._computed = writer.dataset

    def of(self, shard: Summary, columns: Sequence[str] = ()) -> pa.Table:
        """Its samples in the order of its tar: `row`, `sha256`, the `MEASURES` and `columns`."""
        added, wanted = self.dataset.info.added_columns, ["row", "sha256", "item_offset", *columns]
        names = {what: image_column(added, what) for what in MEASURES.names}
        ledger = self.dataset.ledger(shard.stem, [*wanted, *filter(None, names.values())])
        lines = sample_lines(ledger).sort_by("item_offset")
        found = {name: lines[name] for name in wanted if name in lines.column_names}
        for what, kind in zip(names, MEASURES.types, strict=True):
            is_known = names[what] in lines.column_names and lines[names[what]].type == kind
            found[what] = lines[names[what]] if is_known else pa.nulls(len(lines), kind)
        if computed := self._computed:
            for column in computed.info.column_files:
                values = read_values(computed.store, column, shard.partition, lines)
                found[column.name] = pc.coalesce(values, found[column.name])
        return pa.table(found)


def group_views(parts: Iterable[Views], scratch: Path) -> Places:
    """`near_groups` of more views than memory should hold."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch) as file:
        file.writelines(part.tobytes() for part in parts)
        file.flush()
        return near_groups(
            np.asarray(np.memmap(file, VIEW, "r")) if file.tell() else np.empty(0, VIEW)
        )
