"""flowdc verify"""

import argparse

from flowdc.lazy import trim_startup
from flowdc.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "output", metavar="OUT", help="a dataset's or an export's folder, or s3:// URL"
    )
    parser.add_argument(
        "--repair",
        action="store_true",
        help="restore damaged files from a sound copy, or have their rows fetched again",
    )


def run(args: argparse.Namespace) -> int:
    trim_startup()
    from flowdc.manager import overview

    found = overview.verify(args.output, repair=args.repair)
    for stem, fault in found.damaged.items():
        print(f"Shard {stem}: {printable(fault)}.")
    for stem, fault in found.restored.items():
        print(f"Shard {stem}: {printable(fault)}. It is restored from the other copy.")
    for fault in found.columns:
        print(printable(fault))
    for name in found.strays:
        print(f"{name} is not part of the dataset: it has no summary, or has been replaced.")
    sound = found.shards - len(found.damaged)
    print(f"{sound:,} of {found.shards:,} shards are sound, with {found.samples:,} samples.")
    if found.unread_tars:
        print(f"{found.unread_tars:,} tars were not checked: their destination cannot be read.")
    if not found.ok and (remedy := overview.remedy_for_export(args.output)):
        print(printable(remedy))
    elif found.damaged and not args.repair:
        print("Run this again with --repair, then run the download again.")
    elif found.columns:
        first = "" if args.repair else " Run this again with --repair first."
        print(f"Run `flowdc annotate` again, for the values that are lost.{first}")
    elif found.unsettled_rows or found.damaged:
        print(f"{found.unsettled_rows:,} rows have no final outcome. Run the download again.")
    else:
        print(f"All {found.rows:,} rows have an outcome.")
    return 0 if found.ok else 1
