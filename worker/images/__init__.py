"""Checking, filtering, resizing and re-encoding one image. Safe to call from several threads."""

import io
from dataclasses import dataclass

from PIL import Image, UnidentifiedImageError

from flowdc.format.outcomes import Reason, Rejected
from flowdc.settings.images import ImageOptions
from flowdc.worker.images.decoding import decode, open_image, to_rgb
from flowdc.worker.images.geometry import Size, fit

__all__ = ["ProcessedImage", "process_image"]

_PILLOW_FORMATS = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP"}
_LONGEST_SIDES = {"JPEG": 65_500, "PNG": 2**31 - 1, "WEBP": 16_383}


@dataclass(frozen=True, slots=True)
class ProcessedImage:
    """Dimensions are those of the upright picture, after its EXIF orientation."""

    body: bytes
    content_type: str
    original_width: int
    original_height: int
    stored_width: int
    stored_height: int


def process_image(body: bytes, options: ImageOptions) -> ProcessedImage:
    """What to store for `body`. Raises `Rejected` if it is damaged, too large or filtered out."""
    try:
        with open_image(body, options.max_pixels) as image:
            _filter(Size(*image.size), options)
            return _convert(image, options) if options.encodes_images else _check(image, body)
    except Rejected:
        raise
    except (Image.DecompressionBombError, MemoryError):
        raise Rejected(Reason.TOO_MANY_PIXELS, "too many pixels to decode") from None
    except UnidentifiedImageError:
        raise Rejected(Reason.UNDECODABLE, "not an image of a format that we decode") from None
    except Exception as error:  # Pillow's decoders meet damage with errors of every type
        raise Rejected(Reason.UNDECODABLE, str(error) or type(error).__name__) from None


def _filter(size: Size, options: ImageOptions) -> None:
    if size.pixels > options.max_pixels:
        raise Rejected(Reason.TOO_MANY_PIXELS, f"{size} pixels")
    if options.min_image_size and min(size) < options.min_image_size:
        raise Rejected(Reason.TOO_SMALL, f"{size} pixels")
    if options.max_aspect_ratio and max(size) / min(size) > options.max_aspect_ratio:
        raise Rejected(Reason.ASPECT_RATIO, f"{size} pixels")


def _check(image: Image.Image, body: bytes) -> ProcessedImage:
    # A JPEG's every coefficient is read at any scale, so the smallest finds the same damage.
    size = decode(image, at_least=Size(1, 1)).upright_size
    file_format = "JPEG" if image.format == "MPO" else str(image.format)  # a JPEG with extras
    return ProcessedImage(body, Image.MIME[file_format], *size, *size)


def _convert(image: Image.Image, options: ImageOptions) -> ProcessedImage:
    file_format = _PILLOW_FORMATS[options.encode_format or "jpg"]
    decoded = decode(image, at_least=fit(Size(*image.size), options).whole)
    target = fit(decoded.size, options)
    if (
        target.canvas.pixels > options.max_pixels
        or max(target.canvas) > _LONGEST_SIDES[file_format]
    ):
        raise Rejected(Reason.TOO_MANY_PIXELS, f"{decoded.size} pixels would be {target.canvas}")

    picture = to_rgb(image)
    # Hamming is as sharp as bicubic when shrinking, at the cost of bilinear; it cannot enlarge.
    shrinks = target.whole.pixels <= decoded.size.pixels
    resampling = Image.Resampling.HAMMING if shrinks else Image.Resampling.LANCZOS
    if not target.visible == target.whole == picture.size:
        region = target.region(*decoded.extent)
        picture = picture.resize(target.visible, resampling, region, reducing_gap=3)
    if target.canvas != target.visible:
        canvas = Image.new("RGB", target.canvas, "white")
        canvas.paste(picture, target.corner)
        picture = canvas
    if decoded.turn is not None:
        picture = picture.transpose(decoded.turn)

    picture.info = {}  # or the encoders would copy comments, profiles and the orientation
    file = io.BytesIO()
    picture.save(file, file_format, quality=options.encode_quality)
    return ProcessedImage(
        file.getvalue(), Image.MIME[file_format], *decoded.upright_size, *picture.size
    )
