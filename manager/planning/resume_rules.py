"""Reading a manifest for a dataset that exists, and telling whether a run may continue it."""

import contextlib
import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.errors import InputError
from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import ROW_FIELDS, own_names, planned_columns, without_hints
from flowdc.manager.dataset.plan import partition_path
from flowdc.manager.dataset.state import StateFolder
from flowdc.manager.manifests import Manifest, is_source_of, open_manifest
from flowdc.manager.manifests.fingerprint import values_digest
from flowdc.manager.manifests.reading import CURRENT_RULES, Reading
from flowdc.settings import Settings
from flowdc.settings.loading import fixed_settings, flag_name

_GUESSED_ROLES = ("label", "caption")


def open_as_before(source: Any, settings: Settings, info: DatasetInfo) -> Manifest:
    """The kind that was guessed at first stays in the fingerprint, whatever it is by now."""
    with contextlib.suppress(InputError):
        return open_manifest(source, dataclasses.replace(settings, kind=None), info)
    # A column that had a role is gone. The others keep theirs.
    settings = dataclasses.replace(settings, kind=info.kind)
    for role in ("url", *_GUESSED_ROLES, "hash"):
        if (column := getattr(info.columns, role)) and not getattr(settings, f"{role}_col"):
            with contextlib.suppress(InputError):
                wider = _with_column(settings, role, _own_name(column))
                open_manifest(source, wider)
                settings = wider
    return open_manifest(source, settings)


def resumes_from_its_plan(folder: Path, info: DatasetInfo, source: Any, settings: Settings) -> bool:
    """Whether `source` is the dataset's manifest, and was read by rules that no longer exist."""
    if Reading.of(info).is_repeatable or settings.update:
        return False
    for role, column in vars(info.columns).items():
        if getattr(settings, f"{role}_col") not in (None, column, _own_name(column or "")):
            return False
    paths = [partition_path(StateFolder.of(folder).plan, 0), *folder.glob("[0-9]*.parquet")]
    for path in paths:
        with contextlib.suppress(OSError, pa.ArrowException):
            names = without_hints(pq.read_schema(path).empty_table()).column_names
            own = (planned_columns(names) or names)[len(ROW_FIELDS) :]
            return is_source_of(info, source, dataclasses.replace(settings, kind=None), own)
    return False


def open_as_update(
    source: Any, settings: Settings, info: DatasetInfo, old_columns: Collection[str]
) -> Manifest:
    """Columns keep their roles, and a new one takes the role that a first download would give."""
    manifest = open_as_before(source, settings, info)
    url = _own_name(manifest.columns.url)
    guessed = open_manifest(source, _with_column(settings, "url", url)).columns
    given = settings
    for role in _GUESSED_ROLES:
        column = getattr(guessed, role)
        if column and not getattr(manifest.columns, role) and column not in old_columns:
            given = _with_column(given, role, column)
    return manifest if given is settings else open_as_before(source, given, info)


def under_current_rules(info: DatasetInfo) -> DatasetInfo:
    """For reading another manifest. The dataset's own is always read by the rules it began with."""
    if not (reading := Reading.of(info)).is_literal:
        return info
    reading = dataclasses.replace(reading, rules=CURRENT_RULES, forms=[])
    record = dataclasses.replace(info.manifests[-1], reading=reading.to_json())
    return dataclasses.replace(info, manifests=[record])


def is_read_otherwise(source: Any, settings: Settings, info: DatasetInfo, now: Manifest) -> bool:
    """Whether the dataset's earlier rules would give `source` other rows than it has `now`."""
    if Reading.of(info).is_literal:
        with contextlib.suppress(InputError):
            before = open_as_update(source, settings, info, set(now.schema.names))
            names = [name for name in now.schema.names if name in before.schema.names]
            return values_digest(before.batches(names)) != values_digest(now.batches(names))
    return False


def manifest_difference(info: DatasetInfo, manifest: Manifest, fingerprint: str) -> str | None:
    """What the dataset was started with, where this run's manifest differs."""
    for role, before in vars(info.columns).items():
        if before != (now := getattr(manifest.columns, role)):
            return _difference(f"{role}_col", before, now)
    if fingerprint != (stored := info.manifests[-1]).fingerprint:
        return f"another manifest: {stored.source} as it was then, with {stored.rows:,} rows"
    return None


def settings_difference(info: DatasetInfo, settings: Settings) -> str | None:
    stored = fixed_settings(Settings()) | info.settings
    stored["upload"] = stored["upload"] or settings.upload  # it may be added at any time
    wanted = fixed_settings(settings) | {"grouping": settings.grouping or stored["grouping"]}
    for name, now in wanted.items():
        if (before := stored[name]) != now:
            return _difference(name, before, now)
    return None


def _own_name(column: str) -> str:
    return own_names([column]).get(column, column)


def _with_column(settings: Settings, role: str, column: str) -> Settings:
    option: dict[str, Any] = {f"{role}_col": column}
    return dataclasses.replace(settings, **option)


def _difference(option: str, before: object, now: object) -> str:
    return f"{_said(option, before)}, and this run has {_said(option, now)}"


def _said(option: str, value: object) -> str:
    if value is None or value is False:
        return f"no {flag_name(option)}"
    return flag_name(option) if value is True else f"{flag_name(option)} {value}"
