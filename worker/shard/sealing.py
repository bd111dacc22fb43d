"""From a journal and an open tar to a whole shard, also after a crash."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.files import sync, write_atomically
from flowdc.format.ledger import (
    EXIF_FIELD,
    IMAGE_FIELDS,
    clear_of,
    outcome_fields,
    without_hints,
    without_taken_down,
)
from flowdc.format.outcomes import Reason
from flowdc.format.secrets import without_secrets
from flowdc.format.summary import PLACEHOLDER_URLS, RepeatedBody, Summary, encode_summary
from flowdc.protocol.copies import carried_columns, order_of
from flowdc.protocol.work_folder import WorkFolder
from flowdc.settings.images import ImageOptions
from flowdc.worker.shard.journal import read_entries, read_provenance
from flowdc.worker.shard.stand_ins import without_first_copies
from flowdc.worker.shard.tar import END_OF_ARCHIVE

_MAX_REPEATED = 10
_BATCH_ROWS = 4096

_Finding = tuple[str, str, str]  # a host, the name of a list in its summary, and a value for that


def seal(
    folder: WorkFolder,
    partition: pa.Table,
    images: ImageOptions,
    host_records: Mapping[str, dict[str, Any]],
) -> Summary | None:
    """End the tar, then write the ledger and the summary. None if a download has no outcome."""
    if (provenance := read_provenance(folder)) is None:
        return None
    fields = _outcome_fields(partition, images)
    entries = read_entries(folder, fields)
    if not len(entries) and not provenance.is_copy:
        return None
    findings = _findings(entries, partition)
    stand_ins = {value for _, kind, value in findings if kind == "stand_ins"}
    entries = without_first_copies(entries, folder.tar, stand_ins)
    tar_size = _end_tar(folder, pc.max(entries["end"]).as_py() or 0)
    ledger = without_hints(partition).take(entries["position"])
    ledger = pa.table(
        [*ledger.columns, *(entries[field.name].cast(field.type) for field in fields)],
        names=[*clear_of(fields.names, ledger.column_names), *fields.names],
    )
    ledger = without_secrets(without_taken_down(ledger))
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
        finished_at=max(provenance.started_at, (pc.max(entries["fetched_at"]).as_py() or 0) / 1000),
        worker=provenance.worker,
        failures=failures,
        repeated=_repeated_bodies(ledger),
        replaces=order_of(partition).replaces,
        hosts=_hosts(ledger, host_records, findings),
    )
    write_atomically(folder.summary, encode_summary(summary))
    return summary


def _outcome_fields(partition: pa.Table, images: ImageOptions) -> pa.Schema:
    """A copy also keeps the image columns that its items came with."""
    copied = carried_columns(partition)
    has_images = images.decodes_images or IMAGE_FIELDS.names[0] in copied
    has_exif = images.extract_exif or EXIF_FIELD.name in copied
    return outcome_fields(images=has_images, exif=has_exif)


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
    commonest = pc.array_sort_indices(counts.field("counts"), "descending")[:_MAX_REPEATED]
    repeated = []
    for body in counts.take(commonest).to_pylist():
        if body["counts"] < PLACEHOLDER_URLS:
            break
        rows = ledger.select(["url", "size", "key"]).filter(
            pc.equal(ledger["sha256"], body["values"])
        )
        if (urls := pc.count_distinct(rows["url"]).as_py()) >= PLACEHOLDER_URLS:
            size, key = rows["size"][0].as_py(), rows["key"][0].as_py()
            repeated.append(RepeatedBody(body["values"], urls, size, key))
    return repeated


def _findings(entries: pa.Table, partition: pa.Table) -> list[_Finding]:
    hosts = partition["host"].take(entries["position"])
    rows = pa.table({"host": hosts, "pairs": entries["findings"]}).drop_null().to_pylist()
    return [(row["host"], kind, value) for row in rows for kind, value in row["pairs"]]


def _hosts(
    ledger: pa.Table, host_records: Mapping[str, dict[str, Any]], findings: list[_Finding]
) -> dict[str, dict[str, Any]]:
    """Adds the rows' outcomes and `findings` to what `host_records` has for each host."""
    outcomes: Counter[tuple[str | None, str]] = Counter()
    for batch in ledger.select(["host", "reason"]).to_batches(_BATCH_ROWS):
        outcomes.update(zip(*(column.to_pylist() for column in batch.columns), strict=True))
    hosts = dict(host_records)
    hosts |= {
        host: {"requests": 0, "refusals": 0}
        for host, _ in outcomes
        if host and host not in host_records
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
    if (None, Reason.TAKEN_DOWN) in outcomes:  # a host without rows may be that of such a row
        hosts = {host: record for host, record in hosts.items() if record["rows"]}
    for host, kind, value in findings:
        if host in hosts:  # or else its only row was taken down, or has left the shard
            hosts[host].setdefault(kind, []).append(value)
    return hosts
