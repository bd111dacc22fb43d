"""The defaults of releases 0.1 and 0.2, which a run that began under them keeps."""

from typing import TypeVar

from pydantic import BaseModel

from flowdc.loaders.tokens.config import TrainingDataLoaderConfig

_Block = TypeVar("_Block", bound=BaseModel)


def with_early_defaults(config: TrainingDataLoaderConfig) -> TrainingDataLoaderConfig:
    keys = "node_split", "equal_batches", "mask_padding", "special_tokens_as_text"
    datasets = [_off_unless_given(spec, "verbatim") for spec in config.datasets]
    blocks = {"datasets": datasets, "mixing": _off_unless_given(config.mixing, "carry_over")}
    return _off_unless_given(config, *keys).model_copy(update=blocks)


def _off_unless_given(block: _Block, *keys: str) -> _Block:
    given = block.model_dump(include=set(keys), exclude_unset=True, exclude_none=True)
    return block.model_copy(update=dict.fromkeys(keys, False) | given)
