"""The change that makes a dataset of an empty folder, or of one that holds only a plan."""

from dataclasses import replace
from datetime import UTC, datetime

from flowdc.format.info import SPLIT_RULES, DatasetInfo, ManifestInfo
from flowdc.manager.dataset.change import Change
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.manifests import Manifest
from flowdc.manager.planning.choices import asked_choices, remembered_notices
from flowdc.manager.planning.class_lists import asked_classes
from flowdc.manager.planning.classes import KnownClasses, outside_the_list
from flowdc.manager.planning.planner import make_plan
from flowdc.manager.planning.resume_rules import manifest_difference, settings_difference
from flowdc.manager.planning.revisions.dealer import Wanted
from flowdc.manager.planning.revisions.revising import revise
from flowdc.settings.loading import fixed_settings
from flowdc.version import VERSION


def plan_first_download(writer: Writer, manifest: Manifest) -> Change:
    """A plan that is there, as `flowdc plan` leaves one, is used if it fits, or else replaced."""
    settings, old, fingerprint = writer.settings, writer.info, manifest.fingerprint()
    is_same_manifest = not manifest_difference(old, manifest, fingerprint)
    choices = asked_choices(settings, old.manifests[-1].choices if is_same_manifest else [])
    writer.notices += remembered_notices(writer, choices)
    planned = old.manifests[-1].choices, old.kind, old.settings.get("upload")
    fits = is_same_manifest and planned == (choices, manifest.kind, settings.upload)
    pinned = asked_classes(settings, manifest.columns)
    if pinned is None and is_same_manifest and old.has_pinned_classes:
        pinned = old.classes
    fits &= pinned is None or (old.has_pinned_classes and pinned == old.classes)
    if fits and writer.has_plan and not settings_difference(old, settings):
        return writer.draft().finish()
    draft = writer.draft()
    plan_folder = writer.state.scratch / "plan" if choices else draft.plan_folder
    plan = make_plan(manifest, settings, plan_folder, KnownClasses(pinned or (), bool(pinned)))
    if pinned and not choices and (others := plan.classes[len(pinned) :]):
        raise outside_the_list(others, pinned, manifest.name)
    record = ManifestInfo(manifest.name, fingerprint, plan.rows, 0, manifest.reading, choices)
    draft.info = DatasetInfo(
        flowdc_version=VERSION,
        created_at=datetime.now(UTC).isoformat(),
        kind=manifest.kind,
        layout=settings.layout,
        columns=manifest.columns,
        manifests=[record],
        settings=fixed_settings(settings) | {"grouping": plan.grouping},
        plan_digest=plan.digest,
        partition_rows=[] if choices else [partition.rows for partition in plan.partitions],
        classes=plan.classes[: len(pinned or plan.classes)],
        has_pinned_classes=bool(pinned),
        split_rules=SPLIT_RULES,
    )
    if recipe := manifest.recipe:
        draft.info = replace(draft.info, **recipe.info_fields(manifest.schema, draft.info))
    draft.plan = plan
    if choices:
        revise(writer, draft, Wanted(manifest, record, plan, plan_folder))
    return draft.finish()
