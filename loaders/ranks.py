"""What the loaders ask of torch.distributed."""

import os

import torch.distributed as dist

from flowdc.errors import InputError


def has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def find_rank(rank: int | None, world_size: int | None, required: bool = False) -> tuple[int, int]:
    """Fill in what is not given from the process group, or else from torchrun's variables.

    A process that has neither is the only rank, unless ranks are `required`.
    """
    if rank is None and world_size == 1:
        return 0, 1
    if rank is None:
        rank = dist.get_rank() if has_group() else _variable("RANK", 0, required)
        if not required and world_size not in (None, _world_size(required)):
            raise InputError(f"world_size is {world_size}, but which rank is this? Give rank too.")
    if world_size is None:
        world_size = _world_size(required)
    if not 0 <= rank < world_size:
        raise InputError(
            f"There is no rank {rank} in a world of {world_size}. Ranks count from 0. "
            "Check the loader's rank and world size, or RANK and WORLD_SIZE."
        )
    return rank, world_size


def _world_size(required: bool) -> int:
    return dist.get_world_size() if has_group() else _variable("WORLD_SIZE", 1, required)


def _variable(name: str, default: int, required: bool) -> int:
    value = os.environ.get(name, "")
    if value.isdecimal():
        return int(value)
    if value or required:
        found = f"is {value!r}" if value else "is not set"
        raise InputError(
            f"The loader divides its data among ranks, but {name} {found}. Start the run with "
            f"torchrun, set {name} to a number, or give the loader its rank and world size."
        )
    return default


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
