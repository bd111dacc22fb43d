"""Finding a manifest's files: on disk or on S3, in folders, by a pattern, or in a zip file."""

import contextlib
import dataclasses
import fnmatch
import glob
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from flowdc.errors import InputError
from flowdc.format.names import (
    CARD_FILE,
    INFO_FILE,
    REPORT_FILE,
    SIZES_FILE,
    ledger_name,
    summary_name,
    tar_name,
)
from flowdc.manager.manifests.sources import Source
from flowdc.storage.s3_client import is_s3, s3_client, s3_errors, sizes_below, split_s3

# What is taken from a folder. A file that is named outright may be called anything.
_MANIFEST_NAME = re.compile(
    r"(?!readme|licen[cs]e).*\.(parquet|pq|csv|tsv|txt|json|jsonl|ndjson|xlsx)(\.(gz|bz2|xz|zst))?",
    re.IGNORECASE,
)
_HIDDEN = (".", "_", "~$")  # also Spark's markers and Excel's lock files
_WILDCARD = re.compile(r"[*?\[]")
_NULL_FOLDERS = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")  # as Spark and DuckDB name them
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_ENCRYPTED = 0x1  # among a zip member's flags
_DATASET_FILES = [INFO_FILE, REPORT_FILE, CARD_FILE, SIZES_FILE] + [
    name("00000") for name in (tar_name, ledger_name, summary_name)
]


def find_sources(location: str) -> list[Source]:
    """The file, the folder's manifest files or the pattern's matches, sorted by name."""
    if re.match(r"(?!s3:)[a-z][a-z0-9]+://", location, re.IGNORECASE):
        raise InputError(
            f"{location}: a manifest must be on disk or on S3. Download it, and give its path."
        )
    files = _find_on_s3(location) if is_s3(location) else _find_on_disk(location)
    if not files:
        raise InputError(
            f"{location} does not exist, or holds no manifest. Give a parquet, CSV, TSV, text, "
            "JSON or xlsx file, a folder of them, or a pattern in quotes."
        )
    files.sort(key=lambda source: source.location)
    return [source for file in files for source in _tables_in(file)]


def covers(source: Any, folder: Path) -> bool:
    """Whether a dataset's files in `folder` would become part of the manifest `source`."""
    if not isinstance(source, str | os.PathLike) or is_s3(source):
        return False
    path = Path(os.path.expanduser(source))
    if path.exists():  # a dataset further down in a folder is skipped
        return path.is_dir() and path.resolve() == folder.resolve()
    root = _fixed_start(path)
    if not folder.resolve().is_relative_to(root.resolve()):
        return False
    below = folder.resolve().relative_to(root.resolve())
    pattern = path.relative_to(root).parts
    return any(_fits((below / name).parts, pattern) for name in _DATASET_FILES)


def _fits(names: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """As `glob` matches a path."""
    if not names or not pattern:
        return not names and not pattern
    if names[0].startswith(".") and not pattern[0].startswith("."):
        return False
    if pattern[0] == "**":
        return len(pattern) == 1 or _fits(names, pattern[1:]) or _fits(names[1:], pattern)
    return fnmatch.fnmatchcase(names[0], pattern[0]) and _fits(names[1:], pattern[1:])


def _fixed_start(pattern: Path) -> Path:
    return next((p for p in pattern.parents if not _WILDCARD.search(str(p))), Path())


def _find_on_disk(location: str) -> list[Source]:
    path = Path(os.path.expanduser(location))
    if not location:
        return []
    if path.is_dir():
        root, files = path, list(_walk(path))
        paths = [file for file in files if _is_manifest(file.name)]
        # Beside other tables, a zip file is most likely what they were unpacked from.
        paths = paths or [file for file in files if file.suffix.lower() == ".zip"]
    elif path.is_file():
        root, paths = path.parent, [path]
    elif path.exists():
        raise InputError(
            f"{location} is a pipe or a device, and a manifest is read more than once. "
            "Save it to a file first."
        )
    else:
        root, paths = _fixed_start(path), list(map(Path, glob.glob(str(path), recursive=True)))
    return [
        Source(str(file), file.stat().st_size, _folder_values(file.relative_to(root).as_posix()))
        for file in paths
        if file.is_file()
    ]


def _walk(folder: Path) -> Iterator[Path]:
    """The files under `folder`. A dataset that was downloaded into it has none."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(_HIDDEN) and not Path(parent, name, INFO_FILE).exists()
        ]
        yield from (Path(parent, name) for name in files if not name.startswith(_HIDDEN))


def _is_manifest(relative_path: str) -> bool:
    names = relative_path.split("/")
    hidden = any(name.startswith(_HIDDEN) for name in names)
    return not hidden and bool(_MANIFEST_NAME.fullmatch(names[-1]))


def _folder_values(relative_path: str) -> dict[str, str | None]:
    folders = os.fsencode(relative_path).decode(errors="replace").split("/")[:-1]
    pairs = (folder.partition("=") for folder in folders)
    return {
        unquote(name): None if value in _NULL_FOLDERS else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def _tables_in(file: Source) -> list[Source]:
    """The file itself, unless it is a zip file and no workbook."""
    with file.open_stored() as content:
        if content.read(4) != b"PK\x03\x04":
            return [file]
        with zipfile.ZipFile(content) as archive:
            members = {member.filename: member for member in archive.infolist()}
    if members.keys() & _WORKBOOK_MEMBERS:
        return [file]
    if any(name.rpartition("/")[2] == "meta.xml" for name in members):
        raise InputError(
            f"{file.name} is a Darwin Core Archive. "
            f"Make a manifest of it with: flowdc manifest gbif ARCHIVE -o manifest.parquet"
        )
    if not (names := sorted(filter(_is_manifest, members))):
        raise InputError(
            f"{file.name} is a zip file with no parquet, CSV, TSV, text, JSON or xlsx file in it. "
            "Unpack it, and give the manifest itself."
        )
    if any(members[name].flag_bits & _ENCRYPTED for name in names):
        raise InputError(f"{file.name} has a password. Unpack it, and give the manifest in it.")
    return [
        dataclasses.replace(
            file, member=name, folder_values=file.folder_values | _folder_values(name)
        )
        for name in names
    ]


def _find_on_s3(location: str) -> list[Source]:
    bucket, key = split_s3(location)
    with s3_errors(location):
        if key:  # reading one object needs no right to list the bucket
            with contextlib.suppress(s3_client().exceptions.ClientError):
                head = s3_client().head_object(Bucket=bucket, Key=key)
                return [Source(f"s3://{bucket}/{key}", head["ContentLength"])]
        pattern = _WILDCARD.search(key)
        prefix = key[: pattern.start()] if pattern else f"{key}/" if key else ""
        root = prefix.rfind("/") + 1
        sizes = dict(sizes_below(bucket, prefix))
    return [
        Source(f"s3://{bucket}/{name}", size, _folder_values(name[root:]))
        for name, size in sizes.items()
        if (_matches(name, key) if pattern else _is_manifest(name[root:]))
    ]


def _matches(key: str, pattern: str) -> bool:
    """As on disk, only `**` reaches into folders."""
    if "**" in pattern:
        return fnmatch.fnmatchcase(key, pattern.replace("**/", "*"))
    return key.count("/") == pattern.count("/") and fnmatch.fnmatchcase(key, pattern)
