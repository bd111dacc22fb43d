"""Peak memory of a worker and of the manager, and how soon `status` and a resume answer.

Downloads come from nginx on loopback, which stands in for the many hosts by being their proxy.
A peak is that of the largest process in the command's tree.
The manager's runs have partitions of 10 rows, so that only their number grows; its own peak is
read from /proc. The resume is of the finished run: it reads the state and finds nothing to do.
"""

import argparse
import contextlib
import shutil
import subprocess
import tempfile
import time
from ipaddress import ip_address
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.downloading import jpeg
from benchmarks.support import measure, print_table, program, serve_files


def on_many_hosts(names: list[str], hosts: int) -> list[str]:
    first = ip_address("127.1.0.1")
    return [f"http://{first + row % hosts}/{name}" for row, name in enumerate(names)]


def download_command(folder: Path, urls: list[str]) -> list[str]:
    shutil.rmtree(folder / "out", ignore_errors=True)
    rows = len(urls)
    columns = {
        "url": urls,
        "label": [f"class {row % 1000}" for row in range(rows)],
        "caption": [f"a caption of an ordinary length for the photo {row}" for row in range(rows)],
        "photo_id": range(rows),
    }
    pq.write_table(pa.table(columns), manifest := folder / "manifest.parquet")
    return [program("flowdc"), "download", str(manifest), "-o", f"{folder}/out", "--allow-private"]


def own_peak(command: list[str]) -> int:
    """The peak memory of the command's own process, without its children."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = 1024 * int(status.split("VmHWM:")[1].split()[0])
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit("The download failed.")
    return peak


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, nargs="*", default=[1000, 10_000])
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch, serve_files(folder := Path(scratch)) as server:
        names = server.add_copies([jpeg(10_000)], 10 * max([10_000, *args.partitions]))
        small, huge = list(map(server.url, names)), [f"{number}.bin" for number in range(3)]
        for number, name in enumerate(huge):
            with (folder / name).open("wb") as file:
                file.write(bytes([number]))
                file.truncate(2 * 10**9)
        workers = []
        proxy = {"http_proxy": f"http://127.0.0.1:{server.ports['http']}", "no_proxy": "127.0.0.1"}
        for load, urls in {
            "100,000 items of 10 kB from one host": small[:100_000],
            "the same from 40,000 hosts": on_many_hosts(names[:100_000], 40_000),
            "3 items of 2 GB": list(map(server.url, huge)),
        }.items():
            cost = measure([*download_command(folder, urls), "--chunk-size", len(urls)], proxy)
            workers.append([load, f"{cost.peak_bytes / 1e6:.0f} MB"])
        print_table(["a worker, on one partition of", "peak memory"], workers)
        managers = []
        for partitions in args.partitions:
            command = download_command(folder, small[: 10 * partitions])
            command += ["--chunk-size", "10", "--quiet"]
            peak = own_peak(command)
            status, resume = (
                measure([program("flowdc"), "status", folder / "out"]),
                measure(command),
            )
            seconds = [f"{cost.wall_seconds:.1f} s" for cost in (status, resume)]
            managers.append([f"{partitions:,}", f"{peak / 1e6:.0f} MB", *seconds])
        print()
        print_table(["partitions", "the manager's peak", "`status`", "resume"], managers)


if __name__ == "__main__":
    main()
