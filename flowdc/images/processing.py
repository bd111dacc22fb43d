"""Checking, filtering, resizing and re-encoding one image. Safe to call from several threads."""

import functools
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pillow_heif
import simplejpeg
from PIL import Image, UnidentifiedImageError

from flowdc.format.outcomes import Reason, Rejected
from flowdc.images.blurring import blurred
from flowdc.images.decoding import Pixels, decode, upright
from flowdc.images.geometry import Size, fit
from flowdc.images.placement import UNMOVED, Box, Placement
from flowdc.images.resizing import PLACEMENT_AFTER_TURN, padded, scaled, turned
from flowdc.images.rgb import available_formats, open_image, turn_of
from flowdc.settings.images import ImageFormat, ImageOptions

_CONTENT_TYPES = {"jpg": "image/jpeg", "png": "image/png", "webp": "image/webp"}
_LONGEST_SIDES = {"jpg": 65_500, "png": 2**31 - 1, "webp": 16_383}
# With these, a header that Pillow understands means that it can decode the picture.
_PLAIN_FORMATS = ("AVIF", "BMP", "GIF", "JPEG2000", "PNG")
_PLAIN_TIFFS = ("raw", "packbits", "group4", "jpeg", "tiff_lzw", "tiff_adobe_deflate")

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


@dataclass(frozen=True, slots=True)
class ProcessedImage:
    """Dimensions are those of the upright picture, after its EXIF orientation."""

    body: bytes
    content_type: str
    original_width: int
    original_height: int
    stored_width: int
    stored_height: int
    placement: Placement = UNMOVED  # of the given picture in `body`


def process_image(body: bytes, options: ImageOptions, boxes: Sequence[Box] = ()) -> ProcessedImage:
    """What to store for `body`. Raises `Rejected` if it is damaged, too large or filtered out."""
    _configure_pillow(options.max_pixels)
    try:
        with open_image(body) as image:
            _filter(Size(*image.size), options)
            if options.encodes_images or image.format == "HEIF":  # which stock Pillow cannot read
                return _convert(image, body, options, boxes)
            return _check(image, body)
    except Rejected:
        raise
    except (Image.DecompressionBombError, MemoryError):
        raise Rejected(Reason.TOO_MANY_PIXELS, "too many pixels to decode") from None
    except UnidentifiedImageError:
        raise Rejected(Reason.UNDECODABLE, "not an image of a format that we decode") from None
    except Exception as error:  # Pillow's decoders meet damage with errors of every type
        raise Rejected(Reason.UNDECODABLE, str(error) or type(error).__name__) from None


def check_readable(file: BinaryIO, max_pixels: int) -> str | None:
    """Why stock Pillow cannot read a picture, if so. It is decoded only where that is in doubt."""
    _configure_pillow(max_pixels)
    try:
        with Image.open(file, formats=available_formats()) as image:
            _filter(Size(*image.size), ImageOptions(max_pixels=max_pixels))
            is_plain_tiff = image.format == "TIFF" and image.info["compression"] in _PLAIN_TIFFS
            if not (is_plain_tiff or image.format in _PLAIN_FORMATS):
                image.load()
    except Rejected:
        raise
    except (Image.DecompressionBombError, MemoryError):
        raise Rejected(Reason.TOO_MANY_PIXELS, "too many pixels for Pillow to open") from None
    except UnidentifiedImageError:
        return "it does not know this format or variant"
    except Exception as error:
        return str(error) or type(error).__name__
    return None


def check_size(body: bytes, max_pixels: int) -> None:
    """Before a stranger's picture is decoded. Raises ValueError or Rejected."""
    _configure_pillow(max_pixels)
    try:
        size = Size(*open_image(body).size)
    except Exception as error:
        raise ValueError(str(error)) from None
    _filter(size, ImageOptions(max_pixels=max_pixels))


def _filter(size: Size, options: ImageOptions) -> None:
    if size.pixels > options.max_pixels:
        raise Rejected(Reason.TOO_MANY_PIXELS, f"{size} pixels")
    if options.min_image_size and min(size) < options.min_image_size:
        raise Rejected(Reason.TOO_SMALL, f"{size} pixels")
    if options.max_aspect_ratio and max(size) / min(size) > options.max_aspect_ratio:
        raise Rejected(Reason.ASPECT_RATIO, f"{size} pixels")


def _check(image: Image.Image, body: bytes) -> ProcessedImage:
    size = Size(*image.size)
    # A JPEG's every coefficient is read at any scale, so the smallest finds the same damage.
    is_reduced = image.draft(None, (1, 1))
    image.load()
    size = upright(size if is_reduced else Size(*image.size), turn_of(image))
    file_format = "JPEG" if image.format == "MPO" else str(image.format)  # a JPEG with extras
    return ProcessedImage(body, Image.MIME[file_format], *size, *size)


def _convert(
    image: Image.Image, body: bytes, options: ImageOptions, boxes: Sequence[Box]
) -> ProcessedImage:
    file_format = options.encode_format or "jpg"
    # Pillow sets a TIFF upright as it loads it, so the boxes must turn first.
    loaded = PLACEMENT_AFTER_TURN[turn_of(image) if image.format == "TIFF" else None]
    boxes = [loaded.box(box) for box in boxes]
    decoded = decode(image, body, at_least=fit(Size(*image.size), options).whole)
    image.close()
    target = fit(decoded.size, options)
    if (
        target.canvas.pixels > options.max_pixels
        or max(target.canvas) > _LONGEST_SIDES[file_format]
    ):
        raise Rejected(Reason.TOO_MANY_PIXELS, f"{decoded.size} pixels would be {target.canvas}")
    pixels = turned(padded(blurred(scaled(decoded, target), boxes, target), target), decoded.turn)
    return ProcessedImage(
        _encoded(pixels, file_format, options.encode_quality),
        _CONTENT_TYPES[file_format],
        *upright(decoded.size, decoded.turn),
        *upright(target.canvas, decoded.turn),
        loaded.then(target.placement).then(PLACEMENT_AFTER_TURN[decoded.turn]),
    )


def _encoded(pixels: Pixels, file_format: ImageFormat, quality: int) -> bytes:
    if file_format == "jpg":
        return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, "RGB", "420"))
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format, quality=quality)
    return file.getvalue()


@functools.cache
def _configure_pillow(max_pixels: int) -> None:
    # Pillow's own limit stays, for frames and icons that are larger than their header says.
    if Image.MAX_IMAGE_PIXELS and max_pixels > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels // 2 + 1  # it refuses at twice this
    # Pillow warns of every odd file. The ledger, not the terminal, is the place for that.
    warnings.filterwarnings("ignore", module=r"PIL\.")
