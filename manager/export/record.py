"""What an export's folder says of itself, so that only the same export goes on in it."""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime

from flowdc.errors import InputError
from flowdc.format.digests import json_digest
from flowdc.format.names import CARD_FILE, EXPORT_FILE
from flowdc.format.records import decode_record
from flowdc.manager.export.request import Request
from flowdc.manager.export.stored_split import Description
from flowdc.settings.export import ExportFormat, ExportSettings
from flowdc.settings.images import image_options_among
from flowdc.storage import FolderStore, Store
from flowdc.text import printable, some_of


@dataclass(frozen=True, kw_only=True)
class Export:
    """The result of `flowdc.export`. Without `split`, the one split is named ""."""

    location: str
    format: str
    samples: dict[str, int]  # by split
    shards: dict[str, int]
    left_out: dict[str, int]  # stored samples that are not in the export, by flag or reason
    finished: bool
    problems: list[str] = field(default_factory=list)  # what kept it from finishing
    warnings: list[str] = field(default_factory=list)
    tars: dict[str, str] = field(default_factory=dict)  # a brace pattern for each split with some

    def __str__(self) -> str:
        lines = [
            f"{'Exported' if self.finished else 'Unfinished'}: {self.location} ({self.format})"
        ]
        for split, samples in self.samples.items():
            line = f"  {split}{': ' * bool(split)}{samples:,} samples"
            if samples and self.format != "folders":
                line += f" in {self.shards[split]:,} shard(s)"
            if split in self.tars:
                line += f", {self.tars[split]}"
            lines.append(line)
        lines += [f"  {count:,} left out: {cause}" for cause, count in self.left_out.items()]
        return "\n".join(map(printable, [*lines, *self.warnings, *self.problems]))


@dataclass(frozen=True)
class ExportRecord:
    """It holds nothing of any sample, and no path, as the folder may be published."""

    source: str
    options: str
    created_at: str
    finished: bool = False
    samples: dict[str, int] = field(default_factory=dict)
    shards: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)
    format: ExportFormat | None = None  # release 0.2 recorded neither this nor the description
    description: Description | None = None
    has_empty_classes: bool = False  # as exported in folders
    is_changing: bool = False  # a removal has begun, and not ended
    is_renaming: bool = False  # it hides the name of a class, which every table may have
    dropping: list[int] = field(default_factory=list)  # the keys that it has found
    takedowns: list[str] = field(default_factory=list)  # a digest of each rule that was applied


def read_record(store: Store) -> ExportRecord | None:
    try:
        return decode_record(store.read(EXPORT_FILE), ExportRecord)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def open_record(
    destination: Store,
    source_version: str,
    request: Request,
    settings: ExportSettings,
    choice: list[object],
) -> tuple[ExportRecord, bool]:
    """The record of this export at `destination`, and whether it is new. Changes nothing."""
    options = json_digest([settings.format, request, image_options_among(vars(settings)), *choice])
    if not (record := read_record(destination)):
        _check_unused(destination)
        return ExportRecord(source_version, options, datetime.now(UTC).isoformat()), True
    if (record.source, record.options) != (source_version, options):
        has_same_samples = record.source == source_version
        how = "other options" if has_same_samples else "other samples than there are now"
        raise InputError(
            f"{destination.location} holds an export with {how}. "
            "Delete it, or give -o another folder."
        )
    return record, False


def _check_unused(destination: Store) -> None:
    if isinstance(destination, FolderStore):
        names = os.listdir(destination.folder) if destination.folder.exists() else []
    else:
        names = list(destination.sizes())
    if foreign := [name for name in names if name != CARD_FILE and not name.startswith(".")]:
        raise InputError(
            f"{destination.location} already holds {some_of(foreign)}. "
            "Give -o an empty or new folder."
        )
