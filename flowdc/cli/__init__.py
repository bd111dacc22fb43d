"""The command line. A command's module has `add_arguments(parser)` and `run(args) -> int`, and is
imported only when that command is called, so `--help` stays quick."""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence

from flowdc.errors import FlowdcError
from flowdc.files import is_disk_full
from flowdc.text import printable
from flowdc.version import VERSION

_COMMANDS = {
    "demo": "run the whole pipeline against a bundled loopback origin",
    "download": "download a manifest with this machine's cores",
    "plan": "partition a manifest, and show its hosts and chunks",
    "estimate": "sample a manifest to estimate its size and dead links",
    "status": "show how far a download is",
    "verify": "check every shard against its ledger, and every row's outcome",
    "report": "write a page that shows what happened",
    "manifest": "build a manifest from iNaturalist's or GBIF's files",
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
    for name, purpose in _COMMANDS.items():
        commands.add_parser(name, help=purpose)
    name = parser.parse_args(words[:1]).command
    return _run(f"flowdc {name}", name, _COMMANDS[name], words[1:])


def manager_main(argv: Sequence[str] | None = None) -> int:
    return _run("flowdc-manager", "manager", "download a manifest with TaskVine workers", argv)


def _run(program: str, module: str, purpose: str, words: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(prog=program, description=purpose, allow_abbrev=False)
    try:
        command = importlib.import_module(f"flowdc.cli.{module}")
        command.add_arguments(parser)
        return int(command.run(parser.parse_args(words)))
    except FlowdcError as error:
        return _fail(program, str(error), error.exit_status)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        if is_disk_full(error):
            return _fail(program, "The disk is full. Make room, then run the command again.", 1)
        if error.filename is None:
            raise
        return _fail(program, f"{error.filename}: {error.strerror}. Check the path.", 2)


def _fail(program: str, message: str, status: int) -> int:
    print(f"{program}: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return status
