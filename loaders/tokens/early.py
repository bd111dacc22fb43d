"""The defaults of releases 0.1 and 0.2, which a run that began under them keeps."""

from typing import Any

from pydantic import BaseModel

from flowdc.loaders.tokens.config import TrainingDataLoaderConfig


def with_early_defaults(config: TrainingDataLoaderConfig) -> TrainingDataLoaderConfig:
    return _filled(
        config.model_copy(
            update={
                "datasets": [_filled(spec, verbatim=False) for spec in config.datasets],
                "mixing": _filled(config.mixing, carry_over=False),
            }
        ),
        node_split=False,
        equal_batches=False,
        mask_padding=False,
        special_tokens_as_text=False,
    )


def _filled(block: BaseModel, **defaults: bool) -> Any:
    given = block.model_dump(include=set(defaults), exclude_unset=True, exclude_none=True)
    return block.model_copy(update=defaults | given)
