"""The two changes that an audit commits: it opens before the first request, and it ends."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa

from flowdc.format.audit import Audit, AuditCounts
from flowdc.format.dataset import by_partition, settled_rows
from flowdc.format.summary import Summary
from flowdc.manager.dataset.change import Change
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.stages.audit import AuditedPartitions
from flowdc.manager.stages.rewrites import withdraw

_PARTITIONS_AT_ONCE = 8  # with --upload, deleting a shard takes several requests


def open_audit(writer: Writer, *, has_rows_to_fetch: bool) -> None:
    """From now on the dataset is unfinished until its audit has ended, also after a kill."""
    settings, earlier = writer.settings, writer.info.audit
    audit = earlier or Audit()
    is_unaudited = earlier is None and bool(writer.shards.summaries())
    is_asked_for = settings.retry_failed is True or (is_unaudited and bool(settings.retry_failed))
    if not (has_rows_to_fetch or is_asked_for or audit.is_open):
        return
    since = list(map(writer.shards.next_generation, range(len(writer.info.partition_rows))))
    if audit.is_open:  # a lost shard's generation is used again
        since = [min(first, audit.first_generation(index)) for index, first in enumerate(since)]
    if not audit.covers_all and (is_asked_for or (is_unaudited and not settings.update)):
        audit = Audit(covers_all=True)
    info = replace(writer.info, audit=replace(audit, since=since))
    writer.commit(Change(info=info, plan=writer.plan))


def end_audit(writer: Writer, stage: AuditedPartitions) -> None:
    """Withdrawn items leave by a rewrite. The audit stays open for rows that are still to come."""
    audit, draft, counts = writer.info.audit or Audit(), writer.draft(), stage.counts
    has_all = settled_rows(writer.dataset.tally(writer.shards.summaries())) == writer.info.rows
    if stage.is_complete and has_all:
        audit = Audit(audit.counts + counts)
    else:  # the next run counts again, but for the items that leave now
        gone = counts.stand_ins
        counts = AuditCounts(repeats=gone, repeats_asked=gone, stand_ins=gone)
        audit = replace(audit, counts=audit.counts + counts)
    draft.info = replace(draft.info, audit=audit)
    leaving: set[int] = set()
    if stage.withdrawn:
        withdraw(draft, withdrawn := pa.concat_tables(stage.withdrawn))
        leaving.update(withdrawn["row"].to_pylist())
    writer.commit(draft.finish())
    if not audit.is_open and writer.dataset.tars([]).is_readable:
        drop = functools.partial(_drop_confirmations, writer, stage.stems, leaving)
        with ThreadPoolExecutor(_PARTITIONS_AT_ONCE) as pool:
            list(pool.map(drop, by_partition(writer.shards.summaries()).values()))


def _drop_confirmations(
    writer: Writer, stems: set[str], leaving: set[int], shards: list[Summary]
) -> None:
    """Those of the audit's shards that changed no outcome were needed only to resume it."""
    if not (spare := [shard for shard in shards if shard.stem in stems and not shard.tar]):
        return
    dataset = writer.dataset
    outcomes = dataset.merged_ledger(shards, ["reason"])
    for shard in sorted(spare, key=lambda shard: -shard.generation):
        others = [other for other in shards if other is not shard]
        if leaving.intersection(dataset.ledger(shard.stem, ["row"])["row"].to_pylist()):
            continue  # its failure is about to take an item's place
        if dataset.merged_ledger(others, ["reason"]).equals(outcomes):
            writer.destination.withdraw(shard.stem)
            writer.shards.discard(shard)
            shards = others
