"""flowdc demo: a real download, from hosts that run inside this process."""

import argparse
import itertools
import shlex
import shutil
import sysconfig
from pathlib import Path

from flowdc.errors import InputError
from flowdc.format.names import INFO_FILE, STATE_FOLDER
from flowdc.lazy import trim_startup
from flowdc.text import printable

_CHUNK_SIZE = 400  # small, so that there are several shards to look at


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        default="flowdc-demo",
        metavar="DIR",
        help="the dataset's folder, or DIR-2 and so on if it holds one (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    trim_startup()
    import flowdc
    from flowdc.demo.origin import RATE_LIMIT, DemoOrigin

    output = _unused_folder(Path(args.output).expanduser())
    with DemoOrigin() as origin:
        manifest = origin.image_manifest()
        print(
            f"Downloading {len(manifest):,} pictures from {len(origin.hosts)} loopback hosts. "
            "Some links are dead on purpose.\n"
            f"{origin.limited_host} allows {RATE_LIMIT} requests a second, "
            "which FLOW-DC has to find out.\n",
            flush=True,
        )
        status = flowdc.download(manifest, output, allow_private=True, chunk_size=_CHUNK_SIZE)
    print(status)
    if not (status.finished and status.successes):
        return 1
    _suggest(printable(shlex.quote(str(output))))
    return 0


def _unused_folder(wanted: Path) -> Path:
    """An earlier demo cannot be resumed: its hosts are gone."""
    if _is_unused(wanted):
        return wanted
    if not ((wanted / INFO_FILE).exists() or (wanted / STATE_FOLDER).exists()):
        raise InputError(f"{wanted} is in use. Give -o a new or an empty folder.")
    named = wanted.resolve() if wanted.name in ("", "..") else wanted
    others = (named.with_name(f"{named.name}-{number}") for number in itertools.count(2))
    folder = next(filter(_is_unused, others))
    print(printable(f"{wanted} already holds a dataset, so this one goes to {folder}."))
    return folder


def _is_unused(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def _suggest(folder: str) -> None:
    commands = {
        f"flowdc report {folder}": "a page with the pictures, rates and failures",
        f"flowdc verify {folder}": "check every shard and every row",
        "flowdc download MANIFEST -o OUT": "your own list of URLs",
    }
    width = max(map(len, commands))
    print("\nTry next:")
    if not shutil.which("flowdc"):  # as after `make demo`, whose environment is not active
        print(f'  export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"')
    for command, purpose in commands.items():
        print(f"  {command:<{width}}  # {purpose}")
