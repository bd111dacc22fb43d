"""What a run does, in order, to make the shards match the plan."""

import dataclasses
from collections.abc import Iterator

from flowdc.manager.dataset.change import Change
from flowdc.manager.dataset.destination.uploads import Uploads
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.planning.upholding import uphold_after_fetching
from flowdc.manager.stages.audit import AuditedPartitions
from flowdc.manager.stages.audit_record import end_audit, open_audit
from flowdc.manager.stages.copies import pending_exports, pending_takedowns
from flowdc.manager.stages.kinds import kind_of_answers
from flowdc.manager.stages.pending import Pending, PendingPartitions
from flowdc.manager.stages.reuse import pending_reuse
from flowdc.manager.stages.rewrites import PendingReplacements, pending_rewrites


def stages(
    writer: Writer, uploads: Uploads, *, downloads: bool, audits: bool, kind_is_guess: bool
) -> Iterator[Pending]:
    """Yields each stage, even an empty one. Go on only if the last ended without a problem."""
    if writer.awaits_rewrites:
        uploads.drain()  # a tar on its way up would vanish under the task that reads it
        if downloads and (replacements := PendingReplacements(writer)):
            open_audit(writer, has_rows_to_fetch=True)
            yield pending_reuse(writer, replacements, from_itself=True)
            yield PendingReplacements(writer)
            uploads.drain()
    yield pending_rewrites(writer)
    yield pending_exports(writer)
    yield pending_takedowns(writer)
    if downloads:
        if writer.settings.reuse:
            yield pending_reuse(writer, PendingPartitions(writer))
        yield from _downloads(writer, uploads, audits, kind_is_guess)
    if uphold_after_fetching(writer):
        uploads.drain()
        yield pending_rewrites(writer)


def _downloads(
    writer: Writer, uploads: Uploads, audits: bool, kind_is_guess: bool
) -> Iterator[Pending]:
    """If the kind was a guess and the first answers are all of another, the kind changes."""
    settings = writer.settings
    is_open = kind_is_guess and not settings.kind and not settings.decodes_images
    yield (pending := _rows_to_fetch(writer, audits, is_open and not writer.shards.samples))
    if pending.is_kind_in_doubt or pending.was_in_vain:
        for summary in writer.shards.salvage_all():
            uploads.add(summary.stem)
        if kind := kind_of_answers(writer):
            writer.notices.append(
                f'The first answers are no images, so the kind is now "{kind}". '
                "--kind overrides that."
            )
            uploads.drain()
            info = dataclasses.replace(writer.info, kind=kind)
            writer.commit(Change(info=info, plan=writer.plan))
            yield pending_takedowns(writer)
        yield (pending := _rows_to_fetch(writer, audits, doubts_kind=False))
    if isinstance(pending, AuditedPartitions):
        uploads.drain()
        end_audit(writer, pending)
        yield pending_rewrites(writer)


def _rows_to_fetch(writer: Writer, audits: bool, doubts_kind: bool) -> PendingPartitions:
    pending = PendingPartitions(writer)
    if audits:
        open_audit(writer, has_rows_to_fetch=bool(pending))
    if writer.dataset.awaits_audit:
        pending = AuditedPartitions(writer)
    pending.doubts_kind = doubts_kind
    while not pending and (review := pending.next_review(busy=())):  # it may need no engine
        review()
    return pending
