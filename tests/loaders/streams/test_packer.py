import numpy as np
import pytest
import torch

from flowdc.errors import InputError
from flowdc.loaders import DataStream, Packer, ShardDataset
from tests.support.datasets import image_bytes, make_dataset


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
