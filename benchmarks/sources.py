"""Items from a folder beside `tar`, and from MinIO as s3:// rows beside the same as http:// rows.

The items are distinct files of 100 kB, in the page cache. Rates are by the clock, with start-up,
and the best of three rounds counts. FLOW-DC has its default settings: it checks and hashes each
item, writes a ledger, and syncs each shard to the disk. `tar` writes one archive, which is timed
without and with syncing it. The bucket is public, so that both kinds of row reach the same objects.
"""

import argparse
import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import flowdc
from benchmarks.downloading import jpeg
from benchmarks.support import Cost, measure, print_table, program
from flowdc.storage.s3_client import s3_client, split_s3
from tests.support.minio import Minio

_ITEM = jpeg(100_000)
_ROUNDS = 3


def item(number: int) -> bytes:
    return _ITEM[:8] + number.to_bytes(8) + _ITEM[16:]  # inside its first comment


def compare(commands: Mapping[str, Sequence[object]], out: Path, count: int) -> None:
    """Each command makes `out`. The first is the baseline."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for name in [*commands] * _ROUNDS:
        out.mkdir()
        os.sync()
        costs[name].append(measure(commands[name]))
        if (out / "dataset.json").exists() and flowdc.status(out).successes != count:
            raise SystemExit(f"{name} did not store every item.")
        shutil.rmtree(out)
    best = {name: min(each, key=lambda cost: cost.wall_seconds) for name, each in costs.items()}
    baseline = next(iter(best.values())).wall_seconds
    lines = [
        [name, f"{count / seconds:,.0f}", f"{baseline / seconds:.2f}", f"{count / cpu:,.0f}"]
        for name, (seconds, cpu) in ((n, (c.wall_seconds, c.cpu_seconds)) for n, c in best.items())
    ]
    print_table([f"{count:,} items", "a second", "of the first", "a CPU-second"], lines)


def from_disk(folder: Path, count: int) -> None:
    photos, manifest, out = folder / "photos", folder / "photos.parquet", folder / "out"
    for number in range(count):
        (path := photos / f"class-{number // 1000}").mkdir(parents=True, exist_ok=True)
        (path / f"{number}.jpg").write_bytes(item(number))
    measure([program("flowdc"), "manifest", "files", photos, "-o", manifest])
    tar = 'tar -cf "$1/all.tar" -C "$2" .'
    commands: dict[str, Sequence[object]] = {
        "tar": ["sh", "-c", tar, "sh", out, photos],
        "tar, synced": ["sh", "-c", f'{tar} && sync "$1/all.tar"', "sh", out, photos],
        "paths": [program("flowdc"), "download", manifest, "-o", out, "--allow-source", photos],
    }
    compare(commands, out, count)


def from_bucket(folder: Path, count: int) -> None:
    server, out = Minio(folder / "minio"), folder / "out"
    os.environ.update(server.environment, AWS_EC2_METADATA_DISABLED="true")
    server.start()
    try:
        name, client = split_s3(bucket := server.new_bucket())[0], s3_client()
        public = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
        statements = [public | {"Resource": f"arn:aws:s3:::{name}/*"}]
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        client.put_bucket_policy(Bucket=name, Policy=policy)

        def put(number: int) -> None:
            client.put_object(Bucket=name, Key=f"{number}.jpg", Body=item(number))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, range(count)))
        commands: dict[str, Sequence[object]] = {}
        for root, flags in {
            f"{server.environment['AWS_ENDPOINT_URL']}/{name}": ["--allow-private"],
            bucket: ["--allow-source", bucket],
        }.items():
            manifest = folder / f"{(scheme := root.partition(':')[0])}.parquet"
            pq.write_table(pa.table({"url": [f"{root}/{n}.jpg" for n in range(count)]}), manifest)
            commands[f"{scheme}://"] = [program("flowdc"), "download", manifest, "-o", out, *flags]
        compare(commands, out, count)
    finally:
        server.stop()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=60_000)
    parser.add_argument("--objects", type=int, default=20_000)
    args = parser.parse_args(argv)
    for part, count in ((from_disk, args.files), (from_bucket, args.objects)):
        if count:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder), count)
            print()


if __name__ == "__main__":
    main()
