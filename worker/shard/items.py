"""From a received body to the item that is stored: the manifest's hash, and image processing."""

import asyncio
import hashlib

from flowdc.format.outcomes import Reason, Rejected
from flowdc.images.placement import UNMOVED, Placement
from flowdc.protocol.alterations import BOX_TRANSFORM
from flowdc.settings.images import ImageOptions
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.shard.writer import Item

_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256"}  # by the length of the hex digest
_OF_THE_ORIGINAL = ("original_width", "original_height", "original_sha256", "exif")

LARGEST_TO_DECODE = 256_000_000


def published_hash(value: str | bytes | None) -> tuple[str, str] | None:
    """The algorithm and hex digest that a manifest's cell gives, if any."""
    text = value.hex() if isinstance(value, bytes) else (value or "").strip().lower()
    return (_ALGORITHMS.get(len(text), "sha256"), text) if text else None


async def processed(
    item: Item,
    options: ImageOptions,
    runtime: Runtime,
    boxes: object = None,
    placement: Placement | None = UNMOVED,
) -> Item:
    """Decoding runs in a thread, so that it cannot pass for a host's latency.

    `boxes` is the row's cell of `--bbox-col`. They lie in the host's picture, and `placement`
    says where that lies in `item`, if it is known.
    """
    if len(item.body) > LARGEST_TO_DECODE:
        raise Rejected(Reason.TOO_MANY_PIXELS, f"{len(item.body)} bytes are too many to decode")
    runtime.limiter.decoding += 1
    try:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            runtime.decoder, _process, item, options, boxes, placement
        )
    finally:
        runtime.limiter.decoding -= 1


def _process(item: Item, options: ImageOptions, cell: object, placement: Placement | None) -> Item:
    from flowdc.images.blurring import parse_boxes
    from flowdc.images.processing import process_image

    boxes = [] if cell is None else parse_boxes(cell)
    if placement:
        boxes = [placement.box(box) for box in boxes]
    elif boxes:
        raise Rejected(Reason.INVALID_BOXES, "the picture was altered in an unknown way")
    body = item.body[:]
    image = process_image(body, options, boxes)
    digest = item.sha256 if image.body is body else hashlib.sha256(image.body).hexdigest()
    fields = {
        "original_width": image.original_width,
        "original_height": image.original_height,
        "original_sha256": item.sha256,
        "stored_width": image.stored_width,
        "stored_height": image.stored_height,
    }
    if options.extract_exif:
        from flowdc.images.exif import exif_json

        fields["exif"] = exif_json(body)
    result = Item(image.body, image.content_type, digest, fields)
    earlier = (item.ledger_fields or {}) | (item.image_fields or {})  # if it was processed before
    fields |= {name: earlier[name] for name in _OF_THE_ORIGINAL if name in earlier}
    result.ledger_fields = dict(item.ledger_fields or {})
    if placement and image.body is not body:
        result.ledger_fields[BOX_TRANSFORM] = placement.then(image.placement).to_json()
    return result
