"""Text from several sources, tokenized and packed into fixed-length training sequences.

    tables -> texts -> shuffle -> tokenize -> mix  |  pack -> (inputs, targets)
    `---------- one lane in each worker ----------'  `- the training process

Records move a thousand at a time, as arrays: no Python code runs for each token.
"""

from flowdc.lazy import require_extra

require_extra("tokens", "torch", "datasets", "tokenizers")

from flowdc.loaders.tokens.config import (  # noqa: E402
    TrainingDataLoaderConfig,
    load_training_dataloader_config,
)
from flowdc.loaders.tokens.loader import TrainingDataLoader  # noqa: E402

__all__ = ["TrainingDataLoader", "TrainingDataLoaderConfig", "load_training_dataloader_config"]
