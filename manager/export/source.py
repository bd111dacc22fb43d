"""The samples of the dataset that is exported, a shard at a time."""

import copy
import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from flowdc.errors import DatasetError, InputError
from flowdc.format.added_columns import RECHECK, image_column
from flowdc.format.captions import RemovedCaptions
from flowdc.format.conditions import Condition, ledger_condition, standing_rows
from flowdc.format.dataset import Dataset
from flowdc.format.exports import ExportNotes, takedown_state
from flowdc.format.info import Columns
from flowdc.format.ledger import NO_CLASS, ROW_FIELDS, planned_columns, sample_lines
from flowdc.format.outcomes import Reason
from flowdc.format.splits import TWINS_COLUMN
from flowdc.format.summary import Summary
from flowdc.manager.computing import check_readable
from flowdc.manager.export.request import Request
from flowdc.manager.planning.hidden_classes import EmptiedClasses
from flowdc.manager.planning.lookups import ledger_field
from flowdc.manager.planning.rebuilding import ClassHints
from flowdc.protocol.copies import copy_hints
from flowdc.settings.images import ImageOptions
from flowdc.storage import Store
from flowdc.text import counted


class Source:
    """A sample's number is its place when the shards' tars are read one after another."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.dataset = Dataset(location)
        self.notes, self.takedown_state = ExportNotes.of(self.dataset), takedown_state(self.dataset)
        self._summaries = self.dataset.summaries()
        self.info = dataclasses.replace(self.dataset.info, classes=self._public_classes())
        self.condition = functools.cache(self._condition)
        self.shards = [summary for summary in self._summaries if summary.tar]
        self.samples = sum(shard.successes for shard in self.shards)
        if not self.shards:
            raise DatasetError(f"{self.dataset.store.location} has no stored sample.")
        self.schema = self.dataset.schema(self.shards[0].stem)
        self.dropped: set[str] = set()  # the columns that `copy_rows` leaves out

    @property
    def version(self) -> str:
        """Changes whenever the samples or their columns do."""
        parts = [self.info.identity, *(shard.ledger_sha256 for shard in self.shards)]
        parts += [str(self.info.column_revision)] * bool(self.info.column_revision)
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    @property
    def is_finished(self) -> bool:
        return self.dataset.is_finished(self._summaries)

    @property
    def size_columns(self) -> list[str]:
        """The added ones that are true only of the items as they are stored here."""
        names = (image_column(self.info.added_columns, what) for what in ("width", "height"))
        return list(filter(None, names))

    def numbers_by_stem(self) -> dict[str, slice]:
        ends = itertools.accumulate(shard.successes for shard in self.shards)
        return {
            s.stem: slice(end - s.successes, end) for s, end in zip(self.shards, ends, strict=True)
        }

    def columns_to_drop(self, names: Sequence[str]) -> list[str]:
        """As the ledger has them. Raises InputError for one that cannot go."""
        own = [*planned_columns(self.schema.names), *(c.name for c in self.info.added_columns)]
        schema = pa.schema(map(self.schema.field, dict.fromkeys(own)))
        found = [ledger_field(self.dataset, schema, name, "--drop-columns").name for name in names]
        if needed := {*ROW_FIELDS.names, self.info.columns.url}.intersection(found):
            raise InputError(f'--drop-columns cannot take "{min(needed)}", which every sample has.')
        return found

    def without(self, names: Sequence[str]) -> "Source":
        """The same samples. Without their label column, they have no classes."""
        view, info = copy.copy(self), self.info
        view.dropped = self.dropped.union(names)
        roles: dict[str, Any] = {r: None for r, name in vars(info.columns).items() if name in names}
        if "label" in roles:
            info = dataclasses.replace(info, classes=[], has_pinned_classes=False)
        view.info = dataclasses.replace(
            info,
            columns=Columns(**vars(info.columns) | roles),
            added_columns=[column for column in info.added_columns if column.name not in names],
        )
        return view

    def gaps(self, names: Collection[str]) -> list[str]:
        """A sentence on each of these columns that a function has yet to give some samples."""
        computed = (c for c in self.dataset.info.column_files if c.is_computed and c.name in names)
        gaps = []
        for column in (c for c in computed if c.origin != RECHECK and c.name != TWINS_COLUMN):
            if count := sum(
                lines[column.name].null_count for _, lines in self.ledgers([column.name])
            ):
                gaps.append(
                    f'{counted(count, "sample")} had no "{column.name}" to be chosen by. '
                    "If they are new, run `flowdc annotate` again, and then export again."
                )
        return gaps

    def _condition(self, where: str | None) -> Condition | None:
        return None if where is None else ledger_condition(self.dataset, where, self._summaries)

    def _public_classes(self) -> list[str]:
        """Format 2 kept the name of a class whose rows were all removed."""
        info, emptied = self.dataset.info, EmptiedClasses()
        for shard in self._summaries if info.takedowns and info.format_version < 3 else ():
            lines = self.dataset.ledger(shard.stem, ["class_id", "reason"])
            emptied.add(lines, np.asarray(lines["reason"]) == Reason.TAKEN_DOWN.value)
        return emptied.hidden_among(info.classes)

    def stores(self) -> list[Store]:
        stores = (self.dataset.tars([shard]) for shard in self.shards)
        return list({store.location: store for store in stores}.values())

    def check(self, request: Request, images: ImageOptions) -> None:
        named = [name for name in (request.group_by, images.bbox_col) if name is not None]
        standing_rows(self.dataset, columns=named)
        self.condition(request.where)
        if images.decodes_images and self.info.kind != "image":
            raise InputError(
                f'The image options do not apply to items of the kind "{self.info.kind}".'
            )
        check_readable(self.dataset)

    def ledgers(self, columns: Sequence[str] | None = None) -> Iterator[tuple[Summary, pa.Table]]:
        """Each shard's lines for its samples, in the tar's order."""
        for shard in self.shards:
            ledger = self.dataset.ledger(shard.stem, columns and [*columns, "item_offset"])
            yield shard, sample_lines(ledger).sort_by("item_offset")

    def copy_rows(self, *, process: bool) -> Iterator[pa.Table]:
        """Each shard's samples, as the rows of a copy task's partition."""
        classes = ClassHints(dataclasses.replace(self.info, layout="imagefolder"))
        captions = RemovedCaptions.left_in(self.dataset, self._summaries)
        added = [column.name for column in self.info.column_files]
        for shard in self.shards:
            names = self.dataset.schema(shard.stem).names if added else None
            ledger = sample_lines(self.dataset.ledger(shard.stem, names)).sort_by("item_offset")
            hints = copy_hints(
                ledger, self.dataset.tars([shard]).location, str(shard.tar), process=process
            )
            kept = [*planned_columns(ledger.column_names), *added]
            planned = {name: ledger[name] for name in kept if name not in self.dropped}
            if not self.info.columns.label:
                planned["class_id"] = pa.repeat(pa.scalar(NO_CLASS, pa.int32()), len(ledger))
            yield classes.added_to(captions.taken_from(pa.table(planned | hints)))
