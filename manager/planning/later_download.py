"""The change that resumes, widens or updates a dataset."""

import dataclasses
from typing import Any

from flowdc.errors import InputError
from flowdc.format.info import Choice, Columns, ManifestInfo
from flowdc.format.ledger import own_names
from flowdc.manager.dataset.change import Change, Changes, Draft
from flowdc.manager.dataset.plan import Plan
from flowdc.manager.dataset.plan_files import PlanDigests
from flowdc.manager.dataset.state import ResumeConflict
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.manifests import Manifest
from flowdc.manager.manifests.reading import Reading
from flowdc.manager.planning.choices import asked_choices, remembered_notices
from flowdc.manager.planning.class_lists import asked_classes, with_pinned
from flowdc.manager.planning.classes import KnownClasses
from flowdc.manager.planning.planner import make_plan
from flowdc.manager.planning.rebuilding import rebuild_lost_partitions
from flowdc.manager.planning.refetching import Refetching
from flowdc.manager.planning.resume_rules import (
    is_read_otherwise,
    manifest_difference,
    open_as_before,
    open_as_update,
    settings_difference,
    under_current_rules,
)
from flowdc.manager.planning.revisions.dealer import Wanted
from flowdc.manager.planning.revisions.revising import Revised, revise


def plan_later_download(writer: Writer, source: Any, manifest: Manifest) -> Change:
    """`manifest` is `source`, read as the dataset read its own."""
    settings, record = writer.settings, writer.info.manifests[-1]
    difference = manifest_difference(writer.info, manifest, manifest.fingerprint())
    is_another = bool(difference)
    if not Reading.of(writer.info).is_repeatable:  # a row's position may no longer be its key
        difference = difference or "a manifest that an earlier FLOW-DC read by other rules"
    if difference and not settings.update:
        raise ResumeConflict(writer.folder, difference, can_update=True)
    draft, choices = _draft_of_resume(writer)
    is_whole = _has_whole_plan(writer) or (not difference and _plan_again(writer, draft, manifest))
    if settings.update and (difference or choices != record.choices):
        if difference:
            info = under_current_rules(draft.info) if is_another else draft.info
            manifest = open_as_update(source, settings, info, writer.planned_names())
            id_column = _id_column(manifest, settings.id_col, record.id_column)
            record = dataclasses.replace(record, is_update=True, id_column=id_column)
        _pin_classes(writer, draft, manifest.columns, may_start_afresh=bool(difference))
        record = dataclasses.replace(record, choices=choices)
        revised = _revise(writer, draft, manifest, record, keeps_unchosen=False)
        counts, doubt = revised.counts, _doubt(manifest, revised) if difference else None
        alters_samples = difference and writer.shards.samples and (counts.removed or counts.changed)
        if alters_samples and (
            not is_another or is_read_otherwise(source, settings, writer.info, manifest)
        ):
            doubt = f"{manifest.name} is now read as other rows than an earlier FLOW-DC read."
        return draft.finish(counts, doubt)
    _pin_classes(writer, draft, manifest.columns)
    _add_chosen_rows(writer, draft, manifest, record, choices, is_whole)
    return draft.finish(Changes(0, 0, 0, writer.info.rows) if settings.update else None)


def plan_from_stored_plan(writer: Writer, source: Any) -> Change:
    """For a dataset whose manifest `source` an earlier release read, perhaps as other rows."""
    draft, choices = _draft_of_resume(writer)
    _pin_classes(writer, draft, writer.info.columns)
    record = writer.info.manifests[-1]
    if choices == record.choices and rebuild_lost_partitions(writer, draft):
        return draft.finish()
    # Only the manifest has the rows that the plan lacks. The others are recognized by their URLs.
    manifest = open_as_before(source, writer.settings, writer.info)
    record = dataclasses.replace(record, is_update=True)
    _add_chosen_rows(writer, draft, manifest, record, choices, is_plan_whole=False)
    return draft.finish(
        doubt=f"{manifest.name} is now read as other rows." if draft.lost_items else None
    )


def _draft_of_resume(writer: Writer) -> tuple[Draft, list[Choice]]:
    """What a run's options change whatever its manifest. Refuses those that cannot be changed."""
    settings, info, draft = writer.settings, writer.info, writer.draft()
    if conflict := settings_difference(info, settings):
        raise ResumeConflict(writer.folder, conflict)
    if settings.upload != info.settings.get("upload"):
        draft.info = dataclasses.replace(info, settings=info.settings | {"upload": settings.upload})
    if settings.kind and settings.kind != info.kind:
        if writer.shards.samples:
            conflict = f"--kind {info.kind}, and this run has --kind {settings.kind}"
            raise ResumeConflict(writer.folder, conflict)
        # The fingerprint has the first kind, so the reading has to keep that.
        record = dataclasses.replace(info.manifests[-1], reading=Reading.of(info).to_json())
        draft.info = dataclasses.replace(draft.info, kind=settings.kind, manifests=[record])
    refetching = Refetching(settings)
    for index in {shard.partition for shard in writer.shards.summaries() if shard.outdated}:
        shards = writer.shards.of(index)
        failed = writer.dataset.failed_replacements(shards)
        standing = sum(
            count for reason, count in failed.items() if refetching.lets_replacement_fail(reason)
        )
        if standing < sum(shard.outdated for shard in shards):
            draft.rewrites.add(index)  # their replacements are asked for before the rewrite
    choices = asked_choices(settings, info.manifests[-1].choices)
    writer.notices += remembered_notices(writer, choices)
    return draft, choices


def _pin_classes(
    writer: Writer, draft: Draft, columns: Columns, *, may_start_afresh: bool = False
) -> None:
    if pinned := asked_classes(writer.settings, columns):
        draft.info = with_pinned(draft.info, pinned, may_start_afresh=may_start_afresh)


def _add_chosen_rows(
    writer: Writer,
    draft: Draft,
    manifest: Manifest,
    record: ManifestInfo,
    choices: list[Choice],
    is_plan_whole: bool,
) -> None:
    """Of the rows that this run does not choose, those with an outcome stay."""
    last = record.choices[-1] if record.choices else Choice()
    is_another = bool(choices) and choices[-1] != last
    gives_up_pending = is_another and not writer.dataset.is_finished(writer.shards.summaries())
    taken = record.choices if choices else []
    if is_another:
        earlier, new = record.choices or [Choice()], choices[-1]
        has_them = not gives_up_pending and {new, Choice(), Choice(new.where)} & set(earlier)
        if has_them:
            writer.notices.append("The dataset has more rows than these. --update removes them.")
        if not has_them or new.where != last.where:
            taken = [*(choice for choice in earlier if choice != new), new]
    if taken != record.choices or not is_plan_whole:
        record = dataclasses.replace(record, choices=taken)
        _revise(writer, draft, manifest, record, drops_pending=gives_up_pending)
        if (added := draft.plan.rows - writer.info.rows) > 0:
            writer.notices.append(f"{added:,} rows are added to the plan.")


def _has_whole_plan(writer: Writer) -> bool:
    digests = PlanDigests.load(writer.state.plan)
    rows = [partition.rows for partition in writer.plan.partitions]
    is_whole = writer.has_plan and rows == writer.info.partition_rows
    return is_whole and digests is not None and not digests.rebuilt


def _plan_again(writer: Writer, draft: Draft, manifest: Manifest) -> bool:
    """Until its first revision, a dataset's plan follows from its manifest."""
    if writer.info.revision:
        return False
    plan = _scratch_plan(writer, draft, manifest)
    if plan.digest != writer.info.plan_digest:
        return False
    (writer.state.scratch / "plan").replace(draft.plan_folder)
    draft.plan = plan
    return True


def _scratch_plan(writer: Writer, draft: Draft, manifest: Manifest) -> Plan:
    settings = dataclasses.replace(writer.settings, grouping=writer.info.settings.get("grouping"))
    folder, known = writer.state.scratch / "plan", KnownClasses.of(draft.info)
    return make_plan(manifest, settings, folder, known, groups_rows=draft.info.split_rules > 1)


def _revise(
    writer: Writer, draft: Draft, manifest: Manifest, record: ManifestInfo, **rules: bool
) -> Revised:
    plan = _scratch_plan(writer, draft, manifest)
    record = dataclasses.replace(
        record,
        source=manifest.name,
        fingerprint=manifest.fingerprint(),
        rows=plan.rows,
        reading=manifest.reading,
    )
    folder = writer.state.scratch / "plan"
    return revise(writer, draft, Wanted(manifest, record, plan, folder, **rules))


def _doubt(manifest: Manifest, revised: Revised) -> str | None:
    """Many a whole file lacks its last line end, so that alone is no sign of a broken transfer."""
    cut, is_only_file = manifest.files_ending_mid_line, manifest.is_one_file
    if not cut or (is_only_file and revised.last_row == "whole"):
        return None
    if not (revised.counts.removed or (is_only_file and revised.last_row == "shortened")):
        return None
    return f"{cut[0]} ends in the middle of a line, so it may have been cut off."


def _id_column(manifest: Manifest, asked: str | None, before: str | None) -> str | None:
    """In the ledger's spelling. An update goes on matching as the last one did, if it can."""
    names = manifest.schema.names
    if asked is None:
        return before if before in names else None
    by_own_name = {own_names(names).get(name, name): name for name in names}
    if asked not in by_own_name:
        raise InputError(
            f'{manifest.name} has no column "{asked}". '
            f"Give --id-col one of {', '.join(list(by_own_name)[:50])}."
        )
    return None if (name := by_own_name[asked]) == manifest.columns.url else name
