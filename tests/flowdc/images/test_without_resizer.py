"""Where cykooz.resizer has no wheel, as on Linux for Arm, Pillow gives the same pictures."""

import itertools

import numpy as np
import pytest
from PIL import Image

from flowdc.images import resizing
from flowdc.images.decoding import Decoded
from flowdc.images.geometry import Size, fit
from flowdc.settings.images import ImageOptions

pytestmark = pytest.mark.skipif(resizing.simd is None, reason="there is nothing to compare with")


@pytest.mark.parametrize("size", [Size(32, 20), Size(200, 150), Size(1, 1)])
@pytest.mark.parametrize("box", [(0, 0, 120, 90), (15.5, 0, 104.5, 90), (0, 0, 120.4, 90.4)])
def test_both_resizers_agree(monkeypatch, size, box):
    coarse = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)
    pixels = np.asarray(Image.fromarray(coarse).resize((120, 90)))
    fast = resizing._resize(pixels, size, box)
    monkeypatch.setattr(resizing, "simd", None)
    plain = resizing._resize(pixels, size, box)
    assert plain.shape == fast.shape and np.abs(plain.astype(int) - fast).max() <= 2


def test_they_agree_on_the_middle_of_every_small_picture(monkeypatch):
    """Some of these sizes make cykooz.resizer read out of bounds."""
    noise = np.random.default_rng(0).integers(90, 170, (40, 40, 3), np.uint8)
    options = ImageOptions(image_size=32, resize_mode="center_crop")

    def crops():
        for size in itertools.starmap(Size, itertools.product(range(1, 41), repeat=2)):
            decoded = Decoded(noise[: size.height, : size.width], size, 1, None)
            yield resizing.scaled(decoded, fit(size, options))
            yield resizing.central_square(decoded, 32)

    fast = np.array(list(crops()), int)
    monkeypatch.setattr(resizing, "simd", None)
    assert np.abs(fast - list(crops())).max() <= 2
