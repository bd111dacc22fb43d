"""flowdc-manager"""

import argparse

from flowdc.cli.downloading import add_download_arguments, download
from flowdc.settings import ClusterOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_download_arguments(parser, ClusterOptions)


def run(args: argparse.Namespace) -> int:
    return download(args, "taskvine")
