"""Perceptual hashes, and the search for near ones."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import ExifTags, Image

from flowdc.images import near
from flowdc.images.perceptual import VIEW, are_near, look_alike, measure
from tests.support.pictures import encoded, photo


def hashed(image, *how, **more):
    return measure(encoded(image, *how, **more)).phash


def test_the_hash_never_changes():
    pixels = np.indices((48, 64, 3)).prod(axis=0) * 7 % 251
    stored = "80004999009124e9099304dd5fae099b24eb59e408b53e6459ac05b67b0000e6007372"
    assert hashed(Image.fromarray(pixels.astype(np.uint8)), "PNG")[:70] == stored


@pytest.mark.parametrize("seed", range(5))
def test_a_copy_looks_alike_and_another_picture_does_not(seed):
    original, exif = photo(600, 400, seed), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    copies = [
        hashed(original, quality=30),
        hashed(original.resize((150, 100)), "WEBP"),
        hashed(original.resize((224, 224))),
        hashed(original.transpose(Image.Transpose.ROTATE_90), exif=exif),
    ]
    others = [photo(600, 400, seed + 1), original.crop((100, 0, 500, 400))]
    assert all(look_alike(hashed(original, "PNG"), copy) for copy in copies)
    assert not any(look_alike(hashed(original, "PNG"), hashed(other)) for other in others)


def test_plain_pictures_are_twins_only_of_their_own_colour():
    greys = [hashed(Image.new("L", (30 + n % 7, 30), n % 256), "PNG") for n in range(512)]
    groups = near.near_groups(near.whole_views(pa.chunked_array([greys])))
    assert groups.tolist() == [*range(256)] * 2


def test_white_shapes_on_nothing_are_told_apart():
    logos = [Image.new("RGB", (90, 60), "white") for _ in range(2)]
    for seed, logo in enumerate(logos):
        logo.putalpha(photo(90, 60, seed).convert("L"))
    assert not look_alike(*(hashed(logo, "PNG") for logo in logos))


def views_with_twins(count, seed):
    random = np.random.default_rng(seed)
    bits = random.random((count, 256)) < 0.47
    flips = random.random((count, 256)) < random.uniform(0, 0.08, (count, 1))
    views = np.zeros(2 * count, VIEW)
    views["bits"] = np.packbits(np.vstack([bits, bits ^ flips]), axis=1).view(np.uint64)
    return views


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_what_comparing_the_pairs_finds(seed, monkeypatch):
    monkeypatch.setattr(near, "_BLOCK", 1000)
    views, firsts = views_with_twins(3000, seed), np.arange(3000)
    expected = np.where(are_near(views[:3000], views[3000:]), firsts, firsts + 3000)
    assert near.near_groups(views).tolist() == [*firsts, *expected]


def test_a_crowd_of_near_views_is_one_group_at_a_linear_cost(monkeypatch):
    crowd = np.repeat(views_with_twins(1, 0)[:1], 20_000)
    crowd["bits"][:, 0] ^= np.random.default_rng(0).integers(0, 2**10, len(crowd), np.uint64)
    compared = []
    monkeypatch.setattr(near, "are_near", lambda a, b: compared.append(len(a)) or are_near(a, b))
    assert set(near.near_groups(crowd)) == {0}
    assert sum(compared) < 8 * len(crowd)
    assert len(near.near_groups(crowd[:0])) == 0
