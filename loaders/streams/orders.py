"""Which samples stand at an epoch's positions, in order or shuffled across the whole dataset."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from flowdc.loaders.shards.index import Ids
from flowdc.loaders.shuffle import Permutation


@dataclass(frozen=True)
class Draw:
    """One rank's samples in one step."""

    indices: Ids
    windows: Ids | None = None  # each sample's window, where those are read ahead


class EpochOrder(Protocol):
    has_windows: bool

    def draw(self, step: range, share: range) -> Draw:
        """The samples of the rank that has the stretch `share` of the positions in `step`."""


class GlobalOrder:
    def __init__(
        self,
        size: int,
        counts: Ids | None,
        shuffle: bool,
        seed: int,
        epoch: int,
        window: int | None,
    ) -> None:
        """`counts` says how often each sample comes, if not once. `window` is in positions."""
        self._window, self.has_windows = window, window is not None
        self._permutation = Permutation(size, "epoch", seed, epoch) if shuffle else None
        self._ends = None if counts is None else counts.cumsum(dtype=np.min_scalar_type(size))

    def draw(self, step: range, share: range) -> Draw:
        if self._permutation:
            places = self._permutation.between(share.start, share.stop)
        else:
            places = np.arange(share.start, share.stop)
        if self._ends is not None:
            places = np.searchsorted(self._ends, places.astype(self._ends.dtype), "right")
        if self._window is None:
            return Draw(places)
        return Draw(places, np.full(len(places), step.start // self._window))
