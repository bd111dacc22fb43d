"""Plain WebDataset tars, whose samples are found by scanning them."""

import os
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowdc.errors import DatasetError, InputError
from flowdc.format.conditions import Condition
from flowdc.format.splits import Lottery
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

    def describe(self, shard: ShardIndex, line: int) -> str:
        return f"sample number {shard.ids.item(line)}"

    def ledger(self, shard: ShardIndex, columns: Sequence[str] | None = None) -> pa.Table:
        raise self._no_ledger()

    def split_facts(self, shard: ShardIndex, lottery: Lottery) -> pa.Table:
        """Nothing is known of the bytes, so a sample's place in its tar stands in for them."""
        if lottery.group_by:
            raise self._no_ledger()
        tar = os.fsencode(os.path.basename(shard.name)).hex()
        places = pa.array([f"{tar} {place}" for place in shard.ids.tolist()], pa.string())
        ids = shard.ids.astype(np.int64)
        return lottery.facts(pa.table({"row": ids, "sha256": places, "original_sha256": places}))

    def condition(self, text: str) -> tuple[Condition, set[str]]:
        raise self._no_ledger()

    def _no_ledger(self) -> InputError:
        return InputError(
            f"{self.store.location} holds plain tars, which have no ledger columns. "
            "Only a dataset that FLOW-DC downloaded can be filtered, grouped or weighted."
        )


def _with_even_numbers(name: str) -> str:
    """So that part-9.tar sorts before part-10.tar."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name)
