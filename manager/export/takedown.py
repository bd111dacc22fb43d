"""Taking samples out of exports: of one that the user names, or of all that a dataset has noted.

An export keeps its source's keys. So the samples are first sought, which changes nothing, and then
dropped by key. The export's record says so meanwhile, and after a kill the same call goes on.
"""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from flowdc.errors import DatasetError, FlowdcError, InputError
from flowdc.files import delete_drafts, empty_folder
from flowdc.format.conditions import Condition
from flowdc.format.dataset import Dataset
from flowdc.format.exports import ExportNote, ExportNotes, takedown_state
from flowdc.format.info import DatasetInfo
from flowdc.format.names import CARD_FILE, INFO_FILE
from flowdc.format.secrets import without_secrets
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.dataset.state import locked
from flowdc.manager.dataset.stored_settings import stored_settings
from flowdc.manager.dataset.takedowns import Rule, Takedowns, marks_of
from flowdc.manager.dataset.writer import is_large_loss
from flowdc.manager.export.folders import hide_empty_folders
from flowdc.manager.export.places import open_place
from flowdc.manager.export.record import read_record
from flowdc.manager.export.source import Source
from flowdc.manager.export.source_rows import SourceRows
from flowdc.manager.export.stored import StoredExport, has_users_card
from flowdc.manager.export.stored_split import Description, Keys
from flowdc.manager.planning.hidden_classes import EmptiedClasses
from flowdc.manager.planning.removal_search import needs_outcome
from flowdc.settings import Settings
from flowdc.storage import S3Store
from flowdc.text import printable

_NO_KEYS = np.empty(0, np.int64)

_IsHit = Callable[[str, str, pa.Table], Mask]  # given a split, one of its files, and some lines
_Found = dict[str, dict[str, list[Keys]]]  # by split, the files to rewrite and their keys that go


@dataclass(kw_only=True)
class Reach:
    """What a takedown did to exports."""

    exports: dict[str, int] = field(default_factory=dict)  # the samples that leave each
    unreached: list[str] = field(default_factory=list)  # a sentence on each other export
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # where the same call may yet succeed

    def lines_on_exports(self) -> list[str]:
        lines = [f"{n:,} sample(s) in the export {place}." for place, n in self.exports.items()]
        return list(map(printable, lines + self.notes + self.unreached))


_TakeDown = Callable[[Path, Takedowns, Settings, list[str]], tuple[Reach, Takedowns]]


class ExportTakedown:
    """Tells `reach` what it does. `take_down` changes a split that is a dataset.

    Without a `rule` that the user has just given, only the exports that lag behind are visited.
    """

    def __init__(
        self, reach: Reach, settings: Settings, take_down: _TakeDown, rule: Rule | None = None
    ) -> None:
        self._reach, self._settings, self._take_down = reach, settings, take_down
        self._rule, self._where = rule, rule.where if rule else None
        self._names = set[str]()  # the source's class names, of which some may be hidden

    def start_at(self, export: StoredExport, asked: Takedowns) -> None:
        """Apply the rule to this export, and to the exports that were made of it."""
        if not export.record.finished:
            raise DatasetError(
                f"The export {export.location} is unfinished. Run it again first, or run "
                "`flowdc remove` on its source."
            )
        condition, listed = self._condition(export), _with_twins(asked, export)
        emptied, described = EmptiedClasses(), export.description
        emptied.add_named(described.classes, described.columns.label, filter(None, [condition]))

        def is_hit(split: str, file: str, lines: pa.Table) -> Mask:
            if split not in export.splits:
                return np.zeros(len(lines), np.bool_)
            if asked.rules[0].digests and "sha256" not in lines.column_names:
                digests = pa.array(export.files_of(split).digests(file, lines), pa.string())
                lines = lines.append_column("sha256", digests)
            is_listed = listed.rules_met(lines) > 0
            return is_listed | condition.matching(lines) if condition else is_listed

        found = listed.plus("row", self._take_out(export, is_hit, Takedowns(), emptied), 1)
        for dataset in filter(None, map(export.dataset_of, export.all_splits)):
            self._names.update(dataset.info.classes)
            self._follow(ExportNotes.of(dataset), found.adopting(Takedowns.read(dataset))[0])

    def follow(self, dataset: Dataset, standing: Takedowns) -> None:
        """Pass on to a dataset's exports all that is taken down in it, and note that they have."""
        notes, state = ExportNotes.of(dataset), takedown_state(dataset)
        self._names.update(dataset.info.classes)
        for note in self._read(notes):
            problems = len(self._reach.problems)
            if self._rule or state not in ("", note.followed):
                self._visit(note, notes, standing)
            if len(self._reach.problems) == problems and not self._settings.dry_run:
                notes.add(dataclasses.replace(note, followed=state))
        if self._rule and not notes.mark_of_origin.exists():
            self._reach.unreached.append(
                "An earlier release or another folder began this dataset, so it may have exports "
                "that it does not know of. Run `flowdc remove` on any that is not listed here."
            )

    def _follow(self, notes: ExportNotes, standing: Takedowns) -> None:
        for note in self._read(notes):
            self._visit(note, notes, standing)

    def _read(self, notes: ExportNotes) -> list[ExportNote]:
        try:
            return notes.read()
        except (DatasetError, OSError) as error:
            self._reach.problems.append(f"The exports of {notes.location} are unknown: {error}")
            return []

    def _visit(self, note: ExportNote, notes: ExportNotes, standing: Takedowns) -> None:
        """The export, and then those that were made of it."""
        try:
            if _is_another_copy(note.source, notes):
                self._name(note, f"was made from {note.source}, another copy of this dataset")
                return
            standing = standing.plus("row", self._change(note, notes.location, standing), 1)
        except (FlowdcError, OSError, ValueError, pa.ArrowException) as error:
            self._reach.problems.append(f"The export {note.location} may still have them: {error}")
        for place, identity in note.datasets.items():
            self._follow(ExportNotes(place, identity), standing)

    def _change(self, note: ExportNote, source: str, standing: Takedowns) -> Keys:
        """Returns the keys that it found there."""
        if note.is_recipe:
            said = (
                f"The recipe {note.location} may list them. Write it again, and share the new one."
            )
            self._reach.unreached += {said} - set(self._reach.unreached)
            return _NO_KEYS
        if note.is_federated:
            self._reach.unreached.append(
                f"The federated split {note.location} is not changed by a takedown. Make it again "
                "with --overwrite, and replace the clients' copies."
            )
            return _NO_KEYS
        record = read_record(open_place(note.location))
        if not record or record.created_at != note.created_at:
            self._name(note, f"of {note.created_at[:10]} has been moved, replaced or deleted")
            return _NO_KEYS
        export = StoredExport(note.location, record)
        if not record.finished:
            for dataset in filter(None, map(export.dataset_of, export.splits)):
                self._follow(ExportNotes.of(dataset), standing)
            self._discard(export, source, standing)
            return _NO_KEYS
        condition, untested = self._inherited_condition(export), 0
        known = SourceRows(source, standing)

        def is_hit(split: str, file: str, lines: pa.Table) -> Mask:
            nonlocal untested
            hits = (standing.rules_met(lines) > 0) | known.lacks_captions_of(lines)
            if self._where is None:
                return hits
            # The source has judged the rows that it still has, and by newer values.
            unjudged = ~(known.has(lines) | hits | standing.has_rows(lines["row"]))
            untested += 0 if condition else int(unjudged.sum())
            return hits | (unjudged & condition.matching(lines)) if condition else hits

        found = self._take_out(export, is_hit, standing, known.emptied)
        if untested:
            self._reach.unreached.append(
                f"The export {note.location} has {untested:,} sample(s) that its source no longer "
                "has, and --where cannot be tested on them. Run `flowdc remove` on it too."
            )
        return found

    def _name(self, note: ExportNote, state: str) -> None:
        self._reach.unreached.append(
            f"The export {note.location} {state}. If it exists, run `flowdc remove` on it."
        )

    def _condition(self, export: StoredExport) -> Condition | None:
        if self._where is None or (first := next(export.lines(), None)) is None:
            return None
        url_column = export.description.columns.url
        return Condition(self._where, first.schema, lambda _: export.lines(), url_column=url_column)

    def _inherited_condition(self, export: StoredExport) -> Condition | None:
        """None unless it means in the export what it means in the source: a `size` may differ."""
        with contextlib.suppress(InputError):
            if (condition := self._condition(export)) and not needs_outcome(condition):
                return condition
        return None

    def _take_out(
        self, export: StoredExport, is_hit: _IsHit, agreed: Takedowns, emptied: EmptiedClasses
    ) -> Keys:
        """Returns the keys that were hit. Those of the `agreed` rows go too, and need no --yes."""
        agreed = agreed.plus("row", np.array(export.record.dropping, np.int64), 1)
        found: _Found = {split: {} for split in export.all_splits}
        samples = dict.fromkeys(found, 0)
        for split, files in found.items():
            for file, lines in export.listings(split):
                cleaned = without_secrets(lines)
                hits = agreed.has_rows(lines["row"]) | is_hit(split, file, cleaned)
                samples[split] += len(lines)
                if hits.any() or cleaned is not lines:
                    files.setdefault(file, []).append(lines["row"].to_numpy()[hits])
                if "class_id" in lines.column_names:
                    emptied.add(lines, hits)
        self._reach.unreached += export.lacks(samples)
        keys = np.concatenate([_NO_KEYS, *map(_keys_in, found.values())])
        stored, lost = sum(samples[s] for s in export.splits), int((~agreed.has_rows(keys)).sum())
        if not self._settings.dry_run:
            if not self._settings.yes and is_large_loss(lost, stored):
                raise InputError(
                    f"This would remove {len(keys):,} of the {stored:,} samples of "
                    f"{export.location}. If it is what you want, add --yes."
                )
            described = export.description.hiding(emptied, self._names)
            is_left_over = export.record.is_changing or export.places.work.exists()
            if len(keys) or described != export.description or is_left_over:
                self._drop(export, found, keys, described)
        if len(keys) and has_users_card(export.places.destination):
            self._reach.notes.append(
                f"{export.location}/{CARD_FILE} is yours, and stays. Check its counts and credits."
            )
        self._reach.exports[export.location] = len(keys)
        return keys

    def _drop(
        self, export: StoredExport, found: _Found, keys: Keys, described: Description
    ) -> None:
        places, record, problems = export.places, export.record, []
        with locked(places.work):
            if not record.is_changing:
                places.clear_work()
            export.save(
                is_changing=True,
                is_renaming=record.is_renaming or described != export.description,
                description=described,
                dropping=keys.tolist(),
                takedowns=sorted({*record.takedowns, *([self._rule.origin] if self._rule else [])}),
            )
            delete_drafts(Path(export.location))  # of the card, or of this record
            scratch = empty_folder(places.work / "scratch")
            for split, files in found.items():
                own = _keys_in(files)
                if dataset := export.dataset_of(split):
                    # For one on S3 this is a new output folder, which takes the dataset over.
                    folder = places.folder_of(split)
                    settings = dataclasses.replace(self._settings, yes=True)
                    settings = stored_settings(_without_other_destination(dataset), settings)
                    rows = Takedowns.of_rows(own) if len(own) else Takedowns()
                    problems += self._take_down(folder, rows, settings, described.classes)[
                        0
                    ].problems
                elif export.format != "webdataset":
                    has_old_names = export.record.is_renaming and export.format != "img2dataset"
                    for file in {f for f, _ in export.listings(split)} if has_old_names else files:
                        export.files_of(split).drop(file, own, scratch)
            if export.format == "folders":
                hide_empty_folders(list(map(places.store_of, found)), scratch)
            if problems:
                self._reach.problems += [f"{export.location}: {problem}" for problem in problems]
                return
            samples = export.describe()
            export.save(is_changing=False, is_renaming=False, dropping=[], samples=samples)
            places.remove_work()

    def _discard(self, export: StoredExport, source: str, standing: Takedowns) -> None:
        """An unfinished export cannot go on once its source has changed, so it starts afresh."""
        if not (self._settings.dry_run and len(standing.removed_rows)):
            with contextlib.suppress(DatasetError):
                if Source(source).version == export.record.source:
                    return
        if not self._settings.dry_run:
            export.delete()
        would = "would be" if self._settings.dry_run else "is"
        self._reach.notes.append(
            f"The export {export.location} was unfinished, and {would} deleted. Run it again."
        )


def _keys_in(files: dict[str, list[Keys]]) -> Keys:
    return np.concatenate([_NO_KEYS, *itertools.chain(*files.values())])


def _with_twins(asked: Takedowns, export: StoredExport) -> Takedowns:
    """The rule, which also bars the bytes that its URLs gave."""
    marks = []
    for lines in export.lines() if asked.rules[0].urls else ():
        if "url" not in lines.column_names:
            raise InputError(
                f"{export.location} was made by an earlier release, and has no URLs. Use "
                "--sha256, or --where \"key = '...'\" with the keys that `flowdc ledger` gives "
                "for its source. Or delete it, and export it again."
            )
        names = set(lines.column_names)
        listed = lines.filter(asked.rules_met(lines.select(names & {"url", "final_url"})) > 0)
        marks += [marks_of(listed, name) for name in names & {"sha256", "original_sha256"}]
    return asked.plus("item", np.concatenate(marks), 1) if marks else asked


def _is_another_copy(location: str, ours: ExportNotes) -> bool:
    """Folders that upload to one destination are one dataset."""
    if location not in (ours.location, ours.home):
        with contextlib.suppress(DatasetError):
            theirs = ExportNotes.of(Dataset(location))
            return theirs.identity == ours.identity and theirs.home != ours.home
    return False


def _without_other_destination(split: Dataset) -> DatasetInfo:
    """The user may have copied it to or from S3. A change is to reach only this copy."""
    info, store = split.info, split.store
    upload = store.location if isinstance(store, S3Store) else None
    if info.settings.get("upload") != upload:
        info = dataclasses.replace(info, settings=info.settings | {"upload": upload})
        with tempfile.TemporaryDirectory() as scratch:
            (draft := Path(scratch, INFO_FILE)).write_bytes(info.to_json())
            store.put(draft, INFO_FILE)
    return info
