"""Read access to a flat folder of files, on disk or on S3."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol, cast

from flowdc.s3 import is_s3, s3_client, s3_errors, split_s3


class Store(Protocol):
    """Stores can be pickled. A missing file raises FileNotFoundError."""

    @property
    def location(self) -> str: ...

    def sizes(self) -> dict[str, int]:
        """The size of each file, by name. Empty if the folder does not exist."""

    def open(self, name: str) -> BinaryIO:
        """The file, to read from start to end."""

    def read(self, name: str, start: int = 0, size: int | None = None) -> bytes:
        """At most `size` bytes from `start`; by default, the whole file."""


def open_store(location: str | os.PathLike[str]) -> Store:
    if is_s3(location):
        return S3Store(str(location).rstrip("/"))
    return FolderStore(Path(location).expanduser().absolute())


@dataclass(frozen=True)
class FolderStore:
    folder: Path

    @property
    def location(self) -> str:
        return str(self.folder)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for entry in os.scandir(self.folder) if self.folder.is_dir() else ():
            try:
                if entry.is_file():
                    sizes[entry.name] = entry.stat().st_size
            except FileNotFoundError:  # a run may be moving it
                continue
        return sizes

    def open(self, name: str) -> BinaryIO:
        return (self.folder / name).open("rb")

    def read(self, name: str, start: int = 0, size: int | None = None) -> bytes:
        with self.open(name) as file:
            file.seek(start)
            return file.read(-1 if size is None else size)


@dataclass(frozen=True)
class S3Store:
    location: str

    def sizes(self) -> dict[str, int]:
        bucket, prefix = self._address("")
        with s3_errors(self.location):
            listing = s3_client().get_paginator("list_objects_v2")
            return {
                entry["Key"].removeprefix(prefix): entry["Size"]
                for page in listing.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/")
                for entry in page.get("Contents", ())
            }

    def open(self, name: str) -> BinaryIO:
        return self._get(name)

    def read(self, name: str, start: int = 0, size: int | None = None) -> bytes:
        if size == 0:
            return b""
        span = f"bytes={start}-{'' if size is None else start + size - 1}"
        with s3_errors(f"{self.location}/{name}"):
            return (self._get(name, Range=span) if start or size else self._get(name)).read()

    def _get(self, name: str, **more: str) -> BinaryIO:
        bucket, key = self._address(name)
        with s3_errors(f"{self.location}/{name}"):
            return cast(BinaryIO, s3_client().get_object(Bucket=bucket, Key=key, **more)["Body"])

    def _address(self, name: str) -> tuple[str, str]:
        bucket, prefix = split_s3(self.location)
        return bucket, f"{prefix}/{name}" if prefix else name
