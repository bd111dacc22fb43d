from dataclasses import dataclass
from typing import Literal

from flowdc.format.names import Kind, Layout
from flowdc.settings.option import option

ESTIMATE_SAMPLE = 1000  # the rows that an estimate tries, unless `sample` is set


@dataclass(frozen=True, kw_only=True)
class ManifestOptions:
    """Reading the manifest"""

    url_col: str | None = option(None, "the URL column (default: found by content)", "NAME")
    label_col: str | None = option(None, "the class column (default: label, if any)", "NAME")
    caption_col: str | None = option(
        None, "the caption column (default: caption; for images also text)", "NAME"
    )
    hash_col: str | None = option(None, "a column of md5, sha1 or sha256 digests to check", "NAME")
    kind: Kind | None = option(None, "what the items are (default: inferred from the URLs)")
    encoding: str | None = option(None, "a text file's encoding (default: by content)", "NAME")
    delimiter: str | None = option(
        None, "a character, tab, space, or none for a list of URLs (default: by content)", "MARK"
    )
    quoting: Literal["csv", "none"] | None = option(
        None, "whether quotes enclose values or are plain text (default: by content)"
    )
    header_row: int | None = option(
        None, "the line with the column names, or 0 for none (default: by content)", "N", least=0
    )
    sheet: str | None = option(None, "a workbook's sheet (default: the one with URLs)", "NAME")


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """Partitions and shards"""

    chunk_size: int = option(10_000, "rows in a partition", "N", fixed=True, least=1)
    grouping: Literal["standard", "host"] | None = option(
        None, "how rows are grouped (default: host, or standard when there is one host)"
    )
    seed: int = option(
        0, "the seed of the standard grouping", "N", fixed=True, least=0, most=2**64 - 1
    )
    dedupe: bool = option(False, "fetch only the first row of each URL", fixed=True)
    classes: str | list[str] | None = option(
        None, "number the classes as this list of names does, or this dataset", "FILE"
    )
    layout: Layout = option("webdataset", "the tars' layout", fixed=True)
