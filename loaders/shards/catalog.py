"""What a location holds: which tars, where their samples lie, and what their members are called."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from flowdc.format.conditions import Condition
from flowdc.format.info import DatasetInfo
from flowdc.format.splits import Lottery, SplitHistory
from flowdc.loaders.shards.changes import Changes
from flowdc.loaders.shards.index import ShardIndex
from flowdc.loaders.shards.readers import TarFile
from flowdc.storage import FolderStore, Store

Sample = dict[str, Any]
Listing = dict[str, tuple[int, str]]  # each file's size, and a stamp that changes with its content


class Catalog(ABC):
    store: Store  # where the tars are
    identity: str  # the location, and which of its tars are meant
    info: DatasetInfo | None = None
    changes: Changes | None = None  # only a dataset with ledgers can be followed through them
    index_kind = ""  # tells apart indexes of the same tars that have different columns
    index_home: Store | None = None  # where an index of this kind may lie with the dataset
    is_whole = False  # whether `tars` last gave all the tars of a finished dataset

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.store, FolderStore)

    def split_history(self) -> DatasetInfo | SplitHistory | None:
        return self.info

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

    @abstractmethod
    def split_facts(self, shard: ShardIndex, lottery: Lottery) -> pa.Table:
        """`lottery.facts` for each line of `shard`."""

    @abstractmethod
    def condition(self, text: str) -> tuple[Condition, set[str]]:
        """A condition on the ledger, and the tars whose lines settled its columns' types."""

    @abstractmethod
    def look_after(self, tar: TarFile, error: Exception) -> None:
        """Find out whether a read has failed because its tar was replaced."""

    def charset(self, shard: ShardIndex, line: int) -> str | None:
        """The encoding that a text's host declared, or that FLOW-DC wrote it in."""
        return None

    def columns(self, shard: ShardIndex, line: int) -> Sample:
        """The ledger columns that were asked for as fields of each sample."""
        return {}
