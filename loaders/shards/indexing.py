"""Finding a dataset's index, or building it and keeping it for the next time.

The index of a finished local dataset lies beside its shards. Any other, such as one of a read-only
folder or one with further columns, lies in the cache folder of the machine that built it.
"""

import contextlib
import hashlib
import logging
import os
import tempfile
import time
import uuid
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flowdc.errors import InputError
from flowdc.files import sync
from flowdc.format.names import INDEX_FILE
from flowdc.loaders.shards.catalog import Catalog
from flowdc.loaders.shards.disk_cache import DiskCache, warn_unwritable
from flowdc.loaders.shards.index import ShardIndex
from flowdc.loaders.shards.index_file import IndexFile, decode_index, encode_index, read_index
from flowdc.loaders.shards.readers import TarFile
from flowdc.storage import FolderStore
from flowdc.storage.locks import holding_lock

log = logging.getLogger(__name__)


_CACHE_FOLDER = "indexes-v1"
_UNUSED_SECONDS = 30 * 86_400  # a cached index that nobody opened for this long is deleted


class Indexer:
    def __init__(self, catalog: Catalog, cache: DiskCache) -> None:
        self._catalog, self._cache = catalog, cache
        key = os.fsencode(f"{catalog.identity} {catalog.index_kind}")
        self._cached = cache.root / _CACHE_FOLDER / hashlib.sha256(key).hexdigest()[:32]
        cache.note(self._cached)  # an index may hold captions and other columns
        home = catalog.index_home
        self._beside = home.folder / INDEX_FILE if isinstance(home, FolderStore) else None

    def open(self, tars: Sequence[TarFile]) -> IndexFile:
        """An index that covers `tars`. Of a machine's ranks, one builds it and the others wait."""
        if found := self._find(tars):
            return found
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # without the lock, each rank builds its own
                stack.enter_context(holding_lock(self._cached.with_suffix(".lock")))
            if found := self._find(tars):
                return found
            index = self._complete(self._outdated(), tars)
            self._keep(index, tars)
        return self._find(tars) or index

    def publish(self) -> None:
        """Store the index with the dataset, whichever storage that is in."""
        if not (home := self._catalog.index_home):
            raise InputError(
                f"Cannot save an index in {self._catalog.store.location}. "
                "Open a download's own folder or s3:// URL, without verify and columns."
            )
        index = self.open(self._catalog.tars(partial=False))
        with tempfile.NamedTemporaryFile() as file:
            file.writelines(encode_index(index))
            file.flush()
            home.put(Path(file.name), INDEX_FILE)

    def build(self, tars: Sequence[TarFile]) -> list[ShardIndex]:
        """From the ledgers, or from the tars themselves."""
        with ThreadPoolExecutor(16 if self._catalog.is_remote else 2) as pool:
            return list(pool.map(self._build_one, tars))

    def fingerprint(self, shards: Iterable[ShardIndex]) -> str:
        info = self._catalog.info
        manifest = (info.first_fingerprint or info.manifests[0].fingerprint) if info else ""
        digest = hashlib.sha256(manifest.encode())
        for shard in filter(len, shards):
            if not info:  # its ids start anew in each tar
                digest.update(os.fsencode(shard.name))
            digest.update(shard.ids.astype("<i8").tobytes())
        return digest.hexdigest()[:32]

    def fingerprint_key(self, tars: Sequence[TarFile]) -> str:
        """What an index file keeps the fingerprint of these whole tars under."""
        versions = "".join(f"{tar.name} {tar.version}\n" for tar in tars)
        return hashlib.sha256(os.fsencode(self.fingerprint([]) + versions)).hexdigest()[:32]

    def _find(self, tars: Sequence[TarFile]) -> IndexFile | None:
        if self._beside and (index := read_index(self._beside)).covers(tars):
            return index
        if (index := read_index(self._cached)).covers(tars):
            with contextlib.suppress(OSError):
                os.utime(self._cached)
            return index
        return None

    def _outdated(self) -> dict[tuple[str, str], ShardIndex]:
        """What earlier indexes know. They are read and not mapped: on NFS, a mapped file that
        another machine replaces ends the process."""
        known = read_index(self._cached, mapped=False).shards
        if self._beside:
            known |= read_index(self._beside, mapped=False).shards
        elif home := self._catalog.index_home:
            with contextlib.suppress(FileNotFoundError):
                known |= decode_index(home.read(INDEX_FILE)).shards
        return known

    def _complete(
        self, known: dict[tuple[str, str], ShardIndex], tars: Sequence[TarFile]
    ) -> IndexFile:
        missing = [tar for tar in tars if (tar.name, tar.version) not in known]
        log.info(
            "Indexing %d of %d shards in %s", len(missing), len(tars), self._catalog.store.location
        )
        for tar, shard in zip(missing, self.build(missing), strict=True):
            known[tar.name, tar.version] = shard
        shards = {(tar.name, tar.version): known[tar.name, tar.version] for tar in tars}
        return IndexFile(shards, {self.fingerprint_key(tars): self.fingerprint(shards.values())})

    def _build_one(self, tar: TarFile) -> ShardIndex:
        if self._catalog.info:
            return self._catalog.index(tar)
        # Scanning all plain tars may take hours, so an interrupted run keeps what it has done.
        key = f"index of {self._catalog.store.location}/{tar.name} {tar.version}"
        for shard in decode_index(self._cache.get(key) or b"").shards.values():
            return shard
        shard = self._catalog.index(tar)
        self._cache.put(key, b"".join(encode_index(IndexFile({(tar.name, tar.version): shard}))))
        return shard

    def _keep(self, index: IndexFile, tars: Sequence[TarFile]) -> None:
        if self._beside and self._catalog.is_whole:
            try:
                return _write(self._beside, index, tars)
            except OSError as error:
                log.info("Cannot write %s (%s), so it goes to the cache", self._beside, error)
        try:
            self._cached.parent.mkdir(parents=True, exist_ok=True)
            _write(self._cached, index, tars)
            for path in self._cached.parent.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if path.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                        path.unlink()
        except OSError as error:
            warn_unwritable(self._cache.root, error)


def _write(path: Path, index: IndexFile, tars: Sequence[TarFile]) -> None:
    """Never replaces an index that is up to date, as another machine may have mapped it."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.writelines(encode_index(index))
        sync(draft)
        if not read_index(path).covers(tars):
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
