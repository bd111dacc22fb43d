"""Fills a shard from stored items, as `Batch` fills one from the network."""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Generator, Iterator
from typing import Any

import pyarrow as pa

from flowdc.errors import FlowdcError
from flowdc.format.ledger import EXIF_FIELD, IMAGE_FIELDS
from flowdc.format.names import sample_key
from flowdc.format.outcomes import Reason, Rejected
from flowdc.images.placement import Placement
from flowdc.protocol.alterations import BOX_TRANSFORM, box_transforms
from flowdc.protocol.copies import (
    FILE_HINT,
    PROCESS_HINT,
    STORE_HINT,
    carried_columns,
    damaged_item,
    hint,
    order_of,
)
from flowdc.protocol.task_spec import TaskSpec
from flowdc.protocol.work_folder import WorkFolder
from flowdc.worker.http.body import Body, Spool, chunks_of
from flowdc.worker.http.content import identify, is_whole
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.shard.items import processed, published_hash
from flowdc.worker.shard.partition import Partition
from flowdc.worker.shard.readable import readable
from flowdc.worker.shard.stored import read_stored
from flowdc.worker.shard.writer import History, Item, ShardWriter
from flowdc.worker.work import OfflineWork

_STEP_BYTES = 8 << 20  # read in a thread, then written, while the event loop waits
_STEP_ROWS = 512
_IMAGE_COLUMNS = (*IMAGE_FIELDS.names, EXIF_FIELD.name)
_ALTERATION_COLUMNS = ("error_message", "original_sha256", BOX_TRANSFORM)

Outcome = dict[str, Any]  # a row's carried columns
_Row = tuple[int, Outcome, Item | None]

log = logging.getLogger(__name__)


class Copier(OfflineWork):
    """All or nothing: a copy costs no request, so one that is stopped is made again."""

    def __init__(
        self,
        spec: TaskSpec,
        table: pa.Table,
        partition: Partition,
        writer: ShardWriter,
        folder: WorkFolder,
        runtime: Runtime,
    ) -> None:
        self._spec, self._partition, self._writer = spec, partition, writer
        self._folder, self._runtime = folder, runtime
        self._purpose = order_of(table).purpose
        self._carried = carried_columns(table)
        self._hints = table.select([STORE_HINT, FILE_HINT, PROCESS_HINT, *map(hint, self._carried)])
        self._box_transforms = box_transforms(self._hints)
        self._boxes = partition.column(spec.settings.bbox_col)
        self._is_stopped = False
        self._error: Exception | None = None

    async def run(self) -> None:
        rows = self._rows()
        to_process = self._hints[PROCESS_HINT].to_pylist()
        while not self._is_stopped and (step := await asyncio.to_thread(_next_step, rows)):
            for position, outcome, item in step:
                if self._is_stopped:
                    break
                await self._write(position, outcome, item, to_process[position])
            if self._spec.disk and self._writer.tar_size > self._spec.disk:
                raise FlowdcError("The shard is larger than the task's disk. Raise --task-disk.")
        rows.close()
        if self._is_stopped:
            self._writer.discard()
        if self._error:
            raise self._error

    def stop(self, error: Exception | None = None) -> None:
        self._is_stopped, self._error = True, self._error or error

    def wind_down(self) -> None:
        """A part of a copy is of no use, so it goes on."""

    async def _write(
        self, position: int, outcome: Outcome, item: Item | None, process: bool
    ) -> None:
        history = History(
            attempts=outcome.get("attempts") or 0,
            http_status=outcome.get("http_status"),
            final_url=outcome.get("final_url"),
            declared_size=outcome.get("declared_size"),
            content_type=None if item else outcome.get("content_type"),
            fetched_at=outcome.get("fetched_at"),
            validator=outcome.get("http_validator"),
            is_reencoded=None if self._purpose == "reuse" else outcome.get("reencoded"),
        )
        if item is None:
            reason, message = Reason.named(outcome["reason"]), outcome.get("error_message") or ""
            self._writer.add_failure(position, reason, message, history)
            return
        try:
            stored = await self._processed(position, item) if process else item
            if self._purpose == "reuse" and not process:  # an older dataset may hold a HEIC
                spec = self._spec
                stored = await readable(
                    item, spec.kind, spec.settings, self._runtime, self._folder.path
                )
            self._writer.add_success(position, stored, history)
        except Rejected as rejected:
            if self._purpose == "export":
                self._writer.add_failure(position, rejected.reason, rejected.message, history)
        finally:
            _close(item.body)

    async def _processed(self, position: int, item: Item) -> Item:
        boxes = self._boxes[position] if self._boxes else None
        transform = self._box_transforms[position].as_py()
        placement = Placement.from_json(transform) if transform else None
        return await processed(item, self._spec.settings, self._runtime, boxes, placement)

    def _rows(self) -> Generator[_Row, None, None]:
        """Leaves out the rows whose item is unusable."""
        with contextlib.closing(read_stored(self._hints, self._folder.path)) as bodies:
            for position, (outcome, body) in enumerate(zip(self._outcomes(), bodies, strict=True)):
                try:
                    item = None if body is None else self._checked(position, outcome, body)
                except Rejected as rejected:
                    _close(body)
                    self._report_unusable(position, rejected.message)
                else:
                    yield position, outcome, item

    def _outcomes(self) -> Iterator[Outcome]:
        columns = {name: self._hints[hint(name)] for name in self._carried}
        if "fetched_at" in columns:
            columns["fetched_at"] = columns["fetched_at"].cast(pa.int64())
        for batch in pa.table(columns).to_batches(_STEP_ROWS):
            values = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            yield from (dict(zip(self._carried, row, strict=True)) for row in values)

    def _checked(self, position: int, outcome: Outcome, body: Body) -> Item:
        digest, content_type = _digest("sha256", body), outcome.get("content_type")
        if len(body) != outcome["size"] or outcome.get("sha256") not in (None, digest):
            raise Rejected(Reason.HASH_MISMATCH, "it does not match its sha256")
        if self._purpose == "reuse":
            content_type = identify(body, self._spec.kind, "/", charset=outcome.get("item_charset"))
            if not is_whole(body, content_type):
                raise Rejected(Reason.TRUNCATED, "its end is missing")
            self._check_published_hash(position, body, outcome.get("original_sha256"))
        assert content_type
        # Without image options, no sample's JSON has an image field.
        image = _known(outcome, _IMAGE_COLUMNS) if "original_width" in outcome else None
        charset, alterations = outcome.get("item_charset"), _known(outcome, _ALTERATION_COLUMNS)
        return Item(body, content_type, digest, image, charset, alterations)

    def _check_published_hash(self, position: int, body: Body, original: str | None) -> None:
        hashes = self._partition.hashes
        if hashes and (published := published_hash(hashes[position])):
            algorithm, wanted = published
            if wanted not in (original, _digest(algorithm, body)):
                raise Rejected(Reason.HASH_MISMATCH, "it differs from the manifest's hash")

    def _report_unusable(self, position: int, fault: str) -> None:
        store, tar = (self._hints[name][position].as_py() for name in (STORE_HINT, FILE_HINT))
        row = self._partition.rows[position]
        if self._purpose == "export":
            raise damaged_item(row, store, tar)
        what = f"The item of sample {sample_key(row)} in {store}/{tar}"
        log.warning("%s is left to be fetched: %s", what, fault)


def _known(outcome: Outcome, names: tuple[str, ...]) -> Outcome:
    return {name: outcome[name] for name in names if outcome.get(name) is not None}


def _next_step(rows: Iterator[_Row]) -> list[_Row]:
    step, size = [], 0
    for row in rows:
        step.append(row)
        size += len(item.body) if (item := row[2]) else 0
        if size >= _STEP_BYTES or len(step) == _STEP_ROWS:
            break
    return step


def _digest(algorithm: str, body: Body) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in [body] if isinstance(body, bytes) else chunks_of(body):
        digest.update(chunk)
    return digest.hexdigest()


def _close(body: Body | None) -> None:
    if isinstance(body, Spool):
        body.close()
