"""One epoch from S3: a FLOW-DC stream, beside webdataset and, if it is installed, litdata.

MinIO serves 30 shards through a proxy that delays each request by 30 ms, and counts requests and
bytes. Every reader is a new process with an empty cache, and reads undecoded samples in batches of
64, without workers. It has its default settings, or else a cache of a fifth of the data. Its time
runs from opening the dataset to the last batch, so FLOW-DC pays for building its index. The best
of three rounds counts.

- webdataset reads the same tars in shuffled order, each through curl, with a buffer of 1,000.
- litdata reads the same samples, shuffled, in its own format, in chunks as large as the shards.
  Install it without obstore, which refuses a plain HTTP endpoint; litdata then uses boto3.
- FLOW-DC also runs as several nodes, which share no cache. They run one after another, so those
  rows have no speed.

The last column is the fewest shards that any full batch drew on.
"""

import argparse
import importlib.util
import itertools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import webdataset

from benchmarks.delay_proxy import DelayProxy, delay_proxy
from benchmarks.shard_reading import BATCH_SIZE, ROUNDS, SHARD_SAMPLES, SUFFIXES, write_shards
from benchmarks.support import print_table, program
from flowdc.loaders import DataStream, ShardDataset
from flowdc.storage import S3Store
from flowdc.storage.s3_client import s3_client, split_s3
from flowdc.text import format_bytes
from tests.support.minio import Minio

Batches = Iterable[list[dict[str, Any]]]


@dataclass(frozen=True)
class Node:
    bucket: str
    tars: list[str]
    cache_dir: str
    cache_bytes: int | None  # None leaves the reader's default
    rank: int
    world_size: int


def flowdc_batches(node: Node) -> Batches:
    options: dict[str, Any] = {"cache_bytes": node.cache_bytes} if node.cache_bytes else {}
    dataset = ShardDataset(f"{node.bucket}/flowdc", cache_dir=node.cache_dir, **options)
    return DataStream(dataset, BATCH_SIZE, rank=node.rank, world_size=node.world_size)


def webdataset_batches(node: Node) -> Batches:
    bucket = split_s3(node.bucket)[0]
    urls = [
        s3_client().generate_presigned_url("get_object", {"Bucket": bucket, "Key": f"flowdc/{tar}"})
        for tar in node.tars
    ]
    return batched(webdataset.WebDataset(urls, shardshuffle=len(urls), seed=0).shuffle(1000))


def litdata_batches(node: Node) -> Batches:
    import litdata

    location = f"{node.bucket}/litdata"
    options = {"max_cache_size": node.cache_bytes} if node.cache_bytes else {}
    return batched(
        litdata.StreamingDataset(location, cache_dir=node.cache_dir, shuffle=True, **options)
    )


def batched(samples: Iterable[dict[str, Any]]) -> Batches:
    remaining = (sample for sample in samples)  # litdata starts over at each `iter` of its own
    while batch := list(itertools.islice(remaining, BATCH_SIZE)):
        yield batch


def read_epoch(reader: Callable[[Node], Batches], node: Node) -> tuple[float, list[list[int]]]:
    """The seconds that it took, and each batch's rows."""
    s3_client()  # like the imports, this is not timed for any reader
    # pyarrow imports pandas when it first converts a value.
    importlib.import_module("litdata" if reader is litdata_batches else "pandas")
    start, rows = time.perf_counter(), []
    for batch in reader(node):
        if not all(sample[suffix] for sample in batch for suffix in SUFFIXES):
            raise SystemExit("A sample lacks a member.")
        rows.append([int(sample["__key__"]) for sample in batch])
    return time.perf_counter() - start, rows


def write_litdata(source: Path, folder: Path, chunk_bytes: int) -> None:
    from litdata.streaming import Cache

    folder.mkdir()
    cache = Cache(str(folder), chunk_bytes=chunk_bytes)
    for number, sample in enumerate(ShardDataset(source, cache_dir=folder.with_name("cache"))):
        cache[number] = sample
    cache.done()
    cache.merge()


def run_nodes(
    reader: Callable[[Node], Batches],
    bucket: str,
    tars: dict[str, int],
    cache_bytes: int | None,
    world_size: int,
) -> Iterator[tuple[float, list[list[int]]]]:
    for rank in range(world_size):
        with (
            tempfile.TemporaryDirectory() as cache,
            multiprocessing.get_context("fork").Pool(1) as process,
        ):
            node = Node(bucket, list(tars), cache, cache_bytes, rank, world_size)
            yield process.apply(read_epoch, (reader, node))


def compare(bucket: str, tars: dict[str, int], proxy: DelayProxy, with_litdata: bool) -> None:
    count, size = len(tars) * SHARD_SAMPLES, sum(tars.values())
    runs: list[tuple[str, Callable[[Node], Batches], int | None, int]] = []
    runs += [("webdataset", webdataset_batches, None, 1)]
    if with_litdata:
        runs += [("litdata", litdata_batches, None, 1)]
        runs += [("litdata, small cache", litdata_batches, size // 5, 1)]
    runs += [("FLOW-DC", flowdc_batches, None, 1)]
    runs += [("FLOW-DC, small cache", flowdc_batches, size // 5, nodes) for nodes in (1, 3)]
    best: dict[tuple[str, int], tuple[float, list[str]]] = {}
    for number, (name, reader, cache_bytes, nodes) in itertools.product(range(ROUNDS), runs):
        if number and nodes > 1:
            continue
        proxy.take_counts()
        results = list(run_nodes(reader, bucket, tars, cache_bytes, nodes))
        requests, fetched = proxy.take_counts()
        batches = [batch for _, own in results for batch in own]
        if sorted(itertools.chain(*batches)) != list(range(count)):
            raise SystemExit(f"{name} lost or repeated samples.")
        mixing = min(
            len({row // SHARD_SAMPLES for row in b}) for b in batches if len(b) == BATCH_SIZE
        )
        figures = [f"{requests / size * 1e6:.2f}", f"{fetched / size:.3f} ×", str(mixing)]
        best[name, nodes] = min(
            best.get((name, nodes), (float("inf"), [])), (results[0][0], figures)
        )
    rows, baseline = [], "litdata" if with_litdata else "webdataset"
    for (name, nodes), (seconds, figures) in best.items():
        speeds = f"{count / seconds:,.0f}", f"{best[baseline, 1][0] / seconds:.2f} ×"
        rows.append([name, nodes, *(speeds if nodes == 1 else ("", "")), *figures])
    print(f"{count:,} samples in {len(tars)} shards, {format_bytes(size)}\n")
    header = ["reader", "nodes", "samples a second", f"vs {baseline}", "requests a MB"]
    print_table([*header, "bytes vs the tars", "shards a batch"], rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shards", type=int, default=30)
    parser.add_argument("--item-bytes", type=int, default=10_000, help="the items' mean size")
    parser.add_argument("--delay", type=float, default=0.03, help="of each request, in seconds")
    args = parser.parse_args(argv)
    program("minio")
    with_litdata = importlib.util.find_spec("litdata") is not None
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        server = Minio(root / "minio")
        os.environ.update(server.environment, AWS_EC2_METADATA_DISABLED="true")
        os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
        write_shards(root / "flowdc", args.item_bytes, args.shards * SHARD_SAMPLES)
        tars = {path.name: path.stat().st_size for path in root.glob("flowdc/*.tar")}
        if with_litdata:
            write_litdata(root / "flowdc", root / "litdata", args.item_bytes * SHARD_SAMPLES)
            (root / "flowdc/samples.index").unlink()
        server.start()
        try:
            bucket = server.new_bucket()
            for path in [*root.glob("flowdc/*"), *root.glob("litdata/*")]:
                S3Store(bucket).put(path, str(path.relative_to(root)))
            with delay_proxy(server.port, args.delay) as proxy:
                os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{proxy.port}"
                compare(bucket, tars, proxy, with_litdata)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
