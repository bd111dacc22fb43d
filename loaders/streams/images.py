"""From decoded images to one tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from flowdc.errors import InputError
from flowdc.images.decoding import Decoded
from flowdc.images.geometry import Size
from flowdc.images.resizing import central_square


@dataclass(frozen=True)
class ImageFormat:
    size: int | None
    fast_resize: bool
    dtype: torch.dtype
    mean: Sequence[float] | None
    std: Sequence[float] | None

    def pixels(self, image: Image.Image | Decoded) -> NDArray[Any]:
        """As [channel, height, width]."""
        if (
            self.size
            and self.fast_resize
            and isinstance(image, Image.Image)
            and image.mode == "RGB"
        ):
            image = Decoded(np.asarray(image), Size(*image.size), 1, None)
        if isinstance(image, Decoded):
            assert self.size
            return central_square(image, self.size).transpose(2, 0, 1)
        if self.size:
            image = ImageOps.fit(image, (self.size, self.size), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

    def batch(self, images: list[NDArray[Any]]) -> torch.Tensor:
        """Each image is converted while it is in the processor's cache."""
        # numpy asks for huge pages, which spares a large batch thousands of page faults.
        memory = np.empty(len(images) * images[0].size * self.dtype.itemsize, np.uint8)
        batch = torch.from_numpy(memory).view(self.dtype).view(len(images), *images[0].shape)
        mean, std = (self._for_each_channel(v, batch.shape[1]) for v in (self.mean, self.std))
        for place, image in zip(batch, images, strict=True):
            # numpy separates the channels several times faster than torch does.
            if self.dtype == torch.uint8:
                np.copyto(place.numpy(), image, "unsafe")
                continue
            values = torch.from_numpy(np.array(image, order="C")).float().div_(255)
            values = values if mean is None else values.sub_(mean)
            place.copy_(values if std is None else values.div_(std))
        return batch

    @staticmethod
    def _for_each_channel(values: Sequence[float] | None, channels: int) -> torch.Tensor | None:
        if values is None:
            return None
        if len(values) not in (1, channels):
            raise InputError(
                f"The images have {channels} channels, and mean or std has {len(values)} numbers. "
                "Give one number, or one for each channel."
            )
        return torch.tensor(values).view(-1, 1, 1)
