"""Comparing pictures pixel by pixel, to tell a copy from a picture that only has a near hash.

Two diagrams that differ in one word are nearer by their hashes than many a resized copy is to its
original. But resizing and encoding change every pixel a little, and a word changes a few by much.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flowdc.images.perceptual import pixel_box, visible_picture
from flowdc.images.placement import Box

# Pictures are compared at half the size of the smaller, where filters and JPEG leave little trace.
_MOST_CELLS = 256  # along a side
_TOLERANCE = 40  # of 255: copies at JPEG quality 40 differ by up to 25, and other words by over 50

_THUMBNAIL = 32
_REMEMBERED, _TRIED = 1000, 3  # of the pictures that were no copies: the latest, and the nearest


class Detail(NamedTuple):
    """A picture's brightness within `box`, and in how many cells it is sharp."""

    grey: Image.Image
    box: Box  # in pixels
    cells: tuple[int, int]

    def scaled(self, width: int, height: int) -> NDArray[np.int32]:
        small = self.grey.resize((width, height), Image.Resampling.BILINEAR, self.box)
        return np.asarray(small, np.int32)


def detail_of(body: bytes, box: Box | None = None, original_pixels: int | None = None) -> Detail:
    """`box` is where the host's picture of `original_pixels` lies, if it was resized since."""
    grey = visible_picture(body, 2 * _MOST_CELLS)[0].convert("L")
    left, top, right, bottom = box or (0, 0, 1, 1)
    pixels = (right - left) * grey.width * (bottom - top) * grey.height
    sharpness = math.sqrt(min(1, (original_pixels or pixels) / pixels))  # under 1 if enlarged
    left, top, right, bottom = inside = pixel_box(grey, box)
    width, height = (
        min(_MOST_CELLS, math.ceil(side * sharpness / 2)) for side in (right - left, bottom - top)
    )
    return Detail(grey, inside, (width, height))


def are_copies(one: Detail, other: Detail) -> bool:
    cells = list(map(min, one.cells, other.cells))
    return bool(np.abs(one.scaled(*cells) - other.scaled(*cells)).max() <= _TOLERANCE)


def later_copies(count: int, load: Callable[[int], Detail]) -> Iterator[int]:
    """Of `count` pictures, the places of those that copy an earlier one which is no copy itself.

    The work for a picture is bounded, however many there are. So in a crowd of look-alikes, a
    copy far behind its original is missed.
    """
    load = functools.lru_cache(2 * _TRIED)(load)
    places = np.empty(min(count, _REMEMBERED), np.intp)
    thumbnails = np.empty((len(places), _THUMBNAIL, _THUMBNAIL), np.int32)
    originals = 0
    for place in range(count):
        thumbnail = (detail := load(place)).scaled(_THUMBNAIL, _THUMBNAIL)
        nearest = np.argsort(np.abs(thumbnails[:originals] - thumbnail).max(axis=(1, 2)))[:_TRIED]
        if any(are_copies(detail, load(earlier)) for earlier in places[nearest].tolist()):
            yield place
        else:
            slot = originals % len(places)
            places[slot], thumbnails[slot] = place, thumbnail
            originals += 1
