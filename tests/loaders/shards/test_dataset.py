import io
import json
import os
import pickle
import random
import resource
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from torch.utils.data import DataLoader

from flowdc.errors import DatasetError, InputError
from flowdc.loaders import DamagedSampleError, DataStore, ShardDataset
from tests.support.datasets import image_bytes, make_dataset, tar_members
from tests.support.samples import numbered_dataset, replace_bytes, rows_of, set_shard_done


def test_samples_are_the_tars_members_in_row_order(tmp_path):
    chance = random.Random(0)
    items = [chance.randbytes(size) for size in (1, 511, 512, 513, 0, 1024, 70_000)]
    items[2:2] = [None] * 5  # one shard has no tar at all
    make_dataset(tmp_path, items, ["a", "b", None] * 4, ["é", "", None] * 4, chunk_size=3)
    dataset = ShardDataset(tmp_path, verify=True)
    assert rows_of(dataset) == [0, 1, 7, 8, 9, 10, 11]
    members = {
        f"{sample['__key__']}.{suffix}": content
        for sample in dataset
        for suffix, content in sample.items()
        if suffix != "__key__"
    }
    assert members == tar_members(tmp_path)
    assert (len(dataset), dataset[-1]["jpg"]) == (7, items[-1])
    with pytest.raises(IndexError):
        dataset[7]


@pytest.mark.parametrize("layout", ["webdataset", "imagefolder"])
def test_both_layouts_decode_alike(tmp_path, layout):
    items = [image_bytes((255, 0, 0), format="PNG"), image_bytes(size=(5, 7)), image_bytes()]
    make_dataset(
        tmp_path, items, ["ü" * 60 + "x" * 60, "cat", None], ["é", None, "c"], layout=layout
    )
    dataset = ShardDataset(tmp_path, decode=True, verify=True)
    assert [(s["cls"], s["txt"]) for s in dataset] == [(1, "é"), (0, ""), (-1, "c")]
    assert dataset[0]["jpg"].getpixel((0, 0)) == (255, 0, 0)
    assert (dataset[1]["jpg"].size, dataset.classes[0]) == ((5, 7), "cat")


def test_decoding_is_by_choice_and_the_transform_comes_last(tmp_path):
    make_dataset(tmp_path, [image_bytes()], ["cat"], columns={"observer": ["me"]})
    sample = ShardDataset(tmp_path, decode="json")[0]
    assert (sample["json"]["metadata"], sample["cls"]) == ({"observer": "me"}, b"0")
    assert ShardDataset(tmp_path, decode=["label"], transform=lambda s: s["cls"] + 5)[0] == 5
    with pytest.raises(InputError, match="image, label, text, json"):
        ShardDataset(tmp_path, decode="pil")


def test_missing_empty_and_unfinished_datasets_are_explained(tmp_path):
    with pytest.raises(DatasetError, match="does not exist"):
        ShardDataset(tmp_path / "nothing")
    with pytest.raises(DatasetError, match="has no samples"):
        ShardDataset(make_dataset(tmp_path / "dead", [None]))
    set_shard_done(numbered_dataset(tmp_path), 1, False)
    with pytest.raises(DatasetError, match=r"unfinished: 15 of 25 rows.*partial=True"):
        ShardDataset(tmp_path)
    assert rows_of(ShardDataset(tmp_path, partial=True)) == [*range(10), *range(20, 25)]
    (tmp_path / "00002.tar").unlink()
    with pytest.raises(DatasetError, match=r"lacks 1 .*00002.tar"):
        ShardDataset(tmp_path, partial=True)


def test_tars_uploaded_elsewhere_are_asked_for(tmp_path):
    info = json.loads((numbered_dataset(tmp_path, 5) / "dataset.json").read_text())
    info["settings"]["upload"] = "rclone:lab:photos"
    (tmp_path / "dataset.json").write_text(json.dumps(info))
    (tmp_path / "00000.tar").unlink()
    with pytest.raises(DatasetError, match="uploaded to rclone:lab:photos"):
        ShardDataset(tmp_path)


@pytest.mark.parametrize("layout", ["webdataset", "imagefolder"])
@pytest.mark.parametrize(
    ("damage", "options"),
    [
        (lambda tar: replace_bytes(tar, b"000000000010.", b"000000000077."), {}),
        (lambda tar: replace_bytes(tar, b"item 10", b"item 77"), {"verify": True}),
        (lambda tar: os.truncate(tar, tar.read_bytes().index(b"item 10") + 3), {}),
    ],
    ids=["header", "content", "cut"],
)
def test_damage_names_shard_and_key_and_spares_the_rest(tmp_path, layout, damage, options):
    damage(numbered_dataset(tmp_path, layout=layout) / "00001.tar")
    dataset = ShardDataset(tmp_path, **options)
    with pytest.raises(DamagedSampleError, match=r"00001\.tar: sample 000000000010 is damaged"):
        dataset[10]
    assert dataset[11]["bin"] == b"item 11"


def test_an_undecodable_image_is_damage(tmp_path):
    make_dataset(tmp_path, [image_bytes()[:300]])
    with pytest.raises(DamagedSampleError, match=r"000000000000 is damaged: its \.jpg"):
        ShardDataset(tmp_path, decode=True)[0]


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_read_after_the_parent_has(tmp_path, start_method):
    dataset = ShardDataset(numbered_dataset(tmp_path), store=DataStore(9000)).filter('"row" > 2')
    expected = list(dataset)
    loader = DataLoader(
        dataset, 4, num_workers=1, collate_fn=list, multiprocessing_context=start_method
    )
    assert [sample for batch in loader for sample in batch] == expected


def test_threads_share_a_bounded_number_of_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (32, 32))
    dataset = ShardDataset(numbered_dataset(tmp_path, 20, chunk_size=1))
    before = len(os.listdir("/dev/fd"))
    rows = random.Random(0).choices(range(20), k=2000)
    with ThreadPoolExecutor(4) as pool:
        assert rows_of(pool.map(dataset.__getitem__, rows)) == rows
    assert len(os.listdir("/dev/fd")) <= before + 4


def test_the_data_store_serves_repeats_within_its_bound(tmp_path):
    store = DataStore(10_000)
    dataset = ShardDataset(numbered_dataset(tmp_path), store=store)
    assert list(dataset) == list(dataset)
    assert 0 < store.used_bytes <= 10_000
    assert 0 < store.hits == len(store) < 25
    os.truncate(tmp_path / "00000.tar", 0)
    assert dataset[0]["bin"] == b"item 0"
    assert len(pickle.loads(pickle.dumps(store))) == 0


@pytest.mark.slow
def test_reading_needs_no_torch(tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None; from flowdc.loaders import ShardDataset; "
        "print(ShardDataset(sys.argv[1])[3]['bin'].decode())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, numbered_dataset(tmp_path)])
    assert output == b"item 3\n"


def test_images_are_decoded_as_the_workers_do(tmp_path):
    images = [Image.new("RGBA", (2, 2), (0, 0, 0, 0)), Image.new("I;16", (2, 2), 32_896)]
    files = [io.BytesIO() for _ in images]
    for image, file in zip(images, files, strict=True):
        image.save(file, "PNG")
    dataset = ShardDataset(make_dataset(tmp_path, [f.getvalue() for f in files]), decode="image")
    assert [sample["jpg"].getpixel((0, 0)) for sample in dataset] == [(255,) * 3, (128,) * 3]


def test_a_jpeg_is_decoded_no_larger_than_it_is_needed(tmp_path):
    make_dataset(tmp_path, [image_bytes(size=(400, 240))])
    assert ShardDataset(tmp_path, decode="image", decode_size=50)[0]["jpg"].size == (100, 60)
    with pytest.raises(InputError, match='Add "image" to decode'):
        ShardDataset(tmp_path, decode_size=50)


def test_columns_that_python_or_duckdb_cannot_hold_are_served_and_grouped(tmp_path):
    columns = {
        "day": pa.array([3_000_000, 0] * 10, pa.date32()),
        "note": pa.array([b"caf\xe9", b"tea"] * 10).view(pa.string()),
        "half": np.array([0.5, 2] * 10, np.float16),
    }
    dataset = ShardDataset(numbered_dataset(tmp_path, 20, columns=columns), columns=columns)
    assert [dataset[0][name] for name in columns] == ["10183-09-21", "caf\ufffd", 0.5]
    for name in columns:
        parts = dataset.split([0.5, 0.5], stratify=name, exact=True)
        assert [sum(row % 2 for row in rows_of(part)) for part in parts] == [5, 5]
        with warnings.catch_warnings(action="ignore"):  # two groups may leave a part empty
            parts = dataset.split([0.5, 0.5], group_by=name, stratify=name)
        assert sum(len({row % 2 for row in rows_of(part)}) for part in parts) == 2


def test_ledger_columns_become_fields(tmp_path):
    columns = {"x.jpg": ["me", "you", "we"], "year": [2001, None, 2003]}
    make_dataset(tmp_path, [image_bytes()] * 3, columns=columns)
    dataset = ShardDataset(tmp_path, decode=True, columns=columns).filter('"row" > 0')
    pairs = dataset.with_transform(lambda sample: (sample["x.jpg"], sample["year"]))
    assert (list(pairs), dataset.transform) == ([("you", None), ("we", 2003)], None)
    with pytest.raises(InputError, match=r"no column 'yaer'.*year"):
        ShardDataset(tmp_path, columns="yaer")
