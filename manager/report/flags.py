"""The options that a dataset was downloaded with, as the flags that a user would type."""

import dataclasses
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowdc.format.dataset import Dataset
from flowdc.manager.dataset.run_record import RunRecord, read_record
from flowdc.settings import Settings
from flowdc.settings.loading import flag_name
from flowdc.storage import is_s3

_OPTIONS = {field.name: field.metadata["option"] for field in dataclasses.fields(Settings)}
_OWN_WORDS = (None, "STATUS", "NAME", "MARK")  # FLOW-DC's, or those that dataset.json has too


def options_of(dataset: Dataset) -> list[str]:
    """Those that differ from their defaults. Without a record, those that shape the shards."""
    location = dataset.store.location
    record = None if is_s3(location) else read_record(Path(location))
    record = record or RunRecord(manifest=None, engine="local", options={})
    shown = {name: value for name, value in record.options.items() if _is_public(name, value)}
    flags = flags_of(dataclasses.replace(record, options=dataset.info.settings | shown))
    return flags + [f"{flag_name(name)} (private)" for name in record.options if name not in shown]


def _is_public(name: str, value: Any) -> bool:
    """A report may be published, and a condition, a host or a path may name a person."""
    if (option := _OPTIONS.get(name)) and (option.fixed or option.metavar in _OWN_WORDS):
        return True
    if isinstance(value, dict):
        return set(value) <= {"", "*"}  # a cap for all hosts
    return not isinstance(value, str | list)


def flags_of(record: RunRecord) -> list[str]:
    defaults = dataclasses.asdict(Settings())
    flags = [
        shlex.join(words)
        for name, value in record.options.items()
        if value != defaults.get(name)
        for words in _words(flag_name(name), value)
    ]
    return flags + [f"{flag_name(name)} (secret)" for name in record.secrets]


def _words(flag: str, value: Any) -> Iterator[list[str]]:
    if value is True:
        yield [flag]
    elif isinstance(value, dict):
        yield from ([flag, f"{key}{'=' * bool(key)}{n:.12g}"] for key, n in value.items())
    else:
        items = value if isinstance(value, list) else [value]
        yield from ([flag, f"{item:.12g}" if type(item) is float else str(item)] for item in items)
