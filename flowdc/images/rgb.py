"""From a stranger's bytes to an upright picture in 8-bit RGB.

It imports only numpy and Pillow, because `flowdc federate` copies it to clients without FLOW-DC.
"""

from __future__ import annotations

import io
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin

# Pillow knows more, but some of those run other programs (EPS), and few are well tested.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF", "JPEG2000", "ICO", "PPM", "PSD")
_PLUGIN_FORMATS = ("HEIF",)  # where a plugin has added them
_MAX_PNG_CHUNK = 32 << 20  # editors write profiles and histories far beyond Pillow's 1 MB
SIDEWAYS_TURNS = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    **SIDEWAYS_TURNS,
}


def decode_rgb(body: bytes, at_least: tuple[int, int] | None = None) -> Image.Image:
    """The first frame. A JPEG comes at 1/2, 1/4 or 1/8 scale if that still gives `at_least`."""
    image = open_image(body)
    if at_least:
        image.draft(None, at_least[::-1] if turn_of(image) in SIDEWAYS_TURNS.values() else at_least)
    image.load()
    picture, turn = to_rgb(image), turn_of(image)
    picture = picture if turn is None else picture.transpose(turn)
    picture.info = {}  # or whoever saves it would copy the orientation, and turn it twice
    return picture


def open_image(body: bytes) -> Image.Image:
    """Read only the header."""
    image = Image.open(io.BytesIO(body), formats=available_formats())
    image.decodermaxblock = len(body)  # in one call, without the GIL
    return image


def turn_of(image: Image.Image) -> Image.Transpose | None:
    """What sets the picture upright. A TIFF turns as it loads."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # broken EXIF is common, and no reason to lose the picture
        return None


def to_rgb(image: Image.Image, white: float | None = None) -> Image.Image:
    """Deep samples are scaled so that `white` is 255, and what is transparent becomes white."""
    if is_deep(image):
        levels = _samples(image) * (255 / (white or white_level([image])))
        image = Image.fromarray(levels.clip(0, out=levels).round(out=levels).astype(np.uint8))
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(image, mask=image)
    return canvas


def is_deep(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def white_level(parts: Iterable[Image.Image]) -> float:
    """Of the deep image with these parts: its type's own, unless some sample is brighter."""
    return float(max(max(1 if p.mode == "F" else 65_535, _samples(p).max()) for p in parts))


def _samples(image: Image.Image) -> NDArray[np.float32]:
    return np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)


def available_formats() -> tuple[str, ...]:
    Image.init()
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, _MAX_PNG_CHUNK)
    return tuple(name for name in _FORMATS + _PLUGIN_FORMATS if name in Image.OPEN)
