"""Taking samples out of exports: of one that the user names, or of all that a dataset has noted.

An export keeps its source's keys. So the samples are first sought, which changes nothing, and then
dropped by key. The export's record says so meanwhile, and after a kill the same call goes on.
"""

import contextlib
import dataclasses
import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from flowdc.errors import DatasetError, FlowdcError, InputError
from flowdc.format.conditions import Condition
from flowdc.format.dataset import Dataset
from flowdc.format.exports import ExportNote, noted_exports, settled
from flowdc.format.info import read_info
from flowdc.format.ledger import outcome_fields
from flowdc.format.names import CARD_FILE, INFO_FILE
from flowdc.format.secrets import without_secrets
from flowdc.manager.dataset.sameness import Mask
from flowdc.manager.dataset.state import locked
from flowdc.manager.dataset.stored_settings import stored_settings
from flowdc.manager.dataset.takedowns import Takedowns, marks_of
from flowdc.manager.dataset.writer import is_large_loss, writing
from flowdc.manager.export.places import open_place
from flowdc.manager.export.record import read_record
from flowdc.manager.export.stored import StoredExport
from flowdc.manager.export.stored_split import Keys
from flowdc.manager.planning.rebuilding import rebuild_lost_partitions
from flowdc.settings import Settings
from flowdc.storage import FolderStore, S3Store, open_store

_NO_KEYS = np.empty(0, np.int64)

_IsHit = Callable[[str, str, pa.Table], Mask]  # given a split, one of its files, and some lines


@dataclass
class _Found:
    """In one split."""

    samples: int = 0
    keys: list[Keys] = field(default_factory=lambda: [_NO_KEYS])
    files: set[str] = field(default_factory=set)  # those with such a key, or with a secret


class ExportTakedown:
    """`asked` is the user's new rule. `take_down` changes a dataset, and returns its problems."""

    def __init__(
        self,
        asked: Takedowns,
        settings: Settings,
        take_down: Callable[[Path, Takedowns, Settings], list[str]],
    ) -> None:
        self._asked, self._settings, self._take_down = asked, settings, take_down
        (self._rule,) = asked.rules
        self.samples: dict[str, int] = {}  # taken out of each export that was reached
        self.unreached: list[str] = []  # a sentence on each that only the user can deal with
        self.notes: list[str] = []
        self.problems: list[str] = []  # a sentence on each where the same call may yet succeed

    def start_at(self, export: StoredExport) -> None:
        """Apply the rule to this export, and to the exports that were made of it."""
        if not export.record.finished:
            raise DatasetError(
                f"The export {export.location} is unfinished. Run it again first, or run "
                "`flowdc remove` on its source."
            )
        condition, listed = self._condition(export), self._with_twins(export)

        def is_hit(split: str, file: str, lines: pa.Table) -> Mask:
            if self._rule.digests and "sha256" not in lines.column_names:
                digests = pa.array(export.files_of(split).digests(file, lines), pa.string())
                lines = lines.append_column("sha256", digests)
            is_listed = listed.rules_met(lines) > 0
            return is_listed | condition.matching(lines) if condition else is_listed

        found = listed.plus("row", self._take_out(export, is_hit, Takedowns()), 1)
        for dataset in filter(None, map(export.dataset_of, export.splits)):
            self.follow(dataset, found.adopting(Takedowns.read(dataset))[0])

    def follow(self, dataset: Dataset, standing: Takedowns) -> None:
        """Pass on to a dataset's exports all that is taken down in it."""
        stores = [dataset.store, *filter(None, [dataset.uploaded_to])]
        self._follow([settled(store.location) for store in stores], dataset.info.identity, standing)

    def _follow(self, places: list[str], identity: str, standing: Takedowns) -> None:
        """The dataset is, or was, in these places."""
        try:
            notes = [note for place in places for note in noted_exports(place, identity)]
        except (DatasetError, OSError) as error:
            self.problems.append(f"The exports of {places[0]} are unknown: {error}")
            return
        for note in {note.file_name: note for note in notes}.values():
            found = _NO_KEYS
            try:
                if note.source not in places and _still_holds(note.source, identity):
                    self._name(note, f"was made from {note.source}, another copy of this dataset")
                    continue
                found = self._reach(note, places[0], standing)
            except (FlowdcError, OSError, ValueError, pa.ArrowException) as error:
                self.problems.append(f"The export {note.location} may still have them: {error}")
            for place, own_identity in note.datasets.items():
                self._follow([place], own_identity, standing.plus("row", found, 1))

    def _reach(self, note: ExportNote, source: str, standing: Takedowns) -> Keys:
        """Returns the keys that it found there."""
        if note.is_federated:
            self.unreached.append(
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
                self.follow(dataset, standing)
            self._discard(export, source, standing)
            return _NO_KEYS
        is_orphan, condition, untested = _orphans(source), self._inherited_condition(export), 0

        def is_hit(split: str, file: str, lines: pa.Table) -> Mask:
            nonlocal untested
            hits = standing.rules_met(lines) > 0
            if self._rule.where is None:
                return hits
            # The source has judged the rows that it still has, and by newer values.
            unjudged = is_orphan(lines["row"].to_numpy()) & ~hits & ~standing.has_rows(lines["row"])
            untested += 0 if condition else int(unjudged.sum())
            return hits | (unjudged & condition.matching(lines)) if condition else hits

        found = self._take_out(export, is_hit, standing)
        if untested:
            self.unreached.append(
                f"The export {note.location} has {untested:,} sample(s) that its source no longer "
                "has, and --where cannot be tested on them. Run `flowdc remove` on it too."
            )
        return found

    def _name(self, note: ExportNote, state: str) -> None:
        self.unreached.append(
            f"The export {note.location} {state}. If it exists, run `flowdc remove` on it."
        )

    def _with_twins(self, export: StoredExport) -> Takedowns:
        """The rule, which also bars the bytes that its URLs gave."""
        marks = []
        for lines in export.lines() if self._rule.urls else ():
            if "url" not in lines.column_names:
                raise InputError(
                    f"{export.location} was made by an earlier release, and has no URLs. Use "
                    "--sha256, or --where \"key = '...'\" with the keys that `flowdc ledger` gives "
                    "for its source. Or delete it, and export it again."
                )
            names = set(lines.column_names)
            urls = lines.select(sorted(names & {"url", "final_url"}))
            listed = lines.filter(self._asked.rules_met(urls) > 0)
            marks += [marks_of(listed, name) for name in names & {"sha256", "original_sha256"}]
        return self._asked.plus("item", np.concatenate(marks), 1) if marks else self._asked

    def _condition(self, export: StoredExport) -> Condition | None:
        if (where := self._rule.where) is None or (first := next(export.lines(), None)) is None:
            return None
        url_column = export.description.columns.url
        return Condition(where, first.schema, lambda _: export.lines(), url_column=url_column)

    def _inherited_condition(self, export: StoredExport) -> Condition | None:
        """None unless it means in the export what it means in the source: a `size` may differ."""
        try:
            condition = self._condition(export)
        except InputError:
            return None
        outcome = set(outcome_fields().names) - {"key"}
        return condition if condition and outcome.isdisjoint(condition.columns) else None

    def _take_out(self, export: StoredExport, is_hit: _IsHit, agreed: Takedowns) -> Keys:
        """Returns the keys that were hit. Those of the `agreed` rows go too, and need no --yes."""
        found = {split: _Found() for split in export.splits}
        agreed = agreed.plus("row", np.array(export.record.dropping, np.int64), 1)
        for split, there in found.items():
            for file, lines in export.listings(split):
                cleaned = without_secrets(lines)
                hits = agreed.has_rows(lines["row"]) | is_hit(split, file, cleaned)
                there.samples += len(lines)
                there.keys.append(lines["row"].to_numpy()[hits])
                if hits.any() or cleaned is not lines:
                    there.files.add(file)
        self.unreached += export.lacks({split: there.samples for split, there in found.items()})
        keys = np.concatenate([_NO_KEYS, *(k for f in found.values() for k in f.keys)])
        stored, lost = sum(f.samples for f in found.values()), int((~agreed.has_rows(keys)).sum())
        if not self._settings.dry_run:
            if not self._settings.yes and is_large_loss(lost, stored):
                raise InputError(
                    f"This would remove {len(keys):,} of the {stored:,} samples of "
                    f"{export.location}. If it is what you want, add --yes."
                )
            if len(keys) or export.record.is_changing or export.places.work.exists():
                self._drop(export, found, keys)
        if len(keys) and export.has_users_card:
            self.notes.append(
                f"{export.location}/{CARD_FILE} is yours, and stays. Check its counts and credits."
            )
        self.samples[export.location] = len(keys)
        return keys

    def _drop(self, export: StoredExport, found: dict[str, _Found], keys: Keys) -> None:
        places, problems = export.places, []
        with locked(places.work):
            if not export.record.is_changing:
                places.clear_work()
            origins = sorted({*export.record.takedowns, self._rule.origin})
            export.save(is_changing=True, dropping=keys.tolist(), takedowns=origins)
            for split, there in found.items():
                own = np.concatenate(there.keys)
                if dataset := export.dataset_of(split):
                    problems += self._drop_from_dataset(dataset, places.folder_of(split), own)
                elif export.format != "webdataset":
                    shutil.rmtree(scratch := places.work / "scratch", ignore_errors=True)
                    scratch.mkdir()
                    for file in sorted(there.files):
                        export.files_of(split).drop(file, own, scratch)
            if problems:
                self.problems += [f"{export.location}: {problem}" for problem in problems]
                return
            export.save(is_changing=False, dropping=[], samples=export.describe())
            places.remove_work()

    def _drop_from_dataset(self, dataset: Dataset, folder: Path, keys: Keys) -> list[str]:
        """For one on S3, `folder` is a new output folder, which takes the dataset over."""
        settings = dataclasses.replace(self._settings, yes=True)
        _take_over(dataset, folder)
        rows = Takedowns.of_rows(keys) if len(keys) else Takedowns()
        return self._take_down(folder, rows, settings)

    def _discard(self, export: StoredExport, source: str, standing: Takedowns) -> None:
        """An unfinished export cannot go on once its source has changed, so it starts afresh."""
        would_change = self._settings.dry_run and len(standing.removed_rows)
        if export.can_go_on_from(source) and not would_change:
            return
        if not self._settings.dry_run:
            export.delete()
        would = "would be" if self._settings.dry_run else "is"
        self.notes.append(
            f"The export {export.location} was unfinished, and {would} deleted. Run it again."
        )


def is_output_folder(location: str | os.PathLike[str]) -> bool:
    """Whether an export, or one split, can be changed as any local dataset is."""
    store = open_store(location)
    is_dataset = isinstance(store, FolderStore) and store.sizes(INFO_FILE)
    return bool(is_dataset) and not read_info(store).settings.get("upload")


def _orphans(source: str) -> Callable[[Keys], Mask]:
    """Tells which keys the dataset at `source` has no row for, as after an update."""

    @functools.cache
    def known() -> Keys:
        if not open_place(source).sizes(INFO_FILE):
            return _NO_KEYS
        dataset = Dataset(source)
        rows = (dataset.ledger(s.stem, ["row"])["row"].to_numpy() for s in dataset.summaries())
        return np.sort(np.concatenate([_NO_KEYS, *rows]))

    return lambda rows: known().searchsorted(rows) == known().searchsorted(rows, "right")


def _still_holds(location: str, identity: str) -> bool:
    with contextlib.suppress(DatasetError):
        return read_info(open_place(location)).identity == identity
    return False


def _take_over(dataset: Dataset, folder: Path) -> None:
    """Make `folder` the split's output folder, with no destination but the split itself."""
    info, store = dataset.info, dataset.store
    upload = store.location if isinstance(store, S3Store) else None
    if info.settings.get("upload") != upload:  # the user has copied it to or from S3
        info = dataclasses.replace(info, settings=info.settings | {"upload": upload})
        with tempfile.TemporaryDirectory() as scratch:
            (draft := Path(scratch, INFO_FILE)).write_bytes(info.to_json())
            store.put(draft, INFO_FILE)
    with writing(folder, stored_settings(info, Settings())) as writer:
        # No update changes an export's rows, so even ledgers that await a rewrite give its plan.
        writer.only_damaged |= writer.lost_partitions
        if rebuild_lost_partitions(writer, plan := writer.draft()):
            writer.commit(plan.finish())
