import argparse
from pathlib import Path, PurePosixPath

from flowdc.errors import InputError
from flowdc.files import write_atomically
from flowdc.format.names import REPORT_FILE
from flowdc.s3 import is_s3
from flowdc.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="OUT", help="the dataset's folder, local or s3://")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help=f"the page to write (default: OUT/{REPORT_FILE}, or ./NAME-{REPORT_FILE} for s3://)",
    )


def run(args: argparse.Namespace) -> int:
    from rich.console import Console

    from flowdc.format.dataset import Dataset
    from flowdc.manager.report.page import render_report

    dataset = Dataset(args.dataset)
    path = _page_path(dataset.store.location, args.output)
    with Console(stderr=True).status("Reading the shards"):
        page = render_report(dataset)
    write_atomically(path, page.encode())
    print(f"Open {printable(path)} in a browser.")
    return 0


def _page_path(location: str, output: str | None) -> Path:
    if output is None:
        if is_s3(location):
            return Path(f"{PurePosixPath(location).name}-{REPORT_FILE}")
        return Path(location, REPORT_FILE)
    path = Path(output).expanduser()
    if path.suffix not in (".html", ".htm") or not path.parent.is_dir():
        raise InputError(f"-o {output} must name an .html file in a folder that exists.")
    return path
