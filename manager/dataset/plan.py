"""A finished plan, and its files."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from flowdc.errors import DatasetError
from flowdc.files import write_atomically
from flowdc.format.records import decode_record, encode_record

_VERSION = 1
_PLAN_FILE = "plan.json"
_PARTITION_FILE = "partition-{}.parquet"


@dataclass(frozen=True)
class PlannedPartition:
    rows: int
    main_host: str | None  # the host with more than half of its rows


@dataclass(frozen=True)
class Plan:
    rows: int
    grouping: str
    partitions: list[PlannedPartition]
    classes: list[str]  # a class's number is its place here
    digest: str  # of which rows each partition has
    hosts: int
    largest_hosts: list[tuple[str, int]]  # with their rows, largest first
    invalid_urls: int
    duplicate_urls: int  # rows that repeat an earlier row's URL
    first_invalid_row: int | None = None
    notes: list[str] = dataclasses.field(default_factory=list)  # how the manifest was understood
    notices: list[str] = dataclasses.field(default_factory=list)  # what the user should check
    hosts_with_rules: list[str] = dataclasses.field(default_factory=list)  # which they publish
    large_hosts: list[str] = dataclasses.field(default_factory=list)  # see planning/large_hosts.py


@dataclass(frozen=True)
class _Versioned:
    """All that is certain of a newer release's plan.json."""

    version: int


def partition_path(folder: Path, index: int) -> Path:
    return folder / _PARTITION_FILE.format(f"{index:05}")


def clear_plan(folder: Path) -> None:
    (folder / _PLAN_FILE).unlink(missing_ok=True)
    for path in folder.glob(_PARTITION_FILE.format("*")):
        path.unlink()


def save_plan(plan: Plan, folder: Path) -> None:
    write_atomically(folder / _PLAN_FILE, encode_record({"version": _VERSION, **vars(plan)}))


def load_plan(folder: Path) -> Plan | None:
    """The plan in `folder`, or None if it is missing or damaged and has to be made again."""
    path = folder / _PLAN_FILE
    try:
        content = path.read_bytes()
        version = decode_record(content, _Versioned).version
        plan = decode_record(content, Plan) if version <= _VERSION else None
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if plan is None:
        raise DatasetError(
            f"{path} has version {version}, and this FLOW-DC reads up to {_VERSION}. "
            "Upgrade FLOW-DC."
        )
    whole = all(partition_path(folder, index).exists() for index in range(len(plan.partitions)))
    return plan if whole else None
