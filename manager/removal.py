"""`flowdc remove`: taking samples down for good, and listing and lifting the rules that do so."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from flowdc.errors import DatasetError, InputError
from flowdc.format.dataset import Dataset
from flowdc.format.names import (
    CARD_FILE,
    INDEX_FILE,
    INFO_FILE,
    REMOVED_FILE,
    REPORT_FILE,
    SIZES_FILE,
    column_of,
    stem_of,
)
from flowdc.manager.dataset.card import may_replace
from flowdc.manager.dataset.change import Draft
from flowdc.manager.dataset.stored_settings import stored_settings
from flowdc.manager.dataset.takedowns import Rule, Takedowns
from flowdc.manager.dataset.writer import Writer, output_folder, writing
from flowdc.manager.export.stored import open_export
from flowdc.manager.export.takedown import ExportTakedown, Reach
from flowdc.manager.manifests.removal_lists import Listed, read_digests, read_urls
from flowdc.manager.planning.rebuilding import rebuild_lost_partitions
from flowdc.manager.planning.removal_search import Found, Search
from flowdc.manager.planning.upholding import clean_earlier_format, with_refused_rows
from flowdc.manager.report.page import write_report
from flowdc.manager.run import run_stages
from flowdc.settings import Settings
from flowdc.settings.loading import make_settings
from flowdc.text import printable, some_of

__all__ = ["Removal", "Rule", "lift", "remove", "takedowns"]


@dataclass(kw_only=True)
class Removal(Found, Reach):
    """What `remove` or `lift` did, or with `dry_run` would do."""

    rule: int | None = None  # its number, for `lift`
    already_removed: int = 0
    unmatched: int = 0  # listed URLs and digests that no row has. They stay out in future too
    freed: int | None = None  # by `lift`: the rows that the next download fetches
    pending: int = 0  # rows that are left to fetch, as when their item turned out damaged
    missed: bool = False  # a condition or URLs were given, and no row meets them

    @property
    def ok(self) -> bool:
        return not (self.missed or self.problems)

    def __str__(self) -> str:
        lines = [f"{self.rows:,} row(s) to take down, with {self.samples:,} stored sample(s)."]
        if self.freed is not None:
            lines = [f"Without rule {self.rule}, {self.freed:,} row(s) may be fetched again."]
        elif not (self.rows or self.already_removed):
            lines = ["No row matches."]
        counts = {
            "of them only repeat another's bytes, or with --dedupe its URL.": self.twins,
            "of them share their item with rows that stay. --urls takes those too.": self.shared,
            "more were taken down before.": self.already_removed,
            "of the listed match no row, and are only kept out.": self.unmatched,
            "row(s) have no outcome. Run the download again.": self.pending * (not self.problems),
        }
        lines += [f"{count:,} {remark}" for remark, count in counts.items() if count]
        return "\n".join([*lines, *self.lines_on_exports(), *map(printable, self.problems)])


def remove(
    output: str | os.PathLike[str],
    *,
    where: str | None = None,
    urls: Listed | None = None,
    sha256: Listed | None = None,
    why: str | None = None,
    dry_run: bool = False,
    yes: bool = False,
    processes: int | None = None,
    quiet: bool = False,
) -> Removal:
    """Make a standing rule: the rows that meet it leave the dataset, and new ones stay out.

    A row goes if it meets the SQL condition `where`, or is among `urls` or `sha256`. Those two
    are each a file's name or a list of values. `why` is kept with the rule, and never published.
    Losing more than a tenth of the stored items, and more than ten, needs `yes`.
    """
    settings = make_settings(processes=processes, quiet=quiet, yes=yes, dry_run=dry_run)
    if where is None and urls is None and sha256 is None:
        raise InputError("Say what to remove, with --where SQL, --urls FILE or --sha256 FILE.")
    export, nothing = open_export(output), pa.array([], pa.string())
    described = export.description if export else Dataset(output_folder(output)).info
    asked = Takedowns.asked(
        where,
        nothing if urls is None else read_urls(urls, described.columns.url),
        nothing if sha256 is None else read_digests(sha256),
        why and printable(why),
    )
    (rule,) = asked.rules
    if export:
        removal = Removal()
        ExportTakedown(removal, settings, _take_down, rule).start_at(export, asked)
        removal.rows = removal.samples = removal.exports.pop(export.location)
    else:
        own = stored_settings(Dataset(folder := output_folder(output)).info, settings)
        removal, standing = _take_down(folder, asked, own)
        ExportTakedown(removal, settings, _take_down, rule).follow(Dataset(folder), standing)
        if removal.rows and (others := _files_of_others(folder)):
            removal.notes.append(
                f"{folder} also holds {some_of(others)}, which FLOW-DC does not keep up to date. "
                "Look there for the removed rows before you publish it."
            )
    # A list of known-bad digests is expected to match nothing.
    is_aimed = where is not None or urls is not None
    is_repeated = export and rule.origin in export.record.takedowns
    has_met = removal.rows or removal.already_removed or any(removal.exports.values())
    removal.missed = is_aimed and not (has_met or is_repeated or removal.problems)
    return removal


def pass_on_takedowns(writer: Writer) -> Reach:
    """Bring to the exports what an update, --reuse or a killed `remove` has taken down.

    It writes their notes again, so those of a dataset that was just uploaded get their copies.
    """
    reach, settings = Reach(), make_settings(quiet=writer.settings.quiet)
    ExportTakedown(reach, settings, _take_down).follow(writer.dataset, writer.takedowns)
    return reach


def takedowns(output: str | os.PathLike[str]) -> list[Rule]:
    """The rules that stand, oldest first."""
    return Takedowns.read(Dataset(output)).counted_rules()


def lift(
    output: str | os.PathLike[str],
    rule: int,
    *,
    dry_run: bool = False,
    processes: int | None = None,
    quiet: bool = False,
) -> Removal:
    """End the rule with this number. The next download fetches the rows that no other forbids."""
    settings = make_settings(processes=processes, quiet=quiet, dry_run=dry_run)
    if open_export(output):
        raise InputError(
            "An export cannot get samples back. Lift the rule in its source, and export again."
        )
    removal, folder = Removal(rule=rule, freed=0), output_folder(output)
    settings = stored_settings(Dataset(folder).info, settings)
    with _changing(folder, settings, removal) as (writer, draft):
        standing = with_refused_rows(writer)
        if rule not in {known.number for known in standing.rules + standing.lifted}:
            raise InputError(f"{writer.folder} has no rule {rule}. `--list` shows its rules.")
        if not removal.problems and rule in {known.number for known in standing.rules}:
            search = Search(writer, draft, left := standing.lifting(rule), standing=left)
            search.run(search.forms.partitions)
            for index in search.forms.partitions:
                keys = search.forms.planned(index, ["row"])["row"]
                if (is_free := standing.has_rows(keys) & ~search.takedowns.has_rows(keys)).any():
                    search.forms.ask_again(index, is_free)
                    removal.freed = (removal.freed or 0) + int(is_free.sum())
    return removal


def _take_down(
    folder: Path, given: Takedowns, settings: Settings, classes: list[str] | None = None
) -> tuple[Removal, Takedowns]:
    """Add rules to those of the dataset in `folder`. Their rows, if any, are keys of its own.

    Also returns all that stands afterwards, or would after a dry run.
    """
    with _changing(folder, settings, removal := Removal()) as (writer, draft):
        before = writer.takedowns
        if removal.problems:
            return removal, before
        both, numbers = before.adopting(given)
        search = Search(writer, draft, both, numbers, is_asked=given.is_asked)
        vars(removal).update(vars(search.run(search.forms.partitions, classes)))
        rows = search.takedowns.barred["row"]
        met = np.unique(rows.values[np.isin(rows.rules, numbers)])
        removal.rule = max(numbers, default=None)
        removal.already_removed = int(before.has_rows(met).sum())
        _count_listed(removal, given, before, search)
    return removal, search.takedowns


def _files_of_others(folder: Path) -> list[str]:
    """Such as the user's manifest, an exported ledger or an edited README."""
    names = set(os.listdir(folder)) - {INFO_FILE, REMOVED_FILE, REPORT_FILE, SIZES_FILE, INDEX_FILE}
    if (card := folder / CARD_FILE).is_file() and may_replace(card.read_bytes()):
        names.remove(CARD_FILE)
    return sorted(name for name in names if not (name.startswith(".") or _is_ours(name)))


def _is_ours(name: str) -> bool:
    return bool(stem_of(name) or column_of(name))


def _count_listed(removal: Removal, given: Takedowns, before: Takedowns, search: Search) -> None:
    """A removed row's digest is gone from the ledgers, and so is its URL, but its marks are not."""
    known = 0
    for kind in ("url", "item"):
        unmet = np.setdiff1d(given.barred[kind].values, search.met_marks)
        rules = before.barred[kind].rules_of(unmet)
        removal.unmatched += int((rules == 0).sum())
        known += int(np.isin(rules[rules != removal.rule], before.barred["row"].rules).sum())
    removal.already_removed = removal.already_removed or known


@contextlib.contextmanager
def _changing(folder: Path, settings: Settings, removal: Removal) -> Iterator[tuple[Writer, Draft]]:
    """Commits the draft and makes the shards match it, unless `removal` has problems by then."""
    with writing(folder, settings) as writer:
        if writer.info.is_export:  # no update changes its rows, so any ledger gives their plan
            writer.only_damaged |= writer.lost_partitions
        had_report = (folder / REPORT_FILE).exists()
        if writer.awaits_rewrites:  # conditions and lists are to meet the rows as they are planned
            if settings.dry_run:
                raise _unfinished(writer)
            writer.commit(whole_draft(writer).finish())
            removal.problems = run_stages(writer, "local", downloads=False).problems
        yield writer, (draft := whole_draft(writer))
        if settings.dry_run or removal.problems:
            return
        clean_earlier_format(writer, draft)
        writer.commit(draft.finish())
        status = run_stages(writer, "local", downloads=False)
        removal.problems = status.problems or writer.destination.replaced_files()
        removal.pending = status.pending
        if had_report and not (folder / REPORT_FILE).exists() and not removal.problems:
            write_report(folder, None)


def whole_draft(writer: Writer) -> Draft:
    if not rebuild_lost_partitions(writer, draft := writer.draft()):
        raise _unfinished(writer)
    return draft


def _unfinished(writer: Writer) -> DatasetError:
    return DatasetError(
        f"{writer.folder} is unfinished, or in the middle of a change. "
        "Run its download or its removal again first."
    )
