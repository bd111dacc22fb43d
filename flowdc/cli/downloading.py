"""What `flowdc download` and `flowdc-manager` share."""

import argparse
import contextlib
import dataclasses
import signal
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from flowdc import settings
from flowdc.cli.options import add_locations, add_settings, settings_from
from flowdc.lazy import trim_startup
from flowdc.text import format_duration

if TYPE_CHECKING:
    from flowdc.manager.status import DatasetStatus

_HOW_TO_GO_ON = "The same command goes on from here, and so does flowdc resume OUT."


def add_download_arguments(parser: argparse.ArgumentParser, engine_options: type[Any]) -> None:
    parser.usage = "%(prog)s MANIFEST -o OUT [options]"
    add_locations(parser)
    add_settings(
        parser,
        engine_options,
        settings.ManifestOptions,
        settings.ChoiceOptions,
        settings.UpdateOptions,
        settings.PlanOptions,
        settings.RunOptions,
        settings.HttpOptions,
        settings.SourceOptions,
        settings.ImageOptions,
        settings.UploadOptions,
    )


def download(args: argparse.Namespace, engine: Literal["local", "taskvine"]) -> int:
    def start() -> "DatasetStatus | None":
        from flowdc.manager.download import run_download

        chosen = settings_from(args)
        status = run_download(args.manifest, args.output, chosen, engine)
        if chosen.dry_run:
            print(f"{status.changes or 'There is nothing to update.'}\nNothing was changed.")
            return None
        return without_bound(status) if chosen.quiet else status

    return run_to_the_end(start)


def without_bound(status: "DatasetStatus") -> "DatasetStatus":
    """For --quiet: what bounded a run belongs to its progress."""
    return dataclasses.replace(status, bound=None)


def run_to_the_end(start: Callable[[], "DatasetStatus | None"]) -> int:
    """Run a download that signals may stop, print how it ended, and return the exit status."""
    began = time.monotonic()
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        # A scheduler and a job's script may both send a signal. Only Ctrl-C cuts a stop short.
        is_repeated = bool(received) and number != signal.SIGINT
        received.append(number)
        if not is_repeated:
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
        signal.signal(signal.SIGHUP, interrupt)
    trim_startup()
    try:
        status = start()
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):  # the terminal may have closed
            print(f"Stopped. {_HOW_TO_GO_ON}", file=sys.stderr)
        return 128 + (received[0] if received else signal.SIGINT)
    if status is None:  # a dry run
        return 0
    print(status)
    advice = "" if status.finished else f" {_HOW_TO_GO_ON}"
    print(f"This run took {format_duration(time.monotonic() - began)}.{advice}")
    return 0 if status.finished and status.successes else 1
