"""dataset.json: what a dataset was made from, and how."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from flowdc.errors import DatasetError
from flowdc.format.added_columns import AddedColumn, image_column
from flowdc.format.audit import Audit
from flowdc.format.names import INFO_FILE, ITEM_SUFFIXES, Kind, Layout
from flowdc.format.records import Count, decode_record, encode_indented
from flowdc.storage import Store

FORMAT_VERSION = 3  # the one that we write, and the newest that we read
SPLIT_RULES = 2  # those of new datasets


@dataclass(frozen=True)
class Columns:
    """The ledger's names for the manifest columns that have a role."""

    url: str
    label: str | None = None
    caption: str | None = None
    hash: str | None = None


@dataclass(frozen=True)
class Choice:
    """Which of a manifest's rows to take. The default is all."""

    where: str | None = None  # its `hidden_condition`
    limit: int | None = None
    sample: int | None = None


@dataclass(frozen=True)
class ManifestInfo:
    source: str
    fingerprint: str
    rows: int
    first_row: int = 0
    # How its files were understood, so that a resume guesses nothing. Release 0.1 stored none.
    reading: dict[str, Any] | None = None
    choices: list[Choice] = field(default_factory=list)  # what the dataset took; empty for all
    is_update: bool = False  # it took another's place, so keys are not its rows' positions
    id_column: str | None = None  # what the update matched rows by, if not by URL
    # What each text column holds in the whole manifest, if a condition took only some of its rows.
    types: dict[str, str] = field(default_factory=dict)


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
    partition_rows: list[Count]
    classes: list[str]  # a class's number is its place here
    revision: int = 0  # counts the choices, updates and removals
    partition_revisions: list[int] = field(default_factory=list)  # when each last changed
    next_key: Count | None = None
    audit: Audit | None = None  # None if the outcomes have never been audited
    first_fingerprint: str | None = None  # of the first manifest; loaders' checkpoints hash it
    earlier_columns: list[Columns] = field(default_factory=list)  # before updates, newest first
    takedowns: int = 0  # the lines of removed.jsonl
    has_pinned_classes: bool = False  # by --classes, so that no label may add one
    # A dataset keeps these for life, so that no sample moves. Under 1, named splits lie in the
    # order of the alphabet, and the URLs of one manifest row are no group.
    split_rules: int = 1
    split_seeds: list[int] = field(default_factory=list)  # of the splits that it is one part of
    source_fingerprint: str | None = None  # the `key_origin` of an export's or a recipe's source
    # The image options that the items went through before those of `settings`, first to last.
    earlier_image_options: list[dict[str, Any]] = field(default_factory=list)
    added_columns: list[AddedColumn] = field(default_factory=list)
    column_revision: int = 0  # grows with every change to the added columns

    def __post_init__(self) -> None:
        if not self.manifests or not isinstance(self.settings.get("upload"), str | None):
            raise ValueError("it names no manifest, or its destination is no URL")

    @property
    def rows(self) -> int:
        """The rows that the dataset has now."""
        return sum(self.partition_rows)

    @property
    def key_count(self) -> int:
        """Every key is below this. After a revision, some of those keys may be unused."""
        return self.rows if self.next_key is None else self.next_key

    @property
    def identity(self) -> str:
        """Tells this dataset from any other, even one of the same manifest. It never changes."""
        return hashlib.sha256(f"{self.created_at} {self.plan_digest}".encode()).hexdigest()[:16]

    @property
    def is_export(self) -> bool:
        """An export has no manifest, so one digest stands for both it and the plan."""
        return self.plan_digest == (self.first_fingerprint or self.manifests[0].fingerprint)

    @property
    def key_origin(self) -> str | None:
        """Equal where a key names the same sample. Exports of earlier releases do not tell."""
        first = self.first_fingerprint or self.manifests[0].fingerprint
        return self.source_fingerprint or (None if self.is_export else first)

    @property
    def column_files(self) -> list[AddedColumn]:
        """The added columns whose values lie beside the ledgers, and not in them."""
        return [column for column in self.added_columns if column.number is not None]

    @property
    def phash_column(self) -> str | None:
        return image_column(self.added_columns, "phash")

    def role_among(self, role: str, names: Collection[str]) -> str | None:
        """Which of the columns of a ledger, which may be from before an update, has this role."""
        columns = (getattr(roles, role) for roles in [self.columns, *self.earlier_columns])
        return next((name for name in columns if name in names), None)

    def revision_of(self, partition: int) -> int:
        revisions = self.partition_revisions
        return revisions[partition] if 0 <= partition < len(revisions) else 0

    @property
    def item_suffix(self) -> str:
        return ITEM_SUFFIXES[self.kind]

    def to_json(self) -> bytes:
        return encode_indented(self)


@dataclass(frozen=True)
class _Versioned:
    """All that is certain of a newer format's dataset.json."""

    format_version: int


def read_info(store: Store) -> DatasetInfo:
    where = f"{store.location}/{INFO_FILE}"
    try:
        content = store.read(INFO_FILE)
        if (version := decode_record(content, _Versioned).format_version) <= FORMAT_VERSION:
            return decode_record(content, DatasetInfo)
    except (FileNotFoundError, NotADirectoryError):
        raise DatasetError(
            f"{store.location} is not a FLOW-DC dataset: it has no {INFO_FILE}. "
            "Give the folder that a download wrote to, or one split of an export."
        ) from None
    except ValueError as error:
        raise DatasetError(
            f"{where} is damaged, or was not written by FLOW-DC ({error}). "
            "Restore it from a copy, or use another folder."
        ) from None
    raise DatasetError(
        f"{where} has format version {version}, and this FLOW-DC reads up to "
        f"{FORMAT_VERSION}. Upgrade FLOW-DC."
    )
