"""Samples that have a number but cannot be served, and going past those that were removed."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flowdc.errors import DatasetError


class DamagedSampleError(DatasetError):
    """A sample cannot be read or decoded. The message names its shard and key."""


class RemovedSampleError(DamagedSampleError):
    """A sample has left the dataset since that was opened."""


def remaining(dataset: Any, indices: Iterable[int]) -> Iterator[Any]:
    for index in indices:
        try:
            sample = dataset[index]
        except RemovedSampleError:
            continue
        yield sample


def remaining_batch(dataset: Any, indices: Sequence[int]) -> list[Any]:
    """For a DataLoader, whose batches may not be empty: if need be, a later sample stands in."""
    samples = list(remaining(dataset, indices))
    if len(indices) and not samples:
        later = ((indices[0] + step) % len(dataset) for step in range(len(dataset)))
        samples += itertools.islice(remaining(dataset, later), 1)
    return samples
