"""Finding the datasets in a data folder, from their YAML alone."""

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from flowdc.errors import InputError
from flowdc.text import printable

CLIENT_CONFIG = "train_dataset_config.yaml"
SERVER_CONFIG = "dataset_config.yaml"
VERSION_KEY = "flowdc_format"  # in dataset_details; Flotilla's own files lack it
VERSION = 1


class AvailableDatasets(NamedTuple):
    """Both are by dataset id, which is the folder's name."""

    details: dict[str, dict[str, Any]]  # the YAML without data_filename, as a client sends it on
    paths: dict[str, str]


def get_available_datasets(path: str | os.PathLike[str]) -> AvailableDatasets:
    """The datasets of a client's or the server's data folder. A broken one gets a warning."""
    return discover(path)[0]


def discover(path: str | os.PathLike[str]) -> tuple[AvailableDatasets, dict[str, str]]:
    """The datasets, and what is wrong with each broken folder."""
    root = Path(path).expanduser().absolute()
    found, broken = AvailableDatasets({}, {}), {}
    if not root.is_dir():
        warnings.warn(f"{root} is not a folder, so it has no datasets.", stacklevel=3)
        return found, {}
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and not folder.name.startswith("."):
            try:
                found.details[folder.name], found.paths[folder.name] = _describe(folder)
            except (InputError, OSError) as error:
                broken[folder.name] = printable(error)
                warnings.warn(printable(f"Skipping {folder.name}: {error}"), stacklevel=3)
    return found, broken


def _describe(folder: Path) -> tuple[dict[str, Any], str]:
    candidates = (folder / name for name in (CLIENT_CONFIG, SERVER_CONFIG))
    if not (path := next(filter(Path.is_file, candidates), None)):
        raise InputError(f"{folder} has neither {CLIENT_CONFIG} nor {SERVER_CONFIG}.")
    config = read_yaml(path)
    data = folder / required(config, "dataset_details.data_filename", str, path)
    required(config, "metadata.num_items", int, path)
    if (version := config["dataset_details"].get(VERSION_KEY, VERSION)) != VERSION:
        raise InputError(
            f"{path} has version {version}, and this FLOW-DC reads {VERSION}. Upgrade."
        )
    if not data.exists():
        raise InputError(f"{path} names {data.name}, which is missing.")
    del config["dataset_details"]["data_filename"]
    return config, str(data)


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def required(config: Any, dotted_key: str, wanted: type, source: Path) -> Any:
    for key in dotted_key.split("."):
        config = config.get(key) if isinstance(config, dict) else None
    if not isinstance(config, wanted) or config == "":
        kind = "a number" if wanted is int else "a path"
        raise InputError(f"{source} needs {kind} under {dotted_key}.")
    return config
