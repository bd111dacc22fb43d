"""What `flowdc download` and `flowdc-manager` share."""

import argparse
import signal
import sys
import time
from typing import Any, Literal

from flowdc import settings
from flowdc.cli.options import add_locations, add_settings, settings_from
from flowdc.lazy import trim_startup
from flowdc.text import format_duration


def add_download_arguments(parser: argparse.ArgumentParser, engine_options: type[Any]) -> None:
    parser.usage = "%(prog)s MANIFEST -o OUT [options]"
    add_locations(parser)
    add_settings(
        parser,
        engine_options,
        settings.ManifestOptions,
        settings.PlanOptions,
        settings.RunOptions,
        settings.HttpOptions,
        settings.ImageOptions,
        settings.UploadOptions,
    )


def download(args: argparse.Namespace, engine: Literal["local", "taskvine"]) -> int:
    began, received = time.monotonic(), []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    trim_startup()
    try:
        from flowdc.manager.run import run_download

        chosen = settings_from(args)
        status = run_download(args.manifest, args.output, chosen, engine)
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        return 128 + (received[0] if received else signal.SIGINT)
    print(status)
    advice = "" if status.finished else " The same command goes on from here."
    print(f"This run took {format_duration(time.monotonic() - began)}.{advice}")
    return 0 if status.finished and status.successes else 1
