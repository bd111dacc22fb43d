"""Remembering the listing of a finished dataset on S3, where each 1,000 files take a request.

dataset.json changes with every update or removal, and sizes.json whenever a run adds or rewrites
a tar. While both stay the same, so does the listing.
"""

import contextlib
import hashlib
import time

import msgspec

from flowdc.format.names import INFO_FILE, SIZES_FILE
from flowdc.loaders.shards.catalog import Listing
from flowdc.loaders.shards.disk_cache import DiskCache
from flowdc.storage import FolderStore, Store

_MANY_FILES = 1000
_MAX_AGE = 86_400  # seconds; bounds how long a file that was replaced by hand goes unnoticed


class RememberedListing:
    def __init__(self, store: Store, cache: DiskCache) -> None:
        self._cache, self._key = cache, _key_of(store)
        remembered = self._remembered()
        self._is_new = remembered is None
        self.files = store.stamps() if remembered is None else remembered

    def keep(self) -> None:
        """Remember the listing. Only for a finished dataset, as an unfinished one grows unseen."""
        if self._key and self._is_new and len(self.files) >= _MANY_FILES:
            self._cache.put(self._key, msgspec.json.encode((time.time(), self.files)))
            self._is_new = False

    def _remembered(self) -> Listing | None:
        if self._key and (content := self._cache.get(self._key)):
            with contextlib.suppress(msgspec.DecodeError):
                listed_at, files = msgspec.json.decode(content, type=tuple[float, Listing])
                if time.time() - listed_at < _MAX_AGE:
                    return files
        return None


def _key_of(store: Store) -> str | None:
    if isinstance(store, FolderStore):
        return None
    try:
        content = store.read(SIZES_FILE) + store.read(INFO_FILE)
    except FileNotFoundError:
        return None
    return f"listing of {store.location} {hashlib.sha256(content).hexdigest()}"
