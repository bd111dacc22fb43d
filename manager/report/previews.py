"""Thumbnails and excerpts of stored items, read from the tars wherever those are."""

import base64
import contextlib
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random
from typing import Any

from flowdc.errors import FlowdcError
from flowdc.format.dataset import Dataset
from flowdc.format.ledger import NO_CLASS, sample_lines
from flowdc.format.names import sample_key
from flowdc.format.outcomes import Rejected
from flowdc.format.summary import Summary, commonest_bodies
from flowdc.images.processing import process_image
from flowdc.images.rgb import open_image
from flowdc.settings.images import ImageOptions

_SAMPLES = 30
_PLACEHOLDERS = 6
_LARGEST_IMAGE = 32_000_000  # bytes
_EXCERPT = 240  # bytes
_JPEG_HEADERS, _READS_AT_ONCE = 200_000, 8
_THUMBNAIL = ImageOptions(image_size=144, resize_mode="center_crop", encode_quality=80)
_COLUMNS = ("key", "host", "class_id", "content_type", "size", "item_offset")


@dataclass(frozen=True)
class Preview:
    key: str
    host: str
    label: str | None
    caption: str
    content_type: str
    size: int
    thumbnail: str | None  # a JPEG in base64
    excerpt: str | None


@dataclass(frozen=True)
class Placeholder:
    sha256: str
    urls: int
    example: Preview


class Previewer:
    def __init__(self, dataset: Dataset, summaries: Sequence[Summary]) -> None:
        self._dataset, self._caption = dataset, dataset.info.columns.caption
        self._shards = [summary for summary in summaries if summary.tar]
        self._unreachable: set[str] = set()
        self.trouble: str | None = None  # why some items could not be read

    def samples(self) -> list[Preview]:
        return [self._preview(shard, item) for shard, item in self._drawn(_SAMPLES)]

    def of_rows(self, shard: Summary, rows: Sequence[int]) -> list[Preview]:
        keys = set(map(sample_key, rows))
        return [self._preview(shard, item) for item in self._items(shard) if item["key"] in keys]

    def dimensions(self, count: int) -> list[tuple[int, int]]:
        """Of so many pictures at random, or of those whose start tells them."""

        def read(shard: Summary, item: Mapping[str, Any]) -> list[tuple[int, int]]:
            size = item["size"] if item["content_type"] != "image/jpeg" else _JPEG_HEADERS
            start = self._read(shard, item["item_offset"], min(item["size"], size, _LARGEST_IMAGE))
            with contextlib.suppress(Exception):  # Pillow raises errors of every type
                return [open_image(start).size]
            return []

        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            found = pool.map(lambda drawn: read(*drawn), self._drawn(count))
            return list(itertools.chain.from_iterable(found))

    def placeholders(self) -> list[Placeholder]:
        placeholders = []
        for shard, body in commonest_bodies(self._shards, _PLACEHOLDERS):
            item = next(item for item in self._items(shard) if item["key"] == body.key)
            placeholders.append(Placeholder(body.sha256, body.urls, self._preview(shard, item)))
        return placeholders

    def _drawn(self, count: int) -> list[tuple[Summary, dict[str, Any]]]:
        """A seeded random choice of the stored items."""
        random, weights = Random(0), [shard.successes for shard in self._shards]
        drawn = random.sample(range(len(weights)), min(count, sum(weights)), counts=weights or None)
        return [
            (self._shards[index], item)
            for index, own in Counter(drawn).items()
            for item in random.sample(self._items(self._shards[index]), own)
        ]

    def _items(self, shard: Summary) -> list[dict[str, Any]]:
        ledger = self._dataset.ledger(shard.stem, [*_COLUMNS, *filter(None, [self._caption])])
        return list(sample_lines(ledger).to_pylist())

    def _preview(self, shard: Summary, item: Mapping[str, Any]) -> Preview:
        content_type, size = item["content_type"] or "", item["size"]
        thumbnail = excerpt = None
        if content_type.startswith("image/") and size <= _LARGEST_IMAGE:
            thumbnail = _thumbnail(self._read(shard, item["item_offset"], size))
        elif content_type.startswith("text/") or self._dataset.info.kind == "text":
            start = self._read(shard, item["item_offset"], min(size, _EXCERPT))
            excerpt = " ".join(start.decode(errors="ignore").split())
        labelled = item["class_id"] != NO_CLASS
        label = self._dataset.info.classes[item["class_id"]] if labelled else None
        caption = str(item.get(self._caption or "") or "")[:_EXCERPT]
        return Preview(
            item["key"], item["host"], label, caption, content_type, size, thumbnail, excerpt
        )

    def _read(self, shard: Summary, start: int, size: int) -> bytes:
        """Nothing, if the tar cannot be read: the rest of the page is still worth having."""
        store = self._dataset.tars([shard])
        if not store.reads_ranges:
            self.trouble = (
                f"The tars were uploaded to {store.location}, which gives only whole tars."
            )
        elif store.location not in self._unreachable:
            try:
                return store.read(str(shard.tar), start, size)
            except FileNotFoundError:
                self.trouble = f"{shard.tar} is missing. Run flowdc verify."
            except (FlowdcError, OSError) as error:
                self.trouble = str(error)
                self._unreachable.add(store.location)  # or each item would wait for its timeouts
        return b""


def _thumbnail(body: bytes) -> str | None:
    try:
        return base64.b64encode(process_image(body, _THUMBNAIL).body).decode()
    except Rejected:
        return None
