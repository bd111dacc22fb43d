"""From a journal and an open tar to a whole shard, also after a crash."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from flowdc.files import sync, write_atomically
from flowdc.format.integrity import Damage, check_tar
from flowdc.format.ledger import HINTS, IMAGE_FIELDS, OUTCOME_FIELDS
from flowdc.format.outcomes import Reason
from flowdc.format.summary import RepeatedBody, Summary, encode_summary
from flowdc.worker.shard.folder import Provenance, WorkFolder
from flowdc.worker.shard.tar import END_OF_ARCHIVE

_SUSPICIOUS_URLS = 5  # distinct URLs with one body
_MOST_REPEATED = 10


def read_provenance(folder: WorkFolder) -> Provenance | None:
    try:
        with folder.journal.open("rb") as journal:
            return Provenance(**orjson.loads(journal.readline()))
    except (FileNotFoundError, orjson.JSONDecodeError):
        return None


def trim_to_whole_rows(folder: WorkFolder) -> None:
    """Cut the journal of a task that died back to the rows whose bytes reached the disk."""
    samples, starts = [], []
    with folder.journal.open("r+b") as journal:
        length = len(journal.readline())
        for line in journal:
            if not line.endswith(b"\n") or b"\0" in line:
                break
            if "end" in (entry := orjson.loads(line)):
                samples.append(entry)
                starts.append(length)
            length += len(line)
        try:
            with folder.tar.open("rb") as tar:
                check_tar(tar, samples, None)
        except FileNotFoundError:
            length = min([length, *starts])
        except Damage as damage:
            length = min([length, *starts[damage.intact :]])
        journal.truncate(length)


def seal(
    folder: WorkFolder,
    partition: pa.Table,
    with_images: bool,
    gates: Mapping[str, dict[str, Any]],
) -> Summary | None:
    """End the tar, then write the ledger and the summary. None if no row has an outcome."""
    fields = pa.schema([*OUTCOME_FIELDS, *(IMAGE_FIELDS if with_images else [])])
    provenance = read_provenance(folder)
    if provenance is None or (entries := _read_journal(folder, fields)) is None:
        return None
    tar_size = _end_tar(folder, max(entries["end"].drop_null().to_pylist(), default=0))
    ledger = partition.drop_columns([hint for hint in HINTS if hint in partition.column_names])
    ledger = ledger.take(entries["position"])
    for field in fields:
        ledger = ledger.append_column(field, entries[field.name].cast(field.type))
    pq.write_table(ledger, folder.ledger, compression="zstd")
    sync(folder.ledger)
    reasons = ledger["reason"].to_pylist()
    failures = Counter(reasons)
    summary = Summary(
        partition=provenance.partition,
        generation=provenance.generation,
        tar_size=tar_size,
        ledger_sha256=hashlib.sha256(folder.ledger.read_bytes()).hexdigest(),
        count=len(ledger),
        successes=failures.pop(Reason.OK, 0),
        bytes=sum(ledger["size"].drop_null().to_pylist()),
        started_at=provenance.started_at,
        finished_at=max(entries["fetched_at"].to_pylist()) / 1000,
        worker=provenance.worker,
        failures=dict(failures),
        repeated=_repeated_bodies(ledger),
        hosts=_hosts(ledger["host"].to_pylist(), reasons, gates),
    )
    write_atomically(folder.summary, encode_summary(summary))
    return summary


def _read_journal(folder: WorkFolder, fields: pa.Schema) -> pa.Table | None:
    stored = [f.with_type(pa.int64()) if pa.types.is_timestamp(f.type) else f for f in fields]
    schema = pa.schema([("position", pa.int64()), ("end", pa.int64()), *stored])
    entries = pa.json.read_json(
        str(folder.journal),
        pa.json.ReadOptions(use_threads=False),
        pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    ).slice(1)
    return entries.sort_by("position") if len(entries) else None


def _end_tar(folder: WorkFolder, end: int) -> int:
    if not end:
        folder.tar.unlink(missing_ok=True)
        return 0
    os.truncate(folder.tar, end)
    os.truncate(folder.tar, end + len(END_OF_ARCHIVE))  # the marker is all zeros
    sync(folder.tar)
    return end + len(END_OF_ARCHIVE)


def _repeated_bodies(ledger: pa.Table) -> list[RepeatedBody]:
    digests = ledger["sha256"].to_pylist()
    sources = set(zip(digests, ledger["url"].to_pylist(), strict=True))
    urls = Counter(digest for digest, _ in sources if digest)
    repeated = []
    for digest, count in urls.most_common(_MOST_REPEATED):
        if count >= _SUSPICIOUS_URLS:
            first = digests.index(digest)
            size, key = ledger["size"][first].as_py(), ledger["key"][first].as_py()
            repeated.append(RepeatedBody(digest, count, size, key))
    return repeated


def _hosts(
    hosts: list[str | None], reasons: list[str], gates: Mapping[str, dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    outcomes: dict[str, dict[str, int]] = defaultdict(dict, {host: {} for host in gates})
    for (host, reason), count in Counter(zip(hosts, reasons, strict=True)).items():
        if host:
            outcomes[host][reason] = count
    return {
        host: {"rows": sum(counts.values()), "successes": counts.pop(Reason.OK, 0)}
        | {"failures": counts, "requests": 0, "refusals": 0}
        | gates.get(host, {})
        for host, counts in outcomes.items()
    }
