"""A folder on this machine."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from flowdc.files import replacing
from flowdc.storage.interface import Store


class FolderStore(Store):
    reads_ranges = True

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder))
        self.folder = folder

    def sizes(self, only: str = "") -> dict[str, int]:
        return {name: facts.st_size for name, facts in self._files(only)}

    def stamps(self, only: str = "") -> dict[str, tuple[int, str]]:
        return {name: (facts.st_size, str(facts.st_mtime_ns)) for name, facts in self._files(only)}

    def open(self, name: str) -> BinaryIO:
        return (self.folder / name).open("rb")

    def get(self, name: str, path: Path) -> None:
        shutil.copyfile(self.folder / name, path)

    def put_once(self, path: Path, name: str) -> None:
        with replacing(self.folder / name) as draft:
            shutil.copyfile(path, draft)

    def remove(self, name: str) -> None:
        (self.folder / name).unlink()

    def create(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    def _files(self, only: str = "") -> Iterator[tuple[str, os.stat_result]]:
        if self.folder.is_dir():
            for entry in [self.folder / only] if only else os.scandir(self.folder):
                with contextlib.suppress(FileNotFoundError):  # a run may be moving it
                    if entry.is_file():
                        yield entry.name, entry.stat()
