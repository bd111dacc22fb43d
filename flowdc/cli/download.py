"""flowdc download"""

import argparse

from flowdc.cli.downloading import add_download_arguments, download
from flowdc.lazy import trim_startup
from flowdc.settings import LocalOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_download_arguments(parser, LocalOptions)


def run(args: argparse.Namespace) -> int:
    trim_startup()  # before pyarrow's import, and before the server inherits our environment
    from flowdc.manager.engines.fork_server import start_fork_server

    start_fork_server()
    return download(args, "local")
