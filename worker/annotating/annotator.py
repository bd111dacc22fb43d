"""The `Work` of an annotation task."""

import asyncio
import contextlib
import logging
import socket
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from flowdc.errors import FlowdcError
from flowdc.files import is_disk_full
from flowdc.format.added_columns import item_marks
from flowdc.format.names import ITEM_SUFFIXES, sample_key
from flowdc.format.outcomes import Reason
from flowdc.format.records import decode_record, encode_record
from flowdc.format.samples import choose_decoders, decode_fields
from flowdc.images.perceptual import measure
from flowdc.protocol.annotations import BOX_HINT, ITEM, ROW, AnnotationOrder, Failure, append_batch
from flowdc.protocol.task_spec import TaskSpec
from flowdc.protocol.work_folder import WorkFolder
from flowdc.worker.annotating.function import WrongFunction, as_columns, explain, load_function
from flowdc.worker.annotating.samples import Stored, read_samples
from flowdc.worker.work import OfflineWork

_BATCH_BYTES = 250_000_000  # decoded; 64 photos of a camera would take 3 GB
_BATCH_PATIENCE = 2.0  # seconds that a stopped task waits for the batch under way

_Decoded = tuple[Stored, dict[str, Any] | None]  # None if it cannot be

log = logging.getLogger(__name__)


class Annotator(OfflineWork):
    """All of it runs in a thread, so that the task goes on reporting while a model loads."""

    def __init__(self, spec: TaskSpec, order: Path, partition: pa.Table, folder: WorkFolder):
        self.reasons: Counter[str] = Counter()
        self.item_bytes = 0
        self._order = decode_record(order.read_bytes(), AnnotationOrder)
        self._spec, self._partition, self._folder = spec, partition, folder
        self._suffix = ITEM_SUFFIXES[spec.kind]
        self._decoders = choose_decoders(True, None, spec.kind)
        self._names: list[str] = []  # of the columns, once a batch has told them
        self._is_winding_down = False
        self._stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        folder.path.mkdir(parents=True, exist_ok=True)

    async def run(self) -> None:
        working = asyncio.ensure_future(asyncio.to_thread(self._work))
        await asyncio.wait([working, self._stopped], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([working], timeout=_BATCH_PATIENCE)
        if working.done():
            working.result()

    def wind_down(self) -> None:
        self._is_winding_down = True

    def stop(self, error: Exception | None = None) -> None:
        self.wind_down()
        if not self._stopped.done():
            self._stopped.set_result(None)

    def _work(self) -> None:
        try:
            self._function = load_function(self._order) if self._order.code else self._measured
            with self._folder.values.open("wb") as file:
                for batch in self._batches():
                    self._annotate(batch, file)
        except (WrongFunction, FlowdcError) as error:
            log.info("The annotation failed", exc_info=error)
            failure = Failure(str(error), isinstance(error, WrongFunction))
            self._folder.failure.write_bytes(encode_record(failure))

    def _batches(self) -> Iterator[list[_Decoded]]:
        """Each list is emptied once the next is asked for."""
        batch, size = list[_Decoded](), 0
        try:
            for stored in read_samples(self._partition, self._suffix, self._folder.path):
                if self._is_winding_down:
                    return
                batch.append((stored, sample := self._decoded(stored)))
                picture = (sample or {}).get("jpg")
                size += stored.line["size"] + (4 * picture.width * picture.height if picture else 0)
                if len(batch) == self._order.batch_size or size > _BATCH_BYTES:
                    yield batch
                    batch.clear()
                    size = 0
            yield batch
        except OSError as error:
            if is_disk_full(error):
                raise
            raise FlowdcError(
                f"{socket.gethostname()} cannot read a tar: {error}. Workers need the dataset on "
                "a shared disk, or on S3. If the tar is lost, run `flowdc verify --repair`."
            ) from None

    def _annotate(self, decoded: list[_Decoded], file: BinaryIO) -> None:
        self._write([stored for stored, sample in decoded if sample is None], {}, file)
        if not (batch := [stored for stored, sample in decoded if sample is not None]):
            return
        try:
            result = self._function([sample for _, sample in decoded if sample is not None])
        except BaseException as error:
            decoded.clear()
            raise self._blame(batch, error, file) from error
        self._write(batch, self._columns(result, len(batch)), file)

    def _blame(self, batch: list[Stored], error: BaseException, file: BinaryIO) -> FlowdcError:
        """Tries the samples one by one, to name the first at which the function fails."""
        keys = [sample_key(stored.line["row"]) for stored in batch]
        for stored in batch[: len(batch) * (len(batch) > 1)]:
            self._annotate([(stored, self._decoded(stored))], file)
        what = f"sample {keys[0]}"
        if len(batch) > 1:
            what = f"a batch of {len(batch)} that begins with {what}, and on none of them alone"
        return FlowdcError(
            f"{self._order.heading.origin} failed on {what}: {explain(error, self._order)}"
        )

    def _decoded(self, stored: Stored) -> dict[str, Any] | None:
        with contextlib.suppress(ValueError):
            if self._order.image_columns:
                return measure(stored.members[self._suffix], stored.line[BOX_HINT])._asdict()
            sample: dict[str, Any] = dict(stored.members)
            decode_fields(sample, self._decoders, stored.line["item_charset"])
            return {"__key__": sample_key(stored.line["row"]), **sample}
        return None

    def _measured(self, pictures: list[dict[str, Any]]) -> dict[str, list[Any]]:
        names = self._order.image_columns
        return {name: [picture[what] for picture in pictures] for what, name in names.items()}

    def _columns(self, result: Any, count: int) -> dict[str, pa.Array]:
        columns = as_columns(result, count, self._order)
        self._names = self._names or sorted(columns)
        if sorted(columns) != self._names:
            raise WrongFunction(
                f"{self._order.heading.origin} returned the columns {', '.join(self._names)}, and "
                f"then {', '.join(columns)}. Return the same ones always, with None for no value."
            )
        return columns

    def _write(self, batch: list[Stored], columns: dict[str, pa.Array], file: BinaryIO) -> None:
        if batch:
            digests = pa.table({"sha256": [stored.line["sha256"] for stored in batch]})
            keys = {ROW: [stored.line["row"] for stored in batch], ITEM: item_marks(digests)}
            append_batch(file, self._order.heading, self._spec.partition, pa.table(keys | columns))
            reason = Reason.OK if columns else Reason.UNDECODABLE
            self.reasons = self.reasons + Counter({reason: len(batch)})  # the loop reads it
            self.item_bytes += sum(stored.line["size"] for stored in batch)
