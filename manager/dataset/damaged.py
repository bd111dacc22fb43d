"""OUT/.flowdc/damaged: files that must not count, kept since they may hold an item's last copy."""

import contextlib
import hashlib
import io
import json
import logging
import mmap
import os
import re
import tarfile
import time
from pathlib import Path
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.format.ledger import OUTCOME_FIELDS
from flowdc.format.names import done_stems, ledger_name, shard_files, stem_of, tar_name
from flowdc.manager.dataset.state import StateFolder
from flowdc.manager.dataset.takedowns import Takedowns
from flowdc.storage import Store
from flowdc.text import printable

_OUR_MEMBER = re.compile(rb"(?:[^\0]*/)?[0-9]{12}\.\w+\0|\./\./@PaxHeader")
_MEMBER_KEY = re.compile(rb"([0-9]{12})\.\w+\0")
_IN_JSON = re.compile(rb'"(url|sha256|original_sha256)":("(?:[^"\\]|\\.){1,32768}")')

log = logging.getLogger(__name__)


def set_aside(folder: Path, stem: str) -> None:
    """Take a shard out of the output folder, without deleting it."""
    home = _new_home(folder, stem)
    log.info("Moving shard %s to %s", stem, home)
    for name in shard_files(stem):
        with contextlib.suppress(FileNotFoundError):
            (folder / name).rename(home / name)


def keep_copy_of_tar(folder: Path, stem: str, store: Store) -> None:
    if store.sizes(name := tar_name(stem)):
        store.get(name, _new_home(folder, stem) / name)


def set_aside_strays(folder: Path) -> None:
    """A shard without a summary is no part of the dataset, but readers of `*.tar` would use it."""
    names = os.listdir(folder)
    for stem in set(filter(None, map(stem_of, names))) - done_stems(names):
        if _looks_ours(folder, stem):
            set_aside(folder, stem)


def purge_taken_down(folder: Path, takedowns: Takedowns) -> None:
    """Delete the tars that were set aside with a sample that is now taken down."""
    for path in StateFolder.of(folder).damaged.glob("*/*.tar"):
        if path.stat().st_size and _has_taken_down(path, takedowns):
            path.unlink()


def _has_taken_down(path: Path, takedowns: Takedowns) -> bool:
    """Any part of the tar may be damaged, so one barred key, URL or digest in it is enough."""
    found: dict[str, list[str]] = {"url": [], "sha256": [], "original_sha256": []}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        rows = pa.chunked_array([list(map(int, _MEMBER_KEY.findall(content)))], pa.int64())
        for name, text in _IN_JSON.findall(content):
            with contextlib.suppress(ValueError):
                found[name.decode()].append(printable(json.loads(text)))
    with contextlib.suppress(tarfile.TarError), tarfile.open(path, "r:", ignore_zeros=True) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            if item := tar.extractfile(member):
                digest = hashlib.file_digest(cast(io.BufferedReader, item), "sha256")
                found["sha256"].append(digest.hexdigest())
    tables = (pa.table({name: pa.array(texts, pa.string())}) for name, texts in found.items())
    return any(met.any() for met in [takedowns.has_rows(rows), *map(takedowns.rules_met, tables)])


def _new_home(folder: Path, stem: str) -> Path:
    home = StateFolder.of(folder).damaged / f"{stem}-{time.time_ns()}"
    home.mkdir(parents=True)
    return home


def _looks_ours(folder: Path, stem: str) -> bool:
    try:
        return set(OUTCOME_FIELDS.names) <= set(pq.read_schema(folder / ledger_name(stem)).names)
    except (OSError, pa.ArrowException):
        pass
    try:
        with (folder / tar_name(stem)).open("rb") as tar:
            return bool(_OUR_MEMBER.match(tar.read(100)))
    except OSError:
        return False
