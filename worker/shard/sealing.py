"""From a journal and an open tar to a whole shard, also after a crash."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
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
_BATCH_ROWS = 4096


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
    tar_size = _end_tar(folder, pc.max(entries["end"]).as_py() or 0)
    ledger = partition.drop_columns([hint for hint in HINTS if hint in partition.column_names])
    ledger = ledger.take(entries["position"])
    for field in fields:
        ledger = ledger.append_column(field, entries[field.name].cast(field.type))
    pq.write_table(ledger, folder.ledger, compression="zstd")
    sync(folder.ledger)
    failures = {n["values"]: n["counts"] for n in pc.value_counts(ledger["reason"]).to_pylist()}
    summary = Summary(
        partition=provenance.partition,
        generation=provenance.generation,
        tar_size=tar_size,
        ledger_sha256=hashlib.sha256(folder.ledger.read_bytes()).hexdigest(),
        count=len(ledger),
        successes=failures.pop(Reason.OK, 0),
        bytes=pc.sum(ledger["size"]).as_py() or 0,
        started_at=provenance.started_at,
        finished_at=pc.max(entries["fetched_at"]).as_py() / 1000,
        worker=provenance.worker,
        failures=failures,
        repeated=_repeated_bodies(ledger),
        hosts=_hosts(ledger, gates),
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
    counts = pc.value_counts(ledger["sha256"].drop_null())
    commonest = pc.array_sort_indices(counts.field("counts"), "descending")[:_MOST_REPEATED]
    repeated = []
    for body in counts.take(commonest).to_pylist():
        if body["counts"] < _SUSPICIOUS_URLS:
            break
        rows = ledger.select(["url", "size", "key"]).filter(
            pc.equal(ledger["sha256"], body["values"])
        )
        if (urls := pc.count_distinct(rows["url"]).as_py()) >= _SUSPICIOUS_URLS:
            size, key = rows["size"][0].as_py(), rows["key"][0].as_py()
            repeated.append(RepeatedBody(body["values"], urls, size, key))
    return repeated


def _hosts(ledger: pa.Table, gates: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Adds the rows' outcomes to what `gates` has for each host."""
    outcomes: Counter[tuple[str | None, str]] = Counter()
    for batch in ledger.select(["host", "reason"]).to_batches(_BATCH_ROWS):
        outcomes.update(zip(*(column.to_pylist() for column in batch.columns), strict=True))
    hosts = dict(gates)
    hosts |= {
        host: {"requests": 0, "refusals": 0} for host, _ in outcomes if host and host not in gates
    }
    for record in hosts.values():
        record.update(rows=0, successes=0, failures={})
    for (host, reason), count in outcomes.items():
        if host:
            hosts[host]["rows"] += count
            if reason == Reason.OK:
                hosts[host]["successes"] = count
            else:
                hosts[host]["failures"][reason] = count
    return hosts
