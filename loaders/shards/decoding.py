"""What a sample's fields mean, by their suffixes."""

import io
from collections.abc import Callable, Iterable
from typing import Any

import orjson
from PIL import Image, ImageOps

from flowdc.errors import InputError

Decoders = dict[str, Callable[[bytes], Any]]


def _image(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content))
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image if image.mode == "RGB" else image.convert("RGB")


def _json_with_metadata(content: bytes) -> Any:
    fields = orjson.loads(content)
    fields["metadata"] = orjson.loads(fields["metadata"])
    return fields


_KINDS: dict[str, Decoders] = {
    "image": dict.fromkeys(
        ["jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff", "avif", "ppm", "pgm"], _image
    ),
    "label": {"cls": int},
    "text": dict.fromkeys(["txt", "text"], bytes.decode),
    "json": {"json": orjson.loads},
}


def choose_decoders(decode: bool | str | Iterable[str], unpack_metadata: bool) -> Decoders:
    if isinstance(decode, bool):
        decode = _KINDS if decode else ()
    decoders: Decoders = {}
    for kind in [decode] if isinstance(decode, str) else decode:
        if kind not in _KINDS:
            raise InputError(f"Cannot decode {kind!r}. Choose from {', '.join(_KINDS)}, or True.")
        decoders |= _KINDS[kind]
    if unpack_metadata and "json" in decoders:
        decoders["json"] = _json_with_metadata
    return decoders


def decode_fields(sample: dict[str, Any], decoders: Decoders) -> None:
    """Replace bytes by what they stand for. Raises ValueError."""
    for suffix, content in sample.items():
        if decoder := decoders.get(suffix.rpartition(".")[2]):
            try:
                sample[suffix] = decoder(content)
            except MemoryError:
                raise
            except Exception as error:  # Pillow's plugins raise errors of many types
                raise ValueError(f"its .{suffix} cannot be decoded: {error}") from None
