from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from flowdc.errors import InputError
from flowdc.settings.option import option

ResizeMode = Literal["keep_ratio", "keep_ratio_largest", "center_crop", "border"]
ImageFormat = Literal["jpg", "png", "webp"]


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """Images (stored untouched by default)"""

    image_size: int | None = option(
        None, "resize to this many pixels", "N", fixed=True, least=1, most=16_383
    )
    resize_mode: ResizeMode = option(
        "keep_ratio",
        "what becomes --image-size: the short side, the long side, "
        "a square cut from the middle, or a square with white borders",
        fixed=True,
    )
    resize_only_if_bigger: bool = option(False, "never enlarge an image", fixed=True)
    encode_format: ImageFormat | None = option(
        None, "store images in this format (default: jpg when resizing)", fixed=True
    )
    encode_quality: int = option(
        95, "the quality of jpg and webp", "N", fixed=True, least=1, most=100
    )
    check_images: bool = option(
        False, "decode each image in full, and store only those that are sound", fixed=True
    )
    min_image_size: int | None = option(
        None, "filter out images whose short side is below this", "N", fixed=True, least=1
    )
    max_aspect_ratio: float | None = option(
        None,
        "filter out images whose long side is over N times the short",
        "N",
        fixed=True,
        least=1,
    )
    max_pixels: int = option(
        100_000_000, "never decode or make an image larger than this", "N", fixed=True, least=1
    )
    bbox_col: str | None = option(
        None,
        "blur the boxes in this column, each [x_min, y_min, x_max, y_max] from 0 to 1",
        "NAME",
        fixed=True,
    )
    extract_exif: bool = option(False, "record each image's EXIF tags as JSON", fixed=True)

    def __post_init__(self) -> None:
        shapes = self.resize_mode != ImageOptions.resize_mode or self.resize_only_if_bigger
        if shapes and self.image_size is None:
            raise InputError(
                "--resize-mode and --resize-only-if-bigger need a size. Add --image-size N."
            )
        if self.encode_quality != ImageOptions.encode_quality and not self.encodes_images:
            raise InputError(
                "--encode-quality has no effect on images that are stored untouched. "
                "Add --image-size N or --encode-format."
            )

    @property
    def encodes_images(self) -> bool:
        return self.image_size is not None or bool(self.encode_format or self.bbox_col)

    @property
    def decodes_images(self) -> bool:
        filters = self.min_image_size is not None or self.max_aspect_ratio is not None
        return self.encodes_images or self.check_images or self.extract_exif or filters


def image_options_among(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that differ from their defaults."""
    defaults = vars(ImageOptions())
    return {name: settings[name] for name, d in defaults.items() if settings.get(name, d) != d}
