"""Shuffled reads from FLOW-DC's shards, against webdataset's sequential reads of the same tars.

The worker's own code writes shards of 1,000 random items for each item size, each sample with its
JSON, label and caption. They are in the page cache, so this measures the readers and not the disk.
Every reader makes one epoch of undecoded samples in one thread, and all must deliver the same
number of bytes. Opening is timed too, so FLOW-DC pays for building its index:

- webdataset: `WebDataset(tars)`, unshuffled.
- ShardDataset: one sample at a time, in a random order across all shards.
- DataStream: batches of 64, shuffled across all shards.
- DataStream, verified: the same, and each item is checked against its sha256.

Readers take turns, and the best of three rounds counts. The speed is in samples for each
CPU-second of all threads.
"""

import argparse
import itertools
import random
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import webdataset

from benchmarks.support import print_table
from flowdc.loaders import DataStream, ShardDataset
from flowdc.text import format_bytes
from tests.support.datasets import make_dataset

SAMPLES_BY_ITEM_SIZE = {10_000: 10_000, 100_000: 4_000}
SHARD_SAMPLES, BATCH_SIZE, ROUNDS = 1000, 64, 3
SUFFIXES = ("jpg", "json", "cls", "txt")

Samples = Iterable[dict[str, Any]]


def sequential(folder: Path) -> Samples:
    return webdataset.WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=False)


def one_by_one(folder: Path) -> Samples:
    dataset = ShardDataset(folder)
    return map(dataset.__getitem__, random.Random(1).sample(range(len(dataset)), len(dataset)))


def shuffled(folder: Path, verify: bool = False) -> Samples:
    stream = DataStream(ShardDataset(folder, verify=verify), BATCH_SIZE, seed=1)
    return itertools.chain.from_iterable(stream)


READERS: dict[str, Callable[[Path], Samples]] = {
    "webdataset, sequential": sequential,
    "ShardDataset, shuffled": one_by_one,
    "DataStream, shuffled": shuffled,
    "DataStream, shuffled and verified": lambda folder: shuffled(folder, verify=True),
}


def write_shards(folder: Path, item_size: int, count: int) -> None:
    chance = random.Random(0)
    make_dataset(
        folder,
        [
            chance.randbytes(chance.randint(item_size // 2, item_size * 3 // 2))
            for _ in range(count)
        ],
        labels=[f"species {chance.randrange(100)}" for _ in range(count)],
        captions=[f"photo number {row} of a species" for row in range(count)],
        chunk_size=SHARD_SAMPLES,
    )


def best_seconds(folder: Path) -> dict[str, float]:
    best, totals = dict.fromkeys(READERS, float("inf")), set()
    for _, (name, reader) in itertools.product(range(ROUNDS), READERS.items()):
        start = time.process_time()
        totals.add(sum(len(sample[suffix]) for sample in reader(folder) for suffix in SUFFIXES))
        best[name] = min(best[name], time.process_time() - start)
    if len(totals) != 1:
        raise SystemExit(f"The readers delivered different numbers of bytes: {totals}")
    return best


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of samples")
    scale = parser.parse_args(argv).scale
    rows = []
    for item_size, samples in SAMPLES_BY_ITEM_SIZE.items():
        count = max(round(samples * scale), 1)
        with tempfile.TemporaryDirectory() as folder:
            write_shards(Path(folder), item_size, count)
            best = best_seconds(Path(folder))
        baseline = next(iter(best.values()))
        for name, seconds in best.items():
            speeds = f"{count / seconds:,.0f}", f"{baseline / seconds:.1f} ×"
            rows.append([format_bytes(item_size), f"{count:,}", name, *speeds])
    print_table(["mean item", "samples", "reader", "samples a CPU-second", "vs webdataset"], rows)


if __name__ == "__main__":
    main()
