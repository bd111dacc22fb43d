"""Which partition each row goes to. Both groupings are asked about the rows in order.

Neither uses numpy's random numbers, which may change between its versions: a plan that is made
again on another machine must come out the same.
"""

import bisect
import hashlib
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_FEISTEL_ROUNDS = 6
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)  # SplitMix64's


class Grouping(Protocol):
    partitions: int

    def assign(self, rows: Integers, hosts: NDArray[np.int32]) -> Integers: ...


class StandardGrouping:
    """Shuffles the rows and cuts them into chunks. The shuffle is a cipher: it needs no table."""

    def __init__(self, rows: int, chunk_size: int, seed: int) -> None:
        self.partitions = -(-rows // chunk_size)
        self._rows = rows
        self._chunk_size = min(chunk_size, rows)
        self._bits = max(2, (rows - 1).bit_length())
        key = hashlib.shake_128(str(seed).encode()).digest(8 * _FEISTEL_ROUNDS)
        self._keys = np.frombuffer(key, "<u8")

    def assign(self, rows: Integers, hosts: NDArray[np.int32]) -> Integers:
        places = self._permute(rows.astype(np.uint64))
        outside = np.flatnonzero(places >= self._rows)
        while len(outside):  # the cipher permutes a power of two: walk on until back in range
            places[outside] = self._permute(places[outside])
            outside = outside[places[outside] >= self._rows]
        return places.astype(np.int64) // self._chunk_size

    def _permute(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        low_bits = self._bits // 2
        high_bits = self._bits - low_bits
        for key in self._keys:
            high, low = values >> low_bits, values & ((1 << low_bits) - 1)
            noise = (low ^ key) * _MIXERS[0]
            noise = (noise ^ (noise >> 31)) * _MIXERS[1]
            values = (low << high_bits) | (high ^ (noise >> (64 - high_bits)))
        return values


class HostGrouping:
    """Each host fills whole chunks with its first rows. What remains of it is never split."""

    def __init__(self, host_rows: Integers, chunk_size: int) -> None:
        self._chunk_size = min(chunk_size, int(host_rows.sum()))
        self._whole_chunks, remainders = np.divmod(host_rows, self._chunk_size)
        self._first_chunk = np.cumsum(self._whole_chunks) - self._whole_chunks
        self._shared_chunk = self._whole_chunks.sum() + _pack(remainders, self._chunk_size)
        self._seen = np.zeros_like(host_rows)
        self.partitions = int(self._shared_chunk.max()) + 1

    def assign(self, rows: Integers, hosts: NDArray[np.int32]) -> Integers:
        partitions: Integers = self._shared_chunk[hosts]
        large = np.flatnonzero(self._whole_chunks[hosts])
        large = large[np.argsort(hosts[large], kind="stable")]
        hosts = hosts[large]
        distinct, starts, counts = np.unique(hosts, return_index=True, return_counts=True)
        place_in_host = self._seen[hosts] + np.arange(len(hosts)) - np.repeat(starts, counts)
        self._seen[distinct] += counts
        chunks = place_in_host // self._chunk_size
        whole = chunks < self._whole_chunks[hosts]
        partitions[large[whole]] = (self._first_chunk[hosts] + chunks)[whole]
        return partitions


def _pack(sizes: Integers, capacity: int) -> Integers:
    """Each item's bin by first-fit decreasing, or -1 if its size is 0.

    Items of one size are placed together, so millions of tiny hosts cost few steps.
    """
    order = np.argsort(sizes, kind="stable")
    distinct, starts = np.unique(sizes[order], return_index=True)
    waiting = dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))
    sizes_left = [size for size in waiting if size]
    bins = np.full_like(sizes, -1)
    current = 0
    while sizes_left:
        room = capacity
        while fitting := bisect.bisect_right(sizes_left, room):
            size = sizes_left[fitting - 1]
            count = min(room // size, len(waiting[size]))
            bins[waiting[size][:count]] = current
            waiting[size] = waiting[size][count:]
            room -= count * size
            if not len(waiting[size]):
                del sizes_left[fitting - 1]
        current += 1
    return bins
