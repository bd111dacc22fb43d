"""The shards that have taken the place of those that a dataset was opened with."""

from collections.abc import Callable, Iterable
from itertools import zip_longest

import numpy as np

from flowdc.errors import DatasetError
from flowdc.format.info import DatasetInfo
from flowdc.loaders.shards.catalog import Catalog
from flowdc.loaders.shards.changes import Sighting
from flowdc.loaders.shards.data_store import DataStore
from flowdc.loaders.shards.readers import Reader, TarFile
from flowdc.loaders.shards.selection import Rule
from flowdc.loaders.shards.stored import StoredShard
from flowdc.storage import Store


class Successors:
    """Opens them when they are first needed, with only the samples that still meet `rules`."""

    def __init__(
        self,
        catalog: Catalog,
        rules: Iterable[Rule],
        reader: Reader,
        open_reader: Callable[[Store], Reader],
        memory: DataStore | None,
    ) -> None:
        self._catalog, self._rules, self._memory = catalog, tuple(rules), memory
        self._readers, self._open_reader = {catalog.store.location: reader}, open_reader
        self._sighting: Sighting | None = None
        self._shards: dict[tuple[TarFile, str], StoredShard] = {}

    def __call__(self, tar: TarFile) -> list[StoredShard] | None:
        """None while `tar` itself counts."""
        if not (changes := self._catalog.changes):
            return None
        if (sighting := changes.latest()) is not self._sighting:
            self._take_in(sighting)
        if not sighting.replaced or (places := sighting.replaced.get(tar)) is None:
            return None
        shards = []
        for successor, store in places:
            if (key := (successor, store.location)) not in self._shards:
                try:
                    self._shards[key] = self._open(successor, store, sighting.info)
                except DatasetError as error:
                    changes.look_after(successor, error)
                    if successor in dict(changes.latest().replaced.get(tar, ())):
                        raise
                    return self(tar)  # it has been replaced in its turn
            shards.append(self._shards[key])
        return shards

    def _take_in(self, sighting: Sighting) -> None:
        """Let go of the replaced tars' bytes, unless the dataset has become another."""
        then, now = self._catalog.info, sighting.info
        assert then is not None
        shares_no_class = then.classes and set(then.classes).isdisjoint(now.classes)
        if then.identity != now.identity or shares_no_class:
            raise DatasetError(
                f"{self._catalog.store.location} has become another dataset, or has only other "
                "classes, since it was opened. Open it again."
            )
        known = self._sighting.replaced if self._sighting else {}
        self._sighting = sighting
        if sighting.replaced.keys() - known.keys():
            for reader in list(self._readers.values()):
                reader.close_files()
            if self._memory is not None:
                self._memory.discard(lambda key: key[0] in sighting.replaced)

    def _open(self, tar: TarFile, store: Store, now: DatasetInfo) -> StoredShard:
        if not store.reads_ranges:
            raise DatasetError(
                f"The dataset has changed since it was opened, and its new {tar.name} was "
                f"uploaded to {store.location}. Copy the new tars here, and open it again."
            )
        index = self._catalog.index(tar)
        for rule in self._rules:
            index = rule(tar, index)
        if "class_id" in index.arrays and (then := self._catalog.info):
            # A model that is being trained has no output for a class that came later.
            names = enumerate(zip_longest(then.classes, now.classes))
            later = [number for number, (old, new) in names if old != new]
            index = index.keep(~np.isin(index.arrays["class_id"], later))
        if store.location not in self._readers:
            self._readers[store.location] = self._open_reader(store)
        reader = self._readers[store.location]
        return StoredShard(f"{store.location}/{tar.name}", tar, index, reader, self._memory)
