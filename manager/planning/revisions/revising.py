"""Making the plan match a manifest, or a choice of its rows, while every row keeps its key.

The manifest is planned on its own, in a scratch folder. Its rows are then chosen, matched with
the dataset's, and dealt out.
"""

import dataclasses
from typing import Literal

from flowdc.errors import InputError
from flowdc.format.column_types import recorded_types
from flowdc.format.info import Choice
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
    rules = MatchRules(
        has_choices=bool(record.choices),
        keeps_unchosen=wanted.keeps_unchosen,
        first_new_key=old.key_count if record.is_update else None,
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
    schema = wanted.manifest.schema
    types = recorded_types(schema, lambda _: wanted.partitions()) if record.choices else {}
    record = dataclasses.replace(record, types=types)
    next_key = old.key_count + counts.new if record.is_update else record.rows
    draft.revise(
        dealer.plan(),
        manifests=[record],
        columns=new.columns,
        earlier_columns=new.earlier_columns,
        classes=new.classes,
        next_key=next_key,
    )
    return Revised(counts, dealer.last_row)
