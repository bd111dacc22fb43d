"""A dataset or export as the Hugging Face Hub takes it, whatever its size: a folder of links.

The Hub refuses a folder of over 10,000 files. Where a split has one, its files are spread by their
numbers, so that each keeps its path as the dataset grows: 12345.tar goes to data/000/012/.
"""

import contextlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from flowdc.errors import InputError
from flowdc.format.names import CARD_FILE, SIZES_FILE
from flowdc.manager.dataset.card import METADATA_FILE

MAX_ENTRIES = 9_990  # leaves room for the files that the Hub adds
_FAN_OUT = 1000  # numbers in a folder, at three files each, and folders in a folder
_SPREAD = "data/*/*"
_MARK = "<!-- Laid out by `flowdc hub`, which overwrites this file. -->\n"
_CARD = re.compile(r"---\n(.*?\n)---\n(.*)", re.DOTALL)
_PATTERN = re.compile(r"(|[^*]+/)(\[0-9\]\*\.(?:tar|parquet)|\*/\*)")  # a split, and its files
_NUMBERED = re.compile(r"(?:[^/]+/)?([0-9]{5,})[._][^/]+")  # a shard's file, or CLASS/KEY.EXT
_FLAT_EXAMPLE = re.compile(r"\n\nimport (?:webdataset|torchvision)\n.*?(?=\n```)", re.DOTALL)


def lay_out(dataset: str | os.PathLike[str], output: str | os.PathLike[str]) -> int:
    source, target = _folder(dataset), _folder(output)
    if source.is_relative_to(target) or target.is_relative_to(source):
        raise InputError(f"Neither of {source} and {target} may lie in the other. Pass another -o.")
    matter, text = _read_card(source)
    entries = [entry for config in matter["configs"] for entry in config["data_files"]]
    splits = {found[1] for entry in entries for found in _patterns(entry)}
    for split in splits:
        _check_tars(source / split)
    counts = Counter(folder for folder, names in _listings(source) for _ in names)
    full = {_split_of(folder, splits) for folder, count in counts.items() if count > MAX_ENTRIES}
    if None in full:
        crowded = next(f for f, _ in counts.most_common() if _split_of(f, splits) is None)
        raise InputError(
            f"{source / crowded} has more files than the Hub takes in a folder, and the patterns "
            f"in {CARD_FILE} do not name them. Move them out."
        )
    spread = {split for split in full if split is not None}
    for entry in entries:
        if moved := {m[0]: f"{m[1]}{_SPREAD}/{m[2]}" for m in _patterns(entry) if m[1] in spread}:
            entry["path"] = [moved.get(path, path) for path in _paths(entry)]
            text = _FLAT_EXAMPLE.sub("", text)
    _clear(target)
    card = f"---\n{yaml.safe_dump(matter, sort_keys=False)}---\n{text}{_MARK}"
    (target / CARD_FILE).write_text(card, "utf-8")
    return 1 + sum(_place(source, target, name, splits, spread) for name in _files(source))


def _folder(location: str | os.PathLike[str]) -> Path:
    if "://" in str(location):
        raise InputError(f"The Hub's client uploads only local files. Copy {location} to a folder.")
    return Path(location).expanduser().resolve()


def _read_card(source: Path) -> tuple[dict[str, Any], str]:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
        if parts := _CARD.fullmatch((source / CARD_FILE).read_text("utf-8")):
            matter = yaml.safe_load(parts[1])
            entries = [entry for config in matter["configs"] for entry in config["data_files"]]
            if [found for entry in entries for found in _patterns(entry)]:
                return matter, parts[2]
    raise InputError(
        f"{source} has no {CARD_FILE} whose `configs` name its data files. Give the folder of a "
        f"finished dataset, or an export's root. A card of your own needs that block of ours."
    )


def _paths(entry: dict[str, Any]) -> list[str]:
    return [entry["path"]] if isinstance(entry["path"], str) else list(entry["path"])


def _patterns(entry: dict[str, Any]) -> list[re.Match[str]]:
    return [found for path in _paths(entry) if (found := _PATTERN.fullmatch(path))]


def _check_tars(split: Path) -> None:
    sizes = split / SIZES_FILE
    for tar in json.loads(sizes.read_bytes()) if sizes.exists() else ():
        if not (split / tar).exists():
            raise InputError(
                f"{split / tar} is missing. If it went to an --upload destination, copy that to a "
                "folder and give the folder. Otherwise finish the run with `flowdc resume`."
            )


def _listings(source: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder, as "" or "train/", and its entries. Hidden ones, like .flowdc, are private."""
    for path, folders, files in os.walk(source, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        within = Path(path).relative_to(source).parts
        yield "".join(f"{part}/" for part in within), [*files, *(f"{name}/" for name in folders)]


def _files(source: Path) -> Iterator[str]:
    names = (folder + name for folder, names in _listings(source) for name in names)
    return (name for name in names if not name.endswith("/") and name != CARD_FILE)


def _split_of(name: str, splits: set[str]) -> str | None:
    return max((split for split in splits if name.startswith(split)), key=len, default=None)


def _spread_name(name: str) -> str:
    if not (numbered := _NUMBERED.fullmatch(name)):
        return name
    outer, inner = divmod(int(numbered[1]) // _FAN_OUT, _FAN_OUT)
    return f"data/{outer:03}/{inner:03}/{name}"


def _place(source: Path, target: Path, name: str, splits: set[str], spread: set[str]) -> int:
    """Returns how many files that gave."""
    path = target / name
    if (split := _split_of(name, splits)) is not None and split in spread:
        within = name.removeprefix(split)
        if PurePosixPath(within).name == ".keep":
            return 0  # of an empty class, whose number the table has
        path = target / split / _spread_name(within)
        if within == METADATA_FILE:
            path.parent.mkdir(parents=True, exist_ok=True)
            _write_spread_table(source / name, path)
            return 1
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True)
    path.symlink_to(source / name)
    return 1


def _write_spread_table(source: Path, target: Path) -> None:
    with pq.ParquetFile(source) as file, pq.ParquetWriter(target, file.schema_arrow) as writer:
        column = file.schema_arrow.get_field_index("file_name")
        for table in map(file.read_row_group, range(file.num_row_groups)):
            names = pa.array(map(_spread_name, table[column].to_pylist()), pa.string())
            writer.write_table(table.set_column(column, "file_name", names))


def _clear(target: Path) -> None:
    """Deletes only what an earlier call made. The Hub's client keeps its progress in .cache."""
    card = target / CARD_FILE
    if target.is_file() or (
        any(target.glob("*")) and not (card.is_file() and _MARK.encode() in card.read_bytes())
    ):
        raise InputError(f"{target} is not empty. Pass a new folder as -o.")
    target.mkdir(parents=True, exist_ok=True)
    for folder, _, files in os.walk(target, topdown=False):
        for path in (Path(folder, name) for name in files):
            if path.is_symlink() or path.name == METADATA_FILE:
                path.unlink()
        if Path(folder) != target and not os.listdir(folder):
            os.rmdir(folder)
