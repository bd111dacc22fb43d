"""flowdc recheck"""

import argparse

from flowdc.cli.options import add_settings, flags_from
from flowdc.cli.stopping import stoppable
from flowdc.lazy import trim_startup
from flowdc.settings import ClusterOptions, HttpOptions, LocalOptions, SourceOptions
from flowdc.settings.curating import RecheckOptions, RecheckSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s OUT [options]"
    parser.add_argument("output", metavar="OUT", help="a dataset's folder")
    add_settings(parser, RecheckOptions, HttpOptions, SourceOptions, LocalOptions, ClusterOptions)


def run(args: argparse.Namespace) -> int:
    trim_startup()
    from flowdc.manager.annotate.recheck import recheck

    with stoppable():
        result = recheck(args.output, args.config, flags_from(args, RecheckSettings))
    print(result)
    return 0 if result.finished else 1
