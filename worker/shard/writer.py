"""Appends samples to the tar, and every row's outcome to the journal."""

import contextlib
import os
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from flowdc.format.ledger import SIDECAR_SUFFIXES
from flowdc.format.names import ITEM_SUFFIXES, UNLABELLED_FOLDER, Kind, Layout, sample_key
from flowdc.format.outcomes import Reason
from flowdc.format.records import encode_record
from flowdc.format.tar import BLOCK
from flowdc.protocol.blocklist import Blocklist
from flowdc.protocol.work_folder import Provenance, WorkFolder
from flowdc.storage.locks import lock_until_closed
from flowdc.text import printable
from flowdc.worker.http.body import Body, chunks_of, write_all
from flowdc.worker.http.content import EXTENSIONS
from flowdc.worker.process.write_clock import write_clock
from flowdc.worker.shard.partition import Partition
from flowdc.worker.shard.tar import PADDING, Headers

_BATCH_BYTES = 1 << 19
_RELEASE_BYTES = 8 << 20
_BATCH_LINES = 256  # at three buffers a sample, a batch fits the 1,024 that one writev takes
_MAX_MESSAGE_LENGTH = 300
_MAX_INT64 = 2**63 - 1
_SIDECAR_FIELDS = {suffix: (f"{suffix}_offset", f"{suffix}_size") for suffix in SIDECAR_SUFFIXES}


@dataclass(slots=True)
class Item:
    body: Body
    content_type: str
    sha256: str
    image_fields: dict[str, Any] | None = None
    charset: str | None = None  # of a text, as its host declared it
    ledger_fields: dict[str, Any] | None = None  # unlike `image_fields`, not for the sample's JSON


@dataclass(slots=True, eq=False)
class History:
    """What a row's requests came to."""

    attempts: int = 0
    http_status: int | None = None
    final_url: str | None = None
    declared_size: int | None = None  # the Content-Length of an item that was refused as too large
    content_type: str | None = None  # of a body that was refused as of the wrong kind
    fetched_at: int | None = None  # in ms since 1970, where the outcome is copied from a ledger
    validator: str | None = None  # the item's ETag, or else its Last-Modified
    is_reencoded: bool | None = None  # None unless the row is a recipe's
    findings: list[tuple[str, str]] | None = None  # to add to the lists in its host's summary


class ShardWriter:
    """Writes block, so that a slow disk slows the downloads instead of filling the memory."""

    def __init__(
        self,
        folder: WorkFolder,
        provenance: Provenance,
        partition: Partition,
        kind: Kind,
        layout: Layout,
        blocklist: Blocklist | None = None,
        *,
        is_read_again: bool = False,  # as when the tar is then uploaded or sent to the manager
    ) -> None:
        self.reasons: Counter[str] = Counter()
        self.item_bytes = 0
        self.tar_size = 0
        self._partition = partition
        self._suffix = ITEM_SUFFIXES[kind] if layout == "webdataset" else None
        self._headers = Headers(int(provenance.started_at))
        self._buffers: list[bytes] = []
        self._blocklist = blocklist
        provenance = replace(provenance, is_copy=partition.is_copy)
        self._lines = [encode_record(provenance) + b"\n"]
        self._flushed = self._released = 0
        self._releases_pages = not is_read_again and hasattr(os, "posix_fadvise")
        folder.path.mkdir(parents=True, exist_ok=True)
        self._journal = os.open(folder.journal, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self._tar = os.open(folder.tar, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        lock_until_closed(self._journal)  # the manager salvages only the folders of dead tasks

    def add_success(self, position: int, item: Item, history: History) -> None:
        if self._blocklist and (rule := _rule_against(item, history, self._blocklist)):
            self.add_failure(position, Reason.TAKEN_DOWN, f"rule {rule}", history)
            return
        entry = self._entry(position, Reason.OK, history)
        key, size = entry["key"], len(item.body)
        entry["content_type"], entry["size"], entry["sha256"] = item.content_type, size, item.sha256
        entry["http_validator"] = history.validator
        if history.is_reencoded is not None:
            entry["reencoded"] = history.is_reencoded
        if item.ledger_fields:
            entry.update(item.ledger_fields)
        if item.image_fields:
            entry.update(item.image_fields)
        if item.charset:
            entry["item_charset"] = printable(item.charset[:_MAX_MESSAGE_LENGTH])
        header = self._headers.make(self._item_name(position, key, item).encode(), size)
        entry["item_offset"] = self.tar_size + len(header)
        after = [PADDING[size % BLOCK]]
        end = entry["item_offset"] + size + len(after[0])
        for suffix, content in self._sidecars(position, key, item):
            length = len(content)
            offset_field, size_field = _SIDECAR_FIELDS[suffix]
            entry[offset_field], entry[size_field] = end + BLOCK, length
            padding = PADDING[length % BLOCK]
            after += self._headers.make(f"{key}.{suffix}".encode(), length), content, padding
            end += BLOCK + length + len(padding)
        if isinstance(item.body, bytes):
            self._buffers += header, item.body, b"".join(after)
        else:
            write_all(self._tar, [*self._buffers, header])
            for chunk in chunks_of(item.body):
                write_all(self._tar, [chunk])
            self._buffers = after
        entry["end"] = self.tar_size = end
        self.item_bytes += size
        self._record(entry)

    def add_failure(self, position: int, reason: Reason, message: str, history: History) -> None:
        if self._blocklist and (rule := self._blocklist.rule_against(history.final_url)):
            reason, message = Reason.TAKEN_DOWN, f"rule {rule}"
        entry = self._entry(position, reason, history)
        entry["error_message"] = printable(message[:_MAX_MESSAGE_LENGTH])
        if history.declared_size is not None:
            entry["declared_size"] = min(history.declared_size, _MAX_INT64)
        if history.content_type:
            entry["content_type"] = history.content_type
        self._record(entry)

    def flush(self) -> None:
        buffers, lines = self._buffers, self._lines
        self._buffers, self._lines, self._flushed = [], [], self.tar_size
        if buffers:
            write_all(self._tar, buffers)
        if lines:
            write_all(self._journal, lines)
        if self._releases_pages and self.tar_size - self._released >= _RELEASE_BYTES:
            # Starts the write-back and frees the pages that are on the disk, so that a download
            # reuses a few MB of the page cache instead of evicting everything else.
            self._released = self.tar_size
            with write_clock, contextlib.suppress(OSError):
                os.posix_fadvise(self._tar, 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        os.close(self._tar)
        os.close(self._journal)

    def discard(self) -> None:
        """Take back everything, so that no shard comes of this task."""
        self._buffers, self._lines = [], []
        os.ftruncate(self._journal, 0)
        os.ftruncate(self._tar, 0)

    def _item_name(self, position: int, key: str, item: Item) -> str:
        if self._suffix:
            return f"{key}.{self._suffix}"
        folders = self._partition.folders
        folder = (folders and folders[position]) or UNLABELLED_FOLDER
        return f"{folder}/{key}.{EXTENSIONS.get(item.content_type, 'bin')}"

    def _sidecars(self, position: int, key: str, item: Item) -> list[tuple[str, bytes]]:
        if not self._suffix:
            return []
        partition = self._partition
        caption = partition.captions[position] if partition.captions else ""
        fields = {
            "key": key,
            "url": partition.public_urls[position],
            "label": (partition.labels and partition.labels[position]) or "",
            "class_id": partition.class_ids[position],
            "caption": caption,
            "content_type": item.content_type,
            "size": len(item.body),
            "sha256": item.sha256,
            "metadata": partition.metadata[position],
        }
        if item.image_fields:
            fields.update(item.image_fields)
        sidecars = [("json", encode_record(fields))]
        if partition.labels:
            sidecars.append(("cls", b"%d" % partition.class_ids[position]))
        if partition.captions and self._suffix != "txt":
            sidecars.append(("txt", caption.encode()))
        return sidecars

    def _entry(self, position: int, reason: Reason, history: History) -> dict[str, Any]:
        return {
            "position": position,
            "key": sample_key(self._partition.rows[position]),
            "status": reason.status,
            "reason": reason,
            "retryable": reason.retryable,
            "http_status": history.http_status,
            "attempts": history.attempts,
            "fetched_at": history.fetched_at or time.time_ns() // 1_000_000,
            "final_url": history.final_url,
            "findings": history.findings,
        }

    def _record(self, entry: dict[str, Any]) -> None:
        self.reasons[entry["reason"]] += 1
        self._lines.append(encode_record(entry) + b"\n")
        if self.tar_size - self._flushed >= _BATCH_BYTES or len(self._lines) >= _BATCH_LINES:
            self.flush()


def _rule_against(item: Item, history: History, blocklist: Blocklist) -> int:
    original = (item.image_fields or item.ledger_fields or {}).get("original_sha256")
    return blocklist.rule_against(history.final_url, item.sha256, original)
