"""The one owner of a dataset. Every command that changes a dataset goes through it:

    with writing(folder, settings) as writer:  # locks, and finishes or undoes what a kill left
        change = ...                           # a value, from planning/
        writer.commit(change)                  # refused if it loses items that the user may want

The tasks of a run then make the shards match the plan, and hand each to `writer.shards`.
"""

import contextlib
import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.caches import delete_copies
from flowdc.errors import DatasetError, InputError
from flowdc.files import delete_drafts
from flowdc.format.dataset import Dataset
from flowdc.format.info import Columns, DatasetInfo, ManifestInfo, read_info
from flowdc.format.ledger import planned_columns
from flowdc.format.names import INDEX_FILE, INFO_FILE, REPORT_FILE, tar_name
from flowdc.format.secrets import public_urls, without_secrets
from flowdc.manager.dataset.change import Change, Draft, apply_change, finish_change
from flowdc.manager.dataset.columns import ColumnWriter
from flowdc.manager.dataset.conditions import with_hidden_conditions
from flowdc.manager.dataset.damaged import keep_copy_of_tar, purge_taken_down
from flowdc.manager.dataset.description import describe
from flowdc.manager.dataset.destination import (
    Destination,
    holding_destination,
    joining_destination,
)
from flowdc.manager.dataset.plan import Plan, load_plan, partition_path
from flowdc.manager.dataset.plan_files import bare_plan, drop_unsound_partitions
from flowdc.manager.dataset.shards import Shards
from flowdc.manager.dataset.soundness import Depth, Finding, Place, evident_faults, examine
from flowdc.manager.dataset.state import StateFolder, locked
from flowdc.manager.dataset.takedowns import Takedowns
from flowdc.manager.dataset.verification import Verification, verify_shards
from flowdc.settings import Settings
from flowdc.storage import FolderStore, is_s3
from flowdc.worker.shard.partition import read_partition

# Without --yes, a change may lose this share of the stored items, or else this many.
_SHARE_LOST_UNASKED, _ITEMS_LOST_UNASKED = 0.1, 10
_MIN_MOVED_TARS = 3
_DERIVED_FILES = (REPORT_FILE, INDEX_FILE)  # they show or list samples that may go

NO_DATASET = DatasetInfo(
    flowdc_version="",
    created_at="",
    kind="any",
    layout="webdataset",
    columns=Columns("url"),
    manifests=[ManifestInfo("", "", 0)],
    settings={},
    plan_digest="",
    partition_rows=[],
    classes=[],
)


def is_large_loss(lost: int, stored: int) -> bool:
    """Whether losing so many items needs --yes."""
    return lost > max(_ITEMS_LOST_UNASKED, _SHARE_LOST_UNASKED * stored)


def output_folder(location: str | os.PathLike[str]) -> Path:
    if is_s3(location):
        raise InputError("Give the run's output folder. The change reaches the destination too.")
    return Path(location).expanduser().absolute()


@contextlib.contextmanager
def writing(
    folder: Path, settings: Settings, *, export: DatasetInfo | None = None
) -> Iterator["Writer"]:
    """Lock the dataset in `folder`, which may be empty, and its destination.

    An `export` is a dataset whose partition files are in place already.
    """
    with _locked(folder), contextlib.ExitStack() as held, contextlib.ExitStack() as adoption:
        if export and not (folder / INFO_FILE).exists():
            apply_change(folder, Change(info=export, plan=bare_plan(export)))
        held.enter_context(holding_destination(folder, settings))
        notices = adoption.enter_context(joining_destination(folder, settings))
        writer = Writer(folder, settings, export is not None, adoption)
        writer.notices += notices
        writer.recover(writer.check_listing())
        yield writer


def repair_shards(folder: Path) -> tuple[Verification, set[int]]:
    """Read every shard, restore what has a sound copy, and leave the rest to the next run.

    Also returns the partitions that await a rewrite only because a tar of theirs is damaged.
    """
    with _locked(folder):
        writer = Writer(folder, Settings(), False, contextlib.ExitStack())
        with writer.destination.held():
            found, unsound = verify_shards(writer.dataset, restores=True)
            writer.recover(unsound)
            writer.columns.repair()
        describe(folder)
    return found, writer.only_damaged


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with locked(folder):
        finish_change(folder)
        try:
            yield
        finally:
            finish_change(folder)


class Writer:
    def __init__(
        self, folder: Path, settings: Settings, is_export: bool, adoption: contextlib.ExitStack
    ) -> None:
        """`adoption` undoes the taking over of a destination's dataset, until it is closed."""
        self.folder, self.state, self.settings = folder, StateFolder.of(folder), settings
        self.is_export = is_export  # each partition becomes the one shard of its own number
        self.notices: list[str] = []  # for the run to show
        self.only_damaged: set[int] = set()  # partitions that await a rewrite for no other cause
        self._adoption = adoption
        has_info = (folder / INFO_FILE).exists()
        info = read_info(FolderStore(folder)) if has_info else NO_DATASET
        self.dataset = Dataset(folder, with_hidden_conditions(info, folder, settings))
        self.destination = Destination(self.dataset)
        self.shards = Shards(self.dataset, is_export=is_export)
        self.columns = ColumnWriter(self.dataset, settings)
        self.is_recheck = False  # its tasks ask the hosts, and keep only the items' digests
        is_checked = has_info and not is_export  # an export has just written its partitions
        self.lost_partitions = (
            drop_unsound_partitions(self.state.plan, self.info) if is_checked else set()
        )
        stored_plan = load_plan(self.state.plan)
        self.has_plan = stored_plan is not None and not self.lost_partitions
        self.plan: Plan = stored_plan or bare_plan(self.info)

    @property
    def info(self) -> DatasetInfo:
        return self.dataset.info

    @functools.cached_property
    def takedowns(self) -> Takedowns:
        return Takedowns.read(self.dataset)

    @property
    def awaits_rewrites(self) -> bool:
        """Whether a change is committed that some shard does not show yet."""
        return any(map(self.dataset.awaits_rewrite, self.shards.summaries()))

    def partition_path(self, index: int) -> Path:
        return partition_path(self.state.plan, index)

    def planned_names(self) -> list[str]:
        """The columns that the stored rows have from their manifest."""
        shards = self.shards.summaries()
        return planned_columns(self.dataset.ledger(shards[0].stem).column_names) if shards else []

    def rows(self, index: int) -> pa.Table:
        """A partition's rows as they may be published: without their URLs' secrets."""
        return without_secrets(read_partition(self.partition_path(index)))

    def urls_to_request(self, index: int, lines: pa.Table) -> pa.ChunkedArray:
        """Those of a partition's ledger lines, with their secrets. Null where a row has moved."""
        planned = pq.read_table(self.partition_path(index), columns=["row", "url"])
        urls = planned["url"].take(pc.index_in(lines["row"], planned["row"]))
        return pc.if_else(pc.equal(public_urls(urls), lines["url"]), urls, None)

    def draft(self) -> Draft:
        return Draft(self.folder, self.info, self.plan)

    def commit(self, change: Change) -> None:
        """Afterwards the plan says what the shards are to hold, and a run makes them so."""
        self._check_consent(change)
        self.destination.check_rewritable(self.shards.of(*change.rewrites))
        self._adoption.close()
        old, new = self.info, change.info
        if new == old and not any(self.state.staged.glob("plan/*")):
            return
        if (new.identity, new.revision, new.kind) != (old.identity, old.revision, old.kind):
            for folder in self.state.work_folders():  # these journals are of a plan that is lost
                shutil.rmtree(folder.path, ignore_errors=True)
        if new.identity != old.identity or new.kind != old.kind:
            self._discard_outcomes()
        if new.identity != old.identity:
            (self.folder / INFO_FILE).unlink(missing_ok=True)
            for path in self.state.plan.iterdir():
                path.unlink()
        takedowns = change.draft.takedowns if change.draft else None
        is_cleaned = new.format_version > old.format_version
        if change.rewrites or takedowns or is_cleaned:
            delete_drafts(self.folder)
            for name in _DERIVED_FILES:
                self.destination.delete_file(name)
        if takedowns and change.rewrites:
            delete_copies(old.identity)
        apply_change(self.folder, change)
        if takedowns is not None:
            self.takedowns = takedowns
            purge_taken_down(self.folder, takedowns)
        self.dataset.info, self.plan = new, change.plan
        self.lost_partitions = {
            i for i in self.lost_partitions if not self.partition_path(i).exists()
        }
        self.shards.salvage_all()  # the change may have brought a lost plan back

    def check_listing(self) -> list[Finding]:
        """The shards that are evidently unsound. Raises where only the user can tell the cause."""
        self.dataset.stored_summaries()  # raises if one is damaged
        faults = evident_faults(self.dataset)
        missing = [stem for stem in faults if not (self.folder / tar_name(stem)).exists()]
        if faults and (self.dataset.uploaded_to or self.settings.dry_run):
            found = next(iter(faults.values()))
            raise DatasetError(
                f"Shard {found.stem} in {self.folder} is unsound: {found.fault}. "
                "Run `flowdc verify --repair` on it."
            )
        if len(missing) >= _MIN_MOVED_TARS and 2 * len(missing) > len(self.dataset.stems()):
            raise DatasetError(
                f"{self.folder} lacks {len(missing):,} of its tars, such as "
                f"{tar_name(missing[0])}. If you moved them, put them back. To fetch their rows "
                "again, run `flowdc verify --repair`."
            )
        here = [Place(self.dataset.store, self.dataset.store.sizes(), has_tar=True)]
        return [examine(stem, here, Depth.LEDGER, owner=self.dataset) for stem in faults]

    def recover(self, unsound: list[Finding]) -> None:
        """Deal with the `unsound` shards, and then with whatever a killed run left half done."""
        to_rewrite = []
        for found in unsound:
            if found.summary and self._has_items_to_save(found):
                to_rewrite.append(found.summary)
                remedy = "is written anew with the items that are whole"
            else:
                self.destination.set_aside(found.stem)
                remedy = "is set aside"
            self.notices.append(
                f"Shard {found.stem} {remedy}, as {found.fault}. "
                "Rows that no shard has are fetched again."
            )
        self.shards.recover()
        self.columns.salvage(self.state.work_folders())
        self.shards.salvage_all()
        if to_rewrite := [shard for shard in to_rewrite if not self.dataset.awaits_rewrite(shard)]:
            draft = self.draft()
            for shard in to_rewrite:
                keep_copy_of_tar(self.folder, shard.stem, self.dataset.tars([shard]))
                draft.rewrites.add(shard.partition)
            changing = filter(self.dataset.awaits_rewrite, self.shards.summaries())
            self.only_damaged = draft.rewrites - {shard.partition for shard in changing}
            self.commit(draft.finish())

    def _has_items_to_save(self, found: Finding) -> bool:
        """A rewrite checks each item, so it saves all of a damaged tar's that are whole."""
        assert found.summary
        tar, store = tar_name(found.stem), self.dataset.tars([found.summary])
        has_better_source = self.info.is_export or any(
            self.dataset.store.sizes(tar_name(stem)) for stem in found.summary.replaces
        )
        if has_better_source or not store.is_readable:
            return False
        if store is self.dataset.store:
            return bool(store.sizes(tar))
        return store.holds(tar, found.summary.tar_size)

    def _check_consent(self, change: Change) -> None:
        stored = self.shards.samples
        if not self.settings.yes and (change.doubt or is_large_loss(change.lost_items, stored)):
            loss = f"This would remove {change.lost_items:,} of the {stored:,} stored items."
            said = [change.doubt, change.counts, loss if change.lost_items else None]
            raise InputError(
                f"{' '.join(map(str, filter(None, said)))} Nothing was changed. "
                "If it is what you want, add --yes."
            )

    def _discard_outcomes(self) -> None:
        """Failures that were judged by another kind say nothing, so their rows are asked again."""
        if self.shards.samples:
            raise DatasetError(f"{self.folder} has stored items, and cannot be started afresh.")
        for shard in self.shards.summaries():
            self.destination.withdraw(shard.stem)
        self.shards.discard_all()
