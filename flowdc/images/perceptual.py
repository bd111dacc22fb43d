"""A hash of what a picture looks like, which resizing and encoding it anew hardly change.

A *view* of a picture is 256 bits and its mean colour. The bits are the signs of the 16 x 16 slowest
waves in its brightness (a discrete cosine transform), as in pHash and PDQ. A hash has the view of
the whole picture. Unless that is a square, the view of its central square follows, so that a copy
that was cut to a square can be matched too.

Datasets and recipes store these hashes, so the arithmetic must never change.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flowdc.images.decoding import decode, upright
from flowdc.images.geometry import Size
from flowdc.images.placement import Box
from flowdc.images.rgb import open_image

VIEW = np.dtype([("bits", "u8", 4), ("colour", "u1", 3)])
PATTERN = f"^(?:[0-9a-f]{{{2 * VIEW.itemsize}}}){{1,2}}$"  # of a hash

_SIDE, _WAVES = 64, 16
_DECODED_SIDE = 4 * _SIDE  # a JPEG that is decoded at a smaller scale shows its blocks
# In a drawing, many waves are zero but for noise. Only a wave above this sets its bit.
_FAINTEST_WAVE = 6.0
_DIFFERING_SHARE = 0.09  # of the bits that two views have set: 21 for the usual 120 each
_COLOUR_TOLERANCE, _NEARLY_WHITE = 4, 240  # of 255

_COSINES = np.sqrt(2 / _SIDE) * np.cos(
    np.pi / _SIDE * np.outer(np.arange(_WAVES), np.arange(_SIDE) + 0.5)
)
_BRIGHTNESS = np.array([0.299, 0.587, 0.114])


class Measured(NamedTuple):
    width: int
    height: int
    phash: str


def measure(body: bytes, box: Box | None = None) -> Measured:
    """`box` is where the picture lies within its borders. Raises ValueError if it is damaged."""
    picture, size = visible_picture(body, _DECODED_SIDE)
    return Measured(*size, _hash(picture, box))


def visible_picture(body: bytes, side: int) -> tuple[Image.Image, Size]:
    """Upright and perhaps reduced to no less than `side`, and its full size."""
    try:
        with open_image(body) as image:
            decoded = decode(image, body, Size(side, side))
            picture = Image.fromarray(decoded.pixels)
            if image.has_transparency_data and decoded.pixels.min() >= _NEARLY_WHITE:
                picture = image.convert("RGBA").getchannel("A").convert("RGB")  # all that it shows
    except Exception as error:  # Pillow's decoders meet damage with errors of every type
        raise ValueError(str(error)) from None
    picture = picture if decoded.turn is None else picture.transpose(decoded.turn)
    return picture, upright(decoded.size, decoded.turn)


def pixel_box(picture: Image.Image, box: Box | None) -> Box:
    left, top, right, bottom = np.clip(box or (0, 0, 1, 1), 0, 1) * (picture.size * 2)
    return left, top, right, bottom


def _hash(picture: Image.Image, box: Box | None) -> str:
    left, top, right, bottom = pixel_box(picture, box)
    views = [_view(picture, (left, top, right, bottom))]
    if abs(excess := (right - left) - (bottom - top)) > 1:
        x, y = max(excess, 0) / 2, max(-excess, 0) / 2
        views.append(_view(picture, (left + x, top + y, right - x, bottom - y)))
    return b"".join(views).hex()


def look_alike(one: str, other: str) -> bool:
    """Whether two hashes are of the same whole picture."""
    first, second = (np.frombuffer(bytes.fromhex(text), VIEW, 1) for text in (one, other))
    return bool(are_near(first, second)[0])


def are_near(one: NDArray[np.void], other: NDArray[np.void]) -> NDArray[np.bool_]:
    """Compares views pair by pair."""
    differing = count_bits(one["bits"] ^ other["bits"])
    allowed = _DIFFERING_SHARE * (count_bits(one["bits"]) + count_bits(other["bits"]))
    colours = np.abs(one["colour"].astype(np.int16) - other["colour"]).max(axis=1)
    return np.asarray((differing <= allowed) & (colours <= _COLOUR_TOLERANCE))


def count_bits(bits: NDArray[np.uint64]) -> NDArray[np.int16]:
    return np.asarray(np.bitwise_count(bits).sum(axis=1, dtype=np.int16))


def _view(picture: Image.Image, box: Box) -> bytes:
    small = picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box, reducing_gap=3)
    pixels = np.asarray(small, np.float64)
    waves = _COSINES @ (pixels @ _BRIGHTNESS) @ _COSINES.T
    colour = pixels.reshape(-1, 3).mean(axis=0).round().astype(np.uint8)
    return np.concatenate([np.packbits(waves > _FAINTEST_WAVE), colour]).tobytes()
