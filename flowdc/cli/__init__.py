"""The command line. A command's module has `add_arguments(parser)` and `run(args) -> int`, and is
imported only when that command is called, so `--help` stays quick."""

import argparse
import difflib
import importlib
import itertools
import logging
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any

from flowdc.errors import FlowdcError, InputError
from flowdc.files import is_disk_full
from flowdc.resources import explain_shortage, limit_thread_pools, require_threads
from flowdc.text import printable_lines
from flowdc.version import VERSION

_LEAST_THREADS = 16  # a download on two cores has about as many

COMMANDS = {
    "demo": "run the whole pipeline against a bundled loopback origin",
    "download": "download a manifest with this machine's cores",
    "plan": "partition a manifest, and show its hosts and chunks",
    "estimate": "sample a manifest to estimate its size and dead links",
    "status": "show how far a download is",
    "control": "change a running download's limits, or pause it",
    "resume": "go on with a download as it was last started",
    "verify": "check every shard against its ledger, and every row's outcome",
    "ledger": "write the rows' outcomes as CSV or parquet",
    "annotate": "add columns: from a table, from the pictures, or from your own function",
    "remove": "take samples down for good",
    "export": "make a new dataset from a stored one: shuffled, split, resized or converted",
    "recipe": "write the one file from which others rebuild a dataset",
    "recheck": "ask the hosts whether they still have the same items",
    "hub": "lay a dataset or export out for the Hugging Face Hub",
    "report": "write a page that shows what happened",
    "manifest": "build a manifest from a folder or a bucket, or from iNaturalist or GBIF",
    "federate": "split a dataset among federated clients",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="flowdc",
        description="Turn a manifest of URLs into training-ready tar shards.",
        epilog="On a cluster, use flowdc-manager in place of flowdc download.",
    )
    parser.add_argument("--version", action="version", version=f"flowdc {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    name = parser.parse_args(words[:1]).command
    return _run(f"flowdc {name}", name, COMMANDS[name], words[1:])


def manager_main(argv: Sequence[str] | None = None) -> int:
    return _run("flowdc-manager", "manager", "download a manifest with TaskVine workers", argv)


def command_parser(program: str, module: str, purpose: str) -> argparse.ArgumentParser:
    command = importlib.import_module(f"flowdc.cli.{module}")
    parser = _Parser(prog=program, description=purpose, allow_abbrev=False)
    command.add_arguments(parser)
    parser.set_defaults(run=command.run)
    return parser


class _Parser(argparse.ArgumentParser):
    """Takes --verbose. Subcommands get a parser of the same class, and so take it too."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_argument(
            "-v",
            "--verbose",
            action="store_true",
            default=argparse.SUPPRESS,
            help="log each step to standard error",
        )

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Names the nearest flag. argparse would blame the value that follows a wrong one."""
        known = list(self._option_string_actions)
        for word in () if self._subparsers else itertools.takewhile("--".__ne__, args or ()):
            flag = word.partition("=")[0]
            if re.fullmatch(r"--\w[\w-]*", flag) and flag not in known and " " not in word:
                close = difflib.get_close_matches(flag.replace("_", "-"), known, 1, cutoff=0.7)
                hint = f"Did you mean {close[0]}?" if close else "--help lists the options."
                raise InputError(f"There is no option {flag}. {hint}")
        return super().parse_known_args(args, namespace)


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def _show_log() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(name)s: %(message)s"))
    logger = logging.getLogger("flowdc")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)


def _run(program: str, module: str, purpose: str, words: Sequence[str] | None) -> int:
    limit_thread_pools()
    try:
        require_threads(_LEAST_THREADS)
        args = command_parser(program, module, purpose).parse_args(_with_values_attached(words))
        if hasattr(args, "verbose"):
            _show_log()
        return int(args.run(args))
    except FlowdcError as error:
        return _fail(program, str(error), error.exit_status)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except Exception as error:
        if is_disk_full(error):
            return _fail(program, "The disk is full. Make room, then run the command again.", 1)
        if shortage := explain_shortage(error):
            return _fail(program, shortage, 1)
        if not isinstance(error, OSError) or error.filename is None:
            raise
        return _fail(program, f"{error.filename}: {error.strerror}. Check the path.", 2)


def _with_values_attached(words: Sequence[str] | None) -> list[str]:
    """argparse would take the value of `--batch-options --exclusive` for a flag of ours."""
    given = iter(sys.argv[1:] if words is None else words)
    return [f"{word}={next(given, '')}" if word == "--batch-options" else word for word in given]


def _fail(program: str, message: str, status: int) -> int:
    print(f"{program}: {printable_lines(message)}", file=sys.stderr)
    return status
