"""flowdc recipe"""

import argparse

from flowdc.cli.options import add_settings, flags_from
from flowdc.cli.stopping import stoppable
from flowdc.lazy import trim_startup
from flowdc.settings import ClusterOptions, LocalOptions
from flowdc.settings.curating import RecipeOptions, RecipeSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s OUT -o FILE [options]"
    parser.add_argument("dataset", metavar="OUT", help="a dataset or an export, local or s3://")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="a .parquet file")
    add_settings(parser, RecipeOptions, LocalOptions, ClusterOptions)


def run(args: argparse.Namespace) -> int:
    trim_startup()
    from flowdc.manager.recipe import make_recipe
    from flowdc.settings.loading import command_settings

    flags = flags_from(args, RecipeSettings)
    options = command_settings(RecipeSettings, "recipe", args.config, flags)
    with stoppable("No recipe was written."):
        print(make_recipe(args.dataset, args.output, options))
    return 0
