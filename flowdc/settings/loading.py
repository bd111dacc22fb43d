"""From a config file and overrides to checked settings."""

import contextlib
import dataclasses
import difflib
import math
import os
import re
import ssl
from pathlib import Path
from typing import Any, get_origin

from pydantic import TypeAdapter, ValidationError

from flowdc.errors import InputError
from flowdc.format.outcomes import Status
from flowdc.settings import Settings
from flowdc.settings.hosts import expand_variables, parse_header
from flowdc.settings.http import ROBOTS_DIRECTIVES
from flowdc.settings.option import Option

# A config may name these too. They say where a download is, not how it goes.
LOCATION_KEYS = ("manifest", "output")

_FIELDS = {field.name: field for field in dataclasses.fields(Settings)}
_QUANTITY = re.compile(r"\s*([0-9.]+)\s*([a-z]+)\s*")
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
        values = _checked({k: v for k, v in stored.items() if k not in LOCATION_KEYS}, config)
    return _cross_checked(Settings(**values | _checked(overrides, None)))


def fixed_settings(settings: Settings) -> dict[str, Any]:
    """The settings that shape the shards."""
    options = ((name, field.metadata["option"]) for name, field in _FIELDS.items())
    return {name: getattr(settings, name) for name, o in options if o.fixed and not o.secret}


def flag_name(option_name: str) -> str:
    return f"--{option_name.replace('_', '-')}"


def _checked(values: dict[str, Any], source: object) -> dict[str, Any]:
    checked = {}
    for name, value in values.items():
        if name not in _FIELDS:
            close = difflib.get_close_matches(name, _FIELDS, 1)
            remedy = f'Did you mean "{close[0]}"?' if close else "See `flowdc download --help`."
            raise InputError(f'{f"{source}: " if source else ""}"{name}" is no option. {remedy}')
        if value is None:
            continue
        option: Option = _FIELDS[name].metadata["option"]
        try:
            checked[name] = _in_range(_typed(value, _FIELDS[name].type, option), option)
        except ValueError as error:
            why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            where = f"{source}: {name}" if source else flag_name(name)
            given = "that" if option.secret else repr(value)
            raise InputError(f"{where} cannot be {given}. {why}.") from None
    return checked


def _typed(value: Any, wanted: Any, option: Option) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if option.unit and isinstance(value, str) and (match := _QUANTITY.fullmatch(value.lower())):
        if not (scale := _UNITS[option.unit].get(match[2])):
            raise ValueError(f"Use one of the units {', '.join(_UNITS[option.unit])}")
        value = float(match[1]) * scale
        value = round(value) if option.unit == "bytes" else value
    if get_origin(wanted) in (list, dict) and isinstance(value, str):
        value = [value]
    if get_origin(wanted) is dict and isinstance(value, list | tuple):
        if not all(isinstance(item, str) and "=" in item for item in value):
            raise ValueError(f"Write it as {option.metavar}")
        value = {host.strip(): n.strip() for host, n in (item.rsplit("=", 1) for item in value)}
    if wanted == bool | list[str] and isinstance(value, str):
        with contextlib.suppress(ValidationError):
            return TypeAdapter(bool).validate_python(value)
        value = [value]
    return TypeAdapter(wanted).validate_python(value)


def _in_range(value: Any, option: Option) -> Any:
    for number in value.values() if isinstance(value, dict) else [value]:
        if isinstance(number, float) and not math.isfinite(number):
            raise ValueError("It must be a finite number")
        if option.least is not None and number < option.least:
            raise ValueError(f"It must be at least {option.least:,}")
        if option.above is not None and number <= option.above:
            raise ValueError(f"It must be above {option.above:,}")
        if option.most is not None and number > option.most:
            raise ValueError(f"It must be at most {option.most:,}")
    return value


def _cross_checked(settings: Settings) -> Settings:
    headers = [expand_variables(header) for header in settings.header]
    patterns = [parse_header(header).pattern for header in headers] + settings.deny_host
    for pattern in [*patterns, *settings.max_rate, *settings.max_connections, *settings.fixed_rate]:
        if not pattern or "/" in pattern or not pattern.isascii():
            raise InputError(
                f'"{pattern}" is not a host. Write it as the ledger does: example.org, '
                "example.org:8080 or *.example.org, in ASCII and without a scheme or path."
            )
    if settings.contact and not settings.contact.isprintable():
        raise InputError("--contact must be one line of text, such as an email address.")
    if settings.ca_file:
        _check_certificates(settings.ca_file)
    retry = settings.retry_failed
    if isinstance(retry, list):
        failures = [status.value for status in Status if status != Status.SUCCESS]
        retry = _words("--retry-failed", retry, failures) or True
    ignored = _words("--ignore-robots-tag", settings.ignore_robots_tag, [*ROBOTS_DIRECTIVES, "all"])
    return dataclasses.replace(
        settings,
        header=headers,
        retry_failed=retry,
        ignore_robots_tag=list(ROBOTS_DIRECTIVES) if "all" in ignored else ignored,
    )


def _words(flag: str, given: list[str], allowed: list[str]) -> list[str]:
    words = [word.strip().lower() for item in given for word in item.split(",")]
    if unknown := [word for word in words if word not in allowed]:
        raise InputError(f'{flag} does not know "{unknown[0]}". Use {", ".join(allowed)}.')
    return words


def _check_certificates(path: str) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        raise InputError(f"--ca-file {path}: {error.strerror}. Give a PEM certificate.") from None
