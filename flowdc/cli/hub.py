"""flowdc hub: lay a dataset or an export out for the Hugging Face Hub."""

import argparse
import shlex

from flowdc.text import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="OUT", help="the folder of a dataset or an export")
    parser.add_argument(
        "-o", "--output", required=True, metavar="DIR", help="the folder of links to make or renew"
    )


def run(args: argparse.Namespace) -> int:
    from flowdc.manager.export.hub import lay_out

    files, folder = lay_out(args.dataset, args.output), printable(shlex.quote(args.output))
    print(f"Laid out {counted(files, 'file')} in {folder}. To push them:")
    print(f"  hf upload USER/NAME {folder} . --repo-type dataset")
    return 0
