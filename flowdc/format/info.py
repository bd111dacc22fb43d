"""dataset.json: what a dataset was made from, and how."""

from dataclasses import dataclass
from typing import Any

import orjson

from flowdc.errors import DatasetError
from flowdc.format.names import INFO_FILE, ITEM_SUFFIXES, Kind, Layout
from flowdc.store import Store

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Columns:
    """The ledger's names for the manifest columns that have a role."""

    url: str
    label: str | None = None
    caption: str | None = None
    hash: str | None = None


@dataclass(frozen=True)
class ManifestInfo:
    source: str
    fingerprint: str
    rows: int
    first_row: int = 0


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    format_version: int = FORMAT_VERSION
    flowdc_version: str
    created_at: str
    kind: Kind
    layout: Layout
    columns: Columns
    manifests: list[ManifestInfo]
    settings: dict[str, Any]  # those that shape the shards
    plan_digest: str  # identifies which rows each partition has
    partition_rows: list[int]
    classes: list[str]  # a class's number is its place here

    @property
    def rows(self) -> int:
        return sum(manifest.rows for manifest in self.manifests)

    @property
    def item_suffix(self) -> str:
        return ITEM_SUFFIXES[self.kind]

    def to_json(self) -> bytes:
        return orjson.dumps(self, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def read_info(store: Store) -> DatasetInfo:
    where = f"{store.location}/{INFO_FILE}"
    try:
        fields = orjson.loads(store.read(INFO_FILE))
        if (version := fields["format_version"]) > FORMAT_VERSION:
            raise DatasetError(
                f"{where} has format version {version}, and this FLOW-DC reads up to "
                f"{FORMAT_VERSION}. Upgrade FLOW-DC."
            )
        fields["columns"] = Columns(**fields["columns"])
        fields["manifests"] = [ManifestInfo(**manifest) for manifest in fields["manifests"]]
        return DatasetInfo(**fields)
    except (FileNotFoundError, NotADirectoryError):
        raise DatasetError(
            f"{store.location} is not a FLOW-DC dataset: it has no {INFO_FILE}. "
            "Give the folder that a download wrote to."
        ) from None
    except (orjson.JSONDecodeError, KeyError, TypeError) as error:
        raise DatasetError(
            f"{where} is damaged, or was not written by FLOW-DC ({error}). "
            "Restore it from a copy, or use another folder."
        ) from None
