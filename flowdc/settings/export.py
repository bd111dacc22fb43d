from dataclasses import dataclass
from typing import Literal

from flowdc.settings.images import ImageOptions
from flowdc.settings.option import option
from flowdc.settings.run import ClusterOptions, EngineOptions, LocalOptions

ExportFormat = Literal["webdataset", "folders", "parquet", "img2dataset"]


@dataclass(frozen=True, kw_only=True)
class ExportOptions(EngineOptions):
    """The export"""

    format: ExportFormat = option("webdataset", "what to write", fixed=True)
    shard_size: int | str = option(
        10_000, "the most that a shard holds: samples, or bytes as in 500MB", "SIZE", fixed=True
    )
    shuffle: bool = option(False, "mix the samples across all shards", fixed=True)
    seed: int = option(0, "the seed of the shuffle and the splits", "N", fixed=True, least=0)
    where: str | None = option(None, "keep the samples that meet this condition", "SQL", fixed=True)
    only: list[str] = option(
        [], "keep the samples whose value is in this list, table or .npy file", "COLUMN=FILE"
    )
    except_: list[str] = option([], "leave such samples out", "COLUMN=FILE")
    unlike: list[str] = option([], "leave out what looks like a picture of this dataset", "DIR")
    dedupe_near: bool = option(False, "keep the best copy of a picture, however it was encoded")
    top: list[str] = option(
        [], "keep this share, as in score=0.3, with the highest values", "COLUMN=SHARE"
    )
    per_class: int | None = option(None, "keep at most N of a class, by --seed", "N", least=1)
    drop_columns: list[str] = option([], "leave these columns out", "NAME ...")
    dedupe_content: bool = option(False, "keep one sample of identical bytes", fixed=True)
    drop_placeholders: bool = option(
        False, "drop items that five or more different URLs gave", fixed=True
    )
    split: str | dict[str, float] | None = option(
        None, "write a folder for each split, as in train=0.8,val=0.2", "NAME=SHARE,...", fixed=True
    )
    group_by: str | None = option(
        None, "keep samples with one value of this column in one split", "COLUMN", fixed=True
    )


@dataclass(frozen=True, kw_only=True)
class ExportSettings(ExportOptions, ImageOptions, LocalOptions, ClusterOptions):
    """Every option of an export."""
