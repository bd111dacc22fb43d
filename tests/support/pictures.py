"""Pictures for tests, and how far apart two are."""

import io

import numpy as np
from PIL import Image, ImageDraw


def photo(width, height, seed=0):
    """Detail at several scales, weaker where it is finer, as in a natural scene."""
    random, levels = np.random.default_rng(seed), np.full((height, width, 3), 128.0)
    for cells in (4, 16, 64):
        layer = Image.fromarray(random.integers(0, 256, (cells, cells, 3), np.uint8))
        levels += (np.asarray(layer.resize((width, height))) - 128.0) / cells**0.5
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def with_word(word):
    picture = photo(600, 450)
    ImageDraw.Draw(picture).text((250, 200), word, "white", font_size=16)
    return picture


def encoded(image, file_format="JPEG", **how):
    file = io.BytesIO()
    image.save(file, file_format, **how)
    return file.getvalue()


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()
