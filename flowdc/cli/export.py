"""flowdc export"""

import argparse

from flowdc.cli.options import add_settings, flags_from
from flowdc.lazy import trim_startup
from flowdc.settings import ClusterOptions, ImageOptions, LocalOptions
from flowdc.settings.export import ExportOptions, ExportSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s OUT -o DIR [options]"
    parser.add_argument("dataset", metavar="OUT", help="a dataset's folder or s3:// URL")
    parser.add_argument(
        "-o", "--output", metavar="DIR", required=True, help="a new folder, or an s3:// URL"
    )
    add_settings(parser, ExportOptions, ImageOptions, LocalOptions, ClusterOptions)


def run(args: argparse.Namespace) -> int:
    trim_startup()
    from flowdc.manager.export.run import run_export
    from flowdc.settings.loading import command_settings

    flags = flags_from(args, ExportSettings)
    settings = command_settings(ExportSettings, "export", args.config, flags)
    export = run_export(args.dataset, args.output, settings)
    print(export)
    return 0 if export.finished else 1
