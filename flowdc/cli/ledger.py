"""flowdc ledger: write the outcome that stands for each row into one file."""

import argparse

from flowdc.text import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="OUT", help="the dataset's folder, local or s3://")
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the .csv or .parquet file to write"
    )
    parser.add_argument(
        "--where", metavar="SQL", help="only these rows, as in \"status != 'success'\""
    )
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="only these columns")


def run(args: argparse.Namespace) -> int:
    from rich.console import Console

    from flowdc.manager.dataset.ledger_file import write_ledger

    with Console(stderr=True).status("Reading the ledgers"):
        rows = write_ledger(args.dataset, args.output, where=args.where, columns=args.columns)
    print(f"Wrote {counted(rows, 'row')} to {printable(args.output)}.")
    return 0
