"""How often each sample comes in a weighted epoch.

Samples of equal weight form a group. An epoch is as long as the dataset, and gives each group its
share of that, rounded up or down. Within a group, samples come in rotation from epoch to epoch: a
class that is thinned to a tenth shows all of its samples in about ten epochs.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.cells import python_values
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.shards.index import Ids, narrowest
from flowdc.loaders.shards.mixed import MixedDataset
from flowdc.loaders.shards.selection import group_numbers
from flowdc.loaders.shuffle import derive_seeds, uniform

Floats = npt.NDArray[np.float64]
Weights = str | Mapping[Any, float] | Sequence[float] | npt.NDArray[Any]

BALANCED = "balanced"

_CHUNK = 1 << 20  # samples worked on at once, which bounds the temporary arrays


class SampleWeights:
    def __init__(self, groups: Ids, each: Floats) -> None:
        """`groups` numbers each sample's group, and `each` is the weight of one of its samples."""
        self._groups = narrowest(groups)
        self._sizes = np.bincount(groups, minlength=len(each))
        mass = each * self._sizes
        self._expected = mass / mass.cumsum()[-1] * len(groups)  # draws for each group, an epoch
        self._ranks: tuple[int, Ids] | None = None
        digest = hashlib.sha256(self._groups.tobytes())
        digest.update(self._expected.astype("<f4").tobytes())
        self.digest = digest.hexdigest()[:32]

    def counts(self, seed: int, epoch: int) -> Ids:
        """For each sample, how often this epoch has it. They add up to the dataset's length."""
        total, sizes = len(self._groups), np.maximum(self._sizes, 1)
        ends = (self._expected.cumsum() + uniform(1, "quota", seed, epoch)).astype(np.int64)
        ends[np.flatnonzero(self._expected)[-1] :] = total
        rounds, extra = np.divmod(np.diff(np.minimum(ends, total), prepend=0), sizes)
        first = (self._expected * epoch % sizes).astype(np.int64)  # where the rotation stands
        ranks = self._ranks_in_groups(seed)
        counts = np.empty(total, np.min_scalar_type(int(rounds.max()) + 1))
        for start in range(0, total, _CHUNK):
            chunk = slice(start, start + _CHUNK)
            of = self._groups[chunk]
            counts[chunk] = rounds[of] + ((ranks[chunk] - first[of]) % sizes[of] < extra[of])
        return counts

    def _ranks_in_groups(self, seed: int) -> Ids:
        """Each sample's place in a random order of its group."""
        if self._ranks is None or self._ranks[0] != seed:
            total = len(self._groups)
            # Unlike numpy's Generator, RandomState promises the same draws in every release.
            rng = np.random.RandomState(derive_seeds(4, "weights", seed).view("<u4"))
            order = narrowest(rng.permutation(total))
            order = order[np.argsort(self._groups[order], kind="stable")]
            ranks = np.empty(total, np.min_scalar_type(int(self._sizes.max())))
            ranks[order] = np.arange(total) - np.repeat(
                self._sizes.cumsum() - self._sizes, self._sizes
            )
            self._ranks = seed, ranks
        return self._ranks[1]


def weigh(dataset: Any, weights: Weights | None, by: str | None) -> SampleWeights | None:
    """None if every sample comes once in each epoch."""
    shares = dataset.weights if isinstance(dataset, MixedDataset) else None
    if by is not None and not (isinstance(weights, Mapping) or _is_balanced(weights)):
        raise InputError(f'weight_by needs weights="{BALANCED}", or a dict of weights by value.')
    if (weights is None and shares is None) or not len(dataset):
        return None
    groups: Ids = np.zeros(len(dataset), np.int64)
    each: Floats = np.ones(1)
    if _is_balanced(weights) or isinstance(weights, Mapping):
        groups, each = _by_value(dataset, weights if isinstance(weights, Mapping) else None, by)
    elif weights is not None:
        each, groups = np.unique(_for_each_sample(dataset, weights), return_inverse=True)
    if not (np.isfinite(each).all() and (each >= 0).all() and each.any()):
        raise InputError(
            "Weights must be numbers from 0, none missing, and some sample's must be above 0."
        )
    each = each / each.max()
    if shares is not None:
        groups, each = _within_datasets(groups, each, dataset.sizes, shares)
    return SampleWeights(groups, each)


def _is_balanced(weights: object) -> bool:
    return isinstance(weights, str) and weights == BALANCED


def _column(dataset: Any, name: str) -> pa.ChunkedArray:
    if not isinstance(dataset, ShardDataset | MixedDataset):
        raise InputError(
            "Only a ShardDataset or MixedDataset has classes and columns to weight by. "
            "Give weights as an array with a number for each sample."
        )
    return dataset.column(name)


def _by_value(
    dataset: Any, table: Mapping[Any, float] | None, by: str | None
) -> tuple[Ids, Floats]:
    groups, distinct = group_numbers(_column(dataset, by or "class_id"))
    if not by and not dataset.classes:
        raise InputError("The dataset has no classes to weight. Name a column in weight_by.")
    if table is None:
        return groups, 1 / np.bincount(groups)
    values = python_values(distinct)
    # A class goes by its name or its number. Filters may have left it without samples.
    known = {name: n for n, name in enumerate(dataset.classes)} if not by else {}
    known |= {value: value for value in [*known.values(), *values]}
    for key in table.keys() - known.keys():
        examples = ", ".join(map(repr, list(known)[:5]))
        raise InputError(f"weights names {key!r}, but {by or 'the class'} is one of {examples}...")
    given = {known[key]: weight for key, weight in table.items()}
    return groups, _floats([given.get(value, 1) for value in values])


def _for_each_sample(dataset: Any, weights: Any) -> Floats:
    if isinstance(weights, str):
        column = _column(dataset, weights)
        try:
            weights = pc.cast(column, pa.float64(), safe=False).to_numpy()
        except pa.ArrowException:
            raise InputError(
                f"The column {weights!r} does not hold numbers. To give each of its values an "
                f'equal share, pass weights="{BALANCED}", weight_by={weights!r}.'
            ) from None
    if (numbers := _floats(weights)).shape != (len(dataset),):
        raise InputError(
            f"There are {numbers.size:,} weights for {len(dataset):,} samples. "
            "Give one for each sample, or a dict of weights by class."
        )
    return numbers


def _floats(values: Any) -> Floats:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Weights must be numbers ({error}).") from None


def _within_datasets(
    groups: Ids, each: Floats, sizes: list[int], shares: list[float]
) -> tuple[Ids, Floats]:
    """A mix's weights divide the epoch among its datasets, and the samples' divide each share."""
    new_groups, new_each, first = [], [], 0
    for place, own in enumerate(np.split(groups, np.cumsum(sizes)[:-1])):
        mass = (np.bincount(own, minlength=len(each)) * each).cumsum()[-1]
        if shares[place] and not mass:
            raise InputError(f"Every sample of dataset {place} has weight 0. Give the mix that 0.")
        new_groups.append(own + first)
        new_each.append(each * (shares[place] / mass if mass else 0))
        first += len(each)
    return np.concatenate(new_groups), np.concatenate(new_each)
