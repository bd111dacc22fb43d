"""A FLOW-DC dataset, whose summaries name its tars and whose ledgers place its samples."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import DatasetError, InputError
from flowdc.format.conditions import Condition, ledger_condition
from flowdc.format.dataset import Dataset, settled_rows
from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import SIDECAR_SUFFIXES
from flowdc.format.names import INFO_FILE, sample_key, stem_of, summary_name, tar_name
from flowdc.format.outcomes import Status
from flowdc.format.splits import OPTIONAL_COLUMNS, Lottery
from flowdc.format.tar import BLOCK, NAME_FIELD
from flowdc.loaders.shards.catalog import Catalog, Listing, Sample
from flowdc.loaders.shards.changes import Changes
from flowdc.loaders.shards.disk_cache import DiskCache
from flowdc.loaders.shards.index import ShardIndex
from flowdc.loaders.shards.patterns import TarPattern
from flowdc.loaders.shards.readers import TarFile
from flowdc.loaders.shards.tar import unpack, unpack_own
from flowdc.storage import is_s3, tar_store
from flowdc.version import VERSION

_DIGEST_BYTES = 8
_COLUMN = "column:"  # begins the index's name for a ledger column that samples are to have
_MANY_FILES = 60  # with fewer, reading the summaries is about as quick as remembering them


@dataclass(frozen=True)
class _Summaries:
    """What a reader needs of all the summaries."""

    finished: bool
    settled_rows: int
    tars: list[TarFile]


class LedgerCatalog(Catalog):
    info: DatasetInfo
    changes: Changes
    on_finished: Callable[[], None] | None = None  # called if the first `tars` finds it whole

    def __init__(
        self,
        dataset: Dataset,
        listing: Listing,
        cache: DiskCache,
        *,
        verify: bool,
        columns: Sequence[str],
        only: TarPattern | None = None,
    ) -> None:
        self._dataset, self._cache, self._only = dataset, cache, only
        self._verify, self._columns = verify, list(columns)
        self._first_listing: Listing | None = listing  # saves the first `tars` a second one
        self.store, self.info = dataset.store, dataset.info
        self.changes = Changes(dataset, listing)
        self.identity = only.text if only else self.store.location
        if verify or columns:
            has_added = any(column.name in columns for column in self.info.column_files)
            self.index_kind = repr(
                [verify, sorted(columns), *[self.info.column_revision] * has_added]
            )
        else:
            self.index_home = dataset.store
        if clash := {"__key__", self.info.item_suffix, *SIDECAR_SUFFIXES}.intersection(columns):
            raise InputError(f"Samples have a field {min(clash)!r} already. Read it with column().")
        self._destination = self.info.settings.get("upload")
        if self._destination and not self.is_remote:
            summaries = self._summaries(listing)
            # While a download runs, its tars are in the folder only until they are uploaded.
            names = [tar.name for tar in summaries.tars] if summaries.finished else []
            if (found := tar_store(self.store, self._destination, names)).reads_ranges:
                self.store = found

    def tars(self, partial: bool) -> list[TarFile]:
        listing, self._first_listing = self._first_listing or self._dataset.store.stamps(), None
        summaries = self._summaries(listing)
        if not partial and not summaries.finished:
            raise DatasetError(
                f"{self._dataset.store.location} is unfinished: {summaries.settled_rows:,} of "
                f"{self.info.rows:,} rows have an outcome. Run the download again to finish it. "
                "ShardDataset reads the shards that are done if given partial=True."
            )
        done = summaries.tars
        if self._only:
            wanted = self._only.matches()
            done = [tar for tar in done if tar.name in wanted]
        uploaded = self.store is not self._dataset.store
        if uploaded or any(tar.name not in listing for tar in done):  # or finished just now
            listing = self.store.stamps()
        if uploaded and partial:  # some may still be on their way
            done = [tar for tar in done if tar.name in listing]
        if missing := [tar.name for tar in done if tar.name not in listing]:
            remedy = "Run `flowdc verify --repair` on the dataset."
            if self._destination and not is_s3(self.store.location):
                remedy = f"They were uploaded to {self._destination}: copy them here."
            raise DatasetError(
                f"{self.store.location} lacks {len(missing):,} of the dataset's tars, "
                f"such as {missing[0]}. {remedy}"
            )
        self.is_whole = summaries.finished and len(done) == len(summaries.tars)
        on_finished, self.on_finished = self.on_finished, None
        if on_finished and self.is_whole:
            on_finished()
        # A tar that is cut short is smaller than its summary says.
        tars = [
            t if t.size == (size := listing[t.name][0]) else replace(t, size=size) for t in done
        ]
        self.changes.watch(tars)
        return tars

    def _summaries(self, listing: Listing) -> _Summaries:
        """Thousands of summaries are read only once, until a file of the dataset changes."""
        if len(listing) < _MANY_FILES:
            return self._read_summaries()
        files = [item for item in listing.items() if stem_of(item[0]) or item[0] == INFO_FILE]
        digest = hashlib.sha256(msgspec.json.encode(sorted(files))).hexdigest()
        key = f"summaries of {self._dataset.store.location} {digest} {VERSION}"
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(self._cache.get(key) or b"", type=_Summaries)
        summaries = self._read_summaries()
        self._cache.put(key, msgspec.json.encode(summaries))
        return summaries

    def _read_summaries(self) -> _Summaries:
        summaries = self._dataset.summaries()
        tars = [TarFile.of(summary) for summary in summaries if summary.tar]
        settled = settled_rows(self._dataset.tally(summaries))
        return _Summaries(self._dataset.is_finished(summaries), settled, tars)

    def index(self, tar: TarFile) -> ShardIndex:
        members = [("item_offset", "size")]
        members += [(f"{suffix}_offset", f"{suffix}_size") for suffix in SIDECAR_SUFFIXES]
        wanted = self._further_columns()
        table = self._successes(
            tar.name, [*(c for pair in members for c in pair), *wanted.values()]
        )
        more = {name: table[column] for name, column in wanted.items()}
        if "class_id" in more:
            more["class_id"] = more["class_id"].to_numpy()
        if self._verify:
            digests = (bytes.fromhex(text)[:_DIGEST_BYTES] for text in more["sha256"].to_pylist())
            more["sha256"] = pa.array(digests, pa.binary(_DIGEST_BYTES))
        ends = pc.max_element_wise(*(pc.add(table[at], table[size]) for at, size in members))
        starts = table["item_offset"].to_numpy() - BLOCK
        return ShardIndex.build(tar.name, table["row"].to_numpy(), starts, ends.to_numpy(), more)

    def _further_columns(self) -> dict[str, str]:
        """The ledger columns that the index keeps, by their names there."""
        columns = {
            "class_id": self.info.columns.label and "class_id",
            "txt": self._lacks_captions and self.info.columns.caption,
            "charset": self.info.kind == "text" and "item_charset",
            "sha256": self._verify and "sha256",
        }
        wanted = {name: column for name, column in columns.items() if column}
        return wanted | {_COLUMN + column: column for column in self._columns}

    @property
    def _lacks_captions(self) -> bool:
        """The imagefolder layout's tars hold none."""
        info = self.info
        return info.layout == "imagefolder" and info.kind != "text" and bool(info.columns.caption)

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
        """Give an imagefolder member the fields that the default layout has."""
        name, item = unpack(span)[0]
        if key not in name and len(name) < NAME_FIELD:  # a long folder name pushes the key out
            raise ValueError(f"{name!r} lies in its place")
        sample: Sample = {"__key__": key, self.info.item_suffix: item}
        if "class_id" in shard.arrays:
            sample["cls"] = b"%d" % shard.arrays["class_id"].item(line)
        if self._lacks_captions:
            caption = shard.extra("txt", line)
            sample["txt"] = b"" if caption is None else str(caption).encode()
        return sample

    def look_after(self, tar: TarFile, error: Exception) -> None:
        self.changes.look_after(tar, error)

    def charset(self, shard: ShardIndex, line: int) -> str | None:
        declared: str | None = shard.extra("charset", line) if self.info.kind == "text" else None
        return declared

    def columns(self, shard: ShardIndex, line: int) -> Sample:
        return {column: shard.extra(_COLUMN + column, line) for column in self._columns}

    def describe(self, shard: ShardIndex, line: int) -> str:
        return f"sample {sample_key(shard.ids.item(line))}"

    def ledger(
        self, shard: ShardIndex, columns: Sequence[str] | None = None, optional: Sequence[str] = ()
    ) -> pa.Table:
        table = self._successes(shard.name, columns, optional)
        rows = table["row"].to_numpy()
        order = np.argsort(rows)
        return table.take(order[np.searchsorted(rows, shard.ids, sorter=order)])

    def split_facts(self, shard: ShardIndex, lottery: Lottery) -> pa.Table:
        optional = [name for name in OPTIONAL_COLUMNS if name != lottery.group_by]
        return lottery.facts(self.ledger(shard, lottery.columns, optional))

    def condition(self, text: str) -> tuple[Condition, set[str]]:
        shards = self._dataset.summaries()
        return ledger_condition(self._dataset, text, shards), {tar_name(s.stem) for s in shards}

    def _successes(
        self, tar: str, columns: Sequence[str] | None, optional: Sequence[str] = ()
    ) -> pa.Table:
        stem = tar.removesuffix(".tar")
        try:
            table = self._dataset.ledger(stem, columns and ["row", "status", *columns])
        except DatasetError:
            if self._dataset.store.sizes(summary_name(stem)):
                raise
            raise DatasetError(
                f"{self.identity} has changed since it was opened, and no longer has shard {stem}. "
                "Open it again."
            ) from None
        for name in set(columns or ()).difference(table.column_names, optional):
            known = ", ".join(self._dataset.schema(stem).names)
            raise InputError(f"{self.identity} has no column {name!r}. It has {known}.")
        return table.filter(pc.equal(table["status"], Status.SUCCESS.value))
