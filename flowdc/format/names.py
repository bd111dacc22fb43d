"""The names of a dataset's files and of a tar's members."""

import re
from collections.abc import Iterable
from typing import Literal

Kind = Literal["image", "text", "audio", "video", "pdf", "any"]
Layout = Literal["webdataset", "imagefolder"]

INFO_FILE = "dataset.json"
REMOVED_FILE = "removed.jsonl"
REPORT_FILE = "report.html"
CARD_FILE = "README.md"
SIZES_FILE = "sizes.json"
INDEX_FILE = "samples.index"
EXPORT_FILE = ".flowdc-export.json"
STATE_FOLDER = ".flowdc"
UNLABELLED_FOLDER = "_unlabelled"

# One suffix for a whole dataset: readers take their schema from the first few samples.
ITEM_SUFFIXES: dict[Kind, str] = {
    "image": "jpg",
    "text": "txt",
    "audio": "wav",
    "video": "mp4",
    "pdf": "pdf",
    "any": "bin",
}

_SHARD_FILE = re.compile(r"([0-9]{5,})(?:\.tar|\.parquet|_stats\.json)")
_COLUMN_FILE = re.compile(r"[0-9]{5,}_([0-9]+)\.column")


def sample_key(row: int) -> str:
    return f"{row:012}"


def shard_stem(shard: int, partitions: int) -> str:
    return str(shard).zfill(max(5, len(str(partitions - 1))))


def tar_name(stem: str) -> str:
    return f"{stem}.tar"


def ledger_name(stem: str) -> str:
    return f"{stem}.parquet"


def summary_name(stem: str) -> str:
    return f"{stem}_stats.json"


def column_file_name(partition: int, column: int) -> str:
    """It is parquet, under a suffix that keeps it out of a pattern for the ledgers."""
    return f"{partition:05}_{column}.column"


def column_of(file_name: str) -> int | None:
    """The number of the added column whose values the file has; None for any other file."""
    match = _COLUMN_FILE.fullmatch(file_name)
    return int(match[1]) if match else None


def shard_files(stem: str) -> tuple[str, str, str]:
    """In the order in which to delete them: without its summary, a shard no longer counts."""
    return summary_name(stem), tar_name(stem), ledger_name(stem)


def stem_of(file_name: str) -> str | None:
    """The stem of a shard's tar, ledger or summary; None for any other file."""
    match = _SHARD_FILE.fullmatch(file_name)
    return match[1] if match else None


def done_stems(file_names: Iterable[str]) -> set[str]:
    """The stems that have a summary among these files."""
    return {stem for name in file_names if (stem := stem_of(name)) and name == summary_name(stem)}
