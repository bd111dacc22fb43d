"""Checking a tar against what its ledger says of it."""

import hashlib
import io
import tarfile
from collections.abc import Iterable, Mapping
from typing import IO, Any, BinaryIO

import orjson

from flowdc.format.ledger import SIDECAR_SUFFIXES

MEMBER_COLUMNS = ["key", "size", "sha256", "item_offset"] + [
    f"{suffix}_{part}" for suffix in SIDECAR_SUFFIXES for part in ("offset", "size")
]


class Damage(Exception):
    """The first fault in a tar. The `intact` samples before it are whole."""

    def __init__(self, message: str, intact: int) -> None:
        super().__init__(message)
        self.intact = intact


class _Counted(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.count = file, 0

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self.count += len(data)
        return data


def check_tar(file: BinaryIO, samples: Iterable[Mapping[str, Any]], size: int | None) -> None:
    """Read `file` once. `samples` are ledger rows with `MEMBER_COLUMNS`, in the tar's order."""
    intact, place = 0, "its start"
    counted = _Counted(file)
    try:
        with tarfile.open(fileobj=counted, mode="r|", bufsize=65_536) as tar:
            for sample in samples:
                place = f"sample {sample['key']}"
                _check_sample(tar, sample)
                intact += 1
            place = "its end"
            if tar.next() is not None:
                raise ValueError("it has members that the ledger does not list")
        while counted.read(1 << 20):
            pass
        if size not in (None, counted.count):
            raise ValueError(f"it has {counted.count:,} bytes, not {size:,}")
    except (tarfile.TarError, ValueError, KeyError, TypeError) as error:
        raise Damage(f"damaged at {place}: {error}", intact) from None


def _check_sample(tar: tarfile.TarFile, sample: Mapping[str, Any]) -> None:
    digest = hashlib.sha256()
    item = _next_member(tar, sample["key"], sample["item_offset"], sample["size"])
    while chunk := item.read(1 << 20):
        digest.update(chunk)
    if digest.hexdigest() != sample["sha256"]:
        raise ValueError("the item does not match its sha256")
    sidecars = {
        suffix: _next_member(tar, sample["key"], offset, sample[f"{suffix}_size"]).read()
        for suffix in SIDECAR_SUFFIXES
        if (offset := sample.get(f"{suffix}_offset")) is not None
    }
    if not sidecars:
        return
    fields = orjson.loads(sidecars.pop("json"))
    if any(fields[name] != sample[name] for name in ("key", "size", "sha256")):
        raise ValueError("its JSON disagrees with the ledger")
    for suffix, content in sidecars.items():
        if content.decode() != str(fields["class_id" if suffix == "cls" else "caption"]):
            raise ValueError(f"its .{suffix} disagrees with its JSON")


def _next_member(tar: tarfile.TarFile, key: str, offset: int, size: int) -> IO[bytes]:
    member = tar.next()
    if member is None or (content := tar.extractfile(member)) is None:
        raise ValueError("a member is missing")
    if (member.offset_data, member.size) != (offset, size) or f"{key}." not in member.name:
        raise ValueError("a member is not where the ledger says")
    return content
