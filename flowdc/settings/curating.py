from dataclasses import dataclass

from flowdc.settings.http import HttpOptions
from flowdc.settings.option import option
from flowdc.settings.run import ClusterOptions, EngineOptions, LocalOptions
from flowdc.settings.sources import SourceOptions

_YES = "let a standing takedown that meets the new values remove over a tenth of the items"


@dataclass(frozen=True, kw_only=True)
class AnnotateOptions(EngineOptions):
    """The columns"""

    on: str | None = option(
        None, "the column by which --from matches rows, or OURS=THEIRS", "COLUMN"
    )
    columns: list[str] = option([], "take only these columns of --from", "NAME ...")
    images: bool = option(False, "record each picture's width, height and perceptual hash")
    batch_size: int = option(64, "the samples that --function gets at once", "N", least=1)
    again: bool = option(False, "replace the columns, instead of adding to them")
    drop: list[str] = option([], "delete these added columns", "NAME ...")
    yes: bool = option(False, _YES)


@dataclass(frozen=True, kw_only=True)
class AnnotateSettings(AnnotateOptions, LocalOptions, ClusterOptions):
    """Every option of `annotate`, but the table and the function."""


@dataclass(frozen=True, kw_only=True)
class RecipeOptions(EngineOptions):
    """The recipe"""

    drop_columns: list[str] = option([], "leave these columns out", "NAME ...")


@dataclass(frozen=True, kw_only=True)
class RecipeSettings(RecipeOptions, LocalOptions, ClusterOptions):
    """Every option of `recipe`."""


@dataclass(frozen=True, kw_only=True)
class RecheckOptions(EngineOptions):
    """The recheck"""

    sample: int | None = option(None, "ask for N samples at random, and estimate", "N", least=1)
    seed: int = option(0, "the seed of --sample", "N", least=0)
    where: str | None = option(None, "ask only for the samples that meet this condition", "SQL")
    yes: bool = option(False, _YES)


@dataclass(frozen=True, kw_only=True)
class RecheckSettings(RecheckOptions, HttpOptions, SourceOptions, LocalOptions, ClusterOptions):
    """Every option of `recheck`."""
