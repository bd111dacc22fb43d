"""Reading one batch, in whichever thread or process is asked to."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import get_worker_info

from flowdc.loaders.shards.dataset import DamagedSampleError
from flowdc.loaders.shuffle import derive_seeds

_STAND_IN_TRIES = 1000


class Samples(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass(frozen=True)
class BatchOrder:
    indices: list[int]
    place: tuple[int, int, int]  # the stream's seed, the epoch and the batch's position

    @property
    def seed(self) -> int:
        return int(derive_seeds(1, "batch", *self.place)[0]) % 2**32


@dataclass(frozen=True)
class LoadedBatch:
    batch: Any
    size: int
    skipped: int


@dataclass(frozen=True)
class BatchReader:
    dataset: Samples
    packer: Callable[[list[Any]], Any] | None
    skip_damaged: bool
    never_empty: bool  # other ranks would wait for ever if this one missed a step

    def __call__(self, order: BatchOrder) -> LoadedBatch:
        if get_worker_info():  # so that random transforms depend on no worker's history
            random.seed(order.seed)
            np.random.seed(order.seed)
            torch.default_generator.manual_seed(order.seed)
        samples = []
        for index in order.indices:
            try:
                samples.append(self.dataset[index])
            except DamagedSampleError:
                if not self.skip_damaged:
                    raise
        skipped = len(order.indices) - len(samples)
        if not samples and self.never_empty:
            samples.append(self._stand_in(random.Random(order.seed)))
        batch = self.packer(samples) if self.packer and samples else samples
        return LoadedBatch(batch, len(samples), skipped)

    def _stand_in(self, chance: random.Random) -> Any:
        for _ in range(_STAND_IN_TRIES):
            try:
                return self.dataset[chance.randrange(len(self.dataset))]
            except DamagedSampleError as error:
                last = error
        raise DamagedSampleError(f"Nearly every sample is damaged. The last one tried: {last}")
