"""From samples' fields to a batch's tensors."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import default_collate

from flowdc.errors import InputError
from flowdc.format.samples import IMAGE_SUFFIXES
from flowdc.images.decoding import Decoded
from flowdc.loaders.streams.images import ImageFormat

_NUMBER = int | float | np.number
_DTYPES = ("float32", "float16", "bfloat16", "uint8")


class Packer:
    """Turns a list of samples into a dict with one entry for each of `fields` (by default, all).
    Samples that are tuples become a tuple.

    Decoded images become one tensor of [batch, channel, height, width], after being scaled and
    cropped to a square of `image_size` if that is given. They are in [0, 1], less `mean` and
    divided by `std`; or from 0 to 255 if `dtype` is uint8. Without `fast_resize`, images are
    decoded in full and scaled by Pillow's bilinear filter. Numbers, arrays and tensors are stacked.
    Anything else stays a list.
    """

    def __init__(
        self,
        *fields: str,
        image_size: int | None = None,
        fast_resize: bool = True,
        dtype: torch.dtype | str = "float32",
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
    ) -> None:
        if image_size is not None and image_size < 1:
            raise InputError(f"image_size is {image_size}. Give a number of pixels from 1.")
        if (name := str(dtype).removeprefix("torch.")) not in _DTYPES:
            raise InputError(f"dtype is {dtype!r}. Choose from {', '.join(_DTYPES)}.")
        means, stds = (
            None if v is None else np.ravel(v).astype(float).tolist() for v in (mean, std)
        )
        if name == "uint8" and (means or stds):
            raise InputError(
                "uint8 cannot hold normalized pixels. Leave out dtype, or mean and std."
            )
        if not all(value > 0 for value in stds or ()):
            raise InputError(f"std is {std}. Give numbers above 0.")
        self._fields = fields
        self._images = ImageFormat(image_size, fast_resize, getattr(torch, name), means, stds)
        self._needs_images = bool(image_size or means or stds or name != "float32")

    @property
    def least_side(self) -> int | None:
        """The pixels that it needs along each side of an image. None if it needs them all."""
        return self._images.size if self._images.fast_resize else None

    def __call__(self, samples: Sequence[Any]) -> Any:
        if isinstance(samples[0], Mapping):
            return self._pack_fields(samples)
        if self._fields:
            raise InputError(
                f"Packer was given the fields {', '.join(self._fields)}, but a sample is a "
                f"{type(samples[0]).__name__}, which has no named fields. "
                "Give Packer no fields, or return a dict from the transform."
            )
        if not isinstance(samples[0], tuple | list):
            return self._pack("samples", list(samples))
        if len(lengths := set(map(len, samples))) > 1:
            raise InputError(
                f"The batch's samples have {min(lengths)} to {max(lengths)} items. "
                "Make them equally long in the transform."
            )
        columns = enumerate(zip(*samples, strict=True))
        return tuple(self._pack(f"item {place}", list(values)) for place, values in columns)

    def _pack_fields(self, samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        batch = {}
        for field in self._fields or samples[0]:
            if lacking := next((sample for sample in samples if field not in sample), None):
                raise InputError(
                    f"Sample {lacking.get('__key__')!r} has no field {field!r}. "
                    f"Give Packer some of {', '.join(lacking)}."
                )
            batch[field] = self._pack(field, [sample[field] for sample in samples])
        return batch

    def _pack(self, field: str, values: list[Any]) -> Any:
        if self._needs_images and any(_is_undecoded_image(field, value) for value in values):
            raise InputError(
                f"The batch's {field!r} are undecoded bytes, which Packer cannot make a tensor "
                'of. Give ShardDataset decode=["image", "label"], or decode=True.'
            )
        if all(isinstance(value, Image.Image | Decoded) for value in values):
            pixels = [self._images.pixels(image) for image in values]
            return self._images.batch(_same_shapes(field, pixels))
        if all(isinstance(value, np.ndarray | torch.Tensor) for value in values):
            return torch.stack([torch.as_tensor(array) for array in _same_shapes(field, values)])
        if all(isinstance(value, _NUMBER) for value in values):
            return default_collate(values)
        if {isinstance(value, _NUMBER) for value in values if value is not None} == {True}:
            numbers = [math.nan if value is None else value for value in values]
            return torch.tensor(numbers, dtype=torch.float64)
        return values


def _is_undecoded_image(field: str, value: Any) -> bool:
    """A tuple's items have no names, so they are told by how JPEG and PNG files begin."""
    if not isinstance(value, bytes):
        return False
    suffix = str(field).rpartition(".")[2]
    return suffix in IMAGE_SUFFIXES or (
        suffix != "bin" and value.startswith((b"\xff\xd8\xff", b"\x89PNG"))
    )


def _same_shapes(field: str, arrays: list[Any]) -> list[Any]:
    if len(shapes := {tuple(array.shape) for array in arrays}) > 1:
        raise InputError(
            f"The batch's {field!r} have different shapes, such as {min(shapes)} and "
            f"{max(shapes)}. Give Packer an image_size, or make them equal in a transform."
        )
    return arrays
