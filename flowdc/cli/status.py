"""flowdc status"""

import argparse
import dataclasses
import json

from flowdc.lazy import trim_startup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", metavar="OUT", help="a dataset's folder or s3:// URL")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    trim_startup()
    from flowdc.manager.status import read_pace, read_status

    status, pace = read_status(args.output), read_pace(args.output)
    if args.json:
        running = pace and dataclasses.asdict(pace)
        print(json.dumps(dataclasses.asdict(status) | {"running": running}, indent=2))
    else:
        print(status)
        if pace:
            print(f"Running: {pace.done:,} rows done, counting open shards; {pace}")
    return 0
