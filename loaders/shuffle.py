"""Seeded orders that never change between releases, as checkpoints and splits rely on them."""

import hashlib
import math

import numpy as np
import numpy.typing as npt

Indices = npt.NDArray[np.int64]

_ROUNDS = 8
_WINDOW = 1024  # numpy takes about as long for this many as for one
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)  # SplitMix64's
_HALF_WORD = np.uint64(32)


def derive_seeds(count: int, *parts: int | str) -> npt.NDArray[np.uint64]:
    """`count` unrelated 64-bit numbers that depend on `parts` alone."""
    return np.frombuffer(
        hashlib.shake_128(" ".join(map(str, parts)).encode()).digest(8 * count), "<u8"
    )


def uniform(count: int, *parts: int | str) -> npt.NDArray[np.float64]:
    """`count` unrelated numbers in [0, 1) that depend on `parts` alone."""
    return (derive_seeds(count, *parts) >> np.uint64(11)) / 2.0**53


class Permutation:
    """A shuffle of `range(size)` that needs no list, and gives any stretch of itself at once.

    A Feistel network permutes the cells of the smallest square that holds `size` numbers. A
    number that lands beyond `size` goes through it again.
    """

    def __init__(self, size: int, *seed: int | str) -> None:
        self._size = size
        self._side = np.uint64(math.isqrt(max(size - 1, 0)) + 1)
        self._keys = list(derive_seeds(_ROUNDS, *seed))
        self._window_start, self._window = 0, np.empty(0, np.int64)

    def between(self, start: int, stop: int) -> Indices:
        if not self._window_start <= start <= stop <= self._window_start + len(self._window):
            self._window_start = start
            self._window = self._compute(start, min(max(stop, start + _WINDOW), self._size))
        return self._window[start - self._window_start : stop - self._window_start]

    def _compute(self, start: int, stop: int) -> Indices:
        numbers = self._scramble(np.arange(start, stop, dtype=np.uint64))
        while len(beyond := np.flatnonzero(numbers >= self._size)):
            numbers[beyond] = self._scramble(numbers[beyond])
        return numbers.astype(np.int64)

    def _scramble(self, numbers: npt.NDArray[np.uint64]) -> npt.NDArray[np.uint64]:
        left, right = np.divmod(numbers, self._side)
        for key in self._keys:
            mixed = (right ^ key) * _MULTIPLIERS[0]
            mixed = (mixed ^ mixed >> _HALF_WORD) * _MULTIPLIERS[1] >> _HALF_WORD
            mixed += left
            # The remainder, as numpy divides by one number several times faster than it takes %.
            left, right = right, mixed - mixed // self._side * self._side
        return left * self._side + right


def spread_order(groups: Indices, *seed: int | str) -> Indices:
    """A random order in which every stretch holds each group in about its overall share.

    `groups` numbers each element's group, from 0.
    """
    size = len(groups)
    shuffled = Permutation(size, *seed).between(0, size)
    grouped = shuffled[np.argsort(groups[shuffled], kind="stable")]
    counts = np.bincount(groups)
    # A group's members stand evenly spaced along [0, 1), from a random phase.
    phases = derive_seeds(len(counts), "phases", *seed) / 2.0**64
    places = np.arange(size) + np.repeat(phases - (np.cumsum(counts) - counts), counts)
    places /= np.repeat(counts, counts)
    return grouped[np.argsort(places, kind="stable")]
