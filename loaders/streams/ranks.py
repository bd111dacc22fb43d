"""What a stream asks of torch.distributed."""

import os

import torch.distributed as dist

from flowdc.errors import InputError


def has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fill in what is not given from the process group, or else from torchrun's variables."""
    if rank is not None and world_size is not None:
        return rank, world_size
    if world_size == 1:
        return 0, 1
    found = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if has_group():
        found = dist.get_rank(), dist.get_world_size()
    if world_size not in (None, found[1]):
        raise InputError(f"world_size is {world_size}, but which rank is this? Give rank too.")
    return found[0] if rank is None else rank, found[1]


def seen_by_all(names: list[str], world_size: int) -> set[str]:
    """The names that every process has. All of them must call this."""
    if world_size == 1:
        return set(names)
    if not has_group():
        raise InputError(
            "Ranks that follow a download must agree on its shards. "
            "Call torch.distributed.init_process_group first."
        )
    views: list[list[str]] = [[]] * dist.get_world_size()
    dist.all_gather_object(views, names)
    return set(names).intersection(*views)
