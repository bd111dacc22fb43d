"""flowdc resume: go on with a download, as it was last started and steered."""

import argparse
from typing import TYPE_CHECKING

from flowdc import settings
from flowdc.cli.downloading import run_to_the_end, without_bound
from flowdc.cli.options import add_settings, flags_from

if TYPE_CHECKING:
    from flowdc.manager.status import DatasetStatus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s OUT [options]"
    parser.epilog = "Options win over the recorded ones. A limit given as HOST=off is lifted."
    parser.add_argument("output", metavar="OUT", help="the dataset's folder")
    add_settings(
        parser,
        settings.RunOptions,
        settings.HttpOptions,
        settings.SourceOptions,
        settings.UploadOptions,
        settings.LocalOptions,
        settings.ClusterOptions,
    )


def run(args: argparse.Namespace) -> int:
    def start() -> "DatasetStatus":
        from flowdc.manager.download import resume_download

        status = resume_download(args.output, args.config, flags := flags_from(args))
        return without_bound(status) if flags.get("quiet") else status

    return run_to_the_end(start)
