"""Where an export's results go, and where it keeps its work until they are whole."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flowdc.errors import InputError
from flowdc.files import cache_folder, sync
from flowdc.format.names import STATE_FOLDER
from flowdc.storage import FolderStore, S3Store, Store, is_s3, open_store
from flowdc.storage.s3_client import s3_errors, sizes_below, split_s3

_UPLOAD_RETRIES = 5
_PUTS_AT_ONCE = 8


class Places:
    def __init__(self, output: str, file_format: str) -> None:
        if "://" in output and not is_s3(output):
            raise InputError(f"-o must be a folder or an s3:// URL, not {output}.")
        self.destination, self._format = open_place(output), file_format
        if isinstance(self.destination, FolderStore):
            self.work = self.destination.folder / STATE_FOLDER / "export"
        else:
            name = f"{self.destination.location} {os.environ.get('AWS_ENDPOINT_URL')}"
            self.work = cache_folder() / f"export-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        self.staging = self.work / "staging"
        self.staging_store = self.store_of(f"{STATE_FOLDER}/staging")  # used only on S3

    def store_of(self, split: str) -> Store:
        return open_place(f"{self.destination.location}/{split}")

    def folder_of(self, split: str) -> Path:
        """Where a split's plan lies: in the split itself, if that is a local dataset."""
        if self._format == "webdataset" and isinstance(self.destination, FolderStore):
            return self.destination.folder / split
        return self.work / "splits" / f"split-{split}"

    def clear_work(self) -> None:
        """Of an earlier export to the same place, which has been deleted there."""
        for path in self.work.iterdir():
            if path.name != STATE_FOLDER:  # it has the lock
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def remove_work(self) -> None:
        if isinstance(self.staging_store, S3Store) and self.staging.exists():
            for name in self.staging_store.sizes():
                self.staging_store.remove(name)
        shutil.rmtree(self.work, ignore_errors=True)
        if isinstance(self.destination, FolderStore):
            with contextlib.suppress(OSError):  # each only if it is empty
                self.work.parent.rmdir()
                self.destination.folder.rmdir()


def open_place(location: str) -> Store:
    return S3Store(location, _UPLOAD_RETRIES) if is_s3(location) else open_store(location)


def deliver(draft: Path, destination: Store, *, is_many: bool = False) -> None:
    """Move a folder's files. Each appears there only whole, and a summary after its tar."""
    names = sorted(
        path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()
    )
    if not isinstance(destination, FolderStore):
        with ThreadPoolExecutor(_PUTS_AT_ONCE if is_many else 1) as pool:
            list(pool.map(lambda name: destination.put(draft / name, name), names))
        for name in names:
            (draft / name).unlink()
        return
    for name in names:
        if not is_many:  # a sync for each small file would take longer than all else
            sync(draft / name)
        (destination.folder / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(draft / name, destination.folder / name)


def files_in_folders(store: Store) -> Iterator[tuple[str, int]]:
    """The name and size of each file that lies one folder down, as FOLDER/FILE."""
    if isinstance(store, FolderStore):
        for folder in sorted(filter(Path.is_dir, store.folder.glob("[!.]*"))):
            for name, size in FolderStore(folder).sizes().items():
                yield f"{folder.name}/{name}", size
        return
    bucket, prefix = split_s3(store.location)
    prefix += "/" * bool(prefix)
    with s3_errors(store.location):
        for key, size in sizes_below(bucket, prefix):
            if (name := key.removeprefix(prefix)).count("/") == 1 and name[0] != ".":
                yield name, size
