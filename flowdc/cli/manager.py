"""flowdc-manager"""

import argparse

from flowdc.cli.downloading import add_download_arguments, download
from flowdc.errors import InputError
from flowdc.settings import ClusterOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_download_arguments(parser, ClusterOptions)


def run(args: argparse.Namespace) -> int:
    for name in ("workers", "batch_options", "worker_setup"):
        if getattr(args, name) and not (args.batch or args.config):
            raise InputError(
                f"--{name.replace('_', '-')} is for --batch. Name the scheduler, as in "
                "--batch slurm, or start workers on this machine with --local-workers."
            )
    return download(args, "taskvine")
