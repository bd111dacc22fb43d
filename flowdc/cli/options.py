"""Flags, derived from the settings model."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from flowdc.cli.host_flags import HOST_FLAG, reclaim_manifest
from flowdc.errors import InputError
from flowdc.settings import Settings
from flowdc.settings.option import Option
from flowdc.text import format_bytes


class _Once(argparse.Action):
    """A second column would silently take the first one's place."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if (first := getattr(namespace, self.dest)) is not None:
            raise InputError(
                f'{option_string} is given twice, as "{first}" and "{values}". '
                "It takes one column: keep one of them."
            )
        setattr(namespace, self.dest, values)


def add_locations(parser: argparse.ArgumentParser) -> None:
    """MANIFEST and -o OUT. `settings_from` takes those left out from the config."""
    parser.add_argument(
        "manifest", nargs="?", metavar="MANIFEST", help="a file, glob or folder, local or s3://"
    )
    parser.add_argument("-o", "--output", metavar="OUT", help="the dataset's folder")


def add_settings(parser: argparse.ArgumentParser, *groups: type[Any]) -> None:
    parser.add_argument("--config", metavar="FILE", help="YAML or JSON options; flags win over it")
    for group in groups:
        add_flags(parser.add_argument_group(group.__doc__), group)


def add_flags(parser: argparse._ActionsContainer, model: type[Any], *only: str) -> None:
    """A flag for each option of `model`, or for those that `only` names."""
    for field in dataclasses.fields(model):
        if field.name in only or not only:
            flag = f"--{field.name.rstrip('_').replace('_', '-')}"
            parser.add_argument(flag, dest=field.name, default=None, **_flag(field))


def settings_from(args: argparse.Namespace) -> Settings:
    from flowdc.settings.loading import LOCATION_KEYS, make_settings

    settings = make_settings(args.config, **flags_from(args))
    for key in LOCATION_KEYS:
        if getattr(args, key, "") is None:
            setattr(args, key, _location(key, args.config))
    return settings


def flags_from(args: argparse.Namespace, model: type[Any] = Settings) -> dict[str, Any]:
    """The options of `model` that were given as flags, unchecked."""
    reclaim_manifest(args)
    values = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(model)}
    return {name: value for name, value in values.items() if value is not None}


def _location(key: str, config: str | None) -> str:
    from flowdc.settings.config_file import read_config

    if config and isinstance(location := read_config(Path(config).expanduser()).get(key), str):
        return location
    raise InputError(
        f"Give {'-o OUT' if key == 'output' else 'a MANIFEST'}, or set `{key}` in a config."
    )


def _flag(field: dataclasses.Field[Any]) -> dict[str, Any]:
    """Values stay text here, so that flags and config files get the same checks."""
    option: Option = field.metadata["option"]
    text = option.help
    if field.default not in (None, False, dataclasses.MISSING) or type(field.default) is int:
        shown = format_bytes(field.default) if option.unit == "bytes" else field.default
        text += f" (default: {shown:g})" if isinstance(shown, float) else f" (default: {shown})"
    flag = {"help": text.replace("%", "%%")}
    if field.type is bool:
        return flag | {"action": "store_true"}
    if field.type == bool | list[str]:
        words = {"nargs": "*", "metavar": option.metavar}
        return flag | (HOST_FLAG if option.metavar == "HOST" else words)
    if str(option.metavar).endswith(" ..."):
        return flag | {"action": "extend", "nargs": "+", "metavar": str(option.metavar)[:-4]}
    if get_origin(field.type) in (list, dict):
        return flag | {"action": "append", "metavar": option.metavar}
    if field.name.endswith("_col"):
        return flag | {"action": _Once, "metavar": option.metavar}
    for alternative in (field.type, *get_args(field.type)):
        if get_origin(alternative) is Literal:
            return flag | {"metavar": "|".join(map(str, get_args(alternative)))}
    return flag | {"metavar": option.metavar}
