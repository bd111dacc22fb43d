"""Time and memory of `flowdc plan`, beside pyarrow reading and rewriting the same file.

The manifest is synthetic parquet with a URL of about 80 characters, a label of 1,000 classes and
an id. Half of its rows take their host from a Zipf distribution and half from a uniform one, in
random order, so that every host appears and a few fill many partitions. Each command runs in a
process of its own, start-up included; memory is that process's peak resident size. The baseline
streams the file in batches, as it must once the file outgrows memory.
"""

import argparse
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.support import measure, print_table, program

_BATCH_ROWS = 1_000_000
_REWRITE = """
import sys, pyarrow.parquet as pq
file = pq.ParquetFile(sys.argv[1], pre_buffer=False)
with pq.ParquetWriter(sys.argv[2], file.schema_arrow) as writer:
    for batch in file.iter_batches(1 << 20):
        writer.write_batch(batch)
"""


def write_manifest(path: Path, rows: int, hosts: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    def text(*pieces: object) -> pa.Array:
        parts = (p if isinstance(p, str) else pa.array(p).cast(pa.string()) for p in pieces)
        return pc.binary_join_element_wise(*parts, "")

    random = np.random.default_rng(0)
    schema = pa.schema({"url": pa.string(), "label": pa.string(), "id": pa.int64()})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, _BATCH_ROWS):
            ids = np.arange(start, min(rows, start + _BATCH_ROWS))
            popular, any_host = random.zipf(1.2, len(ids)), random.integers(hosts, size=len(ids))
            host = np.where(ids % 2, popular % hosts, any_host)
            name = random.integers(1 << 62, size=len(ids))
            urls = text("https://images.site-", host, ".example/uploads/", ids, "/", name, ".jpg")
            writer.write_table(pa.table([urls, text("class ", name % 1000), ids], schema=schema))


def compare(rows: int, hosts: int, chunk_size: int) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        manifest, output = Path(folder, "manifest.parquet"), Path(folder, "out")
        # A child's peak memory starts at its parent's, so this process has to stay small.
        with ProcessPoolExecutor(1) as process:
            process.submit(write_manifest, manifest, rows, hosts).result()
        baseline = measure([sys.executable, "-c", _REWRITE, manifest, output])
        output.unlink()
        costs = {"pyarrow, read and rewrite": baseline}
        plan = [program("flowdc"), "plan", manifest, "-o", output, "--chunk-size", chunk_size]
        for grouping in ("standard", "host"):
            costs[f"flowdc plan, {grouping}"] = measure([*plan, "--grouping", grouping])
            shutil.rmtree(output)
    return [
        [
            f"{rows:,}",
            name,
            f"{cost.wall_seconds:.1f}",
            f"{cost.cpu_seconds:.1f}",
            f"{cost.wall_seconds / baseline.wall_seconds:.1f}",
            f"{cost.peak_bytes / 1e6:,.0f}",
        ]
        for name, cost in costs.items()
    ]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--hosts", type=int, default=200_000)
    parser.add_argument("--chunk-size", type=int, default=10_000)
    args = parser.parse_args(argv)
    print_table(
        ["rows", "command", "seconds", "CPU seconds", "time / pyarrow's", "peak MB"],
        [line for rows in args.rows for line in compare(rows, args.hosts, args.chunk_size)],
    )


if __name__ == "__main__":
    main()
