"""The miniature web of `benchmarks.web`, behind a home line with a deep buffer.

The tools run in a network namespace of their own, which a token bucket joins to the web's. The
delay is what the bucket's queue adds to every packet of a neighbour. It is read five times a
second, and the table has its median while the first nine tenths of the bytes cross.

It needs what `benchmarks.web` does, and tc.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import web
from benchmarks.support import print_table, program

_WEB_END, _HOME_END = "10.0.0.1", "10.0.0.2"


def run(command: str) -> str:
    name, *words = command.split()
    return subprocess.check_output([program(name), *words], text=True)


@contextlib.contextmanager
def home_line(mbit: int, buffer_ms: int) -> Iterator[str]:
    """Gives the words that run a command at the home end."""
    waits = [program("unshare"), "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(waits, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as home:
        assert home.stdout and home.stdout.readline()
        at_home = f"nsenter --net --target {home.pid}"
        run(f"ip link add name line type veth peer name line netns {home.pid}")
        for place, address in (("", _WEB_END), (at_home, _HOME_END)):
            run(f"{place} ip address add {address}/30 dev line")
            run(f"{place} ip link set dev line up")
        run(f"{at_home} ip link set dev lo up")
        run(f"{at_home} ip route add default via {_WEB_END}")
        run(f"tc qdisc add dev line root tbf rate {mbit}mbit burst 64k latency {buffer_ms}ms")
        yield at_home


def read_bucket() -> tuple[int, int]:
    """The bytes that have crossed, and those in the queue."""
    (bucket,) = json.loads(run("tc -s -json qdisc show dev line"))
    return bucket["bytes"], bucket["backlog"]


def figures(command: list[object], folder: Path, reachable: int, mbit: int) -> list[object]:
    readings = [read_bucket()]
    with ThreadPoolExecutor(1) as pool:
        download = pool.submit(web.download, command, folder)
        while not download.done():
            time.sleep(0.2)
            readings.append(read_bucket())
    (cost, stored), first = download.result(), readings[0][0]
    crossed = readings[-1][0] - first
    queue = statistics.median(queued for sent, queued in readings if sent - first < 0.9 * crossed)
    delay_ms = 8 * queue / (1000 * mbit)
    return [
        f"{cost.wall_seconds:.0f}",
        reachable - stored,
        f"{crossed / 1e6:.0f}",
        f"{delay_ms:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--img2dataset", metavar="PATH")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--mbit", type=int, default=20, help="the line's rate")
    parser.add_argument("--buffer-ms", type=int, default=500, help="the most that it queues")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    cores = web.isolate("benchmarks.narrow_link", args.isolated)
    with (
        tempfile.TemporaryDirectory() as scratch,
        web.miniature_web(folder := Path(scratch), cores[0], _WEB_END),
        home_line(args.mbit, args.buffer_ms) as at_home,
    ):
        reachable = web.write_manifest(manifest := folder / "manifest.parquet", args.rows)
        tools = web.commands(manifest, folder / "out", args.rows, False, args.img2dataset)
        rows = [
            [name, *figures([*at_home.split(), *command], folder, reachable, args.mbit)]
            for name, command in tools.items()
        ]
    columns = ["seconds", f"missing of {reachable:,}", "MB over the line", "delay, ms"]
    print_table([f"{args.rows:,} rows at {args.mbit} Mbit/s", *columns], rows)


if __name__ == "__main__":
    main()
