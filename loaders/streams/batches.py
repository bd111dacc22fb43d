"""Reading one batch, in whichever thread or process is asked to."""

import contextlib
import functools
import logging
import random
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory

from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.shards.gaps import DamagedSampleError, RemovedSampleError
from flowdc.loaders.shards.mixed import plain_parts, with_parts
from flowdc.loaders.shards.stored import SpanKey, serving
from flowdc.loaders.shuffle import derive_seeds
from flowdc.loaders.streams.io_buffer import is_prefetch_thread
from flowdc.loaders.streams.packer import Packer
from flowdc.loaders.streams.seeding import seeded

log = logging.getLogger(__name__)

_STAND_IN_TRIES = 1000


class Samples(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass(frozen=True)
class BatchRequest:
    indices: list[int]
    place: tuple[int, int, int]  # the stream's seed, the epoch and the batch's position
    least: int  # random samples stand in for removed and damaged ones, up to this size
    has_peers: bool  # whether there are other ranks
    spans: Mapping[SpanKey, bytes] | None  # the samples' bytes, if they were read ahead

    @property
    def seed(self) -> int:
        return int(derive_seeds(1, "batch", *self.place)[0]) % 2**32


@dataclass(frozen=True)
class LoadedBatch:
    batch: Any
    size: int
    skipped: int

    def pin_memory(self) -> "LoadedBatch":
        """A DataLoader calls this on what its workers send."""
        return replace(self, batch=pin_memory(self.batch))  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class _UnfinishedBatch:
    """Its transforms run in the thread that asks for `batch`."""

    finish: Callable[[], LoadedBatch]
    size: int
    skipped: int

    @functools.cached_property
    def batch(self) -> Any:
        return self.finish().batch


def can_pin() -> bool:
    if not (available := torch.accelerator.is_available()):
        warnings.warn("pin_memory has no effect, as there is no accelerator.", stacklevel=3)
    return available


@dataclass(frozen=True)
class BatchReader:
    dataset: Samples
    packer: Callable[[list[Any]], Any] | None
    skip_damaged: bool
    pin_memory: bool

    def __call__(self, request: BatchRequest) -> LoadedBatch | _UnfinishedBatch:
        if not is_prefetch_thread():
            with seeded(request.seed) if self._runs_users_code else contextlib.nullcontext():
                return self._packed(*self._read(self._source, request))
        if not (request.has_peers and self._runs_users_code and self._parts):
            return self._packed(*self._read(self._source, request))
        # Threads share their random numbers with the model, so they cannot be seeded for a batch.
        # Unseeded, ranks that seed their models alike would transform their samples alike.
        samples, skipped = self._read(self._untransformed, request)
        finish = functools.partial(self._transformed, samples, skipped, request.seed)
        return _UnfinishedBatch(finish, len(samples), skipped)

    @property
    def _parts(self) -> list[ShardDataset] | None:
        return plain_parts(self.dataset)

    @property
    def _runs_users_code(self) -> bool:
        has_own_packer = self.packer is not None and type(self.packer) is not Packer
        return has_own_packer or not self._parts or any(p.transform for p in self._parts)

    @property
    def _source(self) -> Samples:
        """Images that only a Packer sees are decoded no larger than it needs them."""
        side = self.packer.least_side if isinstance(self.packer, Packer) else None
        if self._runs_users_code or not (side and self._parts):
            return self.dataset
        view: Samples = with_parts(self.dataset, [part._for_squares(side) for part in self._parts])
        return view

    @property
    def _untransformed(self) -> Samples:
        """Each sample is its transform, ready to be called."""
        parts = [
            part.with_transform(functools.partial(functools.partial, part.transform or _unchanged))
            for part in self._parts or ()
        ]
        view: Samples = with_parts(self.dataset, parts)
        return view

    def _read(self, dataset: Samples, request: BatchRequest) -> tuple[list[Any], int]:
        """The samples, and how many were skipped."""
        samples = []
        with serving(request.spans):
            for index in request.indices:
                try:
                    samples.append(dataset[index])
                except DamagedSampleError as error:
                    self._skip(error)
        skipped = len(request.indices) - len(samples)
        if skipped:
            rng = random.Random(request.seed)
            samples += [self._stand_in(dataset, rng) for _ in range(request.least - len(samples))]
        return samples, skipped

    def _skip(self, error: DamagedSampleError) -> None:
        if not (self.skip_damaged or isinstance(error, RemovedSampleError)):
            raise error
        log.info("Skipped: %s", error)

    def _stand_in(self, dataset: Samples, rng: random.Random) -> Any:
        for _ in range(_STAND_IN_TRIES):
            try:
                return dataset[rng.randrange(len(dataset))]
            except DamagedSampleError as error:
                self._skip(last := error)
        raise DamagedSampleError(f"Nearly no sample can be read. The last one tried: {last}")

    def _transformed(self, calls: list[Callable[[], Any]], skipped: int, seed: int) -> LoadedBatch:
        with seeded(seed):
            return self._packed([call() for call in calls], skipped)

    def _packed(self, samples: list[Any], skipped: int) -> LoadedBatch:
        batch = self.packer(samples) if self.packer and samples else samples
        loaded = LoadedBatch(batch, len(samples), skipped)
        return loaded.pin_memory() if self.pin_memory and not get_worker_info() else loaded


def _unchanged(sample: Any) -> Any:
    return sample
