"""A manifest of the files in a folder, or of the objects below s3://BUCKET/PREFIX."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.errors import InputError
from flowdc.files import sync
from flowdc.format.names import INFO_FILE
from flowdc.settings.sources import normal_source
from flowdc.storage.s3_client import is_s3, s3_errors, sizes_below

_SCHEMA = pa.schema({"url": pa.string(), "label": pa.string()})
_ROW_GROUP_ROWS = 1 << 16

_Row = tuple[str, str | None]


@dataclass
class Listed:
    rows: int = 0
    labels: set[str | None] = field(default_factory=set)
    notices: Counter[str] = field(default_factory=Counter)  # of how many files each holds


def build_files(source: str, output: Path, *, requester_pays: bool = False) -> Listed:
    """Each row's label is the name of its folder. A file at the top has none."""
    root, listed = normal_source(source, "flowdc manifest files"), Listed()
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"-o {output} cannot be written. Give a file in a folder that exists.")
    output = Path(os.path.realpath(output.parent), output.name)
    rows = _objects(root, requester_pays) if is_s3(root) else _files(root, output, listed)
    draft = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        with pq.ParquetWriter(draft, _SCHEMA, compression="zstd") as writer:
            while batch := list(itertools.islice(rows, _ROW_GROUP_ROWS)):
                urls, labels = zip(*batch, strict=True)
                writer.write_table(pa.table([urls, labels], _SCHEMA))
                listed.rows += len(batch)
                listed.labels.update(filter(None, labels))
        if not listed.rows:
            raise InputError(f"{source} holds no files, so nothing was written. Check its name.")
        sync(draft)
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)
    return listed


def _objects(root: str, requester_pays: bool) -> Iterator[_Row]:
    bucket, _, prefix = root.removeprefix("s3://").partition("/")
    payer = {"RequestPayer": "requester"} if requester_pays else {}
    with s3_errors(root):
        for key, _ in sizes_below(bucket, prefix, **payer):
            *folders, name = key.removeprefix(prefix).split("/")
            if name and not any(part.startswith(".") for part in (*folders, name)):
                yield f"s3://{bucket}/{key}", (folders[-1] or None) if folders else None


def _files(root: str, output: Path, listed: Listed) -> Iterator[_Row]:
    """Paths start at the manifest's folder, so a dataset does not publish where that lies."""
    folders = [root]
    while folders:
        folder = folders.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            raise InputError(
                f"{folder} cannot be listed ({error.strerror}). Mend its rights, or move it away."
            ) from None
        entries = [entry for entry in entries if not entry.name.startswith(".")]
        folders += [
            entry.path
            for entry in entries
            if entry.is_dir(follow_symlinks=False) and not _is_dataset(entry.path)
        ]
        start = os.path.relpath(folder, output.parent)
        start = start if start.partition("/")[0] in (".", "..") else f"./{start}"
        label = os.fsencode(os.path.basename(folder)).decode(errors="replace")
        for entry in reversed(entries):
            if entry.is_dir(follow_symlinks=False) or entry.path == str(output):
                continue
            if not os.path.isfile(entry) if entry.is_symlink() else not entry.is_file():
                listed.notices["Left out, as links to folders, dead links or special files"] += 1
                continue
            if entry.is_symlink() and not Path(entry).resolve().is_relative_to(root):
                listed.notices["Links to other folders, which need an --allow-source too"] += 1
            path = f"{start}/{entry.name}"
            if path != path.rstrip() or not path.isprintable():  # no cell could hold it as it is
                path = f"file://{quote(os.fsencode(entry.path))}"
            yield path, None if folder == root else label


def _is_dataset(folder: str) -> bool:
    return all(os.path.exists(os.path.join(folder, name)) for name in (INFO_FILE, ".flowdc"))
