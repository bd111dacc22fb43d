"""NNNNN_stats.json: a shard's summary, whose presence marks the shard as done."""

from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from flowdc.errors import DatasetError
from flowdc.format.names import summary_name, tar_name
from flowdc.store import Store

# The totals fill the file's first line, so that they can be read without thousands of hosts.
_HOSTS_BEGIN = b',\n"hosts":'
_FIRST_LINE_LIMIT = 16_384


@dataclass(frozen=True)
class Standing:
    """A partition's rows, counted by the outcome that stands once `shards` are merged."""

    shards: list[int]
    reasons: dict[str, int]  # successes are under "ok"


@dataclass(frozen=True)
class RepeatedBody:
    """A body that several URLs gave, as placeholders do."""

    sha256: str
    urls: int
    size: int
    key: str  # one sample that has it


@dataclass(frozen=True, kw_only=True)
class Summary:
    # A shard gets its number and its tar's name when it is uploaded or accepted.
    shard: int = -1
    stem: str = ""
    partition: int
    generation: int
    tar: str | None = None
    tar_size: int
    ledger_sha256: str
    count: int
    successes: int
    bytes: int
    started_at: float  # seconds since 1970
    finished_at: float
    worker: str
    failures: dict[str, int]  # by reason
    repeated: list[RepeatedBody]
    standing: Standing | None = None  # added when the manager accepts the shard
    # For each host: rows, successes, failures by reason, and what its PARC gate reports.
    hosts: dict[str, dict[str, Any]] = field(default_factory=dict)


def encode_summary(summary: Summary) -> bytes:
    totals = {name: value for name, value in vars(summary).items() if name != "hosts"}
    return orjson.dumps(totals)[:-1] + _HOSTS_BEGIN + orjson.dumps(summary.hosts) + b"}\n"


def decode_summary(content: bytes) -> Summary:
    """Raises ValueError unless `content` is a summary."""
    try:
        fields = orjson.loads(content)
        fields["repeated"] = [RepeatedBody(**body) for body in fields["repeated"]]
        fields["standing"] = fields["standing"] and Standing(**fields["standing"])
        return Summary(**fields)
    except (KeyError, TypeError) as error:
        raise ValueError(f"not a summary: {error}") from None


def numbered(summary: Summary, stem: str) -> Summary:
    tar = tar_name(stem) if summary.successes else None
    return replace(summary, shard=int(stem), stem=stem, tar=tar)


def read_summary(store: Store, stem: str, *, with_hosts: bool = False) -> Summary:
    name = summary_name(stem)
    totals, found = b"", b""
    if not with_hosts:
        totals, found, _ = store.read(name, size=_FIRST_LINE_LIMIT).partition(_HOSTS_BEGIN)
    try:
        return decode_summary(totals + b"}" if found else store.read(name))
    except ValueError as error:
        raise DatasetError(
            f"{store.location}/{name} is damaged ({error}). Run `flowdc verify --repair` on it."
        ) from None
