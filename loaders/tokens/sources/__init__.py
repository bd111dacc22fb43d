"""Where records come from: Hugging Face datasets, FLOW-DC datasets, and the cache of either."""

from flowdc.loaders.tokens.config import DatasetSpec, TrainingDataLoaderConfig
from flowdc.loaders.tokens.encoder import Encoder
from flowdc.loaders.tokens.sources.cache import open_cached
from flowdc.loaders.tokens.sources.downloads import Download
from flowdc.loaders.tokens.sources.hugging_face import HuggingFace
from flowdc.loaders.tokens.sources.protocols import Origin, Source
from flowdc.loaders.tokens.sources.texts import Recipe, TextSource


def open_source(spec: DatasetSpec, config: TrainingDataLoaderConfig, encoder: Encoder) -> Source:
    origin: Origin = Download(spec) if spec.name == "flowdc" else HuggingFace(spec)
    separator = config.record_separator if spec.record_separator is None else spec.record_separator
    recipe = Recipe(spec, spec.normalization or config.normalization, separator)
    if config.cache_dir and not spec.streaming:
        return open_cached(config.cache_dir, origin, recipe, encoder, config.pretokenize_batch_size)
    return TextSource(origin, recipe, encoder)
