"""Seconds by the clock for a miniature of the open web, with one core for each tool.

Half of the rows fall on 400 popular sites, and most of the rest on a site of their own. Sites have
names, speak HTTPS and are 20 to 200 ms away. Of the small ones, 3% have no name, 1% a dead name
server, and 1% never answer. 8% of the rows are gone, and 15% redirect from http. The photos are
JPEGs of 160 to 1,600 px. The servers run on another core, in a network namespace.

FLOW-DC has its default settings, so it alone reads robots.txt and retries. img2dataset has the
thread counts that suit it best here. The bare loop is aiohttp on uvloop with c-ares, 1,000 requests
at once and a timeout of 10 s: it hashes each body and appends it to one file.

It needs Linux, two cores, and the right to make a user namespace.
"""

import argparse
import asyncio
import contextlib
import hashlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import web_model
from benchmarks.support import Cost, measure, print_table, program

_WIDTHS = (160, 200, 240, 250, 300, 320, 360, 400, 450, 500, 540, 600, 640, 800, 1024, 1600)
_SELF = (sys.executable, "-m", "benchmarks.web")
_BARE_REQUESTS = 1000


async def bare_loop(manifest: Path, out: Path) -> None:
    import aiohttp
    import pyarrow.parquet as pq

    urls, stored = iter(pq.read_table(manifest)["url"].to_pylist()), []
    connector = aiohttp.TCPConnector(limit=0, resolver=aiohttp.AsyncResolver())
    timeout = aiohttp.ClientTimeout(total=10)
    out.mkdir()
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        with (out / "bodies").open("wb") as bodies:

            async def fetch() -> None:
                for url in urls:
                    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                        async with session.get(url, raise_for_status=True) as response:
                            bodies.write(body := await response.read())
                        stored.append(hashlib.sha256(body).digest())

            await asyncio.gather(*(fetch() for _ in range(_BARE_REQUESTS)))
    (out / "0_stats.json").write_text(json.dumps({"successes": len(stored)}))


def commands(
    manifest: Path, out: Path, rows: int, resizes: bool, img2dataset: str | None
) -> dict[str, list[object]]:
    ours: list[object] = [program("flowdc"), "download", manifest, "-o", out, "--allow-private"]
    if resizes:
        tools = {"FLOW-DC": [*ours, "--image-size", 256, "--resize-mode", "border"]}
    else:
        tools = {"FLOW-DC": ours, "bare aiohttp loop": [*_SELF, "--bare", manifest, out]}
    if img2dataset:
        flags = (
            "--input_format parquet --output_format webdataset --caption_col caption "
            f"--extract_exif False --processes_count 1 --number_sample_per_shard {rows} "
        )
        flags += (
            "--thread_count 128" if resizes else "--thread_count 256 --disable_all_reencoding True"
        )
        tools["img2dataset"] = [img2dataset, manifest, "--output_folder", out, *flags.split()]
    return tools


@contextlib.contextmanager
def miniature_web(folder: Path, core: int, name_server: str = "127.0.0.1") -> Iterator[None]:
    from benchmarks.resizing import write_photo

    for seed, width in enumerate(_WIDTHS):
        write_photo(folder / f"{seed}.jpg", width, 85, seed)
    (folder / "resolv.conf").write_text(f"nameserver {name_server}\n")
    certificate = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=mini "
        f"-addext subjectAltName=DNS:*.{web_model.DOMAIN} -keyout key.pem -out certificate.pem"
    )
    for command in (
        [program("ip"), "link", "set", "lo", "up"],
        [program("ip"), "route", "add", "local", web_model.NETWORK, "dev", "lo"],
        [program("mount"), "--bind", "resolv.conf", "/etc/resolv.conf"],
        [program("openssl"), *certificate.split()],
    ):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    with subprocess.Popen([*_SELF, "--serve", folder], stdout=subprocess.PIPE) as servers:
        try:
            os.sched_setaffinity(servers.pid, {core})
            if not (servers.stdout and servers.stdout.readline()):
                sys.exit("The miniature web did not start.")
            yield
        finally:
            servers.terminate()


def write_manifest(path: Path, rows: int) -> int:
    """Returns how many of its rows lead to a photo."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    urls, reachable = web_model.draw_urls(rows)
    pq.write_table(pa.table({"url": urls, "caption": ["a photo"] * rows}), path)
    return reachable


def download(command: list[object], folder: Path) -> tuple[Cost, int]:
    """Its cost, and how many items it stored in the folder `out`, which is then deleted."""
    variables = {"SSL_CERT_FILE": str(folder / "certificate.pem"), "NO_ALBUMENTATIONS_UPDATE": "1"}
    cost = measure(command, variables | {"no_proxy": "*"})
    summaries = [json.loads(path.read_text()) for path in folder.glob("out/*_stats.json")]
    shutil.rmtree(folder / "out")
    return cost, sum(summary["successes"] for summary in summaries)


def compare(folder: Path, rows: int, resizes: bool, img2dataset: str | None) -> None:
    manifest, out = folder / "manifest.parquet", folder / "out"
    reachable = write_manifest(manifest, rows)
    costs, missing = {}, {}
    for name, command in commands(manifest, out, rows, resizes, img2dataset).items():
        costs[name], stored = download(command, folder)
        missing[name] = reachable - stored
    print_table(
        [
            f"{rows:,} rows, {'resized to 256 px' if resizes else 'bytes untouched'}",
            *("seconds", "times FLOW-DC's", "CPU-seconds", "peak MB", f"missing of {reachable:,}"),
        ],
        [
            [
                name,
                f"{cost.wall_seconds:.1f}",
                f"{cost.wall_seconds / costs['FLOW-DC'].wall_seconds:.2f}",
                f"{cost.cpu_seconds:.1f}",
                f"{cost.peak_bytes / 1e6:.0f}",
                missing[name],
            ]
            for name, cost in costs.items()
        ],
    )
    print()


def isolate(module: str, is_isolated: bool) -> list[int]:
    """Starts `module` again with --isolated, in namespaces of its own. Returns the cores."""
    if not is_isolated:
        unshare = [program("unshare"), "--map-root-user", "--net", "--mount"]
        os.execv(unshare[0], [*unshare, sys.executable, "-m", module, *sys.argv[1:], "--isolated"])
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        sys.exit("This benchmark needs two cores.")
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    return cores


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--img2dataset", metavar="PATH")
    parser.add_argument("--rows", type=int, default=20_000, help="half as many are resized")
    parser.add_argument("--only", choices=["untouched", "resized"])
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--bare", nargs=2, type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve or args.bare:
        import uvloop

        if args.bare:
            return uvloop.run(bare_loop(*args.bare))
        files = args.serve / "certificate.pem", args.serve / "key.pem"
        return uvloop.run(web_model.serve(sorted(args.serve.glob("*.jpg")), *files))
    cores = isolate("benchmarks.web", args.isolated)
    with tempfile.TemporaryDirectory() as scratch, miniature_web(Path(scratch), cores[0]):
        os.sched_setaffinity(0, {cores[1]})
        if args.only != "resized":
            compare(Path(scratch), args.rows, False, args.img2dataset)
        if args.only != "untouched":
            compare(Path(scratch), args.rows // 2, True, args.img2dataset)
    return None


if __name__ == "__main__":
    main()
