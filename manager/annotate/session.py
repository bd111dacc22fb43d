"""What comes before and after any change to a dataset's added columns."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from flowdc.errors import DatasetError, InputError
from flowdc.format.added_columns import OUR_PREFIX
from flowdc.format.dataset import Dataset
from flowdc.format.ledger import RESERVED_NAMES, SIDECAR_SUFFIXES, outcome_fields
from flowdc.manager.dataset.stored_settings import stored_settings
from flowdc.manager.dataset.writer import Writer, writing
from flowdc.manager.planning.upholding import clean_earlier_format
from flowdc.manager.removal import pass_on_takedowns, whole_draft
from flowdc.manager.run import run_stages
from flowdc.settings import Settings


@dataclass(kw_only=True)
class Outcome:
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # what kept it from finishing

    @property
    def finished(self) -> bool:
        return not self.problems


@contextlib.contextmanager
def adding_columns(folder: Path, settings: Settings, outcome: Outcome) -> Iterator[Writer]:
    """Afterwards, the standing takedowns are applied to the new values."""
    with writing(folder, stored_settings(Dataset(folder).info, settings)) as writer:
        if writer.awaits_rewrites:
            raise DatasetError(f"An update or a removal in {folder} is unfinished. Run it again.")
        if not writer.shards.samples:
            raise DatasetError(f"{folder} has no stored sample yet. Let it download.")
        if writer.info.is_export:  # no update changes its rows, so any ledger gives their plan
            writer.only_damaged |= writer.lost_partitions
        # An earlier release would leave the columns behind in a takedown, so it must refuse them.
        clean_earlier_format(writer, draft := whole_draft(writer), always=True)
        writer.commit(draft.finish())
        if writer.awaits_rewrites and (
            failed := run_stages(writer, "local", downloads=False).problems
        ):
            raise DatasetError(" ".join(failed))
        writer.columns.delete_unused()  # what a kill has left has the number that comes next
        yield writer
        if not writer.dataset.is_finished(writer.shards.summaries()):
            outcome.notes.append("The download is unfinished. Run this again once it has ended.")
        if any(rule.where for rule in writer.takedowns.rules):
            _apply_rules(writer, outcome)


def _apply_rules(writer: Writer, outcome: Outcome) -> None:
    before = writer.shards.samples
    try:
        outcome.problems += run_stages(writer, "local", downloads=False).problems
    except InputError as refusal:
        outcome.problems.append(
            f"The values are stored, and meet a rule of `flowdc remove --list`. {refusal}"
        )
    if gone := before - writer.shards.samples:
        reach = pass_on_takedowns(writer)
        outcome.notes += [f"{gone:,} sample(s) met a standing takedown, and are gone."]
        outcome.notes += reach.lines_on_exports()
        outcome.problems += reach.problems


def taken_names(writer: Writer, origin: str | None) -> dict[str, str]:
    """Why each name, casefolded, cannot be a column of `origin`. None may replace any added one."""
    added = {column.name: column for column in writer.info.added_columns}
    schema = writer.dataset.schema(writer.shards.summaries()[0].stem)
    ours = [*RESERVED_NAMES, *outcome_fields().names, "__key__", writer.info.item_suffix]
    names = [name for name in [*schema.names, *ours, *SIDECAR_SUFFIXES] if name not in added]
    taken = dict.fromkeys(names, "The ledger has one of that name. Give it another.")
    for name, column in added.items():
        if origin not in (None, column.origin):
            taken[name] = f"It came from {column.origin}. Rename it, or replace it with --again."
    return {name.casefold(): why for name, why in taken.items()}


def own_column_name(writer: Writer, name: str, origin: str) -> str:
    """The name for a column of ours, which gives way to one of the user's."""
    known = (c.name for c in writer.info.added_columns if c.origin == origin)
    free = OUR_PREFIX + name if name in taken_names(writer, origin) else name
    return next((other for other in known if other.removeprefix(OUR_PREFIX) == name), free)
