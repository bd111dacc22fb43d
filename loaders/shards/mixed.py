"""Several datasets as one, with one list of classes."""

import copy
import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.loaders.shards.catalog import Sample
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.shards.gaps import remaining, remaining_batch
from flowdc.loaders.shards.index import locate
from flowdc.loaders.shards.relabelling import joined_classes
from flowdc.loaders.shards.stored import StoredShard


class MixedDataset:
    """The samples of `datasets`, one after another. Each keeps its decoding and transform.

    `classes` has every dataset's class names, and a sample's `cls` is a place in that list. Its
    `__dataset__` is the place of its dataset. In a DataStream's epoch, each dataset has a share of
    the samples in proportion to its weight; without `weights`, every sample comes once.
    """

    def __init__(
        self, datasets: Sequence[ShardDataset], weights: Sequence[float] | None = None
    ) -> None:
        if not isinstance(datasets, Sequence) or {*map(_is_dataset, datasets)} != {True}:
            raise InputError("MixedDataset needs a list of ShardDatasets. Open each path as one.")
        self.weights = None if weights is None else _checked(weights, datasets)
        names = joined_classes(dataset.classes for dataset in datasets)
        whole = [dataset.classes for dataset in datasets if len(dataset.classes) == len(names)]
        self.classes = list(whole[0]) if whole else sorted(names)
        self._datasets = [
            dataset.with_classes(self.classes) if self.classes else copy.copy(dataset)
            for dataset in datasets
        ]
        for place, dataset in enumerate(self._datasets):
            dataset._place_in_mix = place
        self._starts = [0, *itertools.accumulate(map(len, datasets))]

    @property
    def sizes(self) -> list[int]:
        """How many samples each dataset has."""
        return [len(dataset) for dataset in self._datasets]

    def __len__(self) -> int:
        return self._starts[-1]

    def __repr__(self) -> str:
        return f"<MixedDataset of {len(self):,} samples from {len(self._datasets)} datasets>"

    def __iter__(self) -> Iterator[Any]:
        return remaining(self, range(len(self)))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        return remaining_batch(self, indices)

    def __getitem__(self, index: int) -> Any:
        place, own_index = locate(index, self._starts)
        return self._datasets[place][own_index]

    def with_transform(self, transform: Callable[[Sample], Any] | None) -> Self:
        """The same mix, with this transform in place of each dataset's own."""
        view = copy.copy(self)
        view._datasets = [dataset.with_transform(transform) for dataset in self._datasets]
        return view

    def with_classes(self, classes: Sequence[str]) -> Self:
        """The same mix, with `cls` counting in this list, which must have all its classes."""
        view = copy.copy(self)
        view._datasets = [dataset.with_classes(classes) for dataset in self._datasets]
        view.classes = view._datasets[0].classes
        return view

    def column(self, name: str) -> pa.ChunkedArray:
        """A ledger column that all the datasets have. `class_id` counts in `classes`."""
        columns = [dataset.column(name) for dataset in self._datasets if len(dataset)]
        tables = [pa.table({name: column}) for column in columns]
        try:
            return pa.concat_tables(tables, promote_options="permissive")[name]
        except pa.ArrowException as error:
            raise InputError(f"The datasets' columns {name!r} do not fit: {error}.") from None

    def fingerprint(self) -> str:
        """Equal for mixes of the same samples in the same order, whatever their weights."""
        parts = " ".join(dataset.fingerprint() for dataset in self._datasets)
        return hashlib.sha256(parts.encode()).hexdigest()[:32]


def stored_shards(dataset: Any) -> list[StoredShard] | None:
    """The shards that hold a dataset's samples, in order. None if it is not one of ours."""
    parts = dataset._datasets if isinstance(dataset, MixedDataset) else [dataset]
    if not all(map(_is_dataset, parts)):
        return None
    shards = [shard for part in parts for shard in part._shards]
    # A subclass may number its samples in a way of its own.
    return shards if sum(len(shard.index) for shard in shards) == len(dataset) else None


def plain_parts(dataset: Any) -> list[ShardDataset] | None:
    """The datasets that it consists of. None if code of the user's gives the samples."""
    parts = dataset._datasets if type(dataset) is MixedDataset else [dataset]
    return parts if all(type(part) is ShardDataset for part in parts) else None


def with_parts(dataset: Any, parts: list[ShardDataset]) -> Any:
    """The dataset with other views of its `plain_parts`."""
    if not isinstance(dataset, MixedDataset):
        return parts[0]
    view = copy.copy(dataset)
    view._datasets = parts
    return view


def is_split_by_lots(dataset: Any) -> bool:
    """Whether some of its samples were chosen by a split that was not `exact`."""
    parts = dataset._datasets if isinstance(dataset, MixedDataset) else [dataset]
    return any(_is_dataset(part) and part._split_seeds for part in parts)


def _is_dataset(value: object) -> bool:
    return isinstance(value, ShardDataset)


def _checked(weights: Sequence[float], datasets: Sequence[ShardDataset]) -> list[float]:
    shares = [float(weight) for weight in weights]
    usable = all(math.isfinite(share) and share >= 0 for share in shares) and any(shares)
    if len(shares) != len(datasets) or not usable:
        raise InputError(
            f"Cannot mix {len(datasets)} datasets by the weights {shares}. Give each dataset a "
            "weight from 0, and at least one a weight above 0."
        )
    for place, dataset in enumerate(datasets):
        if shares[place] and not len(dataset):
            raise InputError(f"Dataset {place} of the mix has no samples. Widen its filter.")
    return shares
