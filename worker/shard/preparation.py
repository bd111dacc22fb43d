"""From what a host sent to what is stored: the task's image options, after any of a recipe's."""

from dataclasses import replace
from pathlib import Path

from flowdc.images.placement import UNMOVED, Placement
from flowdc.protocol.alterations import BOX_TRANSFORM
from flowdc.protocol.task_spec import TaskSpec
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.shard.items import processed
from flowdc.worker.shard.partition import Partition
from flowdc.worker.shard.readable import readable
from flowdc.worker.shard.writer import Item


class Preparation:
    def __init__(
        self, spec: TaskSpec, partition: Partition, runtime: Runtime, folder: Path
    ) -> None:
        self.max_pixels = spec.settings.max_pixels
        earlier = [replace(options, max_pixels=self.max_pixels) for options in spec.earlier_images]
        self._steps = [
            (options, options.decodes_images, partition.column(options.bbox_col))
            for options in [*earlier, spec.settings]
        ]
        self._kind, self._runtime, self._folder = spec.kind, runtime, folder

    async def apply(self, position: int, item: Item) -> Item:
        """Raises Rejected."""
        for options, decodes, boxes in self._steps:
            if decodes:
                transform = (item.ledger_fields or {}).get(BOX_TRANSFORM)
                placement = Placement.from_json(transform) if transform else UNMOVED
                cell = boxes[position] if boxes else None
                item = await processed(item, options, self._runtime, cell, placement)
            else:
                item = await readable(item, self._kind, options, self._runtime, self._folder)
        return item
