"""What changing a dataset costs, beside its download from an nginx without limits on loopback.

No download is cheaper than that one, so these shares are upper bounds. CPU time covers a command's
whole process tree, start-up included.
"""

import argparse
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.downloading import jpeg
from benchmarks.support import measure, print_table, program, serve_files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--size", type=int, default=10_000, help="an item's bytes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, serve_files(Path(home)) as server:
        manifest, out = Path(home, "manifest.parquet"), Path(home, "out")
        download = [program("flowdc"), "download", manifest, "-o", out, "--allow-private"]
        update, grown = [*download, "--update"], args.rows + args.rows // 100
        all_urls = list(map(server.url, server.add_copies([jpeg(args.size)], grown)))
        steps: list[tuple[str, int, str, list[object]]] = [
            ("download", args.rows, "photo", download),
            ("append 1%", grown, "photo", update),
            ("change every caption", grown, "picture", update),
            ("remove one row", 0, "", [program("flowdc"), "remove", out, "--where", "row = 7"]),
        ]
        lines, costs = [], []
        for name, rows, word, command in steps:
            if rows:
                captions = [f"{word} {row}" for row in range(rows)]
                pq.write_table(pa.table({"url": all_urls[:rows], "caption": captions}), manifest)
            before = set(out.glob("*.tar"))
            costs.append(cost := measure(command))
            written = sum(tar.stat().st_size for tar in set(out.glob("*.tar")) - before)
            share = cost.cpu_seconds / costs[0].cpu_seconds
            figures = f"{cost.cpu_seconds:.1f}", f"{share:.0%}", f"{written / 1e6:,.0f}"
            lines.append([name, *figures, f"{cost.peak_bytes / 1e6:.0f}"])
    print_table(["step", "CPU seconds", "of the download", "MB of tars written", "peak MB"], lines)


if __name__ == "__main__":
    main()
