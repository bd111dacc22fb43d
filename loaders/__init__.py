"""From shards to training. Each name is imported on first use, as some need heavy extras."""

from flowdc.lazy import lazy_exports

_HOMES = {
    "TrainingDataLoader": "flowdc.loaders.tokens",
    "load_training_dataloader_config": "flowdc.loaders.tokens",
}
__all__ = list(_HOMES)
__getattr__ = lazy_exports(__name__, _HOMES)
