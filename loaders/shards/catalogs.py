"""What a location holds: which tars, where their samples lie, and what their members are called.

A FLOW-DC dataset says so in its ledgers. Plain WebDataset tars are scanned.
"""

import hashlib
import os
import re
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import DatasetError, InputError
from flowdc.format.dataset import Dataset, settled_rows
from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import SIDECAR_SUFFIXES
from flowdc.format.names import INFO_FILE, sample_key
from flowdc.format.outcomes import Status
from flowdc.loaders.shards.index import ShardIndex
from flowdc.loaders.shards.readers import TarFile
from flowdc.loaders.shards.tar import (
    BLOCK,
    NAME_FIELD,
    find_samples,
    split_name,
    unpack,
    unpack_own,
)
from flowdc.s3 import is_s3, s3_client, s3_errors, split_s3
from flowdc.store import FolderStore, Store, open_store

Sample = dict[str, Any]

_DIGEST_BYTES = 8


class Catalog(ABC):
    store: Store  # where the tars are
    info: DatasetInfo | None = None
    index_kind: str | None = None  # set where an index is costly enough to cache

    @abstractmethod
    def tars(self, partial: bool) -> list[TarFile]:
        """The tars that are there now, in the dataset's order."""

    @abstractmethod
    def index(self, tar: TarFile) -> ShardIndex: ...

    @abstractmethod
    def sample(self, shard: ShardIndex, line: int, span: bytes) -> Sample:
        """Raises ValueError unless `span` holds the sample on that line."""

    @abstractmethod
    def describe(self, shard: ShardIndex, line: int) -> str:
        """How a message names a sample that could not be read."""

    @abstractmethod
    def ledger(self, shard: ShardIndex, columns: Sequence[str] | None = None) -> pa.Table:
        """The ledger's line for each line of `shard`."""


def open_catalog(location: str | os.PathLike[str], verify: bool) -> Catalog:
    store = open_store(location)
    names = store.sizes()
    if INFO_FILE in names:
        return LedgerCatalog(Dataset(location), verify)
    if verify and names:
        raise InputError(f"{store.location} has no ledgers to verify against. Leave out verify.")
    if any(name.endswith(".tar") for name in names):
        return TarCatalog(store)
    folder, _, name = store.location.rpartition("/")
    if name.endswith(".tar") and name in (parent := open_store(folder or "/")).sizes():
        return TarCatalog(parent, only=name)
    found = f"has no {INFO_FILE} and no .tar files" if names else "does not exist, or has no files"
    raise DatasetError(
        f"{store.location} {found}. "
        "Give the folder that a download wrote to, or one with uncompressed WebDataset tars."
    )


class LedgerCatalog(Catalog):
    info: DatasetInfo

    def __init__(self, dataset: Dataset, verify: bool) -> None:
        self._dataset, self._verify = dataset, verify
        self.store, self.info = dataset.store, dataset.info
        self._destination = self.info.settings.get("upload")
        if not isinstance(self.store, FolderStore):
            self.index_kind = f"ledger verify={verify}"
        elif is_s3(self._destination) and not self._was_copied_here():
            self.store = open_store(str(self._destination))

    def _was_copied_here(self) -> bool:
        summaries, names = self._dataset.summaries(), self.store.sizes()
        has_every_tar = all(summary.tar in names for summary in summaries if summary.tar)
        return has_every_tar and self._dataset.is_finished(summaries)

    def tars(self, partial: bool) -> list[TarFile]:
        summaries = self._dataset.summaries()
        if (
            not partial
            and (settled := settled_rows(self._dataset.tally(summaries))) < self.info.rows
        ):
            raise DatasetError(
                f"{self._dataset.store.location} is unfinished: {settled:,} of {self.info.rows:,} "
                "rows have an outcome. Run the download again to finish it. ShardDataset reads "
                "the shards that are done if given partial=True."
            )
        sizes = self.store.sizes()
        done = {summary.tar: summary.ledger_sha256 for summary in summaries if summary.tar}
        if partial and self.store is not self._dataset.store:  # some may still be on their way
            done = {name: version for name, version in done.items() if name in sizes}
        if missing := [name for name in done if name not in sizes]:
            remedy = "Run `flowdc verify --repair` on the dataset."
            if self._destination and not is_s3(self.store.location):
                remedy = f"They were uploaded to {self._destination}: copy them here."
            raise DatasetError(
                f"{self.store.location} lacks {len(missing):,} of the dataset's tars, "
                f"such as {missing[0]}. {remedy}"
            )
        return [TarFile(name, sizes[name], version) for name, version in done.items()]

    def index(self, tar: TarFile) -> ShardIndex:
        bare = self.info.layout == "imagefolder"  # its tars hold no labels or captions
        members = [("item_offset", "size")]
        members += [(f"{suffix}_offset", f"{suffix}_size") for suffix in SIDECAR_SUFFIXES]
        extras = {
            "cls": bare and self.info.columns.label and "class_id",
            "txt": bare and self.info.item_suffix != "txt" and self.info.columns.caption,
            "sha256": self._verify and "sha256",
        }
        wanted = {name: column for name, column in extras.items() if column}
        table = self._successes(
            tar.name, [*(c for pair in members for c in pair), *wanted.values()]
        )
        more = {name: table[column] for name, column in wanted.items()}
        if self._verify:
            digests = (bytes.fromhex(text)[:_DIGEST_BYTES] for text in more["sha256"].to_pylist())
            more["sha256"] = pa.array(digests, pa.binary(_DIGEST_BYTES))
        ends = pc.max_element_wise(*(pc.add(table[at], table[size]) for at, size in members))
        starts = table["item_offset"].to_numpy() - BLOCK
        return ShardIndex.build(tar.name, table["row"].to_numpy(), starts, ends.to_numpy(), more)

    def sample(self, shard: ShardIndex, line: int, span: bytes) -> Sample:
        key = sample_key(shard.ids.item(line))
        if self.info.layout == "webdataset":
            sample = unpack_own(span, key)
        else:
            sample = self._bare_sample(shard, line, span, key)
        if self._verify:
            digest = hashlib.sha256(sample.get(self.info.item_suffix, b"")).digest()
            if not digest.startswith(shard.extra("sha256", line)):
                raise ValueError("it does not match its sha256")
        return sample

    def _bare_sample(self, shard: ShardIndex, line: int, span: bytes, key: str) -> Sample:
        """Dress an imagefolder member as a sample of the default layout."""
        name, item = unpack(span)[0]
        if key not in name and len(name) < NAME_FIELD:  # a long folder name pushes the key out
            raise ValueError(f"{name!r} lies in its place")
        sample: Sample = {"__key__": key, self.info.item_suffix: item}
        for suffix in ("cls", "txt"):
            if suffix in shard.table.column_names:
                value = shard.extra(suffix, line)
                sample[suffix] = b"" if value is None else str(value).encode()
        return sample

    def describe(self, shard: ShardIndex, line: int) -> str:
        return f"sample {sample_key(shard.ids.item(line))}"

    def ledger(self, shard: ShardIndex, columns: Sequence[str] | None = None) -> pa.Table:
        table = self._successes(shard.name, columns)
        rows = table["row"].to_numpy()
        order = np.argsort(rows)
        return table.take(order[np.searchsorted(rows, shard.ids, sorter=order)])

    def _successes(self, tar: str, columns: Sequence[str] | None) -> pa.Table:
        columns = columns and list(dict.fromkeys(["row", "status", *columns]))
        table = self._dataset.ledger(tar.removesuffix(".tar"), columns)
        return table.filter(pc.equal(table["status"], Status.SUCCESS.value))


class TarCatalog(Catalog):
    index_kind = "scan"

    def __init__(self, store: Store, only: str | None = None) -> None:
        self.store, self._only = store, only

    def tars(self, partial: bool) -> list[TarFile]:
        sizes = self.store.sizes()
        names = (
            [self._only] if self._only else [n for n in sizes if re.fullmatch(r"[^.].*\.tar", n)]
        )
        names.sort(key=lambda name: (re.sub(r"[0-9]+", lambda n: n[0].zfill(20), name), name))
        return [TarFile(name, sizes[name], f"{sizes[name]} {self._stamp(name)}") for name in names]

    def _stamp(self, name: str) -> object:
        path = f"{self.store.location}/{name}"
        if not is_s3(path):
            return os.stat(path).st_mtime_ns
        bucket, key = split_s3(path)
        with s3_errors(path):
            return s3_client().head_object(Bucket=bucket, Key=key)["ETag"]

    def index(self, tar: TarFile) -> ShardIndex:
        try:
            with self.store.open(tar.name) as file:
                spans = np.array(find_samples(file, tar.size), np.int64).reshape(-1, 2)
        except tarfile.TarError as error:
            raise DatasetError(
                f"{self.store.location}/{tar.name} is unfinished, damaged or compressed ({error}). "
                "Replace it, or move it out of the folder."
            ) from None
        return ShardIndex.build(tar.name, np.arange(len(spans)), spans[:, 0], spans[:, 1], {})

    def sample(self, shard: ShardIndex, line: int, span: bytes) -> Sample:
        members = unpack(span)
        sample: Sample = {"__key__": split_name(members[0][0])[0]}
        for name, content in members:
            if suffix := split_name(name)[1]:
                sample[suffix] = content
        return sample

    def describe(self, shard: ShardIndex, line: int) -> str:
        return f"sample number {shard.ids.item(line)}"

    def ledger(self, shard: ShardIndex, columns: Sequence[str] | None = None) -> pa.Table:
        raise InputError(
            f"{self.store.location} holds plain tars, which have no ledger columns. "
            "Only a dataset that FLOW-DC downloaded can be filtered or stratified."
        )
