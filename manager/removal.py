"""`flowdc remove`: taking samples down for good, and listing and lifting the rules that do so."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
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
    stem_of,
)
from flowdc.format.outcomes import Reason
from flowdc.manager.dataset.card import may_replace
from flowdc.manager.dataset.change import Draft
from flowdc.manager.dataset.state import StateFolder
from flowdc.manager.dataset.stored_settings import stored_settings
from flowdc.manager.dataset.takedowns import Rule, Takedowns
from flowdc.manager.dataset.writer import Writer, output_folder, writing
from flowdc.manager.export.stored import open_export
from flowdc.manager.export.takedown import ExportTakedown, is_output_folder
from flowdc.manager.manifests.removal_lists import Listed, read_digests, read_urls
from flowdc.manager.planning.rebuilding import rebuild_lost_partitions
from flowdc.manager.planning.removal_search import Search
from flowdc.manager.planning.upholding import clean_earlier_format
from flowdc.manager.report.page import write_report
from flowdc.manager.run import run_stages
from flowdc.settings import Settings
from flowdc.settings.loading import make_settings
from flowdc.text import printable, some_of

__all__ = ["Removal", "Rule", "lift", "remove", "takedowns"]

_PASSED_ON_FILE = "passed_on"  # the lines that removed.jsonl had when the exports last followed it


@dataclass(kw_only=True)
class Removal:
    """What `remove` or `lift` did, or with `dry_run` would do."""

    rule: int | None = None  # its number, for `lift`
    rows: int = 0  # taken down now, whether or not they had a sample
    samples: int = 0  # of those rows, the ones whose item was stored
    twins: int = 0  # of those rows, the ones that only have the same bytes as a listed URL
    shared: int = 0  # of those rows, the ones whose item a remaining row has too
    already_removed: int = 0
    unmatched: int = 0  # listed URLs and digests that no row has. They stay out in future too
    freed: int | None = None  # by `lift`: the rows that the next download fetches
    pending: int = 0  # rows that are left to fetch, as when their item turned out damaged
    missed: bool = False  # a condition or URLs were given, and no row meets them
    exports: dict[str, int] = field(default_factory=dict)  # the samples that leave each
    unreached: list[str] = field(default_factory=list)  # a sentence on each other export
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # what kept the bytes from leaving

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
            "of them have the same bytes as a listed URL.": self.twins,
            "of them share their item with rows that stay. --urls takes those too.": self.shared,
            "more were taken down before.": self.already_removed,
            "of the listed match no row, and are only kept out.": self.unmatched,
            "row(s) have no outcome. Run the download again.": self.pending * (not self.problems),
        }
        lines += [f"{count:,} {remark}" for remark, count in counts.items() if count]
        return "\n".join([*lines, *self.lines_on_exports(), *map(printable, self.problems)])

    def lines_on_exports(self) -> list[str]:
        lines = [f"{n:,} sample(s) in the export {place}." for place, n in self.exports.items()]
        return list(map(printable, lines + self.notes + self.unreached))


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
    only_export = export if export and not is_output_folder(output) else None
    described = only_export.description if only_export else Dataset(output_folder(output)).info
    asked = Takedowns.asked(
        where,
        nothing if urls is None else read_urls(urls, described.columns.url),
        nothing if sha256 is None else read_digests(sha256),
        why and printable(why),
    )
    exports = ExportTakedown(asked, settings, _problems_of_take_down)
    if only_export:
        exports.start_at(only_export)
        count = exports.samples.pop(only_export.location)
        removal = Removal(rows=count, samples=count)
    else:
        removal, standing = take_down(output_folder(output), asked, settings)
        exports.follow(dataset := Dataset(output), standing)
        if not (dry_run or removal.problems or exports.problems):
            _mark_as_passed_on(output_folder(output), dataset)
    _add_exports(removal, exports)
    # A list of known-bad digests is expected to match nothing.
    is_aimed = where is not None or urls is not None
    is_repeated = export and asked.rules[0].origin in export.record.takedowns
    has_met = removal.rows or removal.already_removed or any(removal.exports.values())
    removal.missed = is_aimed and not (has_met or is_repeated or removal.problems)
    return removal


def pass_on_takedowns(folder: Path, settings: Settings) -> Removal:
    """Bring to the exports what an update, --reuse or a killed `remove` has taken down."""
    dataset, removal = Dataset(folder), Removal()
    mark = StateFolder.of(folder).path / _PASSED_ON_FILE
    lines = dataset.info.takedowns
    if lines and not (mark.exists() and mark.read_text() == str(lines)):
        standing, own = Takedowns.read(dataset), make_settings(quiet=settings.quiet)
        rows = Takedowns.of_rows(standing.removed_rows)
        (exports := ExportTakedown(rows, own, _problems_of_take_down)).follow(dataset, standing)
        _add_exports(removal, exports)
        if not removal.problems:
            _mark_as_passed_on(folder, dataset)
    return removal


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
    removal = Removal(rule=rule, freed=0)
    with _changing(output_folder(output), settings, removal) as (writer, draft):
        standing = writer.takedowns
        if rule not in {known.number for known in standing.rules + standing.lifted}:
            raise InputError(f"{writer.folder} has no rule {rule}. `--list` shows its rules.")
        if not removal.problems and rule in {known.number for known in standing.rules}:
            search = Search(writer, draft, left := standing.lifting(rule), standing=left)
            search.run(search.forms.partitions)
            for index in search.forms.partitions:
                keys = search.forms.planned(index, ["row"])["row"]
                is_out = standing.has_rows(keys)
                is_out |= np.isin(keys, search.forms.failed_rows(index, Reason.TAKEN_DOWN))
                if (is_free := is_out & ~search.takedowns.has_rows(keys)).any():
                    search.forms.ask_again(index, is_free)
                    removal.freed = (removal.freed or 0) + int(is_free.sum())
    return removal


def take_down(folder: Path, given: Takedowns, settings: Settings) -> tuple[Removal, Takedowns]:
    """Add rules to those of the dataset in `folder`. Their rows, if any, are keys of its own.

    Also returns all that stands afterwards, or would after a dry run.
    """
    removal = Removal()
    with _changing(folder, settings, removal) as (writer, draft):
        before = after = writer.takedowns
        if not removal.problems:
            both, numbers = before.adopting(given)
            search = Search(writer, draft, both, numbers, is_asked=given.is_asked)
            vars(removal).update(vars(search.run(search.forms.partitions)))
            rows = search.takedowns.barred["row"]
            met = np.unique(rows.values[np.isin(rows.rules, numbers)])
            removal.rule = max(numbers, default=None)
            removal.already_removed = int(before.has_rows(met).sum())
            _count_listed(removal, given, before, search)
            after = search.takedowns
    if removal.rows and (others := _files_of_others(folder)):
        removal.notes.append(
            f"{folder} also holds {some_of(others)}, which FLOW-DC does not keep up to date. "
            "Look there for the removed rows before you publish it."
        )
    return removal, after


def _problems_of_take_down(folder: Path, given: Takedowns, settings: Settings) -> list[str]:
    return take_down(folder, given, settings)[0].problems


def _add_exports(removal: Removal, exports: ExportTakedown) -> None:
    removal.exports, removal.unreached = exports.samples, exports.unreached
    removal.notes += exports.notes
    removal.problems += exports.problems


def _mark_as_passed_on(folder: Path, dataset: Dataset) -> None:
    (StateFolder.of(folder).path / _PASSED_ON_FILE).write_text(str(dataset.info.takedowns))


def _files_of_others(folder: Path) -> list[str]:
    """Such as the user's manifest, an exported ledger or an edited README."""
    ours = {INFO_FILE, REMOVED_FILE, REPORT_FILE, SIZES_FILE, INDEX_FILE}
    if (card := folder / CARD_FILE).is_file() and may_replace(card.read_bytes()):
        ours.add(CARD_FILE)
    names = set(os.listdir(folder)) - ours
    return sorted(name for name in names if not (name.startswith(".") or stem_of(name)))


def _count_listed(removal: Removal, given: Takedowns, before: Takedowns, search: Search) -> None:
    """A removed row's digest is gone from the ledgers, and so is its URL, but its marks are not."""
    known = 0
    for kind in ("url", "item"):
        rules = before.barred[kind].rules_of(search.unmatched(given.barred[kind].values))
        removal.unmatched += int((rules == 0).sum())
        known += int(np.isin(rules[rules != removal.rule], before.barred["row"].rules).sum())
    removal.already_removed = removal.already_removed or known


@contextlib.contextmanager
def _changing(folder: Path, settings: Settings, removal: Removal) -> Iterator[tuple[Writer, Draft]]:
    """Commits the draft and makes the shards match it, unless `removal` has problems by then."""
    with writing(folder, stored_settings(Dataset(folder).info, settings)) as writer:
        had_report = (folder / REPORT_FILE).exists()
        if writer.awaits_rewrites:  # conditions and lists are to meet the rows as they are planned
            if settings.dry_run:
                raise _unfinished(writer)
            writer.commit(_whole_draft(writer).finish())
            removal.problems = run_stages(writer, "local", downloads=False).problems
        yield writer, (draft := _whole_draft(writer))
        if settings.dry_run or removal.problems:
            return
        clean_earlier_format(writer, draft)
        writer.commit(draft.finish())
        status = run_stages(writer, "local", downloads=False)
        removal.problems = status.problems or writer.destination.replaced_files()
        removal.pending = status.pending
        if had_report and not (folder / REPORT_FILE).exists() and not removal.problems:
            write_report(folder, None)


def _whole_draft(writer: Writer) -> Draft:
    if not rebuild_lost_partitions(writer, draft := writer.draft()):
        raise _unfinished(writer)
    return draft


def _unfinished(writer: Writer) -> DatasetError:
    return DatasetError(
        f"{writer.folder} is unfinished, or in the middle of a change. "
        "Run its download or its removal again first."
    )
