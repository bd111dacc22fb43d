"""Annotating beside the loader, finding near twins, and choosing by a long list.

annotate  `flowdc annotate` with a function that only reads each picture's width, in one process,
          beside a loop over `ShardDataset(decode=True)`. Both are whole commands, with start-up.
twins     With --photos: each picture under those folders, shrunk to 640 px, gets six copies.
          Left out are those under 100 px, and those that are blank without their transparency. Each
          original that the export leaves out is named, as a folder may have true twins.
search    Random hashes. A tenth are twins that differ in up to 20 bits, and a tenth are plain.
lists     `export --only` with a DataComp subset file, of which 1,000 values are in the dataset.
"""

import argparse
import io
import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

import flowdc
from benchmarks.resizing import write_photo
from benchmarks.support import measure, print_table, program
from flowdc.images import perceptual
from flowdc.images.near import near_groups, whole_views
from flowdc.images.rgb import decode_rgb
from flowdc.text import format_bytes, some_of
from tests.support.datasets import image_bytes, make_dataset

ROUNDS = 3
_FUNCTION = 'def width(samples):\n    return {"w": [sample["jpg"].width for sample in samples]}\n'
_LOOP = """import sys
from flowdc.loaders import ShardDataset
for sample in ShardDataset(sys.argv[1], decode=True):
    sample["jpg"].width"""
_SEARCH = """import sys, numpy as np
from flowdc.images.near import near_groups
from flowdc.images.perceptual import VIEW
np.save(sys.argv[2], near_groups(np.asarray(np.memmap(sys.argv[1], VIEW, "r"))))"""
_COPIES = {  # the long side's share, the format and the quality
    "JPEG at 40": (1, "JPEG", 40),
    "JPEG at 75": (1, "JPEG", 75),
    "WebP at 60": (1, "WEBP", 60),
    "half the size": (0.5, "JPEG", 75),
    "a third of the size": (1 / 3, "JPEG", 75),
    "enlarged by half": (1.5, "JPEG", 75),
}


def annotating(scratch: Path, count: int) -> None:
    photos = []
    for seed in range(4):
        write_photo(path := scratch / "photo.jpg", 500, 90, seed)
        photos.append(path.read_bytes())
    items = list(itertools.islice(itertools.cycle(photos), count))
    out = make_dataset(scratch / "photos", items, ["a"] * count, chunk_size=5000)
    (scratch / "my.py").write_text(_FUNCTION)
    annotate = [program("flowdc"), "annotate", out, "--again", "--processes", 1]
    commands = {
        "`ShardDataset`": [sys.executable, "-c", _LOOP, out],
        "`annotate --function`": [*annotate, "--function", f"{scratch}/my.py:width"],
        "`annotate --images`": [*annotate, "--images"],
    }
    costs = [[measure(command) for command in commands.values()] for _ in range(ROUNDS)]
    rows, best = (
        [],
        [min(own, key=lambda cost: cost.cpu_seconds) for own in zip(*costs, strict=True)],
    )
    for name, cost in zip(commands, best, strict=True):
        by_cpu, by_clock = (
            best[0].cpu_seconds / cost.cpu_seconds,
            best[0].wall_seconds / cost.wall_seconds,
        )
        rows.append(
            [
                name,
                f"{count / cost.cpu_seconds:,.0f}",
                f"{by_cpu:.2f}",
                f"{by_clock:.2f}",
                format_bytes(cost.peak_bytes),
            ]
        )
    print_table(
        [f"{count:,} photos", "a CPU-second", "of the loader", "by the clock", "peak"], rows
    )


def _originals(folders: list[Path]) -> Iterator[tuple[Path, Image.Image]]:
    files = (path for folder in folders for path in sorted(folder.rglob("*")))
    for path in files:
        if path.suffix in (".jpg", ".png") and not path.is_symlink():
            picture = decode_rgb(path.read_bytes(), (640, 640))
            picture.thumbnail((640, 640))
            if min(picture.size) >= 100 and np.asarray(picture).min() < 240:
                yield path, picture


def _copy(picture: Image.Image, share: float, file_format: str, quality: int) -> bytes:
    size = round(picture.width * share), round(picture.height * share)
    picture.resize(size).save(file := io.BytesIO(), file_format, quality=quality)
    return file.getvalue()


def twins(scratch: Path, folders: list[Path]) -> None:
    paths, items = [], []
    for path, picture in _originals(folders):
        paths.append(path)
        items += (_copy(picture, *how) for how in [(1, "JPEG", 95), *_COPIES.values()])
    out, count = make_dataset(scratch / "all", items, chunk_size=1000), len(paths)
    measure([program("flowdc"), "annotate", out, "--images"])
    hashes = pa.chunked_array([flowdc.read_ledger(out, ["phash"])["phash"].tolist()])
    groups = near_groups(whole_views(hashes)).reshape(count, -1)
    found, firsts = groups[:, 1:] == groups[:, :1], groups[:, 0] // groups.shape[1]
    cost = measure([program("flowdc"), "export", out, "-o", scratch / "best", "--dedupe-near"])
    rows = flowdc.read_ledger(scratch / "best", ["row"])["row"]
    kept = np.bincount(rows // groups.shape[1], minlength=count)
    print_table(
        [f"{count:,} pictures", "copies found", "originals joined to another"],
        [
            ["by the hash", f"{found.mean():.1%}", np.count_nonzero(firsts != np.arange(count))],
            ["`--dedupe-near`", f"{1 - (kept - 1).clip(0).sum() / found.size:.1%}", sum(kept == 0)],
        ],
    )
    print(f"The export took {cost.cpu_seconds:.0f} CPU-seconds.")
    for place in np.flatnonzero(kept == 0):
        others = (
            paths[other].name for other in np.flatnonzero((firsts == firsts[place]) & (kept > 0))
        )
        print(f"left out: {paths[place].name}, for one of {some_of(list(others))}")


def search(scratch: Path, count: int) -> None:
    random, tenth = np.random.default_rng(0), count // 10
    views = np.memmap(scratch / "views", perceptual.VIEW, "w+", shape=count)
    views["bits"], views["colour"] = random.integers(0, 2**64, (count, 4), np.uint64), 128
    views[tenth : 2 * tenth] = views[:tenth]
    distances, lines = random.integers(0, 21, tenth), np.arange(tenth, 2 * tenth)
    for flip in range(20):
        bits = random.integers(0, 256, tenth).astype(np.uint64)
        views["bits"][lines, bits // 64] ^= (distances > flip) << bits % 64
    views["bits"][-tenth:], views["colour"][-tenth:] = (
        (128, 0, 0, 0),
        random.integers(200, 256, (tenth, 3)),
    )
    views.flush()
    cost = measure([sys.executable, "-c", _SEARCH, scratch / "views", scratch / "groups.npy"])
    groups = np.load(scratch / "groups.npy")
    found = np.mean(groups[:tenth] == groups[tenth : 2 * tenth])
    joined = np.count_nonzero(groups[2 * tenth : -tenth] != np.arange(2 * tenth, count - tenth))
    row = [
        f"{count:,}",
        f"{cost.cpu_seconds:.0f}",
        format_bytes(cost.peak_bytes),
        f"{found:.1%}",
        joined,
    ]
    print_table(["hashes", "CPU-seconds", "peak", "twins found", "others joined"], [row])


def lists(scratch: Path, count: int) -> None:
    uids = np.random.default_rng(0).integers(0, 2**64, 2 * count, np.uint64).view("u8,u8")
    np.save(scratch / "subset.npy", uids)
    own = [f"{high:016x}{low:016x}" for high, low in uids[:: count // 1000].tolist()] + ["x"] * 1000
    out = make_dataset(
        scratch / "pool", [image_bytes()] * len(own), columns={"uid": own}, chunk_size=1000
    )
    only = ["--only", f"uid={scratch}/subset.npy"]
    cost = measure([program("flowdc"), "export", out, "-o", scratch / "subset", *only])
    row = [f"{count:,}", f"{cost.cpu_seconds:.0f}", format_bytes(cost.peak_bytes)]
    print_table(["listed values", "CPU-seconds", "peak"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["annotate", "search", "lists"])
    parser.add_argument("--photos", type=Path, nargs="+", default=[], metavar="DIR")
    args = parser.parse_args()
    parts = {
        "annotate": (annotating, 20_000),
        "search": (search, 10**7),
        "lists": (lists, 3 * 10**7),
    }
    if args.photos:
        with tempfile.TemporaryDirectory() as scratch:
            twins(Path(scratch), args.photos)
    for name in filter(args.parts.__contains__, parts):
        with tempfile.TemporaryDirectory() as scratch:
            parts[name][0](Path(scratch), parts[name][1])


if __name__ == "__main__":
    main()
