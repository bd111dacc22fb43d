"""From a stranger's bytes to 8-bit RGB pixels."""

import functools
import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from flowdc.worker.images.geometry import Size

# Pillow knows more, but some of those run other programs (EPS), and few are well tested.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF", "JPEG2000", "ICO", "PPM")
_SIDEWAYS_TURNS = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    **_SIDEWAYS_TURNS,
}


class Decoded(NamedTuple):
    size: Size  # at full scale, before the turn
    extent: tuple[float, float]  # the same, in the pixels that were decoded
    turn: Image.Transpose | None  # what sets the picture upright

    @property
    def upright_size(self) -> Size:
        sideways = self.turn in _SIDEWAYS_TURNS.values()
        return Size(self.size.height, self.size.width) if sideways else self.size


def open_image(body: bytes, max_pixels: int) -> Image.Image:
    """Read only the header."""
    # Pillow's own limit stays, for frames and icons that are larger than their header says.
    if Image.MAX_IMAGE_PIXELS and max_pixels > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels // 2 + 1  # it refuses at twice this
    image = Image.open(io.BytesIO(body), formats=_available_formats())
    image.decodermaxblock = len(body)  # in one call, without the GIL
    return image


def decode(image: Image.Image, at_least: Size) -> Decoded:
    """Load the first frame. A JPEG is decoded at 1/2, 1/4 or 1/8 if that still gives `at_least`."""
    size = Size(*image.size)
    reduced = image.draft(None, at_least)
    image.load()
    if reduced:
        return Decoded(size, reduced[1][2:], _turn_of(image))
    return Decoded(Size(*image.size), image.size, _turn_of(image))  # a TIFF turns as it loads


def to_rgb(image: Image.Image) -> Image.Image:
    """Deep samples are scaled, not clipped, and what is transparent becomes white."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        samples = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
        samples *= 255 / max(1 if image.mode == "F" else 65_535, samples.max())
        image = Image.fromarray(samples.clip(0, out=samples).round(out=samples).astype(np.uint8))
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        canvas = Image.new("RGB", image.size, "white")
        canvas.paste(image, mask=image)
        return canvas
    return image if image.mode == "RGB" else image.convert("RGB")


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # broken EXIF is common, and no reason to lose the picture
        return None


@functools.cache
def _available_formats() -> tuple[str, ...]:
    Image.init()
    # Pillow warns of every odd file. The ledger, not the terminal, is the place for that.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    return tuple(name for name in _FORMATS if name in Image.OPEN)
