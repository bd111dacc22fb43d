"""The list that --classes names: a dataset's, or that of a file as people save one."""

import csv
import dataclasses
import io
import os
import re
from collections import Counter
from typing import Any

import msgspec
import yaml

from flowdc.encoding import decode_text
from flowdc.errors import InputError
from flowdc.format.classes import class_name
from flowdc.format.info import Columns, DatasetInfo, read_info
from flowdc.format.marks import hidden_name
from flowdc.format.names import INFO_FILE
from flowdc.settings.manifest import PlanOptions
from flowdc.storage import is_s3, open_store
from flowdc.text import printable, some_of

_MAX_BYTES = 100_000_000
_TITLE = re.compile(r"(class|label|category)?[ _]?(name|label|class|classe|categor(y|ie))s?", re.I)
_NUMBER = re.compile(r"[0-9]{1,9}")
_LAYOUT = "Give one name on each line, in the order of their numbers."


def asked_classes(options: PlanOptions, columns: Columns) -> list[str] | None:
    """The option is a location, or the names themselves."""
    if (given := options.classes) is None:
        return None
    if columns.label is None:
        raise InputError("--classes numbers the labels, and no column has any. Add --label-col.")
    where = f"--classes {given}" if isinstance(given, str) else "The list of classes"
    try:
        if isinstance(given, str) and (stored := _dataset_classes(given)) is not None:
            if not stored:
                raise ValueError("the dataset has no classes. Give one that has labels.")
            return stored
        listed = _file_classes(given, columns.label) if isinstance(given, str) else given
        names = list(map(class_name, listed))
        if not names or not all(names):
            raise ValueError(f"it has {'an empty name' if names else 'no names'}. {_LAYOUT}")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"it repeats {some_of(repeated)}. Give each class a name of its own.")
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(
            f"{where} is neither a file nor a dataset. Give a file with a name on each line, "
            "the folder that a download wrote to, or one split of an export."
        ) from None
    except (ValueError, OSError) as error:
        raise InputError(f"{where} cannot be used: {error}") from None
    return names


def with_pinned(info: DatasetInfo, pinned: list[str], *, may_start_afresh: bool) -> DatasetInfo:
    """A dataset's numbers never change, so the list may only go on from its own."""
    own, asked = (list(map(class_name, names)) for names in (info.classes, pinned))
    if may_start_afresh and not set(own) & set(asked):
        return dataclasses.replace(info, classes=pinned, has_pinned_classes=True)
    for number, name in enumerate(own):
        if list(map(hidden_name, asked[number : number + 1])) != [hidden_name(name)]:
            found = f'"{asked[number]}"' if number < len(asked) else "missing"
            raise InputError(
                printable(f'Class {number} is "{name}" in the dataset, and {found} in --classes. ')
                + "Stored numbers never change. Give a list that begins with the dataset's, or "
                "download into a new folder, where --reuse takes the items from this one."
            )
    classes = [*info.classes, *pinned[len(own) :]]
    return dataclasses.replace(info, classes=classes, has_pinned_classes=True)


def _dataset_classes(location: str) -> list[str] | None:
    store = open_store(location.removesuffix(f"/{INFO_FILE}"))
    is_file = not is_s3(location) and os.path.isfile(store.location)
    return read_info(store).classes if not is_file and store.sizes(INFO_FILE) else None


def _file_classes(location: str, label_column: str) -> list[str]:
    folder, name = os.path.split(location)
    with open_store(folder).open(name) as file:
        content = file.read(_MAX_BYTES + 1)
    text, suffix = decode_text(content), os.path.splitext(name)[1].lower()
    if len(content) > _MAX_BYTES or re.search("[\0-\x08]", text):
        raise ValueError(f"it is not a text of up to {_MAX_BYTES:,} bytes. {_LAYOUT}")
    try:
        if suffix in (".yaml", ".yml"):
            return _of_document(yaml.load(text, yaml.BaseLoader))  # a class may be called `no`
        if suffix == ".json" or re.match(r'\s*[\[{]\s*["{]', text):
            return _of_document(msgspec.json.decode(text))
        lines = io.StringIO(text, newline=None)
        if suffix in (".csv", ".tsv"):
            delimiter = max(",;\t", key=text.count) if suffix == ".csv" else "\t"
            rows = list(csv.reader(lines, delimiter=delimiter))
        else:
            rows = [[line] for line in lines]
    except (yaml.YAMLError, msgspec.DecodeError, csv.Error, RecursionError) as error:
        raise ValueError(f"it is malformed ({' '.join(str(error).split())}). {_LAYOUT}") from None
    rows = [list(map(str.strip, row)) for row in rows if "".join(row).strip()]
    return _of_table(rows, label_column, may_have_header=suffix in (".csv", ".tsv"))


def _of_document(document: Any) -> list[str]:
    """A list, or names by number or numbers by name; also in YOLO's or Hugging Face's config."""
    for key in ("classes", "names", "id2label", "labels"):
        if isinstance(document, dict) and isinstance(document.get(key), list | dict):
            document = document[key]
    values = list(document.values()) if isinstance(document, dict) else document
    if not isinstance(values, list) or not all(type(value) in (str, int) for value in values):
        raise ValueError(f"it is neither a list of names, nor names with their numbers. {_LAYOUT}")
    texts = list(map(str, values))
    if not isinstance(document, dict):
        return texts
    are_numbers = all(map(_NUMBER.fullmatch, texts))
    if are_numbers and not (isinstance(values[0], str) and all(map(_NUMBER.fullmatch, document))):
        return _by_number(list(document), texts)
    return _by_number(texts, list(document))


def _of_table(rows: list[list[str]], label_column: str, *, may_have_header: bool) -> list[str]:
    """A column of names, and perhaps one of their numbers."""
    if len(set(map(len, rows))) > 1:
        raise ValueError(f"its lines have different numbers of values. {_LAYOUT}")
    if not rows:
        return []
    titles = [title.casefold() for title in rows[0]]
    named = [n for n, title in enumerate(titles) if title == label_column.casefold()]
    named = named or [n for n, title in enumerate(titles) if _TITLE.fullmatch(title)]
    if named and not may_have_header:
        raise ValueError(
            f'its first line, "{rows[0][0]}", may be a title or a class. Delete that line, or '
            "give the names as a JSON list."
        )
    has_row_names = len(titles) > 1 and not titles[0]  # as R and pandas write them
    is_above_numbers = (
        len(titles) > 1 and len(rows) > 1 and _numbers_in(rows[0]) < _numbers_in(rows[1])
    )
    body = rows[bool(named or has_row_names or is_above_numbers) :]
    columns = {n: [row[n] for row in body] for n in range(has_row_names, len(titles))}
    if len(columns) == 1:
        return columns.popitem()[1]
    numbered = [n for n, column in columns.items() if all(map(_NUMBER.fullmatch, column))]
    texts = [n for n in named if n not in numbered] or [n for n in columns if n not in numbered]
    if len(texts) != 1 or len(numbered) > 1:
        raise ValueError(f"it has {len(columns)} columns. Keep only the names and their numbers.")
    names = columns[texts[0]]
    return _by_number(names, columns[numbered[0]]) if numbered else names


def _numbers_in(row: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in row)


def _by_number(names: list[str], numbers: list[str]) -> list[str]:
    places = [int(number) if _NUMBER.fullmatch(number) else -1 for number in numbers]
    if sorted(places) != list(range(len(names))):
        raise ValueError(f"its numbers are not those from 0 to {len(names) - 1}. {_LAYOUT}")
    return [name for _, name in sorted(zip(places, names, strict=True))]
