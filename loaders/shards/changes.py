"""Noticing that an update, a removal or a repair has replaced tars of a dataset that is open.

A deleted tar can still be read from an open file or a cache, so waiting for a read to fail is not
enough. Each process looks at dataset.json now and then, as every change begins there. It then
lists the dataset until all the rewrites are done, and reads only the summaries that are new.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from flowdc.errors import DatasetError, StorageError
from flowdc.format.dataset import Dataset
from flowdc.format.info import DatasetInfo, read_info
from flowdc.format.names import INFO_FILE, done_stems, summary_name
from flowdc.format.summary import Summary, read_summary, replaced_stems
from flowdc.loaders.shards.readers import TarFile
from flowdc.storage import FolderStore, Store

log = logging.getLogger(__name__)

Stamp = tuple[int, str]  # a file's size, and a mark that changes with its content

_FOLDER_PAUSE, _REMOTE_PAUSE = 0.2, 2.0  # seconds between two looks
_PAUSE_PER_LOOK = 20  # a look that took a second is followed by 20 without one


@dataclass(frozen=True)
class Sighting:
    """The dataset at one look."""

    number: int
    info: DatasetInfo
    info_stamp: Stamp | None
    # For each tar that no longer counts: those that may have its samples now, and where they are.
    replaced: Mapping[TarFile, list[tuple[TarFile, Store]]] = field(default_factory=dict)


class Changes:
    """It has no lock, which a forked worker might inherit held. Threads may look twice instead."""

    def __init__(self, dataset: Dataset, listing: Mapping[str, Stamp]) -> None:
        self._dataset, self._home = dataset, dataset.store
        self._first_stamps = _summary_stamps(listing)
        self._opened: set[TarFile] = set()
        self._summaries: dict[tuple[str, Stamp], Summary] = {}
        self._sighting = Sighting(0, dataset.info, listing.get(INFO_FILE))
        self._looks, self._awaits_rewrites = 0, False
        self._least_pause = _FOLDER_PAUSE if isinstance(self._home, FolderStore) else _REMOTE_PAUSE
        self._looked_at, self._pause = time.monotonic(), self._least_pause
        self._failures: set[tuple[TarFile, type]] = set()  # that a look has followed, this pause

    def watch(self, tars: list[TarFile]) -> None:
        self._opened = self._opened.union(tars)
        self._awaits_rewrites |= _any_outdated(tars, self._sighting.info)

    def latest(self) -> Sighting:
        """It is at most one pause old, unless the storage cannot be reached."""
        if abs(time.monotonic() - self._looked_at) >= self._pause:  # a pickle may change clocks
            began = self._looked_at = time.monotonic()
            self._failures = set()
            try:
                stamp = self._home.stamps(INFO_FILE).get(INFO_FILE)
                if self._awaits_rewrites or stamp != self._sighting.info_stamp:
                    self._look()
            except (DatasetError, StorageError, OSError) as error:  # a cache may serve the samples
                log.info("Could not look for changes in %s: %s", self._home.location, error)
            self._looked_at = time.monotonic()
            self._pause = max(self._least_pause, _PAUSE_PER_LOOK * (self._looked_at - began))
        return self._sighting

    def look_after(self, tar: TarFile, error: Exception) -> None:
        """A read has failed, perhaps as its shard was replaced a moment ago."""
        if (failure := (tar, type(error))) not in self._failures:
            try:
                self._look()
            except DatasetError as damage:  # the read's own error then stands
                log.info("Could not look for changes in %s: %s", self._home.location, damage)
            self._failures.add(failure)

    def _look(self) -> None:
        self._looks = number = self._looks + 1
        opened, listing = self._opened, self._home.stamps()
        info, stamps = read_info(self._home), _summary_stamps(listing)
        try:
            new = [self._summary(*item) for item in stamps.items() - self._first_stamps.items()]
        except FileNotFoundError:  # it has been replaced since the listing
            self._look()
            return
        gone = replaced_stems(new)
        kept = {stem for stem, _ in stamps.items() & self._first_stamps.items()} - gone
        standing = [tar for tar in opened if tar.name.removesuffix(".tar") in kept]
        successors: dict[int, list[tuple[TarFile, Store]]] = defaultdict(list)
        for summary in sorted(new, key=lambda summary: -summary.generation):
            own = successors[summary.partition]  # it stays empty if every sample has left
            if summary.tar and summary.stem not in gone:
                standing.append(tar := TarFile.of(summary))
                own.append((tar, self._dataset.tars([summary])))
        versions = {(tar.name, tar.version) for tar in standing}
        replaced = {
            tar: successors[tar.partition]
            for tar in opened
            if tar.partition in successors and (tar.name, tar.version) not in versions
        }
        if number < self._sighting.number:  # another thread has seen something newer
            return
        if replaced and not self._sighting.replaced:
            log.warning(
                "%s has changed. Samples that have left it are skipped.", self._home.location
            )
        self._sighting = Sighting(number, info, listing.get(INFO_FILE), replaced)
        self._awaits_rewrites = _any_outdated(standing, info)

    def _summary(self, stem: str, stamp: Stamp) -> Summary:
        if (stem, stamp) not in self._summaries:
            self._summaries[stem, stamp] = read_summary(self._home, stem)
        return self._summaries[stem, stamp]


def _summary_stamps(listing: Mapping[str, Stamp]) -> dict[str, Stamp]:
    return {stem: listing[summary_name(stem)] for stem in done_stems(listing)}


def _any_outdated(tars: Iterable[TarFile], info: DatasetInfo) -> bool:
    return any(tar.revision < info.revision_of(tar.partition) for tar in tars)
