"""From the call of a download to a locked dataset whose plan is what the call asks for."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowdc.errors import InputError
from flowdc.format.exports import ExportNotes
from flowdc.format.info import DatasetInfo
from flowdc.format.names import INFO_FILE, stem_of
from flowdc.manager.dataset.change import Change, Changes
from flowdc.manager.dataset.run_record import EngineName, RunRecord
from flowdc.manager.dataset.state import begun_dataset
from flowdc.manager.dataset.stored_settings import stored_settings
from flowdc.manager.dataset.writer import Writer, writing
from flowdc.manager.manifests import Manifest, covers, open_manifest
from flowdc.manager.planning.choices import asked_choices
from flowdc.manager.planning.first_download import plan_first_download
from flowdc.manager.planning.later_download import plan_from_stored_plan, plan_later_download
from flowdc.manager.planning.resume_rules import open_as_before, resumes_from_its_plan
from flowdc.manager.planning.upholding import upheld
from flowdc.manager.stages.reuse import check_sources
from flowdc.settings import Settings
from flowdc.storage import FolderStore, is_s3


@dataclass(frozen=True)
class PlannedDataset:
    writer: Writer
    changes: Changes | None  # with --update
    kind_is_guess: bool  # neither a flag nor the URLs' suffixes gave it


@contextlib.contextmanager
def planned_dataset(
    source: Any,
    output: str | os.PathLike[str],
    settings: Settings,
    engine: EngineName | None = None,
) -> Iterator[PlannedDataset]:
    """Lock `output`, plan the change that the manifest `source` asks for, and commit it.

    With an `engine`, the call is recorded for `flowdc resume` in the same step.
    """
    if is_s3(output):
        raise InputError(f"-o must be a local folder. To store the shards there: --upload {output}")
    folder = Path(output).expanduser().absolute()
    begun = begun_dataset(folder)
    _check_call(source, folder, begun, settings)
    # Before the lock, so that a wrong call leaves no folder behind.
    settings, manifest = _open(source, settings, folder, begun)
    with writing(folder, settings) as writer:
        if writer.info != begun and (begun or begun_dataset(folder)):  # as from the destination
            begun = writer.info
            writer.settings, manifest = _open(source, settings, folder, begun)
        if manifest is None:
            change = plan_from_stored_plan(writer, source)
        elif begun:
            change = plan_later_download(writer, source, manifest)
        elif settings.dry_run:
            raise _nothing_to_update(folder)
        else:
            change = plan_first_download(writer, manifest)
        change = upheld(writer, change)
        if not settings.dry_run:
            _commit(writer, change, engine and RunRecord.of(source, engine, writer.settings))
        if not begun:
            ExportNotes.of(writer.dataset).mark_of_origin.mkdir(parents=True, exist_ok=True)
        if change.counts:
            writer.notices.insert(0, f"Update: {change.counts}")
        is_guess = bool(manifest and manifest.kind_is_guess and writer.info.kind == manifest.kind)
        yield PlannedDataset(writer, change.counts, is_guess)


def _commit(writer: Writer, change: Change, record: RunRecord | None) -> None:
    """The record goes in with the change, so that no kill leaves one of the earlier manifest."""
    if record:
        record.write(writer.folder, staged=change.info != writer.info)
    writer.commit(change)


def _check_call(source: Any, folder: Path, begun: DatasetInfo | None, settings: Settings) -> None:
    asked_choices(settings, [])
    check_sources(settings.reuse, folder)
    if settings.dry_run and not settings.update:
        raise InputError("--dry-run shows what --update would do. Add that, or use `flowdc plan`.")
    if settings.dry_run and not begun and not settings.upload:
        raise _nothing_to_update(folder)
    if not (folder / INFO_FILE).exists() and (foreign := _shard_files(folder)):
        raise InputError(
            f"{folder} has files named like shards, such as {foreign[0]}, but no {INFO_FILE}. "
            "Give -o an empty or new folder."
        )
    if not begun and covers(source, folder):
        raise InputError(
            f"The files written to {folder} would become part of the manifest {source}, so the "
            "run could not be resumed. Give -o a folder outside it, or name the manifest's file."
        )


def _open(
    source: Any, settings: Settings, folder: Path, begun: DatasetInfo | None
) -> tuple[Settings, Manifest | None]:
    if begun and resumes_from_its_plan(folder, begun, source, settings):
        return settings, None
    if begun and settings.update:
        settings = stored_settings(begun, settings)
    manifest = open_as_before(source, settings, begun) if begun else open_manifest(source, settings)
    if manifest.recipe:
        settings = manifest.recipe.with_options(settings)
    kind = settings.kind or (begun.kind if begun else manifest.kind)
    if settings.decodes_images and kind != "image":
        raise InputError(
            f"The image options do not apply: the items of {manifest.name} are of the kind "
            f'"{kind}". If they are images, pass --kind image.'
        )
    if settings.bbox_col and settings.bbox_col not in manifest.schema.names:
        raise InputError(
            f'{manifest.name} has no column "{settings.bbox_col}". '
            f"Give --bbox-col one of {', '.join(manifest.schema.names[:50])}."
        )
    return settings, manifest


def _nothing_to_update(folder: Path) -> InputError:
    return InputError(f"{folder} holds no dataset to update. See its plan with `flowdc plan`.")


def _shard_files(folder: Path) -> list[str]:
    return sorted(filter(stem_of, FolderStore(folder).sizes()))
