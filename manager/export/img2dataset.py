"""`--format img2dataset`: shards with the fields that img2dataset writes."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.format.info import DatasetInfo
from flowdc.format.ledger import IMAGE_FIELDS
from flowdc.format.names import (
    ITEM_SUFFIXES,
    ledger_name,
    shard_files,
    stem_of,
    summary_name,
    tar_name,
)
from flowdc.format.records import encode_indented, encode_record
from flowdc.format.secrets import public_urls, without_secrets
from flowdc.format.splits import HISTORY_KEY, SplitHistory
from flowdc.format.tar import BLOCK, TarStream, members
from flowdc.images.decoding import upright
from flowdc.images.geometry import Size
from flowdc.images.rgb import open_image, turn_of
from flowdc.manager.export.places import deliver
from flowdc.manager.export.samples import joined, ledger_column, manifest_columns, read_samples
from flowdc.manager.export.stored_split import (
    Keys,
    StoredSplit,
    digest_of,
    open_parquet,
    shard_tables,
)
from flowdc.protocol.copies import hint
from flowdc.worker.http.body import Body, chunks_of
from flowdc.worker.shard.partition import Partition
from flowdc.worker.shard.tar import END_OF_ARCHIVE, PADDING, Headers

_HEAD_BYTES = 4 << 20  # holds an image's header
_CHUNK = 1 << 20
_CARRIED = ("sha256", "error_message", "exif", *IMAGE_FIELDS.names)
_LEDGER_NAMES = {"sha256": "original_sha256", "stored_sha256": "sha256"}


def write_img2dataset(rows: pa.Table, info: DatasetInfo, stem: str, into: Path) -> None:
    """Its tar, its parquet file and its summary. `sha256` is of the bytes that the host sent."""
    started, partition = time.time(), Partition(rows, info.columns)
    records, outcomes = [], {name: ledger_column(rows, name) for name in _CARRIED}
    with _writing_tar(into / tar_name(stem)) as add_member:

        def add(name: str, content: Body) -> None:
            add_member(name, len(content), chunks_of(content))

        for place, sample in enumerate(read_samples(rows, into)):
            width, height = _dimensions(sample.body) if info.kind == "image" else (None, None)
            caption = {"caption": partition.captions[place]} if partition.captions else {}
            record: dict[str, object] = caption | {
                "url": partition.public_urls[place],
                "key": sample.key,
                "status": "success",
                "error_message": outcomes["error_message"][place],
                "width": width,
                "height": height,
                "original_width": outcomes["original_width"][place] or width,
                "original_height": outcomes["original_height"][place] or height,
                "exif": outcomes["exif"][place],
                "sha256": outcomes["original_sha256"][place] or outcomes["sha256"][place],
            }
            records.append(record)
            label = {info.columns.label: partition.labels[place]} if partition.labels else {}
            add(f"{sample.key}.{info.item_suffix}", sample.body)
            metadata = msgspec.json.decode(partition.metadata[place])
            add(f"{sample.key}.json", encode_record(metadata | label | record))
            if partition.captions and info.kind != "text":
                add(f"{sample.key}.txt", partition.captions[place].encode())
    types = {n: pa.int32() if n.endswith(("width", "height")) else pa.string() for n in records[0]}
    ours = {name: pa.array([r[name] for r in records], kind) for name, kind in types.items()}
    ours["size"], ours["stored_sha256"] = rows[hint("size")], rows[hint("sha256")]
    ours |= {"class_id": rows["class_id"]} if info.columns.label else {}
    others = manifest_columns(rows, info.columns.url, info.columns.caption)
    history = {HISTORY_KEY: encode_record(SplitHistory(info.split_rules, info.split_seeds))}
    pq.write_table(joined(ours, others).replace_schema_metadata(history), into / ledger_name(stem))
    _write_summary(into / summary_name(stem), len(rows), started)


class Img2datasetSplit(StoredSplit):
    def listings(self) -> Iterator[tuple[str, pa.Table]]:
        sizes = self.store.sizes()
        for name in shard_tables(self.store):
            tar = tar_name(str(stem_of(name)))
            with open_parquet(self.store, name) as file:
                table = file.read(use_threads=False)
            names = [_LEDGER_NAMES.get(name, name) for name in table.column_names]
            yield tar, self._as_ledger(table.rename_columns(names), sizes.get(tar, 0))

    def digests(self, file: str, samples: pa.Table) -> list[str | None]:
        suffix = ITEM_SUFFIXES[self.description.kind]
        found = {name: digest_of(chunks) for name, _, chunks in self._members(file)}
        return [found.get(f"{key}.{suffix}") for key in samples["key"].to_pylist()]

    def drop(self, file: str, keys: Keys, scratch: Path) -> None:
        stem, started, kept = str(stem_of(file)), time.time(), set()
        with open_parquet(self.store, ledger_name(stem)) as table:
            lines = table.read(use_threads=False)
        listed, cleaner = lines["key"], _cleaner(lines)
        gone = set(listed.filter(np.isin(listed.cast(pa.int64()), keys)).to_pylist())
        if len(gone) == len(listed):
            for name in filter(self.store.sizes, shard_files(stem)):
                self.store.remove(name)
            return
        item_suffix = ITEM_SUFFIXES[self.description.kind]
        with _writing_tar(scratch / file) as add_member:
            for name, size, chunks in self._members(file):
                key, _, suffix = name.partition(".")
                if key in gone:
                    continue
                if cleaner and suffix != item_suffix:
                    content = b"".join(chunks)
                    if suffix == "json":
                        content = encode_record(cleaner(msgspec.json.decode(content)))
                    else:
                        content = cleaner(content.decode()).encode()
                    size, chunks = len(content), iter([content])
                add_member(name, size, chunks)
                kept.add(key)
        _write_summary(scratch / summary_name(stem), len(kept), started)
        deliver(scratch, self.store)
        self._drop_rows(ledger_name(stem), keys, scratch)

    def _members(self, tar: str) -> Iterator[tuple[str, int, Iterator[bytes]]]:
        """Each one's name, size and content, which is good until the next is asked for."""
        with self.store.open(tar) as file:
            stream = TarStream(file)
            for name, _, start, size in members(stream.read):
                end = start + size
                starts = range(start, end, _CHUNK)
                yield name, size, map(stream.read, starts, [min(_CHUNK, end - s) for s in starts])


def _cleaner(lines: pa.Table) -> Callable[[Any], Any] | None:
    """What takes the secrets out of these samples' JSON, if an earlier release has left some."""
    if (public := without_secrets(lines)) is lines:
        return None
    urls = dict(zip(lines["url"].to_pylist(), public["url"].to_pylist(), strict=True))

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: cleaned(part) for name, part in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        if isinstance(value, str) and "/" in value:
            return urls.get(value) or public_urls(pa.array([value]))[0].as_py()
        return value

    return cleaned


@contextlib.contextmanager
def _writing_tar(path: Path) -> Iterator[Callable[[str, int, Iterable[bytes]], None]]:
    """Gives the function that adds a member, by its name, size and content."""
    headers = Headers(int(time.time()))
    with path.open("wb") as tar:

        def add_member(name: str, size: int, chunks: Iterable[bytes]) -> None:
            tar.write(headers.make(name.encode(), size))
            tar.writelines(chunks)
            tar.write(PADDING[size % BLOCK])

        yield add_member
        tar.write(END_OF_ARCHIVE)


def _write_summary(path: Path, count: int, started: float) -> None:
    ended = time.time()
    summary = {
        "count": count,
        "successes": count,
        "failed_to_download": 0,
        "failed_to_resize": 0,
        "duration": ended - started,
        "start_time": started,
        "end_time": ended,
        "status_dict": {"success": count},
    }
    path.write_bytes(encode_indented(summary))


def _dimensions(body: Body) -> tuple[int, int] | tuple[None, None]:
    try:
        with open_image(body[:_HEAD_BYTES]) as image:
            # To look for a PNG's EXIF, Pillow would decode it.
            return upright(Size(*image.size), None if image.format == "PNG" else turn_of(image))
    except Exception:  # a download stores images without decoding them
        return None, None
