"""Scaling, cropping and padding decoded pixels."""

import threading

import numpy as np
from PIL import Image

from flowdc.images.decoding import Decoded, Pixels
from flowdc.images.geometry import Fit, Size
from flowdc.images.placement import UNMOVED, Placement

try:
    import cykooz_resizer as simd
except ModuleNotFoundError:  # it has no wheel for Linux on Arm
    simd = None

_WHITE = 255

PLACEMENT_AFTER_TURN = {
    None: UNMOVED,
    Image.Transpose.FLIP_LEFT_RIGHT: Placement(-1, 0, 1, 0, 1, 0),
    Image.Transpose.FLIP_TOP_BOTTOM: Placement(1, 0, 0, 0, -1, 1),
    Image.Transpose.ROTATE_90: Placement(0, 1, 0, -1, 0, 1),
    Image.Transpose.ROTATE_180: Placement(-1, 0, 1, 0, -1, 1),
    Image.Transpose.ROTATE_270: Placement(0, -1, 1, 1, 0, 0),
    Image.Transpose.TRANSPOSE: Placement(0, 1, 0, 1, 0, 0),
    Image.Transpose.TRANSVERSE: Placement(0, -1, 1, -1, 0, 1),
}

_per_thread = threading.local()  # a resizer keeps its buffers


def _resize(pixels: Pixels, size: Size, box: tuple[float, float, float, float]) -> Pixels:
    """The part of `pixels` within `box` (left, top, right, bottom), scaled to `size`."""
    height, width, _ = pixels.shape
    if box == (0, 0, width, height) == (0, 0, *size):
        return pixels
    left, top, right, bottom = box
    right, bottom = min(right, width), min(bottom, height)
    # cykooz.resizer 4.0 reads out of bounds if the first or last pixel of an enlarged part falls
    # exactly on a source pixel, and that can crash the process.
    shrinks = min((right - left) / size.width, (bottom - top) / size.height) > 1.001
    is_safe = shrinks or (left, top, right, bottom) == (0, 0, width, height)
    # Catmull-Rom is within a grey level of Lanczos on photos, at half the cost.
    if simd is None or not is_safe:  # Pillow's bicubic is the same filter, and slower
        picture, box = Image.fromarray(pixels), (left, top, right, bottom)
        return np.asarray(picture.resize(size, Image.Resampling.BICUBIC, box))
    options = simd.ResizeOptions(
        simd.ResizeAlg.convolution(simd.FilterType.catmull_rom),
        crop_box=simd.CropBox(left, top, right - left, bottom - top),
    )
    if not hasattr(_per_thread, "resizer"):
        _per_thread.resizer = simd.Resizer()
    result = simd.ImageData(*size, simd.PixelType.U8x3)
    source = simd.ImageData(width, height, simd.PixelType.U8x3, pixels.tobytes())
    _per_thread.resizer.resize(source, result, options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(size.height, size.width, 3)


def scaled(decoded: Decoded, target: Fit) -> Pixels:
    """The part of the picture that `target` leaves visible."""
    return _resize(decoded.pixels, target.visible, target.region(*decoded.extent))


def central_square(decoded: Decoded, side: int) -> Pixels:
    """The largest square in the picture's middle, scaled to `side` and upright."""
    width, height = decoded.extent
    left, top = max(width - height, 0) / 2, max(height - width, 0) / 2
    box = left, top, width - left, height - top
    return turned(_resize(decoded.pixels, Size(side, side), box), decoded.turn)


def padded(pixels: Pixels, target: Fit) -> Pixels:
    if target.canvas == target.visible:
        return pixels
    (left, top), (width, height) = target.corner, target.visible
    canvas = np.full((target.canvas.height, target.canvas.width, 3), _WHITE, np.uint8)
    canvas[top : top + height, left : left + width] = pixels
    return canvas


def turned(pixels: Pixels, turn: Image.Transpose | None) -> Pixels:
    return pixels if turn is None else np.asarray(Image.fromarray(pixels).transpose(turn))
