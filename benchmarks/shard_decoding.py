"""Photos decoded and cropped to 224 px for each CPU-second, beside webdataset with Pillow.

Every reader makes batches of 64 central squares, as uint8 [64, 3, 224, 224], from the same tars in
the page cache, in one thread. webdataset decodes with `decode("pil")` and scales with
`ImageOps.fit`, bilinear. Readers take turns, and the best of three rounds counts.

The photos are those of the resizing benchmark. The table gives their file size, which decides the
result for large ones: entropy decoding takes the same time at any scale.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import webdataset
from PIL import Image, ImageOps

from benchmarks.resizing import write_photo
from benchmarks.shard_reading import BATCH_SIZE, ROUNDS
from benchmarks.support import print_table
from flowdc.loaders import DataStream, Packer, ShardDataset
from flowdc.text import format_bytes
from tests.support.datasets import make_dataset

SIDE = 224
PHOTOS_BY_WIDTH = {500: 640, 2048: 128}
DISTINCT = 4


def with_webdataset(folder: Path) -> Iterable[torch.Tensor]:
    def square(image: Image.Image) -> torch.Tensor:
        image = ImageOps.fit(image, (SIDE, SIDE), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)

    samples = webdataset.WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=False)
    pairs = samples.decode("pil").to_tuple("jpg", "cls").map_tuple(square, None)
    return (images for images, _ in pairs.batched(BATCH_SIZE))


def with_flowdc(folder: Path, **options: Any) -> Iterable[torch.Tensor]:
    dataset = ShardDataset(folder, decode=["image", "label"])
    packer = Packer("jpg", "cls", image_size=SIDE, dtype="uint8", **options)
    return (batch["jpg"] for batch in DataStream(dataset, BATCH_SIZE, packer=packer))


READERS: dict[str, Callable[[Path], Iterable[torch.Tensor]]] = {
    "webdataset with Pillow": with_webdataset,
    "FLOW-DC": with_flowdc,
    "FLOW-DC, fast_resize=False": lambda folder: with_flowdc(folder, fast_resize=False),
}


def best_seconds(folder: Path, count: int) -> dict[str, float]:
    best = dict.fromkeys(READERS, float("inf"))
    for _, (name, reader) in itertools.product(range(ROUNDS), READERS.items()):
        start = time.process_time()
        if sum(batch.numel() for batch in reader(folder)) != count * 3 * SIDE * SIDE:
            raise SystemExit(f"{name} did not deliver every photo.")
        best[name] = min(best[name], time.process_time() - start)
    return best


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source-quality", type=int, default=90, help="of the JPEGs")
    quality = parser.parse_args(argv).source_quality
    torch.set_num_threads(1)
    rows = []
    for width, count in PHOTOS_BY_WIDTH.items():
        with tempfile.TemporaryDirectory() as scratch:
            photos = []
            for seed in range(DISTINCT):
                write_photo(path := Path(scratch, "photo.jpg"), width, quality, seed)
                photos.append(path.read_bytes())
            items = list(itertools.islice(itertools.cycle(photos), count))
            folder = make_dataset(Path(scratch, "data"), items, ["a"] * count, chunk_size=200)
            best = best_seconds(folder, count)
        source = f"{width:,} px, {format_bytes(sum(map(len, photos)) / DISTINCT)}"
        baseline = next(iter(best.values()))
        for name, seconds in best.items():
            rows.append([source, name, f"{count / seconds:,.0f}", f"{baseline / seconds:.2f} ×"])
    print_table(["photos", "reader", "photos a CPU-second", "vs webdataset"], rows)


if __name__ == "__main__":
    main()
