"""flowdc report"""

import argparse

from flowdc.format.names import REPORT_FILE
from flowdc.lazy import trim_startup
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
    trim_startup()
    from rich.console import Console

    from flowdc.manager import overview

    with Console(stderr=True).status("Reading the shards"):
        path = overview.report(args.dataset, args.output)
    print(f"Open {printable(path)} in a browser.")
    return 0
