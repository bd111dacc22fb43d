"""NNNNN_stats.json: a shard's summary, whose presence marks the shard as done."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from flowdc.errors import DatasetError
from flowdc.format.names import summary_name, tar_name
from flowdc.format.records import Count, Size, decode_record, encode_record
from flowdc.storage import Store

PLACEHOLDER_URLS = 5  # an item that this many different URLs gave is taken for a placeholder

# The totals fill the file's first line, so that they can be read without thousands of hosts.
_HOSTS_BEGIN = b',\n"hosts":'
_FIRST_LINE_LIMIT = 16_384
_STEM = re.compile(r"[0-9]{1,18}")


@dataclass(frozen=True)
class Standing:
    """A partition's rows, counted by the outcome that stands once `shards` are merged."""

    shards: list[int]
    reasons: dict[str, Count]  # successes are under "ok"
    ledgers: str | None = None  # a digest of theirs, as a lost shard's number may be used again


@dataclass(frozen=True)
class RepeatedBody:
    """A body that several URLs gave, as placeholders do."""

    sha256: str
    urls: Count
    size: Size
    key: str  # one sample that has it


@dataclass(frozen=True, kw_only=True)
class Summary:
    # A shard gets its number and its tar's name when it is uploaded or accepted.
    shard: int = -1
    stem: str = ""
    partition: int
    generation: int
    tar: str | None = None
    tar_size: Size
    ledger_sha256: str
    count: Count
    successes: Count
    bytes: Size
    started_at: float  # seconds since 1970
    finished_at: float
    worker: str
    failures: dict[str, Count]  # by reason
    repeated: list[RepeatedBody]
    # The stems of the shards that this one is a rewrite of, oldest first. They no longer count.
    replaces: list[str] = field(default_factory=list)
    # The manager adds these four when it accepts the shard.
    standing: Standing | None = None
    dataset: str | None = None  # the dataset's `identity`
    revision: int = 0  # of its partition
    outdated: Count = 0  # samples in their earlier form, as an update could not replace them
    # For each host: rows, successes, failures by reason, and what PARC learned.
    hosts: dict[str, dict[str, Any]] = field(default_factory=dict)


def encode_summary(summary: Summary) -> bytes:
    totals = {name: value for name, value in vars(summary).items() if name != "hosts"}
    return encode_record(totals)[:-1] + _HOSTS_BEGIN + encode_record(summary.hosts) + b"}\n"


def decode_summary(content: bytes) -> Summary:
    """Raises ValueError unless `content` is a summary."""
    summary = decode_record(content, Summary)
    if not all(map(_STEM.fullmatch, [summary.stem or "0", *summary.replaces])):
        raise ValueError("a shard's stem is no number")
    if summary.tar not in (None, tar_name(summary.stem)):
        raise ValueError("it names another shard's tar")
    return summary


def replaced_stems(summaries: Iterable[Summary]) -> set[str]:
    return {stem for summary in summaries for stem in summary.replaces}


def commonest_bodies(summaries: Iterable[Summary], most: int) -> list[tuple[Summary, RepeatedBody]]:
    """The bodies that the most URLs gave over all shards, each with the shard of its `key`."""
    found: dict[str, tuple[Summary, RepeatedBody]] = {}
    for summary in summaries:
        for body in summary.repeated:
            shard, first = found.get(body.sha256) or (summary, replace(body, urls=0))
            found[body.sha256] = shard, replace(first, urls=first.urls + body.urls)
    return sorted(found.values(), key=lambda pair: -pair[1].urls)[:most]


def numbered(summary: Summary, stem: str) -> Summary:
    tar = tar_name(stem) if summary.successes else None
    return replace(summary, shard=int(stem), stem=stem, tar=tar)


def read_summary(store: Store, stem: str, *, with_hosts: bool = False) -> Summary:
    name = summary_name(stem)
    totals, found = b"", b""
    if not with_hosts:
        totals, found, _ = store.read(name, size=_FIRST_LINE_LIMIT).partition(_HOSTS_BEGIN)
    try:
        summary = decode_summary(totals + b"}" if found else store.read(name))
        if not summary.stem:
            raise ValueError("it has no stem")
        return summary
    except ValueError as error:
        raise DatasetError(
            f"{store.location}/{name} is damaged ({error}). Run `flowdc verify --repair` on it."
        ) from None
