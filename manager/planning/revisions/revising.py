"""Making the plan match a manifest, or a choice of its rows, while every row keeps its key.

The manifest is planned on its own, in a scratch folder. Its rows are then chosen, matched with
the dataset's, and dealt out.
"""

import dataclasses
from typing import Literal

from flowdc.errors import InputError
from flowdc.format.column_types import recorded_types
from flowdc.format.info import Choice, DatasetInfo
from flowdc.manager.dataset.change import Changes, Draft
from flowdc.manager.dataset.conditions import condition_text
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.planning.choices import in_plain_text
from flowdc.manager.planning.revisions.chosen_rows import choose_rows
from flowdc.manager.planning.revisions.dealer import Dealer, Wanted
from flowdc.manager.planning.revisions.matching import Matcher, MatchRules
from flowdc.manager.scratch_database import scratch_database


@dataclasses.dataclass(frozen=True)
class Revised:
    counts: Changes
    # The manifest's last row beside the dataset's form of it: a cut file has shortened cells.
    last_row: Literal["whole", "shortened", "unknown"]


def revise(writer: Writer, draft: Draft, wanted: Wanted) -> Revised:
    """Add to `draft` what it takes for the dataset to have the `wanted` rows."""
    settings, old, record = writer.settings, draft.info, wanted.record
    recipe, schema = wanted.manifest.recipe, wanted.manifest.schema
    _check_fits(writer, old, wanted)
    rules = MatchRules(
        has_choices=bool(record.choices),
        keeps_unchosen=wanted.keeps_unchosen,
        first_new_key=old.key_count if record.is_update and not recipe else None,
        id_column=record.id_column,
        hash_column=wanted.manifest.columns.hash,
        caption_column=wanted.manifest.columns.caption,
        dedupes=settings.dedupe,
    )
    before, dealer = old.manifests[-1], Dealer(writer, draft, wanted)
    is_same_manifest = before.fingerprint == record.fingerprint and old.partition_rows
    accepted = before.choices if is_same_manifest else []
    choices = record.choices[-1:] if wanted.keeps_unchosen else record.choices
    is_unknown = any(c.where and not condition_text(c.where, writer.folder) for c in choices)
    is_resume = record.choices == accepted and wanted.keeps_unchosen
    if is_unknown and is_resume and writer.dataset.is_finished(writer.shards.summaries()):
        choices = [Choice("false")]  # a finished copy has all the rows that the condition took
    with scratch_database(writer.state.scratch) as database:
        choose_rows(
            database,
            wanted.partitions,
            [in_plain_text(choice, writer.folder) for choice in choices],
            settings.seed,
            url_column=wanted.manifest.columns.url,
            accepted=[in_plain_text(c, writer.folder) for c in choices if c in accepted],
        )
        matcher = Matcher(database, rules)
        old_partitions = map(dealer.old_rows, range(len(old.partition_rows)))
        if not (count := matcher.match(wanted.partitions(), old_partitions)):
            raise InputError(f"No row of {record.source} meets --where. Widen the condition.")
        dealer.deal(matcher.fates(), is_partial=count < wanted.plan.rows)
    counts, new = dealer.changes(), dealer.info
    # A part of the manifest has the column types of the whole.
    types = recorded_types(schema, lambda _: wanted.partitions()) if record.choices else {}
    record = dataclasses.replace(record, types=types)
    next_key = old.key_count + counts.new if record.is_update else record.rows
    added = [c for c in old.added_columns if c.number is not None or c.name in schema.names]
    fields = {"next_key": next_key, "added_columns": added}
    draft.revise(
        dealer.plan(),
        manifests=[record],
        columns=new.columns,
        earlier_columns=new.earlier_columns,
        classes=new.classes,
        **recipe.info_fields(schema, old) if recipe else fields,
    )
    return Revised(counts, dealer.last_row)


def _check_fits(writer: Writer, old: DatasetInfo, wanted: Wanted) -> None:
    name, recipe = wanted.manifest.name, wanted.manifest.recipe
    steps = recipe.image_options[:-1] if recipe else old.earlier_image_options
    is_foreign = recipe and wanted.record.is_update and recipe.key_origin != old.key_origin
    if is_foreign or steps != old.earlier_image_options:
        raise InputError(
            f"{name} is the recipe of another dataset than {writer.folder}. Download it into a new "
            "folder, where --reuse takes the items from this one."
        )
    added = {column.name.casefold() for column in old.column_files}
    added -= set(map(str.casefold, writer.planned_names()))  # an added one may hide a recipe's
    if clashing := [c for c in wanted.manifest.schema.names if c.casefold() in added]:
        raise InputError(
            f'{name} has the column "{clashing[0]}", which `annotate` has added to the dataset. '
            "Rename the manifest's, or delete the dataset's with `flowdc annotate --drop`."
        )
