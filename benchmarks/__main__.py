"""Runs the benchmarks one after another. Keep the machine otherwise idle."""

import argparse
import subprocess
import sys

NAMES = [
    "web",
    "downloading",
    "sources",
    "politeness",
    "scaling",
    "planning",
    "cluster",
    "footprint",
    "resizing",
    "updating",
    "exporting",
    "curating",
    "shard_reading",
    "shard_locality",
    "shard_opening",
    "shard_decoding",
    "tokens",
]
WITH_PEER = ("web", "downloading", "resizing")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--img2dataset", metavar="PATH", help="its command, to measure beside ours")
args = parser.parse_args()

failed = []
for name in NAMES:
    print(f"\n## {name}\n", flush=True)
    peer = ["--img2dataset", args.img2dataset] if args.img2dataset and name in WITH_PEER else []
    if subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *peer]):
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
