"""The pretokenized cache: a folder of flat little-endian arrays for each dataset.

tokens   every record's ids, BOS and EOS included
offsets  where each row's tokens begin, in bytes, and where the last ones end
kept     for each row, whether it is a record. Dropped rows keep their place, so that
         workers share and shuffle a dataset in the same way with and without the cache
pieces   each piece's first row, and the number of rows
"""

import contextlib
import logging
import mmap
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from flowdc.caches import note_copy
from flowdc.errors import InputError, StorageError
from flowdc.files import sync
from flowdc.format.records import decode_record, encode_record
from flowdc.loaders.tokens.encoder import Encoder, digest
from flowdc.loaders.tokens.records import Array, Chunk, Records
from flowdc.loaders.tokens.shares import PieceRows
from flowdc.loaders.tokens.sources.downloads import DownloadTables
from flowdc.loaders.tokens.sources.protocols import TableSource
from flowdc.loaders.tokens.sources.texts import TextRecipe
from flowdc.storage.locks import holding_lock

log = logging.getLogger(__name__)

_VERSION = 1
_ARRAYS = ("tokens", "offsets", "kept", "pieces")
_CONTENTS = "cache.json"
_NUMBER = np.dtype("<i8")


class CachedSource:
    def __init__(self, folder: Path, dtype: np.dtype[Any], outline: object) -> None:
        self._arguments = folder, dtype, outline
        self._all = Records(
            self._mapped(folder / "tokens", dtype), self._mapped(folder / "offsets", _NUMBER)
        )
        self._kept = self._mapped(folder / "kept", np.dtype(np.bool_))
        self._first_rows = self._mapped(folder / "pieces", _NUMBER)
        self.pieces = len(self._first_rows) - 1
        self.outline = outline
        self.rows, self.tokens = len(self._kept), len(self._all.tokens)
        self.mean_length = self.tokens // max(int(np.count_nonzero(self._kept)), 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedSource, self._arguments

    def handles(self, part: PieceRows) -> Iterator[Array]:
        first, end = self._first_rows[part.piece : part.piece + 2].tolist()
        yield self.records_among(first + part.pick(0, end - first))

    def records_among(self, rows: Array) -> Array:
        handles: Array = rows[self._kept[rows]]
        return handles

    def records(self, handles: Array) -> Chunk:
        return self._all.chunk(handles)

    def _mapped(self, path: Path, dtype: np.dtype[Any]) -> Array:
        if not path.stat().st_size:  # which mmap refuses
            return np.empty(0, dtype)
        with path.open("rb") as file:
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), dtype)


def open_cached(
    cache_dir: Path, origin: TableSource, recipe: TextRecipe, encoder: Encoder, batch_size: int
) -> CachedSource:
    """Of the processes that find no cache, one builds it while the others wait."""
    key = digest([origin.identity, recipe.identity, encoder.identity])
    folder = cache_dir.expanduser().absolute() / key
    if isinstance(origin, DownloadTables):
        note_copy(origin.dataset_identity, folder)
    try:
        if not _is_whole(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with holding_lock(folder.with_suffix(".lock")):
                if not _is_whole(folder):
                    log.info("%s is being tokenized into %s", recipe.spec.label, folder)
                    with _draft_of(folder) as draft:
                        _write(draft, origin, recipe, encoder, batch_size)
        return CachedSource(folder, encoder.dtype, [origin.outline, recipe.identity])
    except OSError as error:
        raise StorageError(
            f"The token cache in {cache_dir} cannot be used: {error}. "
            "Set cache_dir to a writable folder with enough room."
        ) from error


def _is_whole(folder: Path) -> bool:
    try:
        contents = decode_record((folder / _CONTENTS).read_bytes(), dict[str, Any])
        if contents["version"] <= _VERSION:
            return bool(contents["sizes"] == _sizes(folder))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
    raise InputError(
        f"The token cache {folder} has version {contents['version']}, and this FLOW-DC "
        f"reads up to {_VERSION}. Upgrade FLOW-DC, or use another cache_dir."
    )


def _sizes(folder: Path) -> dict[str, int]:
    return {name: os.path.getsize(folder / name) for name in _ARRAYS}


@contextlib.contextmanager
def _draft_of(folder: Path) -> Iterator[Path]:
    """An empty folder that becomes `folder` once it is filled."""
    for remains in [folder, *folder.parent.glob(f"{folder.name}.*.draft")]:
        shutil.rmtree(remains, ignore_errors=True)
    # Where a network mount ignores locks, builders must still never write to the same files.
    draft = folder.with_suffix(f".{uuid.uuid4().hex}.draft")
    draft.mkdir()
    try:
        yield draft
        for path in [*draft.iterdir(), draft]:
            sync(path)
        draft.rename(folder)
        sync(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write(
    folder: Path, origin: TableSource, recipe: TextRecipe, encoder: Encoder, batch_size: int
) -> None:
    with contextlib.ExitStack() as stack:
        tokens, offsets, kept, pieces = (
            stack.enter_context((folder / name).open("wb")) for name in _ARRAYS
        )
        offsets.write(bytes(_NUMBER.itemsize))
        pieces.write(bytes(_NUMBER.itemsize))
        for piece in origin.scan():
            for table in piece:
                texts, places = recipe.texts(table)
                start, sizes = tokens.tell(), np.zeros(len(table), _NUMBER)
                for first in range(0, len(texts), batch_size):
                    batch = texts[first : first + batch_size]
                    records = encoder.encode(batch, recipe.suffix, threads=True)
                    sizes[places[first : first + batch_size]] = np.diff(records.offsets)
                    tokens.write(records.tokens.data)
                offsets.write((start + sizes.cumsum()).astype(_NUMBER).data)
                kept.write(np.isin(np.arange(len(table)), places).data)
            pieces.write(kept.tell().to_bytes(_NUMBER.itemsize, "little"))
    (folder / _CONTENTS).write_bytes(encode_record({"version": _VERSION, "sizes": _sizes(folder)}))
