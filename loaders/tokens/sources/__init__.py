"""Where records come from: Hugging Face datasets, FLOW-DC datasets, and the cache of either."""

from flowdc.errors import InputError
from flowdc.lazy import require_extra
from flowdc.loaders.tokens.config import DatasetSpec, TrainingDataLoaderConfig
from flowdc.loaders.tokens.encoder import Encoder
from flowdc.loaders.tokens.sources.cache import open_cached
from flowdc.loaders.tokens.sources.downloads import DownloadTables
from flowdc.loaders.tokens.sources.hugging_face import HuggingFaceTables
from flowdc.loaders.tokens.sources.protocols import Source, TableSource
from flowdc.loaders.tokens.sources.texts import TextRecipe, TextSource


def open_source(
    spec: DatasetSpec, config: TrainingDataLoaderConfig, encoder: Encoder
) -> tuple[Source, bool]:
    """The source, and whether its records are consecutive parts of a text."""
    if spec.extract_html:
        require_extra("tokens", "resiliparse")
    origin: TableSource = DownloadTables(spec) if spec.name == "flowdc" else HuggingFaceTables(spec)
    recipe, is_cut = _recipe(spec, config, encoder, origin.cut_at), origin.cut_at is not None
    if config.cache_dir and not spec.streaming:
        size = config.pretokenize_batch_size
        return open_cached(config.cache_dir, origin, recipe, encoder, size), is_cut
    return TextSource(origin, recipe, encoder), is_cut


def _recipe(
    spec: DatasetSpec, config: TrainingDataLoaderConfig, encoder: Encoder, cut_at: str | None
) -> TextRecipe:
    """By default, the parts of a text file add up to that file again."""
    given = spec.normalization or config.normalization
    unset = {rule: cut_at is None for rule, value in given if value is None}
    separators = spec.record_separator, config.record_separator, cut_at, ""
    separator = next(text for text in separators if text is not None)
    suffix: list[int] = []
    if config.special_tokens_as_text is None:
        separator, suffix = encoder.split_at_special(separator)
        if spec.text_columns[1:] and encoder.split_at_special(spec.text_joiner)[1]:
            raise InputError(
                f"{spec.label} has a special token in its text_joiner, which would be spelled out "
                'with the text around it. Set "special_tokens_as_text": false to keep it a token.'
            )
    return TextRecipe(spec, given.model_copy(update=unset), separator, suffix)
