"""Changing a run's limits while it goes on, and starting it again as it last stood.

`flowdc control` edits the run's record, and the manager follows that file. A file, unlike a socket,
also leads from a cluster's login node to its compute nodes, and the file system guards it.
"""

import asyncio
import dataclasses
import logging
import os
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, get_origin

from flowdc.errors import DatasetError, FlowdcError, InputError
from flowdc.format.dataset import Dataset
from flowdc.format.names import EXPORT_FILE
from flowdc.manager.dataset.run_record import (
    EngineName,
    RunRecord,
    header_names,
    read_record,
    record_path,
)
from flowdc.manager.monitor.live_file import read_live
from flowdc.protocol.steering import Steering
from flowdc.settings import HttpOptions, Settings, SourceOptions
from flowdc.settings.config_file import read_config
from flowdc.settings.hosts import host_matches
from flowdc.settings.limits import LimitOptions, SteerableOptions
from flowdc.settings.loading import (
    LOCATION_KEYS,
    check_names,
    flag_name,
    make_settings,
    task_settings,
)
from flowdc.storage import is_s3
from flowdc.storage.locks import holding_lock

Location = str | os.PathLike[str]

CAPS = [f.name for f in dataclasses.fields(SteerableOptions) if get_origin(f.type) is dict]

_LIMITS = frozenset(field.name for field in dataclasses.fields(LimitOptions))
_LIFTED = "off"
_POLL_PERIOD = 0.1
_PATIENCE = 10.0  # seconds for the manager to confirm a change

log = logging.getLogger(__name__)


def control_run(output: Location, changes: Mapping[str, Any], paused: bool | None) -> list[str]:
    """Returns once the manager has passed the change on, with lines that say what now holds."""
    check_names(changes, None, SteerableOptions, "control")
    folder = _local_folder(output)
    if os.geteuid() not in _owners(folder):
        raise InputError(f"{folder} belongs to another user. Only its owner can steer the run.")
    if not read_live(folder).progress:
        raise InputError(
            f"No run is downloading into {folder}. If one is starting, try again in a moment. "
            "To go on with other limits, give them to flowdc resume."
        )
    with holding_lock(record_path(folder).with_suffix(".lock")):
        record = _recorded(folder)
        record = dataclasses.replace(
            record,
            options=_with_limits(record.options, changes),
            paused=record.paused if paused is None else paused,
            revision=record.revision + 1,
        )
        record.write(folder)
    deadline = time.monotonic() + _PATIENCE
    while (live := read_live(folder)).progress and live.revision < record.revision:
        if time.monotonic() > deadline:
            raise FlowdcError(
                f"The change is recorded, but the manager has not confirmed it in {_PATIENCE:g} s. "
                "Look at its output, and at flowdc status."
            )
        time.sleep(_POLL_PERIOD)
    steering = _steering_of(record)
    return [describe_steering(steering), *_overruled(steering.limits, changes)]


async def changes_of_record(folder: Path, revision: int) -> AsyncIterator[tuple[Steering, int]]:
    """What each later revision of the record asks for, with its number. It never ends."""
    while True:
        await asyncio.sleep(_POLL_PERIOD)
        try:
            record = await asyncio.to_thread(read_record, folder)
            if not record or record.revision == revision:
                continue
            # In a folder that a group may write to, anyone in it could replace the file.
            if record_path(folder).stat().st_uid not in (os.geteuid(), folder.stat().st_uid):
                continue
            steering, revision = _steering_of(record), record.revision
        except (OSError, FlowdcError) as error:  # a bad file must not end the run
            log.debug("Ignoring the run's record: %s", error)
        else:
            yield steering, revision


def resumed_run(
    output: Location, config: Location | None, flags: Mapping[str, Any]
) -> tuple[str, EngineName, Settings]:
    """The manifest, engine and settings to go on with. `flags` and `config` win over the record."""
    folder = _local_folder(output)
    record = _recorded(folder)
    if record.manifest is None:
        raise InputError(
            f"{folder} was started from a table in Python, which is not kept. "
            "Call flowdc.download with the same table."
        )
    options = record.options
    for given in (read_config(Path(config).expanduser()) if config else {}, flags):
        given = {k: v for k, v in given.items() if v is not None and k not in LOCATION_KEYS}
        caps = {name: given.pop(name) for name in CAPS if name in given}
        options = _with_limits(options, caps) | given
    settings = make_settings(None, **options)
    if missing := _missing_secrets(record, settings):
        raise InputError(
            f"Secrets are never recorded, and this run needs {' and '.join(missing)}. "
            "Give them to flowdc resume, as flags or in a --config file."
        )
    return record.manifest, record.engine if settings.batch == "off" else "taskvine", settings


def with_recorded_requests(folder: Path, options: HttpOptions) -> Settings:
    """A command's `options`, and for requests those of the download where it gives none."""
    record = read_record(folder) or RunRecord(manifest=None, engine="local", options={})
    names = {f.name for group in (HttpOptions, SourceOptions) for f in dataclasses.fields(group)}
    defaults, recorded = vars(Settings()), {n: v for n, v in record.options.items() if n in names}
    own = vars(task_settings(options)) | {n: v for n, v in vars(options).items() if n in names}
    given = {name: value for name, value in own.items() if value != defaults[name]}
    caps = {name: given.pop(name) for name in CAPS if name in given}
    settings = make_settings(None, **_with_limits(recorded, caps) | given)
    secrets = {name: value for name, value in record.secrets.items() if name in names}
    if missing := _missing_secrets(dataclasses.replace(record, secrets=secrets), settings):
        raise InputError(
            f"Secrets are never recorded, and the download had {' and '.join(missing)}. "
            "Give them again, as flags or in a --config file."
        )
    return settings


def describe_steering(steering: Steering) -> str:
    flags = [
        f"{flag_name(name)} {pattern}{'=' * bool(pattern)}{value:.12g}"
        for name in CAPS
        for pattern, value in getattr(steering.limits, name).items()
    ] + [f"--deny-host {pattern}" for pattern in steering.limits.deny_host]
    state = "paused" if steering.paused else "going on"
    return f"The run is {state}, with {', '.join(flags) or 'no limits of yours'}."


def _local_folder(output: Location) -> Path:
    if is_s3(output):
        raise InputError(f"{output} is not where a run takes place. Give the folder of its -o.")
    if Path(output, EXPORT_FILE).expanduser().exists():
        raise InputError(f"{output} is an export. To go on with it, run flowdc export again.")
    return Path(Dataset(output).store.location)


def _owners(folder: Path) -> set[int]:
    """The folder's owner, and whoever started the run, as when a container runs it in a volume."""
    return {path.stat().st_uid for path in (folder, record_path(folder)) if path.exists()}


def _recorded(folder: Path) -> RunRecord:
    if record := read_record(folder):
        return record
    raise DatasetError(
        f"{folder} has no record of a run: it was only planned, copied without .flowdc, or "
        "started by an older FLOW-DC. Run flowdc download or flowdc-manager on it, with its flags."
    )


def _steering_of(record: RunRecord) -> Steering:
    limits = {name: value for name, value in record.options.items() if name in _LIMITS}
    return Steering.of(make_settings(None, **limits), record.paused)


def _with_limits(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A new cap replaces its pattern's old one, `PATTERN=off` lifts it, and denials add up."""
    options = dict(options)
    for name, value in changes.items():
        if value and name in CAPS:
            caps, lifted = _parsed(name, value)
            before = {pattern.lower(): cap for pattern, cap in options.get(name, {}).items()}
            if unknown := sorted(lifted - before.keys()):
                wanted, *known = (pattern or "the whole run" for pattern in [unknown[0], *before])
                raise InputError(
                    f"The run has no {flag_name(name)} for {wanted} to lift. "
                    f"It has one for: {', '.join(known) or 'nothing'}."
                )
            options[name] = {p: cap for p, cap in before.items() if p not in lifted} | caps
        elif value:
            denied = make_settings(None, deny_host=value).deny_host
            options[name] = list(dict.fromkeys([*options.get(name, []), *denied]))
    return options


def _parsed(name: str, value: Any) -> tuple[dict[str, float], set[str]]:
    """The caps that `value` sets, and the patterns whose cap it lifts."""
    if isinstance(value, Mapping):
        value = [f"{pattern}={cap}" if pattern else str(cap) for pattern, cap in value.items()]
    items = [str(item).lower() for item in (value if isinstance(value, list) else [value])]
    lifting = [item for item in items if item.rpartition("=")[2].strip() == _LIFTED]
    caps = getattr(make_settings(None, **{name: [i for i in items if i not in lifting]}), name)
    return caps, {item.rpartition("=")[0].strip() for item in lifting}


def _overruled(limits: LimitOptions, changes: Mapping[str, Any]) -> list[str]:
    """The strictest matching cap holds, so a change may have no effect."""
    return [
        f"{flag_name(name)} {other}={stricter:.12g} is stricter, and still holds for {pattern}. "
        f"Lift it with {flag_name(name)} '{other}={_LIFTED}'."
        for name in CAPS
        if changes.get(name)
        for pattern, cap in _parsed(name, changes[name])[0].items()
        for other, stricter in getattr(limits, name).items()
        if pattern and other and stricter < cap and host_matches(other, pattern)
    ]


def _missing_secrets(record: RunRecord, settings: Settings) -> list[str]:
    given = {name.lower() for name in header_names(settings.header)}
    headers = [name for name in record.secrets.get("header", []) if name.lower() not in given]
    others = [name for name in record.secrets if name != "header" and not getattr(settings, name)]
    return [*(f"--header '{name}: ...'" for name in headers), *map(flag_name, others)]
