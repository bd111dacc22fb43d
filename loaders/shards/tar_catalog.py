"""Plain WebDataset tars, whose samples are found by scanning them."""

import contextlib
import os
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.errors import DatasetError, InputError
from flowdc.format.conditions import Condition
from flowdc.format.names import ledger_name
from flowdc.format.records import decode_record
from flowdc.format.splits import HISTORY_KEY, Lottery, SplitHistory
from flowdc.loaders.shards.catalog import Catalog, Sample
from flowdc.loaders.shards.index import ShardIndex
from flowdc.loaders.shards.patterns import TarPattern
from flowdc.loaders.shards.readers import TarFile
from flowdc.loaders.shards.tar import find_samples, split_name, unpack


class TarCatalog(Catalog):
    def __init__(self, pattern: TarPattern) -> None:
        self._pattern = pattern
        self.store, self.identity = pattern.store, pattern.text

    def tars(self, partial: bool) -> list[TarFile]:
        found = self._pattern.matches()
        tars = [TarFile(name, size, f"{size} {stamp}") for name, (size, stamp) in found.items()]
        return sorted(tars, key=lambda tar: (_with_even_numbers(tar.name), tar.name))

    def index(self, tar: TarFile) -> ShardIndex:
        try:
            with self.store.open(tar.name) as file:
                spans = np.array(find_samples(file), np.int64).reshape(-1, 2)
        except ValueError as error:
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

    def look_after(self, tar: TarFile, error: Exception) -> None:
        """Without a ledger, nothing tells where in a new tar a sample has gone."""
        if self.store.sizes(tar.name).get(tar.name, tar.size) != tar.size:
            raise DatasetError(
                f"{self.store.location}/{tar.name} has been replaced since it was opened. "
                "Open the dataset again."
            )

    def describe(self, shard: ShardIndex, line: int) -> str:
        return f"sample number {shard.ids.item(line)}"

    def ledger(self, shard: ShardIndex, columns: Sequence[str] | None = None) -> pa.Table:
        raise self._no_ledger()

    def split_history(self) -> SplitHistory | None:
        table = next((self._exported_table(tar.name) for tar in self.tars(partial=True)), None)
        return table and decode_record(table.schema_arrow.metadata[HISTORY_KEY], SplitHistory)

    def split_facts(self, shard: ShardIndex, lottery: Lottery) -> pa.Table:
        """Where nothing is known of the bytes, a sample's place in its tar stands in for them."""
        if table := self._exported_table(shard.name):
            if lottery.group_by not in (None, *table.schema_arrow.names):
                raise InputError(f"{self.identity} has no column {lottery.group_by!r}.")
            read = {"key", "stored_sha256", *lottery.columns}.intersection(table.schema_arrow.names)
            lines = table.read(list(read)).take(shard.ids)
            ledger = {name: lines[name] for name in read} | {"row": lines["key"].cast(pa.int64())}
            ledger |= {"sha256": lines["stored_sha256"], "original_sha256": lines["sha256"]}
            return lottery.facts(pa.table(ledger))
        if lottery.group_by:
            raise self._no_ledger()
        tar = os.fsencode(os.path.basename(shard.name)).hex()
        places = pa.array([f"{tar} {place}" for place in shard.ids.tolist()], pa.string())
        ids = shard.ids.astype(np.int64)
        return lottery.facts(pa.table({"row": ids, "sha256": places, "original_sha256": places}))

    def condition(self, text: str) -> tuple[Condition, set[str]]:
        raise self._no_ledger()

    def _exported_table(self, tar: str) -> pq.ParquetFile | None:
        """Our exports in img2dataset's format have one beside each tar, in the tar's order."""
        with contextlib.suppress(FileNotFoundError, pa.ArrowException):
            content = self.store.read(ledger_name(tar.removesuffix(".tar")))
            table = pq.ParquetFile(pa.BufferReader(content))
            if HISTORY_KEY in (table.schema_arrow.metadata or ()):
                return table
        return None

    def _no_ledger(self) -> InputError:
        return InputError(
            f"{self.store.location} holds plain tars, which have no ledger columns. "
            "Only a dataset that FLOW-DC downloaded can be filtered, grouped or weighted."
        )


def _with_even_numbers(name: str) -> str:
    """So that part-9.tar sorts before part-10.tar."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name)
