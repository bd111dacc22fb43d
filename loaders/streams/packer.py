"""From samples' fields to a batch's tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import default_collate

from flowdc.errors import InputError


class Packer:
    """Turns a list of samples into a dict with one entry for each of `fields` (by default, all).

    Decoded images become one float32 tensor of [batch, channel, height, width] in [0, 1], after
    being scaled and cropped to a square of `image_size` if that is given. Numbers, arrays and
    tensors are stacked. Anything else stays a list.
    """

    def __init__(self, *fields: str, image_size: int | None = None) -> None:
        if image_size is not None and image_size < 1:
            raise InputError(f"image_size is {image_size}. Give a number of pixels from 1.")
        self._fields, self._image_size = fields, image_size

    def __call__(self, samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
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
        if isinstance(values[0], Image.Image):
            pixels = _stack(field, [self._pixels(image) for image in values])
            return pixels.permute(0, 3, 1, 2).contiguous().float().div_(255)
        if isinstance(values[0], np.ndarray | torch.Tensor):
            return _stack(field, values)
        return default_collate(values) if isinstance(values[0], int | float | np.number) else values

    def _pixels(self, image: Image.Image) -> Any:
        if side := self._image_size:
            image = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.array(image))


def _stack(field: str, arrays: list[Any]) -> torch.Tensor:
    if len(shapes := {tuple(array.shape) for array in arrays}) > 1:
        raise InputError(
            f"The batch's {field!r} have different shapes, such as {min(shapes)} and "
            f"{max(shapes)}. Give Packer an image_size, or make them equal in a transform."
        )
    return torch.stack([torch.as_tensor(array) for array in arrays])
