"""flowdc annotate"""

import argparse

from flowdc.cli.options import add_settings, flags_from
from flowdc.cli.stopping import stoppable
from flowdc.lazy import trim_startup
from flowdc.settings import ClusterOptions, LocalOptions
from flowdc.settings.curating import AnnotateOptions, AnnotateSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s OUT (--from FILE --on COLUMN | --images | --function FILE:NAME) [options]"
    )
    parser.add_argument("output", metavar="OUT", help="a dataset's folder")
    parser.add_argument("--from", dest="table", metavar="FILE", help="a table of columns to join")
    parser.add_argument(
        "--function",
        metavar="FILE:NAME",
        help="a function or class that takes a list of samples, and returns a dict of columns",
    )
    add_settings(parser, AnnotateOptions, LocalOptions, ClusterOptions)


def run(args: argparse.Namespace) -> int:
    trim_startup()  # before pyarrow's import, and before the server inherits our environment
    from flowdc.manager.engines.fork_server import start_fork_server

    start_fork_server()
    from flowdc.manager.annotate.run import annotate
    from flowdc.settings.loading import command_settings

    flags = flags_from(args, AnnotateSettings)
    options = command_settings(AnnotateSettings, "annotate", args.config, flags)
    with stoppable("Without --again, the same command goes on from here."):
        result = annotate(args.output, args.table, args.function, options)
    print(result)
    return 0 if result.finished else 1
