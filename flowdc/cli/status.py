"""flowdc status"""

import argparse
import dataclasses
import json

from flowdc.lazy import trim_startup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "output", metavar="OUT", help="a dataset's or an export's folder, or s3:// URL"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    trim_startup()
    from flowdc.manager import overview

    status = overview.status(args.output)
    # json escapes all but ASCII, so any path can be printed, even one that is not UTF-8.
    print(json.dumps(dataclasses.asdict(status), indent=2) if args.json else status)
    return 0
