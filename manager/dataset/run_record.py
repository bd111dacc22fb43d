"""OUT/.flowdc/run.json: how the last run was started, and what `flowdc control` changed since.

The running manager follows this file, and `flowdc resume` starts from it. It holds no secret.
"""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from flowdc.errors import DatasetError
from flowdc.files import write_atomically
from flowdc.manager.dataset.state import RECORD_FILE, StateFolder
from flowdc.settings import Settings
from flowdc.settings.hosts import parse_header
from flowdc.settings.option import Option
from flowdc.storage import is_s3

EngineName = Literal["local", "taskvine"]

# These were meant for one call. A recorded --yes, above all, must not approve a later removal.
# The dataset itself keeps the list of --classes, whose file may be gone by the next run.
_NOT_RECORDED = ("quiet", "update", "yes", "dry_run", "classes")
_ONLY_THE_OWNER_WRITES = 0o644


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    manifest: str | None  # None for a table in memory
    engine: EngineName
    options: dict[str, Any]  # those that differ from their defaults
    # The secret options that were given. Those of `header` are named, as "HOST=NAME".
    secrets: dict[str, list[str]] = field(default_factory=dict)
    paused: bool = False
    revision: int = 0  # how often `flowdc control` has changed it

    @classmethod
    def of(cls, source: object, engine: EngineName, settings: Settings) -> "RunRecord":
        options, secrets, defaults = {}, {}, Settings()
        for setting in dataclasses.fields(Settings):
            name, value = setting.name, getattr(settings, setting.name)
            option: Option = setting.metadata["option"]
            if value == getattr(defaults, name) or name in _NOT_RECORDED:
                continue
            if option.secret:
                secrets[name] = header_names(value) if name == "header" else []
            else:
                options[name] = _anchored(value) if option.metavar in ("FILE", "DIR") else value
        manifest = _absolute(source) if isinstance(source, str | os.PathLike) else None
        return cls(manifest=manifest, engine=engine, options=options, secrets=secrets)

    def write(self, folder: Path, *, staged: bool = False) -> None:
        """A `staged` record takes its place with the change that is committed next."""
        path = StateFolder.of(folder).staged / RECORD_FILE if staged else record_path(folder)
        # json keeps the bytes of a path that is not UTF-8, which msgspec refuses.
        text = json.dumps(dataclasses.asdict(self), indent=2) + "\n"
        write_atomically(path, text.encode(), mode=_ONLY_THE_OWNER_WRITES)


def record_path(folder: Path) -> Path:
    return StateFolder.of(folder).path / RECORD_FILE


def read_record(folder: Path) -> RunRecord | None:
    """None where no run has left one."""
    path = record_path(folder)
    try:
        return msgspec.convert(json.loads(path.read_bytes()), RunRecord)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, msgspec.ValidationError) as error:
        raise DatasetError(
            f"{path} is damaged ({error}). Run the download's own command, which writes it anew."
        ) from None


def header_names(headers: list[str]) -> list[str]:
    return [f"{header.pattern}={header.name}" for header in map(parse_header, headers)]


def _absolute(location: str | os.PathLike[str]) -> str:
    """A run may be resumed from another working folder."""
    return str(location if is_s3(location) else Path(location).expanduser().absolute())


def _anchored(value: str | list[str]) -> str | list[str]:
    """Words that stand in for a file, as in `--worker-env installed`, stay as they are."""
    if isinstance(value, list):
        return [str(_anchored(item)) for item in value]
    return _absolute(value) if os.path.exists(value) else value
