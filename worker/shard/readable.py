"""What is stored, stock readers can open: Pillow a .jpg member, and UTF-8 a .txt member."""

import asyncio
from pathlib import Path

from flowdc.format.names import Kind
from flowdc.format.outcomes import Reason, Rejected
from flowdc.settings.images import ImageOptions
from flowdc.worker.http.body import Body, as_file
from flowdc.worker.http.ends import jpeg_segment
from flowdc.worker.process.runtime import Runtime
from flowdc.worker.shard.items import processed
from flowdc.worker.shard.texts import in_utf8
from flowdc.worker.shard.writer import Item

_PILLOWS_LIMIT = 178_956_970  # pixels, beyond which it refuses to open a picture
_CONVERT_IN_THREAD = 100_000  # bytes
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2, 0xC3, 0xC5, 0xC6, 0xC7, 0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF)
_FRAME_OR_SCAN = (*_JPEG_FRAMES, 0xDA)
_USUAL_FRAMES = (b"\xc0", b"\xc1", b"\xc2")


async def readable(
    item: Item, kind: Kind, options: ImageOptions, runtime: Runtime, folder: Path
) -> Item:
    """For an item that no image option applies to. Raises Rejected if it cannot be made so.

    A large converted text lies in `folder` until it is written.
    """
    if kind == "text":
        if len(item.body) < _CONVERT_IN_THREAD:
            return in_utf8(item, folder)
        return await asyncio.to_thread(in_utf8, item, folder)
    if kind != "image" or _is_usual(item.body, item.content_type):
        return item
    if item.content_type == "image/heic":
        result = await processed(item, options, runtime)
        fields = {"original_sha256": item.sha256} | (result.ledger_fields or {})
        result.image_fields, result.ledger_fields = None, fields | (item.ledger_fields or {})
        return result
    await asyncio.to_thread(_check_picture, item, max(options.max_pixels, _PILLOWS_LIMIT))
    return item


def _is_usual(body: Body, content_type: str) -> bool:
    """Whether a glance shows a picture that Pillow opens. Nearly all are such."""
    if content_type == "image/jpeg":
        at = jpeg_segment(body, _FRAME_OR_SCAN)
        frame = body[at : at + 9]
        if len(frame) < 9 or frame[0] != 0xFF or frame[1] == 0xDA:
            return True  # only decoding, as --check-images does, can judge it
        is_small = int.from_bytes(frame[5:7]) * int.from_bytes(frame[7:9]) <= _PILLOWS_LIMIT
        return is_small and frame[1:2] in _USUAL_FRAMES and frame[4] == 8
    if content_type == "image/png":
        pixels = int.from_bytes(body[16:20]) * int.from_bytes(body[20:24])
        # Pillow refuses Apple's variant, which has another first chunk.
        return pixels <= _PILLOWS_LIMIT and body[12:16] == b"IHDR"
    if content_type == "image/gif":
        width, height = (int.from_bytes(body[at : at + 2], "little") for at in (6, 8))
        return width * height <= _PILLOWS_LIMIT
    return content_type == "image/webp"


def _check_picture(item: Item, max_pixels: int) -> None:
    from flowdc.images.processing import check_readable

    with as_file(item.body) as file:
        if problem := check_readable(file, max_pixels):
            message = f"the body is {item.content_type}, which Pillow cannot read: {problem}"
            raise Rejected(Reason.WRONG_KIND, message, content_type=item.content_type)
