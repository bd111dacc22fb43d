"""The two changes that an audit commits: it opens before the first request, and it ends."""

from dataclasses import replace

import pyarrow as pa

from flowdc.format.audit import Audit, AuditCounts
from flowdc.format.dataset import settled_rows
from flowdc.manager.dataset.change import Change
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.stages.rewrites import withdraw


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


def end_audit(
    writer: Writer, counts: AuditCounts, withdrawn: list[pa.Table], *, is_complete: bool
) -> None:
    """The `withdrawn` items leave by a rewrite. The audit stays open for rows that are to come."""
    audit, draft = writer.info.audit or Audit(), writer.draft()
    has_all = settled_rows(writer.dataset.tally(writer.shards.summaries())) == writer.info.rows
    if is_complete and has_all:
        audit = Audit(audit.counts + counts)
    else:  # the next run counts again, but for the items that leave now
        gone = counts.stand_ins
        leaving = AuditCounts(repeats=gone, repeats_asked=gone, stand_ins=gone)
        audit = replace(audit, counts=audit.counts + leaving)
    draft.info = replace(draft.info, audit=audit)
    if withdrawn:
        withdraw(draft, pa.concat_tables(withdrawn))
    writer.commit(draft.finish())
