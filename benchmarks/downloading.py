"""Items per CPU-second, from an nginx without limits on loopback.

Each tool downloads the same three loads with its default settings; img2dataset has re-encoding off,
two processes and 16 threads each. CPU time covers a command's whole process tree, start-up
included, and not nginx. The bare loop is aiohttp on uvloop with 32 requests at once: it hashes each
body and appends it to one file, with no rate control, tar, ledger or fsync. Daft does the same with
its `download` function. It trusts only its own certificates, so it skips the HTTPS load.
"""

import argparse
import asyncio
import hashlib
import importlib.util
import io
import random
import shutil
import statistics
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.support import measure, print_table, program, serve_files

LOADS = [("http", 10_000, 60_000), ("http", 110_000, 30_000), ("https", 110_000, 20_000)]
BARE = "bare aiohttp loop"

_DAFT_LOOP = """
import hashlib, os, sys, daft
os.mkdir(sys.argv[2])
items = daft.functions.download(daft.col("url"), max_connections=32).alias("body")
with open(sys.argv[2] + "/bodies", "wb") as bodies:
    for batch in daft.read_parquet(sys.argv[1]).select(items).to_arrow_iter():
        for body in batch["body"].to_pylist():
            hashlib.sha256(body).digest()
            bodies.write(body)
"""
_NO_CALLS_HOME = {
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "DO_NOT_TRACK": "1",
    "DAFT_ANALYTICS_ENABLED": "0",
}


def jpeg(size: int) -> bytes:
    """A small picture, padded with comments."""
    from PIL import Image

    Image.new("RGB", (64, 48)).save(file := io.BytesIO(), "JPEG")
    picture = file.getvalue()
    padding = random.Random(0).randbytes(size - len(picture))
    parts = [padding[start : start + 60_000] for start in range(0, len(padding), 60_000)]
    return (
        picture[:2]
        + b"".join(b"\xff\xfe" + (len(p) + 2).to_bytes(2) + p for p in parts)
        + picture[2:]
    )


async def bare_loop(manifest: Path, out: Path) -> None:
    import aiohttp

    with pq.ParquetFile(manifest) as file:
        urls = iter(file.read(["url"])["url"].to_pylist())
    out.mkdir()
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        with (out / "bodies").open("wb") as bodies:

            async def fetch() -> None:
                for url in urls:
                    body = await (await session.get(url)).read()
                    hashlib.sha256(body).digest()
                    bodies.write(body)

            await asyncio.gather(*(fetch() for _ in range(32)))


def commands(
    manifest: Path, out: Path, img2dataset: str | None, daft: str | None
) -> dict[str, list[object]]:
    ours = [manifest, "-o", out, "--allow-private"]
    tools: dict[str, list[object]] = {
        BARE: [sys.executable, "-m", "benchmarks.downloading", "--bare", manifest, out],
        "flowdc download": [program("flowdc"), "download", *ours],
    }
    if importlib.util.find_spec("ndcctools"):
        workers = ["--port", 0, "--local-workers", 2]
        tools["flowdc-manager, 2 local workers"] = [program("flowdc-manager"), *ours, *workers]
    if daft:
        tools["Daft"] = [daft, "-c", _DAFT_LOOP, manifest, out]
    if img2dataset:
        flags = (
            "--input_format parquet --output_format webdataset --disable_all_reencoding True "
            "--extract_exif False --processes_count 2 --thread_count 16 "
            "--number_sample_per_shard 5000"
        )
        tools["img2dataset"] = [img2dataset, manifest, "--output_folder", out, *flags.split()]
    return tools


def items_in(out: Path, size: int) -> int:
    count = sum(path.stat().st_size // size for path in out.glob("bodies"))
    for path in out.glob("*.tar"):
        with tarfile.open(path) as tar:
            count += sum(member.size == size for member in tar)
    return count


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--img2dataset", metavar="PATH")
    parser.add_argument("--daft", metavar="PYTHON", help="a Python that has Daft")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of items")
    parser.add_argument("--bare", nargs=2, type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.bare:
        import uvloop

        return uvloop.run(bare_loop(*args.bare))
    rates: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch, serve_files(folder := Path(scratch)) as server:
        manifest, out = folder / "manifest.parquet", folder / "out"
        variables = {"SSL_CERT_FILE": str(server.certificate), "DAFT_PROGRESS_BAR": "0"}
        for scheme, size, items in LOADS:
            names = server.add_copies([jpeg(size)], count := int(items * args.scale))
            urls, item = [server.url(name, scheme) for name in names], folder / names[0]
            pq.write_table(pa.table({"url": urls, "label": ["x"] * count}), manifest)
            daft = args.daft if scheme == "http" else None
            for name, command in commands(manifest, out, args.img2dataset, daft).items():
                cost = measure(command, variables | _NO_CALLS_HOME)
                if (stored := items_in(out, item.stat().st_size)) != count:
                    sys.exit(f"{name} stored {stored} of {count} items.")
                rates.setdefault(name, []).append(count / cost.cpu_seconds)
                shutil.rmtree(out)
            shutil.rmtree(item.parent)
    loads = [f"{size // 1000} kB, {scheme.upper()}" for scheme, size, _ in LOADS]
    return print_table(
        ["items per CPU-second", *loads, "of the bare loop"],
        [[name, *_cells(each, rates[BARE])] for name, each in rates.items()],
    )


def _cells(rates: list[float], bare: list[float]) -> list[str]:
    """The last is the geometric mean of the ratios, over the loads that the tool ran."""
    ratio = statistics.geometric_mean(a / b for a, b in zip(rates, bare, strict=False))
    return [*(f"{rate:,.0f}" for rate in rates), *[""] * (len(bare) - len(rates)), f"{ratio:.2f}"]


if __name__ == "__main__":
    main()
