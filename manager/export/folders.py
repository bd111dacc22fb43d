"""`--format folders`: a file for each item, in a folder for each class, and a table of them."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.format.cells import python_values
from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import FOLDER_HINT
from flowdc.format.marks import hidden_name
from flowdc.format.names import sample_key
from flowdc.manager.dataset.card import METADATA_FILE
from flowdc.manager.export.parquet import described, sample_columns
from flowdc.manager.export.places import deliver, files_in_folders
from flowdc.manager.export.samples import read_samples
from flowdc.manager.export.stored_split import (
    Keys,
    StoredSplit,
    digest_of,
    open_parquet,
    row_groups,
)
from flowdc.manager.export.suffixes import suffix_for
from flowdc.protocol.copies import hint
from flowdc.storage import FolderStore, Store
from flowdc.worker.http.body import chunks_of
from flowdc.worker.shard.partition import as_json

_KEEPER = ".keep"  # S3 and git have no empty folders
_AFTER = "++"  # sorts before all that can follow the start of another class's folder
_NO_TABLE = "*/*"
_ITEM = re.compile(r"[^/]+/([0-9]{12})\.\w+(?:\.(?:gz|bz2|xz|zst))?")
_LISTED_AT_ONCE = 100_000
_CHUNK = 1 << 20
# Hugging Face opens a file for each value of a column, or a nested field, that is named so.
_NAMES_A_FILE = re.compile(r"(^|_)file_names?$")


def write_folders(rows: pa.Table, info: DatasetInfo, stem: str, into: Path) -> None:
    for name, sample in zip(_file_names(rows, info), read_samples(rows, into), strict=True):
        (into / name).parent.mkdir(exist_ok=True)
        with (into / name).open("wb") as file:
            file.writelines(chunks_of(sample.body))


def write_metadata(partitions: Iterable[pa.Table], info: DatasetInfo, into: Path) -> None:
    """As parquet: from CSV or JSON, Hugging Face would guess the types anew for each split."""
    tables = (_metadata(rows, info) for rows in partitions)
    first = next(tables)
    schema = first.schema.with_metadata(described(info, {}))
    with pq.ParquetWriter(into / METADATA_FILE, schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def even_out_folders(splits: list[Store], scratch: Path) -> bool:
    """torchvision's ImageFolder numbers the classes by their places among one split's folders.

    So each split gets those of the others. Returns whether some are empty.
    """
    held = list(map(_folders_in_use, splits))
    every = set[str]().union(*held)
    for store, folders in zip(splits, held, strict=True):
        _keep_folders(every - folders, store, scratch)
    return any(folders != every for folders in held)


def hide_empty_folders(splits: list[Store], scratch: Path) -> None:
    """Rename those that are empty in every split, so that they sort into the same places."""
    in_use = set[str]().union(*map(_folders_in_use, splits))
    for store in splits:
        previous = ""  # the last folder that keeps its name
        for folder in sorted({name.partition("/")[0] for name, _ in files_in_folders(store)}):
            hidden = hidden_name(folder.rpartition(_AFTER)[2])
            if folder in in_use or folder == hidden:
                previous = folder
            elif folder != (name := f"{previous}{_AFTER}{hidden}"):
                _keep_folders([name], store, scratch)
                store.remove(f"{folder}/{_KEEPER}")
                if isinstance(store, FolderStore):
                    (store.folder / folder).rmdir()


def is_in_class_folder(name: str) -> bool:
    """Whether this format writes files with such a name."""
    return bool(_ITEM.fullmatch(name)) or name.endswith(f"/{_KEEPER}")


class FoldersSplit(StoredSplit):
    def listings(self) -> Iterator[tuple[str, pa.Table]]:
        if self.store.sizes(METADATA_FILE):
            with open_parquet(self.store, METADATA_FILE) as file:
                for group in row_groups(file):
                    yield METADATA_FILE, self._as_ledger(group)
            return
        items = self._items()  # release 0.2 wrote no table
        while batch := list(itertools.islice(items, _LISTED_AT_ONCE)):
            names, keys, sizes = zip(*batch, strict=True)
            folders = [name.partition("/")[0] for name in names]
            table = pa.table({"file_name": names, "key": keys, "size": sizes, "folder": folders})
            yield _NO_TABLE, self._as_ledger(table)

    def digests(self, file: str, samples: pa.Table) -> list[str | None]:
        return list(map(self._digest, samples["file_name"].to_pylist()))

    def drop(self, file: str, keys: Keys, scratch: Path) -> None:
        """The items are found by their keys, as a user may have moved one to another class."""
        gone, doomed, in_use = set(map(sample_key, keys.tolist())), [], set()
        for name, key, _ in self._items():
            if key in gone:
                doomed.append(name)
            else:
                in_use.add(name.partition("/")[0])
        _keep_folders({name.partition("/")[0] for name in doomed} - in_use, self.store, scratch)
        for name in doomed:
            self.store.remove(name)
        if file != _NO_TABLE:
            self._drop_rows(file, keys, scratch)

    def _items(self) -> Iterator[tuple[str, str, int]]:
        """Each one's name, key and size."""
        for name, size in files_in_folders(self.store):
            if match := _ITEM.fullmatch(name):
                yield name, match[1], size

    def _digest(self, name: str) -> str | None:
        with contextlib.suppress(FileNotFoundError), self.store.open(name) as file:
            return digest_of(iter(lambda: file.read(_CHUNK), b""))
        return None


def _keep_folders(folders: Iterable[str], store: Store, scratch: Path) -> None:
    for folder in folders:
        (scratch / folder).mkdir(parents=True, exist_ok=True)
        (scratch / folder / _KEEPER).touch()
    deliver(scratch, store, is_many=True)


def _folders_in_use(store: Store) -> set[str]:
    paths = (name.partition("/") for name, _ in files_in_folders(store))
    return {folder for folder, _, file in paths if file != _KEEPER}


def _file_names(rows: pa.Table, info: DatasetInfo) -> list[str]:
    columns = (rows[FOLDER_HINT], rows["row"], rows[hint("content_type")], rows["url"])
    return [
        f"{folder}/{sample_key(row)}.{suffix_for(content_type, url, info.kind)}"
        for folder, row, content_type, url in zip(*(c.to_pylist() for c in columns), strict=True)
    ]


def _metadata(rows: pa.Table, info: DatasetInfo) -> pa.Table:
    table, columns = sample_columns(rows, info), {"file_name": pa.array(_file_names(rows, info))}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_nested(column.type) and "file_name" in str(column.type):
            column = pa.array(map(as_json, python_values(column)), pa.string())
        if _NAMES_A_FILE.search(name):
            while name in table.column_names:
                name += "_"
        columns[name] = column
    return pa.table(columns)
