import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from flowdc.errors import InputError
from flowdc.images import resizing
from flowdc.loaders import DataStream, MixedDataset, Packer, ShardDataset
from tests.support.datasets import image_bytes, make_dataset
from tests.support.pictures import difference, encoded, photo


@pytest.fixture
def dataset(tmp_path):
    items = [image_bytes((255, 0, 0), (9, 5), "PNG"), image_bytes((0, 0, 255), (4, 8), "PNG")]
    return ShardDataset(make_dataset(tmp_path, items, ["b", "a"], ["red", "blue"]), decode=True)


def test_fields_become_tensors_or_lists(dataset):
    (batch,) = DataStream(dataset, 2, shuffle=False, packer=Packer(image_size=4))
    assert (batch["jpg"].shape, batch["jpg"].dtype) == ((2, 3, 4, 4), torch.float32)
    assert batch["jpg"].mean((2, 3)).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert (batch["cls"].tolist(), batch["cls"].dtype) == ([1, 0], torch.int64)
    assert batch["txt"] == ["red", "blue"]


def test_only_the_named_fields_are_packed():
    samples = [{"x": np.full(2, n, np.float32), "y": n} for n in range(3)]
    assert {k: v.tolist() for k, v in Packer("x")(samples).items()} == {
        "x": [[0, 0], [1, 1], [2, 2]]
    }


def test_what_cannot_be_packed_is_explained(dataset):
    with pytest.raises(InputError, match=r"different shapes.*image_size"):
        Packer("jpg")(list(dataset))
    with pytest.raises(InputError, match=r"no field 'image'.*jpg"):
        Packer("image")(list(dataset))
    with pytest.raises(InputError, match="tuple, which has no named fields"):
        Packer("jpg")([(1, 2)])
    for undecoded in ({"jpg": b"GIF89a"}, (image_bytes(), 1)):
        with pytest.raises(InputError, match=r"undecoded bytes.*decode="):
            Packer(image_size=4)([undecoded])
    with pytest.raises(InputError, match="uint8 cannot"):
        Packer(dtype="uint8", mean=0.5)
    with pytest.raises(InputError, match="3 channels"):
        Packer(mean=[0.5, 0.5])([dataset[0]])


def test_tuples_become_a_tuple(dataset):
    pairs = dataset.with_transform(lambda sample: (sample["jpg"], sample["cls"]))
    images, labels = Packer(image_size=4)(list(pairs))
    assert (images.shape, labels.tolist()) == ((2, 3, 4, 4), [1, 0])


def test_pixels_can_be_bytes_or_normalized(dataset):
    def means(**options):
        images = Packer("jpg", image_size=4, **options)(list(dataset))["jpg"]
        assert images.is_contiguous()
        return images.dtype, images.float().mean((2, 3)).tolist()

    assert means(dtype=torch.uint8) == (torch.uint8, [[255, 0, 0], [0, 0, 255]])
    assert means(mean=0.5, std=[0.5, 1, 0.25]) == (torch.float32, [[1, -0.5, -2], [-1, -0.5, 2]])


def packed(dataset, **options):
    (batch,) = DataStream(dataset, 9, shuffle=False, packer=Packer("jpg", dtype="uint8", **options))
    return batch["jpg"].permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("size", [(1031, 770), (300, 401), (130, 128), (96, 70), (20, 24), (1, 9)])
def test_the_fast_way_is_close_to_lanczos_on_the_whole_picture(tmp_path, size):
    picture, sideways = photo(*size), Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    forms = [picture, picture.convert("L"), picture.convert("CMYK")]
    items = [encoded(form, quality=90) for form in forms]
    items += [encoded(picture, quality=90, exif=sideways), encoded(picture.convert("RGBA"), "PNG")]
    dataset = ShardDataset(make_dataset(tmp_path, items), decode="image")
    wanted = [ImageOps.fit(sample["jpg"], (64, 64), Image.Resampling.LANCZOS) for sample in dataset]
    for source in (dataset, MixedDataset([dataset]), dataset.with_transform(dict)):
        assert max(map(difference, packed(source, image_size=64), wanted)) < 2


def test_only_images_that_nobody_else_sees_are_decoded_at_a_reduced_scale(tmp_path, monkeypatch):
    dataset = ShardDataset(make_dataset(tmp_path, [encoded(photo(400, 300))]), decode="image")
    widths, resize = [], resizing._resize
    monkeypatch.setattr(
        resizing, "_resize", lambda p, *how: widths.append(p.shape[1]) or resize(p, *how)
    )
    larger = ShardDataset(tmp_path, decode="image", decode_size=100)
    for source in (dataset, MixedDataset([dataset]), larger, dataset.with_transform(dict)):
        packed(source, image_size=32)
    assert widths == [50, 50, 200, 400]
    bilinear = ImageOps.fit(dataset[0]["jpg"], (32, 32), Image.Resampling.BILINEAR)
    assert difference(packed(dataset, image_size=32, fast_resize=False)[0], bilinear) == 0


def test_a_missing_number_is_nan():
    assert Packer()([{"year": None}, {"year": 2003}])["year"].isnan().tolist() == [True, False]
