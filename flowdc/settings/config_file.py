"""Reading a YAML or JSON config, however an editor saved it."""

import codecs
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from flowdc.errors import InputError

_NULLS = ("", "~", "null", "Null", "NULL")


def read_config(path: Path) -> dict[str, Any]:
    try:
        text = _decode(path.read_bytes()).replace("\N{NO-BREAK SPACE}", " ")  # pasted from a page
        if not text.strip():
            raise ValueError("it is empty")
        if text.lstrip().startswith("{") and path.suffix.lower() == ".json":
            config = json.loads(text, object_pairs_hook=_unique)
        else:
            config = _plain(yaml.compose(text.expandtabs(2), yaml.BaseLoader))
        if not isinstance(config, dict | None):
            raise ValueError("it is not a set of `key: value` lines")
        return _unique((_option_name(key), value) for key, value in (config or {}).items())
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line}: {error.problem}. Quote values that contain `: ` or begin with *."
        ) from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not a usable config: {error}.") from None


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252")


def _plain(node: yaml.Node | None) -> Any:
    """Values stay text until an option's type is known: a column may be called `no` or `007`."""
    if isinstance(node, yaml.MappingNode):
        return _unique((str(key.value), _plain(value)) for key, value in node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    if isinstance(node, yaml.ScalarNode) and (node.style or node.value not in _NULLS):
        return node.value
    return None


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f'it sets "{key}" twice; keep one')
        mapping[key] = value
    return mapping


def _option_name(key: str) -> str:
    return key.strip().lower().replace("-", "_")
