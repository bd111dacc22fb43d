"""A poncho environment with only what the worker imports, copied from the one we run in.

poncho's own packer takes a whole environment, torch and all, writes into it, and refuses editable
installs. TaskVine asks little of the result: a tarball with a script, bin/run_in_env. And conda's
Python finds its libraries relative to itself, so a copy runs anywhere without being rewritten.
"""

import hashlib
import io
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from flowdc.errors import InputError
from flowdc.files import sync

LAUNCHER = "bin/run_in_env"
WORKER_PACKAGES = (
    "aiodns",
    "aiohappyeyeballs",
    "backports.zstd",
    "boto3",
    "brotli",
    "certifi",
    "charset-normalizer",
    "cloudpickle",
    "cykooz.resizer",
    "exifread",
    "idna",
    "msgspec",
    "multidict",
    "numpy",
    "pillow",
    "pillow-heif",
    "pyarrow",
    "simplejpeg",
    "uvloop",
    "webencodings",
)

_LAYOUT_VERSION = 1  # part of the name, so that a change to this module packs afresh
_LAUNCHER_SCRIPT = b"""\
#!/bin/sh
# TaskVine runs this once without a command, after unpacking, and then around each task.
unset PYTHONPATH PYTHONHOME
export PYTHONNOUSERSITE=1
export PATH="$(cd "$(dirname "$0")" && pwd):$PATH"
exec "$@"
"""
_UNUSED = re.compile(
    r"(^|/)(tests?|include|idlelib|ensurepip|tkinter|turtledemo|lib2to3|config-3[^/]*)/"
    r"|/(_tkinter|_sqlite3)\.|\.opt-\d\.pyc$|/(libarrow\w*)?_flight\."
)


def environment_name() -> str:
    """A file name that changes whenever the content would."""
    packages = sorted((package.name, package.version) for package in worker_distributions())
    libraries = sorted(path.name for path in (_prefix() / "conda-meta").glob("*.json"))
    contents = repr((_LAYOUT_VERSION, sysconfig.get_platform(), sys.version, packages, libraries))
    return f"worker-env-{hashlib.sha256(contents.encode()).hexdigest()[:16]}.tar.gz"


def pack_environment(path: Path) -> None:
    """Write the tarball. The caller keeps others from packing the same one."""
    files = {name: source for name, source in _python_files() if not _UNUSED.search(name)}
    binaries = [source for name, source in files.items() if re.search(r"^bin/|\.so\b", name)]
    files.update(_linked_libraries(binaries))
    draft = path.with_suffix(".draft")
    try:
        with tarfile.open(draft, "w:gz", compresslevel=1, dereference=True) as archive:
            launcher = tarfile.TarInfo(LAUNCHER)
            launcher.size, launcher.mode = len(_LAUNCHER_SCRIPT), 0o755
            archive.addfile(launcher, io.BytesIO(_LAUNCHER_SCRIPT))
            for name, source in sorted(files.items()):
                archive.add(source, name, filter=_without_owner)
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _prefix() -> Path:
    prefix = Path(sys.base_prefix).resolve()
    if sys.platform != "linux" or not (prefix / "conda-meta").is_dir():
        raise InputError(
            f"An environment for workers can be packed only from a conda Python on Linux, which "
            f"{sys.executable} is not. Pass --worker-env FILE, or --worker-env installed."
        )
    return prefix


def worker_distributions() -> list[metadata.Distribution]:
    """The worker's packages, and all that they require."""
    found: dict[str, metadata.Distribution] = {}
    wanted = list(WORKER_PACKAGES)
    while wanted:
        package = metadata.distribution(wanted.pop())
        if found.setdefault(package.name, package) is package:
            needs = map(Requirement, package.requires or ())
            wanted += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return list(found.values())


def _python_files() -> Iterator[tuple[str, Path]]:
    """The name in the tarball, and the source, of the interpreter and of each module."""
    python = f"python{sysconfig.get_python_version()}"
    yield "bin/python", _prefix() / "bin" / python
    for entry in (_prefix() / "lib" / python).iterdir():
        if entry.name != "site-packages":
            yield from _files_under(entry, f"lib/{python}")
    for package in worker_distributions():
        if not package.files:
            raise InputError(
                f"{package.name} was installed without a list of its files, so it cannot be "
                "packed for workers. Install it again with pip, or pass --worker-env."
            )
        # Whole folders, because conda's lists leave out the bytecode. ".." leads to scripts.
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            yield from _files_under(
                Path(str(package.locate_file(top))), f"lib/{python}/site-packages"
            )


def _files_under(top: Path, parent_name: str) -> Iterator[tuple[str, Path]]:
    for path in (top, *top.rglob("*")):
        if path.is_file():
            yield f"{parent_name}/{path.relative_to(top.parent)}", path


def _linked_libraries(binaries: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    """conda's libraries that these load. The system's own, such as libc, every worker has."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
    linked = subprocess.run(["ldd", *binaries], env=variables, capture_output=True, text=True)
    for name, location in re.findall(r"(\S+) => (/.*) \(0x", linked.stdout):
        if Path(location).resolve().parent == _prefix() / "lib":
            yield f"lib/{name}", Path(location)


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
