"""Samples exported for each CPU-second, beside a loop that reads and writes them with `webdataset`.

Both shuffle, and write shards of 5,000 samples with the same members. `flowdc export` mixes across
everything and checks each item's sha256; the loop mixes in a buffer of 5,000 and checks nothing.
CPU time is that of the whole command. An export of a few samples is subtracted from each, so that
neither's start-up counts.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pyarrow as pa

import flowdc
from benchmarks.downloading import jpeg
from benchmarks.support import measure, print_table, serve_files

_FEW = 20
_LOOP = """
import glob, os, sys, webdataset
os.makedirs(sys.argv[2])
samples = webdataset.WebDataset(sorted(glob.glob(sys.argv[1] + "/*.tar")), shardshuffle=100)
with webdataset.ShardWriter(sys.argv[2] + "/%05d.tar", 5000, encoder=False, verbose=0) as shards:
    for sample in samples.shuffle(5000):
        shards.write(sample)
"""


def make_source(folder: Path, count: int, size: int) -> Path:
    files, dataset = folder / "files", folder / f"source-{count}"
    files.mkdir(exist_ok=True)
    with serve_files(files) as server:
        manifest = {
            "url": list(map(server.url, server.add_copies([jpeg(size)], count))),
            "label": [f"class {row % 100}" for row in range(count)],
            "caption": [f"a photo with the number {row}" for row in range(count)],
        }
        flowdc.download(pa.table(manifest), dataset, allow_private=True, quiet=True)
    return dataset


def cpu_seconds(source: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        flags = ["--shuffle", "--shard-size", 5000]
        ours = measure(
            [sys.executable, "-m", "flowdc", "export", source, "-o", f"{folder}/a", *flags]
        )
        loop = measure([sys.executable, "-c", _LOOP, source, f"{folder}/b"])
    return ours.cpu_seconds, loop.cpu_seconds


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=40_000)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 50_000], help="in bytes")
    args, rows = parser.parse_args(argv), []
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as folder:
            many, few = (
                cpu_seconds(make_source(Path(folder), count, size))
                for count in (args.samples + _FEW, _FEW)
            )
        ours, loop = (
            args.samples / (total - start) for total, start in zip(many, few, strict=True)
        )
        rows.append([f"{size / 1000:g} kB", f"{ours:,.0f}", f"{loop:,.0f}", f"{ours / loop:.1f}"])
    print_table(["item", "FLOW-DC, samples per CPU-second", "webdataset", "ratio"], rows)


if __name__ == "__main__":
    main()
