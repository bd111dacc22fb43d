"""Finding the items in a folder that img2dataset wrote, finished or not."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from flowdc.format.names import sample_key
from flowdc.format.tar import TarStream, members
from flowdc.images.placement import UNMOVED
from flowdc.protocol.alterations import BOX_TRANSFORM
from flowdc.storage import FolderStore, Store

_SIDECARS = ("json", "txt")
_ALGORITHMS = ("sha256", "sha512", "md5")  # those of --compute_hash
_SIDES = ("width", "height", "original_width", "original_height")

Line = dict[str, Any]  # with a ledger's names, and `file`


def shard_names(store: Store) -> list[str]:
    """The tars of img2dataset's format `webdataset`, and the folders of its format `files`."""
    names = [name for name in store.sizes() if name.endswith(".tar") and name[:-4].isdigit()]
    if isinstance(store, FolderStore) and os.path.isdir(store.location):
        names += [e.name for e in os.scandir(store.location) if e.name.isdigit() and e.is_dir()]
    return sorted(names)


def stored_items(store: Store, shard: str) -> Iterator[tuple[str, Line]]:
    """Each URL whose sample has both its item and its JSON. A killed run leaves others."""
    files = _tar_files if shard.endswith(".tar") else _folder_files
    for key, group in itertools.groupby(files(store, shard), lambda f: f.name.partition(".")[0]):
        by_suffix = {file.name.partition(".")[2]: file for file in group}
        items = [file for suffix, file in by_suffix.items() if suffix not in _SIDECARS]
        if items and "json" in by_suffix and (record := _record(store, by_suffix["json"])):
            yield record["url"], _line(store, key, items[-1], record)


class _File(NamedTuple):
    name: str
    path: str  # of the file or its tar, within the store
    offset: int
    size: int
    content: bytes | None = None  # if it was read in passing

    def read(self, store: Store) -> bytes:
        return self.content or store.read(self.path, self.offset, self.size)


def _tar_files(store: Store, name: str) -> Iterator[_File]:
    is_remote = not isinstance(store, FolderStore)  # then the whole tar passes by in any case
    with contextlib.closing(store.open(name)) as file, contextlib.suppress(ValueError):
        tar = TarStream(file)  # a killed run's tar is cut short, hence the ValueError
        for member, _, offset, size in members(tar.read):
            content = tar.read(offset, size) if is_remote or member.endswith(".json") else None
            yield _File(member, name, offset, size, content)


def _folder_files(store: Store, name: str) -> Iterator[_File]:
    for path in filter(Path.is_file, sorted(Path(store.location, name).iterdir())):
        yield _File(path.name, f"{name}/{path.name}", 0, path.stat().st_size)


def _record(store: Store, file: _File) -> dict[str, Any] | None:
    try:
        record = msgspec.json.decode(file.read(store), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError):
        return None
    return record if isinstance(record.get("url"), str) else None


def _line(store: Store, key: str, item: _File, record: dict[str, Any]) -> Line:
    line: Line = {"reason": "ok", "file": item.path, "item_offset": item.offset, "size": item.size}
    # img2dataset's digests are of the downloaded bytes, not of the stored ones.
    digests = {name: str(record[name]) for name in _ALGORITHMS if record.get(name)}
    if re.fullmatch("[0-9a-f]{64}", digests.get("sha256", "")):
        line["original_sha256"] = digests["sha256"]
    sides = [record.get(name, 0) for name in _SIDES]
    is_untouched = sides == [None] * 4  # by --disable_all_reencoding
    if all(isinstance(side, int) and 0 < side < 2**31 for side in sides):
        width, height, original_width, original_height = sides
        line |= {"original_width": original_width, "original_height": original_height}
        if (width, height) == (original_width, original_height) and digests:
            name, digest = next(iter(digests.items()))
            found = hashlib.new(name, item.read(store), usedforsecurity=False)
            is_untouched = found.hexdigest() == digest
        # img2dataset turns no picture, so one that kept its shape was neither cropped nor padded.
        # Our exports in its format, which have longer keys, do turn them.
        keeps_shape = abs(width * original_height - height * original_width) < max(sides[2:])
        if keeps_shape and len(key) != len(sample_key(0)):
            line[BOX_TRANSFORM] = UNMOVED.to_json()
    if is_untouched and not record.get("error_message"):  # where our exports keep the ledger's mark
        # Only an item that is known to be a host's answer has a status.
        line |= {"http_status": 200, "sha256": line.get("original_sha256")}
    return line
