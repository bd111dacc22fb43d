"""What some partitions' shards tell the audit: their rows' answers, and their tasks' notes."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.format.audit import Audit
from flowdc.format.dataset import is_stored
from flowdc.format.summary import Summary, read_summary
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.sharing.known_hosts import stand_ins_of
from flowdc.manager.stages.rewrites import outdated_rows
from flowdc.manager.stages.suspects import AUDITED_REASONS, Answer, Evidence

_COLUMNS = ["row", "host", "url", "reason", "attempts", "fetched_at", "sha256", "original_sha256"]


class Answers:
    """`lines` has the fields of `Answer`, and each line's `partition` and `ledger` digest."""

    def __init__(self, writer: Writer, partitions: Iterable[int], evidence: Evidence) -> None:
        """Adds the tasks' notes and the repeated digests to `evidence`. A partition has a shard."""
        self._writer, self._evidence = writer, evidence
        self._audit = writer.info.audit or Audit()
        self.reports: dict[str, dict[str, Any]] = {}  # by host, of the task that asked it most
        self.lines = pa.concat_tables(map(self._partition_lines, partitions))
        items = self.lines.select(["host", "digest", "url"]).filter(self.lines["digest"].is_valid())
        hosts, counts = pc.value_counts(items["host"]).flatten()
        self.served = Counter(dict(zip(hosts.to_pylist(), counts.to_pylist(), strict=True)))
        digests, counts = pc.value_counts(items["digest"]).flatten()
        items = items.filter(pc.is_in(items["digest"], digests.filter(pc.greater(counts, 1))))
        urls = items.group_by(["host", "digest"], use_threads=False).aggregate([("url", "min_max")])
        is_repeated = pc.field("url_min_max", "min") != pc.field("url_min_max", "max")
        evidence.repeated.update(urls.filter(is_repeated)["digest"].to_pylist())

    def to_review(self) -> pa.Table:
        """The lines of the suspects, and of the rows that came next to one at its host."""
        lines, evidence = self.lines, self._evidence
        rows = lines["row"].to_numpy()
        is_stand_in = _among(lines["digest"], evidence.stand_ins)
        is_covered = ~np.asarray(lines["is_old"]) | self._audit.covers_all | is_stand_in
        is_suspect = _among(lines["reason"], AUDITED_REASONS) | is_stand_in
        is_suspect = is_covered & (is_suspect | _among(lines["digest"], evidence.repeated))
        if not is_suspect.any():
            return lines[:0]
        order = pc.sort_indices(lines, [("host", "ascending"), ("at", "ascending")]).to_numpy()
        is_near = np.convolve(is_suspect[order], np.ones(3, np.bool_))[1:-1] & is_covered[order]
        return lines.filter(np.isin(rows, rows[order[is_near]]))

    def canaries(self, hosts: Collection[str]) -> dict[str, str]:
        """For each of `hosts`, the latest URL that gave bytes of its own."""
        lines, evidence = self.lines, self._evidence
        is_own = ~_among(lines["digest"], evidence.repeated)
        is_own &= ~_among(lines["digest"], evidence.stand_ins)
        lines = lines.filter(is_stored(lines) & is_own & _among(lines["host"], hosts)).sort_by("at")
        latest = lines.group_by("host", use_threads=False).aggregate([("row", "last")])
        rows, found = latest["row_last"], {}
        for index in pc.unique(lines["partition"]).to_pylist():
            # Unlike a ledger, the plan has the URL with its login.
            planned = pq.read_table(self._writer.partition_path(index), columns=_COLUMNS[:3])
            for line in planned.filter(pc.is_in(planned["row"], rows)).to_pylist():
                found[line["host"]] = line["url"]
        return found

    def _partition_lines(self, index: int) -> pa.Table:
        """Of a row's lines from before the audit, only the one that stood is among them."""
        shards = sorted(self._writer.shards.of(index), key=lambda shard: shard.generation)
        lines = pa.concat_tables(map(self._shard_lines, shards))
        rows, is_old = lines["row"].to_numpy(), np.asarray(lines["is_old"])
        has_item, old = is_stored(lines), np.flatnonzero(is_old)[::-1]
        old = old[np.argsort(~has_item[old], kind="stable")]
        stood = old[np.unique(rows[old], return_index=True)[1]]
        is_kept = ~is_old
        is_kept[stood] = has_item[stood] | self._audit.covers_all
        if any(shard.outdated for shard in shards):  # their lines are of two different URLs
            is_kept &= ~np.isin(rows, outdated_rows(self._writer, index))
        is_kept &= np.asarray(lines["host"].is_valid())
        return lines if is_kept.all() else lines.filter(is_kept)

    def _shard_lines(self, shard: Summary) -> pa.Table:
        ledger = self._writer.dataset.ledger(shard.stem, _COLUMNS)
        at = ledger["fetched_at"].cast(pa.int64()).to_numpy() / 1000
        attempts, has_item = ledger["attempts"].to_numpy(), is_stored(ledger)
        is_new = shard.generation >= self._audit.first_generation(shard.partition)
        is_reused = has_item & ((attempts == 0) | (at < shard.started_at - 1))
        if is_new or self._audit.covers_all:
            hosts = read_summary(self._writer.dataset.store, shard.stem, with_hosts=True).hosts
            for host, report in hosts.items():
                if report.get("requests", 0) > self.reports.get(host, {}).get("requests", 0):
                    self.reports[host] = report
            if is_new:
                self._take_notes(hosts)
        digests = pc.coalesce(ledger["original_sha256"], ledger["sha256"])
        return pa.table(
            {name: ledger[name] for name in ("row", "host", "url", "reason")}
            | {"at": at, "digest": pc.if_else(has_item, digests, None), "attempts": attempts}
            | {"is_old": is_reused | (not is_new)}
            | {"partition": np.full(len(ledger), shard.partition)}
            | {"ledger": pa.repeat(shard.ledger_sha256, len(ledger))}
        )

    def _take_notes(self, hosts: dict[str, dict[str, Any]]) -> None:
        evidence = self._evidence
        keeps = self._writer.settings.keep_placeholders  # then a sample of them is enough
        (evidence.repeated if keeps else evidence.stand_ins).update(stand_ins_of(hosts))
        for host, notes in hosts.items():
            evidence.doubted.update((host, reason) for reason in notes.get("doubted", ()))


def as_answers(lines: pa.Table) -> list[Answer]:
    columns = (lines[name].to_numpy().tolist() for name in Answer._fields)
    return list(map(Answer._make, zip(*columns, strict=True)))


def _among(texts: pa.ChunkedArray, wanted: Collection[str]) -> np.ndarray:
    if len(wanted) > len(texts):  # the evidence grows with the whole run
        wanted = [text for text in pc.unique(texts).to_pylist() if text in wanted]
    return np.asarray(pc.is_in(texts, pa.array(wanted, pa.string())), np.bool_)
