"""Runs the benchmarks one after another. Keep the machine otherwise idle."""

import argparse
import subprocess
import sys

NAMES = [
    "web",
    "narrow_link",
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
WITH_PEER = ("web", "narrow_link", "downloading", "resizing")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--img2dataset", metavar="PATH", help="its command, to measure beside ours")
parser.add_argument("--daft", metavar="PYTHON", help="a Python that has Daft, likewise")
args = parser.parse_args()

failed = []
for name in NAMES:
    print(f"\n## {name}\n", flush=True)
    peer = ["--img2dataset", args.img2dataset] if args.img2dataset and name in WITH_PEER else []
    peer += ["--daft", args.daft] if args.daft and name == "downloading" else []
    if subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *peer]):
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
