"""What a download needs to know of rows in buckets and on disk, before any is fetched."""

import dataclasses
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.errors import InputError
from flowdc.locations import DISK, parse_location
from flowdc.manager.dataset.writer import Writer
from flowdc.settings import Settings
from flowdc.settings.sources import parse_header_command
from flowdc.storage import is_s3


def with_path_base(source: Any, settings: Settings) -> Settings:
    """The run's record then keeps where relative paths start, for a resume from anywhere."""
    if settings.path_base or all(map(is_s3, settings.allow_source)):
        return settings
    return dataclasses.replace(settings, path_base=os.path.realpath(_folder_of(source)))


def check_header_commands(settings: Settings) -> None:
    for pattern, (program, *_) in map(parse_header_command, settings.header_command):
        if not shutil.which(program):
            raise InputError(
                f"The --header-command for {pattern} does not begin with a program that can be "
                "run. No shell is used, so put pipes and variables into a script."
            )


def check_some_row_is_allowed(writer: Writer) -> None:
    """Refuses a first run that could only refuse every row."""
    settings, example = writer.settings, None
    if settings.allow_source or settings.reuse or writer.shards.summaries():
        return
    for index, partition in enumerate(writer.plan.partitions):
        if partition.rows:
            rows = pq.read_table(writer.partition_path(index), columns=["url", "host"])
            urls = rows.filter(pc.is_valid(rows["host"]))["url"].cast("binary")
            if pc.any(pc.match_substring_regex(urls, r"^\s*(?i:https?)://")).as_py():
                return
            if len(urls) and not example:
                example = parse_location(urls[0].as_py().decode(errors="replace"))
    if example:
        is_file = example.origin is DISK
        place = "FOLDER" if is_file else shlex.quote(f"s3://{example.origin.host}")
        raise InputError(
            f"The manifest's rows lie {'on disk' if is_file else 'in a bucket'}, as "
            f"{example.target if is_file else str(example)!r} does. A manifest may be a "
            f"stranger's, so name what it may read: pass --allow-source {place}."
        )


def _folder_of(source: Any) -> Path:
    """That of a manifest's file or pattern. One that is not on disk has the working folder."""
    if not isinstance(source, str | os.PathLike) or is_s3(source):
        return Path()
    path = Path(source).expanduser().absolute()
    return next(folder for folder in (path, *path.parents) if folder.is_dir())
