"""The samples of the dataset that is exported, a shard at a time."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from flowdc.errors import DatasetError, InputError
from flowdc.format.captions import RemovedCaptions
from flowdc.format.conditions import Condition, ledger_condition, standing_rows
from flowdc.format.dataset import Dataset
from flowdc.format.exports import ExportNotes, takedown_state
from flowdc.format.ledger import planned_columns, sample_lines
from flowdc.format.outcomes import Reason
from flowdc.format.summary import Summary
from flowdc.manager.export.request import Request
from flowdc.manager.planning.hidden_classes import EmptiedClasses
from flowdc.manager.planning.rebuilding import ClassHints
from flowdc.protocol.copies import copy_hints
from flowdc.settings.images import ImageOptions
from flowdc.storage import Store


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
            raise DatasetError(f"{self.dataset.store.location} has no stored sample to export.")

    @property
    def version(self) -> str:
        """Changes whenever the samples do."""
        parts = [self.info.identity, *(shard.ledger_sha256 for shard in self.shards)]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    @property
    def is_finished(self) -> bool:
        return self.dataset.is_finished(self._summaries)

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
        for store in self.stores():
            if not store.is_readable:
                raise DatasetError(
                    f"The tars are at {store.location}, which was written through --upload-command "
                    f"and cannot be read. Copy them into {self.dataset.store.location}."
                )

    def ledgers(self, columns: Sequence[str] | None = None) -> Iterator[tuple[Summary, pa.Table]]:
        """Each shard's lines for its samples, in the tar's order."""
        for shard in self.shards:
            ledger = self.dataset.ledger(shard.stem, columns and [*columns, "item_offset"])
            yield shard, sample_lines(ledger).sort_by("item_offset")

    def copy_rows(self, *, process: bool) -> Iterator[pa.Table]:
        """Each shard's samples, as the rows of a copy task's partition."""
        classes = ClassHints(dataclasses.replace(self.info, layout="imagefolder"))
        captions = RemovedCaptions.left_in(self.dataset, self._summaries)
        for shard, ledger in self.ledgers():
            hints = copy_hints(
                ledger, self.dataset.tars([shard]).location, str(shard.tar), process=process
            )
            planned = {name: ledger[name] for name in planned_columns(ledger.column_names)}
            yield classes.added_to(captions.taken_from(pa.table(planned | hints)))
