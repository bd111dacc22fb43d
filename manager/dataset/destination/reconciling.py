"""Comparing OUT with the destination, and giving each side what only the other has whole."""

import contextlib
import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flowdc.errors import DatasetError, InputError
from flowdc.files import replacing
from flowdc.format.info import DatasetInfo, read_info
from flowdc.format.names import (
    INFO_FILE,
    REMOVED_FILE,
    column_of,
    done_stems,
    ledger_name,
    summary_name,
)
from flowdc.format.summary import Summary, read_summary, replaced_stems
from flowdc.manager.dataset.destination.lease import OWN_FILE_PREFIX
from flowdc.manager.dataset.destination.marks import PublishedShards
from flowdc.manager.dataset.soundness import Depth, Place, examine
from flowdc.manager.dataset.state import StateFolder
from flowdc.storage import FolderStore, Store, is_listed
from flowdc.text import some_of

_FETCHES_AT_ONCE = 8


class Reconciler:
    """It reads no tar, and judges by sizes. `flowdc verify` reads everything."""

    def __init__(self, folder: Path, remote: Store) -> None:
        self._folder, self._local, self._remote = folder, FolderStore(folder), remote
        self._published = PublishedShards(folder, remote)
        self._listing = remote.sizes()
        self._here, self._there = done_stems(os.listdir(folder)), done_stems(self._listing)

    def reconcile(self, ours: DatasetInfo | None) -> list[str]:
        """Refuses a destination that is not this dataset's. Returns notices."""
        if INFO_FILE in self._listing:
            self._check_same_dataset(ours)
        else:
            self._check_unused()
        summaries = self._summaries()
        replaced = replaced_stems(summaries.values())
        if (self._here - self._there - replaced) and (self._there - self._here - replaced):
            raise self._continued_elsewhere()  # rows might be stored twice
        unchanged = set(filter(self._has_same_sizes, self._here & self._there))
        for stem in (self._here & self._there) - (unchanged & self._published.stems()) - replaced:
            if summary := self._mend(stem):
                summaries[stem] = summary
        standing = (summary for stem, summary in summaries.items() if stem not in replaced)
        without_tar = {summary.stem for summary in standing if not self._has_tar(summary)}
        for stem in (lost := without_tar - self._there):  # it can never be published
            self._published.set_aside(stem)
        # A rewrite that never arrived no longer hides what it was to replace.
        replaced = replaced_stems(s for stem, s in summaries.items() if stem not in lost)
        if INFO_FILE in self._listing and not ours:
            self._adopt_info()
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            list(pool.map(self._adopt_shard, self._there - self._here - replaced))
        self._update_marks(summaries)
        if missing := without_tar - lost:  # they may have been moved, so the user decides
            raise DatasetError(
                f"{self._remote.location} lacks the whole tar of shard(s) {some_of(missing)}. Put "
                "them back, or run `flowdc verify --repair` to have their rows fetched again."
            )
        if not lost:
            return []
        return [
            f"The tar of shard(s) {some_of(lost)} never reached {self._remote.location}. "
            "Their rows are fetched again."
        ]

    def _check_unused(self) -> None:
        names = [n for n in self._listing if not n.startswith((OWN_FILE_PREFIX, INFO_FILE))]
        if set(names) - {REMOVED_FILE}:  # it goes up just before dataset.json
            raise InputError(
                f"{self._remote.location} is not a FLOW-DC dataset, and already holds "
                f"{some_of(names)}. Give --upload an empty or new folder."
            )
        if self._published.stems():
            raise InputError(
                f"{self._remote.location} is empty, though {self._folder} has uploaded shards to "
                "it. Check that the storage's endpoint and account are the same as before, or "
                "start again with a new output folder."
            )

    def _check_same_dataset(self, ours: DatasetInfo | None) -> None:
        theirs = read_info(self._remote)
        if ours is None:
            return
        if ours.identity != theirs.identity:
            raise InputError(
                f"{self._remote.location} holds another dataset than {self._folder} does. "
                "Use a new output folder: with this --upload to go on with that dataset, "
                "or with another to start afresh."
            )
        is_ahead = theirs.revision > ours.revision or theirs.column_revision > ours.column_revision
        if is_ahead or (theirs.revision == ours.revision and _revised(theirs) != _revised(ours)):
            raise self._continued_elsewhere()

    def _continued_elsewhere(self) -> InputError:
        return InputError(
            f"{self._remote.location} was continued from another output folder than "
            f"{self._folder}. Resume from that folder, or from a new one."
        )

    def _summaries(self) -> dict[str, Summary]:
        """The summaries that can be read, by stem. OUT's copy is preferred."""

        def read(stem: str) -> Summary | None:
            with contextlib.suppress(DatasetError):
                return read_summary(self._local if stem in self._here else self._remote, stem)
            return None

        stems = sorted(self._here | self._there)
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            return {stem: s for stem, s in zip(stems, pool.map(read, stems), strict=True) if s}

    def _has_same_sizes(self, stem: str) -> bool:
        sizes = self._local.sizes(ledger_name(stem)) | self._local.sizes(summary_name(stem))
        return len(sizes) == 2 and all(is_listed(self._listing, *file) for file in sizes.items())

    def _mend(self, stem: str) -> Summary | None:
        """Restore a damaged summary or ledger, on either side, from the other side's copy."""
        here, there = Place(self._local), Place(self._remote)
        ours = examine(stem, [here], Depth.LEDGER).summary
        found = examine(stem, [there, here], Depth.LEDGER)
        if ours and found.summary and ours.ledger_sha256 != found.summary.ledger_sha256:
            raise self._continued_elsewhere()  # another shard has this number there
        found.restore_copies()
        return found.summary and dataclasses.replace(found.summary, hosts={})

    def _has_tar(self, summary: Summary) -> bool:
        return self._has_tar_there(summary) or (self._folder / str(summary.tar)).exists()

    def _has_tar_there(self, summary: Summary) -> bool:
        return not summary.tar or is_listed(self._listing, summary.tar, summary.tar_size)

    def _adopt_info(self) -> None:
        for stale in StateFolder.of(self._folder).plan.glob("*"):
            stale.unlink()
        self._fetch(*filter(column_of, self._listing), REMOVED_FILE, INFO_FILE)

    def _adopt_shard(self, stem: str) -> None:
        self._fetch(ledger_name(stem), summary_name(stem))

    def _fetch(self, *names: str) -> None:
        for name in filter(self._listing.__contains__, names):
            with replacing(self._folder / name) as draft:
                self._remote.get(name, draft)

    def _update_marks(self, summaries: dict[str, Summary]) -> None:
        whole = {s for s in self._there if s in summaries and self._has_tar_there(summaries[s])}
        marked = self._published.stems()
        for stem in (whole & done_stems(os.listdir(self._folder))) - marked:
            self._published.mark(stem)
        for stem in marked - whole:
            self._published.unmark(stem)


def _revised(info: DatasetInfo) -> object:
    """What a choice, an update or a removal changes."""
    manifests = [
        dataclasses.replace(manifest, source="", reading=None) for manifest in info.manifests
    ]
    return manifests, info.partition_revisions, info.partition_rows, info.takedowns
