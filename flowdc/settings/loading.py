"""From a config file and overrides to checked settings."""

import contextlib
import dataclasses
import difflib
import math
import os
import re
import ssl
import sys
import textwrap
from collections.abc import Iterable, Mapping
from keyword import iskeyword
from pathlib import Path
from typing import Any, TypeVar, get_origin

from pydantic import TypeAdapter, ValidationError

from flowdc.errors import InputError
from flowdc.format.outcomes import Status
from flowdc.settings import ClusterOptions, LocalOptions, Settings
from flowdc.settings.hosts import check_pattern, expand_variables, parse_header
from flowdc.settings.http import checked_host_options
from flowdc.settings.limits import WHOLE_RUN
from flowdc.settings.option import Option
from flowdc.settings.sources import normal_source, parse_header_command

# A config may name these too. They say where a download is, not how it goes.
LOCATION_KEYS = ("manifest", "output")

T = TypeVar("T")

_FIELDS = {field.name: field for field in dataclasses.fields(Settings)}
_MAX_INTEGER = 2**63 - 1
_QUANTITY = re.compile(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*([a-z]+)\s*")
_UNITS = {
    "seconds": {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600},
    "bytes": {"b": 1}
    | {
        prefix + ending: base**power
        for power, prefix in enumerate("kmgt", 1)
        for ending, base in [("", 1000), ("b", 1000), ("ib", 1024)]
    },
}


def make_settings(config: str | os.PathLike[str] | None = None, **overrides: Any) -> Settings:
    """Overrides win over the config file. None leaves an option as it is."""
    values: dict[str, Any] = {}
    if config is not None:
        from flowdc.settings.config_file import read_config

        stored = read_config(Path(config).expanduser())
        options = {key: value for key, value in stored.items() if key not in LOCATION_KEYS}
        values = checked_options(options, config)
    return _cross_checked(Settings(**values | checked_options(overrides, None)))


def command_settings(
    model: type[T], command: str, config: str | os.PathLike[str] | None, options: Mapping[str, Any]
) -> T:
    """Those of a command on a stored dataset, whose `model` has an engine and its options."""
    from flowdc.settings.config_file import read_config

    stored = {} if config is None else read_config(Path(config).expanduser())
    values = checked_options(stored, config, model, command)
    values |= checked_options(options, None, model, command)
    if values.get("batch", "off") != "off":
        values.setdefault("engine", "taskvine")
    if values.get("engine") != "taskvine":
        values["batch"] = "off"
    return model(**values)


def task_settings(options: object) -> Settings:
    """Those of a command's `options` that say where its tasks run."""
    fields = dataclasses.fields(LocalOptions) + dataclasses.fields(ClusterOptions)
    names = [*(field.name for field in fields), "quiet", "yes"]
    return Settings(**{name: value for name, value in vars(options).items() if name in names})


def fixed_settings(settings: Settings) -> dict[str, Any]:
    """The settings that shape the shards."""
    options = ((name, field.metadata["option"]) for name, field in _FIELDS.items())
    return {name: getattr(settings, name) for name, o in options if o.fixed and not o.secret}


def flag_name(option_name: str) -> str:
    return f"--{option_name.rstrip('_').replace('_', '-')}"


def check_names(names: Iterable[str], source: object, model: type, command: str) -> None:
    """Refuse a name that is no field of `model`, which holds the options of `command`."""
    known = [field.name for field in dataclasses.fields(model)]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            remedy = f'Did you mean "{close[0]}"?' if close else f"See `flowdc {command} --help`."
            raise InputError(f'{f"{source}: " if source else ""}"{name}" is no option. {remedy}')


def checked_options(
    values: Mapping[str, Any], source: object, model: type = Settings, command: str = "download"
) -> dict[str, Any]:
    """`values` as the types of `model`'s fields. `source` is their config file, if any."""
    # Python keeps the word `except` for itself, so that option has an underscore after it.
    values = {f"{name}_" if iskeyword(name) else name: value for name, value in values.items()}
    check_names(values, source, model, command)
    fields = {field.name: field for field in dataclasses.fields(model)}
    checked = {}
    for name, value in values.items():
        if value is None:
            continue
        option: Option = fields[name].metadata["option"]
        try:
            checked[name] = _in_range(_typed(value, fields[name].type, option), option)
            if not _is_text(checked[name]):
                raise ValueError("It is not valid UTF-8")
        except ValueError as error:
            why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            where = f"{source}: {name}" if source else flag_name(name)
            given = "that" if option.secret else textwrap.shorten(repr(value), 200)
            raise InputError(f"{where} cannot be {given}. {why}.") from None
    return checked


def _typed(value: Any, wanted: Any, option: Option) -> Any:
    value = [*map(_as_text, value)] if isinstance(value, list | tuple) else _as_text(value)
    if isinstance(value, Mapping) and option.is_by_column:
        value = [f"{column}={_as_text(given)}" for column, given in value.items()]
    if get_origin(wanted) is list and isinstance(value, str):
        value = [value]
    if get_origin(wanted) is dict:
        value = {host: in_units(n, option.unit) for host, n in _by_host(value, option).items()}
    value = in_units(value, option.unit)
    if wanted == bool | list[str] and isinstance(value, str):
        with contextlib.suppress(ValidationError):
            return TypeAdapter(bool).validate_python(value)
        value = [value]
    return TypeAdapter(wanted).validate_python(value)


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _by_host(value: Any, option: Option) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    limits = {}
    for item in value if isinstance(value, list | tuple) else [value]:
        host, equals, limit = str(item).rpartition("=")
        if not host.strip() and (equals or not option.host_is_optional):
            raise ValueError(f"Write it as {option.metavar}")
        limits[host.strip() or WHOLE_RUN] = limit.strip()
    return limits


def in_units(value: Any, unit: str | None) -> Any:
    """A text such as "2 GB" or "15m", as bytes or seconds."""
    if not (unit and isinstance(value, str)):
        return value
    if not (match := _QUANTITY.fullmatch(value.lower())):
        return value
    if not (scale := _UNITS[unit].get(match[2])):
        raise ValueError(f"Use one of the units {', '.join(_UNITS[unit])}")
    amount = min(float(match[1]) * scale, sys.float_info.max)
    return round(amount) if unit == "bytes" else amount


def _in_range(value: Any, option: Option) -> Any:
    for number in value.values() if isinstance(value, dict) else [value]:
        if isinstance(number, float) and not math.isfinite(number):
            raise ValueError("It must be a finite number")
        if isinstance(number, int) and option.most is None and number > _MAX_INTEGER:
            raise ValueError(f"It must be at most {_MAX_INTEGER:,}")
        if option.least is not None and number < option.least:
            raise ValueError(f"It must be at least {option.least:,}")
        if option.above is not None and number <= option.above:
            raise ValueError(f"It must be above {option.above:,}")
        if option.most is not None and number > option.most:
            raise ValueError(f"It must be at most {option.most:,}")
    return value


def _is_text(value: object) -> bool:
    """False for stray bytes of a command line, which no JSON file or message can carry."""
    if isinstance(value, list | dict):
        return all(map(_is_text, value))
    return not (isinstance(value, str) and re.search("[\ud800-\udfff]", value))


def _cross_checked(settings: Settings) -> Settings:
    headers = [expand_variables(header) for header in settings.header]
    patterns = [parse_header(header).pattern for header in headers] + settings.deny_host
    patterns += [*settings.ignore_crawl_delay, *(settings.max_bandwidth.keys() - {WHOLE_RUN})]
    for pattern in [*patterns, *settings.max_rate, *settings.max_connections, *settings.fixed_rate]:
        check_pattern(pattern)
    if settings.contact and not settings.contact.isprintable():
        raise InputError("--contact must be one line of text, such as an email address.")
    if settings.ca_file:
        _check_certificates(settings.ca_file)
    retry = settings.retry_failed
    if isinstance(retry, list):
        failures = [
            status.value for status in Status if status not in (Status.SUCCESS, Status.REMOVED)
        ]
        words = [word.strip().lower() for item in retry for word in item.split(",")]
        if unknown := [word for word in words if word not in failures]:
            raise InputError(
                f'--retry-failed does not know "{unknown[0]}". Use {", ".join(failures)}.'
            )
        retry = words or True
    for command in settings.header_command:
        parse_header_command(command)
    checked = checked_host_options(settings)
    checked["allow_source"] = list(map(normal_source, settings.allow_source))
    checked["path_base"] = settings.path_base and normal_source(settings.path_base, "--path-base")
    return dataclasses.replace(settings, header=headers, retry_failed=retry, **checked)


def _check_certificates(path: str) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        raise InputError(f"--ca-file {path}: {error.strerror}. Give a PEM certificate.") from None
