"""This process's place among the ranks of a distributed run."""

import os
from dataclasses import dataclass

from flowdc.errors import InputError
from flowdc.loaders.tokens.config import TrainingDataLoaderConfig


@dataclass(frozen=True)
class Node:
    rank: int = 0
    world_size: int = 1


def find_node(config: TrainingDataLoaderConfig) -> Node:
    if not config.node_split:
        return Node()
    rank = _number(config.node_rank, "node_rank", "RANK")
    world_size = _number(config.node_world_size, "node_world_size", "WORLD_SIZE")
    if rank >= world_size:
        raise InputError(
            f"There is no rank {rank} in a world of size {world_size}: ranks count from 0. "
            "Check node_rank and node_world_size, or RANK and WORLD_SIZE."
        )
    return Node(rank, world_size)


def _number(configured: int | None, key: str, variable: str) -> int:
    if configured is not None:
        return configured
    if not (value := os.environ.get(variable, "")).isdecimal():
        found = f"is {value!r}" if value else "is not set"
        raise InputError(
            f"node_split is on, but {variable} {found}. Start the run with torchrun, "
            f"set {variable} to a number, or put {key} in the config."
        )
    return int(value)
