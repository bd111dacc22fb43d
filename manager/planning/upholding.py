"""What every change owes to the dataset's takedowns, to those it inherits, and to its secrets."""

import contextlib
import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.conditions import ledger_condition
from flowdc.format.dataset import Dataset
from flowdc.format.info import FORMAT_VERSION
from flowdc.format.ledger import REFUSAL
from flowdc.format.names import INFO_FILE, ledger_name
from flowdc.format.outcomes import Reason
from flowdc.format.secrets import without_secrets
from flowdc.format.summary import Summary
from flowdc.manager.dataset.change import Change, Draft
from flowdc.manager.dataset.damaged import purge_taken_down
from flowdc.manager.dataset.sameness import differing_cells
from flowdc.manager.dataset.takedowns import Barred, Rule, Takedowns
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.planning.removal_search import Search
from flowdc.manager.planning.row_forms import RowForms
from flowdc.storage import open_store
from flowdc.worker.shard.partition import read_partition


def upheld(writer: Writer, change: Change) -> Change:
    """A download's change, in which the rows that the rules forbid are taken down."""
    draft, counts, doubt = change.draft, change.counts, change.doubt
    assert draft
    written = draft.written_partitions()
    if counts:
        _ask_with_new_signatures(writer, draft)
    takedowns, inherited = _with_inherited(writer)
    is_unclean = draft.info.format_version < FORMAT_VERSION
    if takedowns and (written or inherited or draft.is_revision or is_unclean):
        search = Search(writer, draft, takedowns, inherited)
        found = search.run(search.forms.partitions if inherited else written)
        if counts:
            counts = dataclasses.replace(counts, taken_down=found.rows)
        elif found.rows:
            writer.notices.append(f"{found.rows:,} row(s) stay out, as a takedown forbids them.")
        for rule in [*search.unjudged, *(r for r in takedowns.rules if r.lacks_condition)]:
            writer.notices.append(warning := _unchecked(rule))
            if counts and counts.new and rule.number not in inherited and _has_fitted(rule, writer):
                doubt = doubt or warning
    clean_earlier_format(writer, draft)
    return draft.finish(counts, doubt)


def uphold_after_fetching(writer: Writer) -> bool:
    """Apply the rules to the rows' outcomes. Returns whether that left shards to rewrite."""
    if writer.is_export or not writer.takedowns:
        return False
    takedowns = with_refused_rows(writer)
    has_refused = len(takedowns) > len(writer.takedowns)
    if has_refused or any(rule.where for rule in takedowns.rules):
        search = Search(writer, draft := writer.draft(), takedowns)
        if has_refused or search.awaits_outcomes:
            found = search.run(search.forms.partitions if search.awaits_outcomes else ())
            if found.rows:
                # The user agreed to this with the rule, but not to what a new function may score.
                draft.lost_items *= search.awaits_columns
                writer.commit(draft.finish())
                writer.notices.append(f"{found.rows:,} fetched row(s) meet a takedown.")
    purge_taken_down(writer.folder, writer.takedowns)
    return writer.awaits_rewrites


def with_refused_rows(writer: Writer) -> Takedowns:
    """The dataset's, with the rows at which a task met barred bytes or a barred redirect."""
    found, numbers = [], [rule.number for rule in writer.takedowns.rules]
    for shard in writer.shards.summaries():
        if Reason.TAKEN_DOWN in shard.failures:
            lines = writer.dataset.ledger(shard.stem, ["row", "error_message"])
            named = pc.struct_field(pc.extract_regex(lines["error_message"], REFUSAL), "rule")
            rules = np.asarray(named.cast(pa.int32()).fill_null(0))
            found.append(Barred(np.asarray(lines["row"]), rules).only(np.isin(rules, numbers)))
    refused = Barred.joined(found)
    return writer.takedowns.plus("row", refused.values, refused.rules)


def clean_earlier_format(writer: Writer, draft: Draft, *, always: bool = False) -> None:
    """Formats 1 and 2 published signatures, --where, and all about a takedown. Call this last."""
    if draft.info.format_version == FORMAT_VERSION:
        return
    telling = [shard for shard in writer.shards.summaries() if _tells_too_much(writer, shard)]
    there = writer.dataset.uploaded_to
    if telling and there and not there.is_readable:
        writer.notices.append(
            f"{len(telling):,} shard(s) at {there.location} hold URLs with their signatures, and "
            "cannot be rewritten there. Publish an export of a copy instead."
        )
    elif telling:
        draft.rewrites.update(shard.partition for shard in telling)
        writer.notices.append(
            f"{len(telling):,} shard(s) of an earlier release are rewritten without URL signatures "
            "and without the traces of removed rows."
        )
    has_condition = any(choice.where for choice in draft.info.manifests[-1].choices)
    is_finished = writer.dataset.is_finished(writer.shards.summaries())
    if always or draft.is_revision or has_condition or not is_finished:
        draft.info = dataclasses.replace(draft.info, format_version=FORMAT_VERSION)


def _tells_too_much(writer: Writer, shard: Summary) -> bool:
    """The plan is asked too: a tar that an earlier release began may have a ledger of ours."""
    if Reason.TAKEN_DOWN in shard.failures:
        return True
    for path in (writer.folder / ledger_name(shard.stem), writer.partition_path(shard.partition)):
        with contextlib.suppress(OSError, pa.ArrowException):  # lost, or for `verify` to find
            if without_secrets(stored := read_partition(path)) is not stored:
                return True
    return False


def _with_inherited(writer: Writer) -> tuple[Takedowns, list[int]]:
    """Also returns the numbers of the rules of --reuse that are new, or bar more by now."""
    takedowns, new = writer.takedowns, list[int]()
    for store in map(open_store, writer.settings.reuse):
        if store.sizes(INFO_FILE):
            theirs = Takedowns.read(Dataset(store.location))
            both, numbers = takedowns.adopting(theirs, reused=store.location)
            if len(both) > len(takedowns) or both.rules != takedowns.rules:
                takedowns, new = both, new + numbers
    return takedowns, new


def _ask_with_new_signatures(writer: Writer, draft: Draft) -> None:
    """No ledger shows a URL's credentials, yet a row may have failed for them alone."""
    forms = RowForms(writer, draft)
    for index in draft.written_partitions():
        if any(shard.failures for shard in writer.shards.of(index)):
            before, after = forms.before_and_after(index)
            has_changed = differing_cells(before["url"], after["url"])
            which = has_changed & np.isin(after["row"], forms.failed_rows(index))
            forms.ask_again(index, which & ~writer.takedowns.has_rows(after["row"]))


def _has_fitted(rule: Rule, writer: Writer) -> bool:
    """Whether its condition suits the columns that the dataset has had until now."""
    if rule.where is not None and (shards := writer.shards.summaries()):
        with contextlib.suppress(InputError):
            return bool(ledger_condition(writer.dataset, rule.where, shards[:1]))
    return False


def _unchecked(rule: Rule) -> str:
    cause = (
        "is not in this copy of the dataset. Give it to `flowdc remove` again"
        if rule.lacks_condition
        else "does not fit this manifest's columns. Give `flowdc remove` one that does"
    )
    return (
        f"The condition of takedown rule {rule.number} {cause}: "
        "until then it keeps out only what it has taken down before."
    )
