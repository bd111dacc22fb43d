"""The output folder: locking it, planning into it, and refusing what does not belong there."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import filelock

from flowdc.errors import DatasetError, InputError
from flowdc.files import is_disk_full, sync, write_atomically
from flowdc.format.info import DatasetInfo, ManifestInfo, read_info
from flowdc.format.names import INFO_FILE, STATE_FOLDER, stem_of
from flowdc.manager.manifests import Manifest, open_manifest
from flowdc.manager.planning import Plan, load_plan, make_plan, partition_path
from flowdc.s3 import is_s3
from flowdc.settings import Settings
from flowdc.settings.loading import fixed_settings, flag_name
from flowdc.store import FolderStore
from flowdc.version import VERSION

_LOCK_PATIENCE = 1.0  # `flowdc status` takes the lock for a moment
_ANOTHER_FOLDER = "Resume with the same manifest and settings, or give -o another folder."


@dataclass(frozen=True)
class StateFolder:
    """OUT/.flowdc: what a run needs, and a dataset's readers do not."""

    path: Path

    @classmethod
    def of(cls, output: Path) -> "StateFolder":
        return cls(output / STATE_FOLDER)

    @property
    def plan(self) -> Path:
        return self.path / "plan"

    @property
    def work(self) -> Path:
        return self.path / "work"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def published(self) -> Path:
        return self.path / "published"

    @property
    def numbers(self) -> Path:
        """The shard numbers that were given out for uploads."""
        return self.path / "numbers"

    def issued_numbers(self) -> set[int]:
        words = self.numbers.read_text().split() if self.numbers.exists() else []
        return {int(word) for word in words if word.isdigit()}

    def record_issued(self, number: int) -> None:
        with self.numbers.open("a") as log:
            log.write(f"\n{number}\n")  # apart from whatever a cut-off write left
        sync(self.numbers)

    @property
    def live(self) -> Path:
        return self.path / "live.json"

    def lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self.path / "lock", thread_local=False)


@dataclass(frozen=True)
class Output:
    folder: Path
    state: StateFolder
    info: DatasetInfo
    plan: Plan

    def partition_path(self, partition: int) -> Path:
        return partition_path(self.state.plan, partition)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[StateFolder]:
    state = StateFolder.of(folder)
    try:
        for part in (state.plan, state.work, state.logs):
            part.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(0, "Permission denied")
        lock = state.lock()
        lock.acquire(_LOCK_PATIENCE)
    except filelock.Timeout:
        raise InputError(
            f"Another run is using {folder}. Wait for it, stop it, or give -o another folder."
        ) from None
    except OSError as error:
        if is_disk_full(error):
            raise
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Give -o a folder that you may write to."
        ) from None
    try:
        yield state
    finally:
        lock.release()


@contextlib.contextmanager
def open_output(
    source: Any, output: str | os.PathLike[str], settings: Settings
) -> Iterator[Output]:
    """Lock `output`, and plan the manifest into it or check that it continues what is there."""
    if is_s3(output):
        raise InputError(f"-o must be a local folder. To store the shards there: --upload {output}")
    manifest = open_manifest(source, settings)
    if settings.decodes_images and manifest.kind != "image":
        raise InputError(
            f"The image options do not apply: the items of {manifest.name} are of the kind "
            f'"{manifest.kind}". If they are images, pass --kind image.'
        )
    folder = Path(output).expanduser().absolute()
    if not (folder / INFO_FILE).exists() and (foreign := _shard_files(folder)):
        raise InputError(
            f"{folder} has files named like shards, such as {foreign[0]}, but no {INFO_FILE}. "
            "Give -o an empty or new folder."
        )
    with locked(folder) as state:
        with contextlib.ExitStack() as checks:
            if settings.upload or settings.upload_command:
                from flowdc.manager.publishing import joining_destination

                checks.enter_context(joining_destination(folder, settings))
            info, plan = _planned(manifest, folder, state, settings)
        yield Output(folder, state, info, plan)


def _planned(
    manifest: Manifest, folder: Path, state: StateFolder, settings: Settings
) -> tuple[DatasetInfo, Plan]:
    fingerprint = manifest.fingerprint()
    if (folder / INFO_FILE).exists():
        info = read_info(FolderStore(folder))
        if not (conflict := _conflict(info, manifest, fingerprint, settings)):
            return info, load_plan(state.plan) or _planned_again(manifest, info, state, settings)
        if _shard_files(folder) or any(state.work.iterdir()) or info.settings.get("upload"):
            raise InputError(f"{folder} was started with {conflict}. {_ANOTHER_FOLDER}")
        (folder / INFO_FILE).unlink()  # only a plan is lost
    plan = make_plan(manifest, settings, state.plan)
    info = DatasetInfo(
        flowdc_version=VERSION,
        created_at=datetime.now(UTC).isoformat(),
        kind=manifest.kind,
        layout=settings.layout,
        columns=manifest.columns,
        manifests=[ManifestInfo(manifest.name, fingerprint, plan.rows)],
        settings=fixed_settings(settings) | {"grouping": plan.grouping},
        plan_digest=plan.digest,
        partition_rows=[partition.rows for partition in plan.partitions],
        classes=plan.classes,
    )
    write_atomically(folder / INFO_FILE, info.to_json())
    return info, plan


def _planned_again(
    manifest: Manifest, info: DatasetInfo, state: StateFolder, settings: Settings
) -> Plan:
    """The dataset was copied without its state folder."""
    plan = make_plan(manifest, settings, state.plan)
    if plan.digest != info.plan_digest:
        shutil.rmtree(state.plan)
        raise DatasetError(
            f"{state.plan} is missing, and planning again gives other partitions. "
            f"Pass --grouping {info.settings['grouping']}, or restore that folder."
        )
    return plan


def _conflict(
    info: DatasetInfo, manifest: Manifest, fingerprint: str, settings: Settings
) -> str | None:
    """What the dataset was started with, where this run differs."""
    for role, before in vars(info.columns).items():
        if before != (now := getattr(manifest.columns, role)):
            return f"{_said(f'{role}_col', before)}, and this run has {_said(f'{role}_col', now)}"
    if manifest.kind != info.kind:
        return f"--kind {info.kind}, and this run has --kind {manifest.kind}"
    if fingerprint != (first := info.manifests[0]).fingerprint:
        return f"another manifest: {first.source} as it was then, with {first.rows:,} rows"
    stored = fixed_settings(Settings()) | info.settings
    wanted = fixed_settings(settings) | {"grouping": settings.grouping or stored["grouping"]}
    for name, now in wanted.items():
        if (before := stored[name]) != now:
            return f"{_said(name, before)}, and this run has {_said(name, now)}"
    return None


def _said(option: str, value: object) -> str:
    if value is None or value is False:
        return f"no {flag_name(option)}"
    return flag_name(option) if value is True else f"{flag_name(option)} {value}"


def _shard_files(folder: Path) -> list[str]:
    return sorted(filter(stem_of, FolderStore(folder).sizes()))
