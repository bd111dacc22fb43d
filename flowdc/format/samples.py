"""What a sample's fields mean, by their suffixes."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from flowdc.encoding import decode_text
from flowdc.errors import InputError
from flowdc.images.decoding import Decoded
from flowdc.images.decoding import decode as decode_pixels
from flowdc.images.geometry import Size
from flowdc.images.rgb import decode_rgb, open_image

Decoders = dict[str, Callable[[bytes], Any]]

IMAGE_SUFFIXES = ("jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff", "avif", "ppm", "pgm")


def _json_with_metadata(content: bytes) -> Any:
    fields = msgspec.json.decode(content)
    fields["metadata"] = msgspec.json.decode(fields["metadata"])
    return fields


_KINDS: dict[str, Decoders] = {
    "image": dict.fromkeys(IMAGE_SUFFIXES, decode_rgb),
    "label": {"cls": int},
    "text": dict.fromkeys(["txt", "text"], decode_text),
    "json": {"json": msgspec.json.decode},
}


def choose_decoders(
    decode: bool | str | Iterable[str], decode_size: int | None, dataset_kind: str | None
) -> Decoders:
    """`dataset_kind` is None for plain tars."""
    if isinstance(decode, bool):
        decode = _KINDS if decode else ()
    decoders: Decoders = {}
    for kind in [decode] if isinstance(decode, str) else decode:
        if kind not in _KINDS:
            raise InputError(f"Cannot decode {kind!r}. Choose from {', '.join(_KINDS)}, or True.")
        decoders |= _KINDS[kind]
    if dataset_kind and "json" in decoders:
        decoders["json"] = _json_with_metadata
    if dataset_kind not in (None, "text") and "txt" in decoders:
        decoders["txt"] = bytes.decode  # a caption, which FLOW-DC wrote as UTF-8
    if decode_size is not None:
        if not isinstance(decode_size, int) or decode_size < 1:
            raise InputError(f"decode_size is {decode_size!r}. Give a number of pixels from 1.")
        if "jpg" not in decoders:
            raise InputError('decode_size applies to decoded images. Add "image" to decode.')
        reduced = functools.partial(decode_rgb, at_least=(decode_size, decode_size))
        decoders |= dict.fromkeys(IMAGE_SUFFIXES, reduced)
    return decoders


def reducing(decoders: Decoders, side: int) -> Decoders:
    """The same, but an image becomes `Decoded` pixels, with at least `side` in each direction."""
    reduced = functools.partial(_decode_reduced, side)
    return {name: reduced if name in IMAGE_SUFFIXES else own for name, own in decoders.items()}


def _decode_reduced(side: int, content: bytes) -> Decoded:
    return decode_pixels(open_image(content), content, Size(side, side))


def decode_fields(sample: dict[str, Any], decoders: Decoders, charset: str | None) -> None:
    """Replace bytes by what they stand for. Raises ValueError."""
    for suffix, content in sample.items():
        if decoder := decoders.get(suffix.rpartition(".")[2]):
            if charset and decoder is decode_text:
                decoder = functools.partial(decode_text, declared=charset)
            try:
                sample[suffix] = decoder(content)
            except MemoryError:
                raise
            except Exception as error:  # Pillow's plugins raise errors of many types
                raise ValueError(f"its .{suffix} cannot be decoded: {error}") from None
