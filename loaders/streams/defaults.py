"""What a stream chooses where it is not told."""

from collections.abc import Sequence
from typing import Literal

import torch

from flowdc.errors import InputError
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.shards.mixed import stored_shards
from flowdc.loaders.shards.readers import RemoteReader
from flowdc.loaders.shards.stored import StoredShard
from flowdc.loaders.streams.batches import Samples

Shuffle = bool | Literal["local"]  # as checkpoints store it: True is the global shuffle
ShuffleOption = bool | Literal["local", "global"]

# Ranks must choose alike, so these are no measurements of the machine.
_MANY_TARS = 256  # twice what a dataset keeps open under the usual limit of 1,024 files
_SMALL_BYTES = 64 << 20  # so much comes from S3 in about a second, in any order


def choose_shuffle(dataset: Samples, option: ShuffleOption, follow: bool) -> Shuffle:
    """True chooses the local shuffle where reading single samples at random is slow."""
    if isinstance(option, str):
        if option not in ("local", "global"):
            raise InputError(f'shuffle is {option!r}. Give True, False, "local" or "global".')
        return "local" if option == "local" else True
    if not option:
        return False
    is_slow = why_slow(stored_shards(dataset) or ()) is not None
    if follow and isinstance(dataset, ShardDataset):  # it is judged by what it will become
        planned_tars = len(dataset.info.partition_rows) if dataset.info else 0
        is_slow |= dataset._catalog.is_remote or planned_tars > _MANY_TARS
    return "local" if is_slow else True


def why_slow(shards: Sequence[StoredShard]) -> str | None:
    """Why reading single samples at random from these shards is slow, if it is."""
    used = [shard for shard in shards if len(shard.index)]
    if is_slow_remote(used):
        return "each sample waits for a request to S3"
    if len(used) > _MANY_TARS:
        return f"{len(used):,} tars are too many to keep open, so most samples open a file"
    return None


def is_slow_remote(shards: Sequence[StoredShard]) -> bool:
    remote = [(s.tar.size, s.reader) for s in shards if isinstance(s.reader, RemoteReader)]
    is_large = sum(size for size, _ in remote) > _SMALL_BYTES
    return is_large or not all(reader.fits_cache for _, reader in remote)


def is_client_share(dataset: Samples) -> bool:
    """A federated client makes a new stream in every round, so a fixed seed would repeat itself."""
    return isinstance(dataset, ShardDataset) and dataset._is_client_share


def draw_seed() -> int:
    """From torch's generator, as a DataLoader's is."""
    return int(torch.randint(2**31, ()))
