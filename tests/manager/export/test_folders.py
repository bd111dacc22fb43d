"""An export in folders: its class numbers, and its table of captions and credits."""

import os

import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.manager.export.folders import is_in_class_folder
from flowdc.manager.export.suffixes import suffix_for
from tests.support.datasets import image_bytes, make_dataset

pytestmark = pytest.mark.slow

PICTURES = [image_bytes((8 * n, 0, 0)) for n in range(30)]
HALVES = {"format": "folders", "split": "train=0.5,val=0.5", "quiet": True}


def class_folders(folder):
    """In the order in which torchvision's ImageFolder numbers them."""
    return sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())


@pytest.mark.parametrize("rare", ["ash", None])
def test_a_class_that_a_split_lacks_gets_an_empty_folder(tmp_path, rare):
    source = make_dataset(tmp_path / "set", PICTURES, [rare, *["oak"] * 29])
    result = flowdc.export(source, out := tmp_path / "out", **HALVES)
    assert "allow_empty=True" in result.warnings[0] and len(list(out.glob("*/*/.keep"))) == 1
    for split in ("train", "val"):
        assert class_folders(out / split) == [rare or "_unlabelled", "oak"]


def test_hugging_face_reads_each_samples_text_as_it_was(tmp_path):
    import datasets

    captions = [["=1+1", "007", "NA", 'a,"b"\n', "2020-01-01"][n % 5] for n in range(30)]
    columns = {
        "license": ["CC-BY"] * 30,
        "creator": [None] * 29 + ["Ann"],
        "file_name": ["../elsewhere.jpg"] * 30,
        "image": ["mine"] * 30,
        "scan": [{"file_name": "a.tif"}] * 30,
    }
    labels = [["10", "2"][n % 2] for n in range(30)]
    source = make_dataset(tmp_path / "set", PICTURES, labels, captions, columns)
    result = flowdc.export(source, out := tmp_path / "out", shard_size=4, **HALVES)
    loaded = datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))
    assert {split: len(rows) for split, rows in loaded.items()} == result.samples
    rows = datasets.concatenate_datasets(list(loaded.values())).sort("key")
    assert rows.features["label"].int2str(list(rows["label"])) == labels
    assert list(rows["caption"]) == captions and list(rows["creator"]) == columns["creator"]
    assert rows[0]["image"].size == (16, 12)
    assert (rows[0]["file_name_"], rows[0]["manifest_image"]) == ("../elsewhere.jpg", "mine")
    for line in pq.read_table(out / "val/metadata.parquet").to_pylist():
        assert (out / "val" / line["file_name"]).read_bytes() == PICTURES[int(line["key"])]


@pytest.mark.parametrize(
    ("content_type", "path", "suffix"),
    [
        ("text/plain", "/m31.FITS?v=1.png", "fits"),
        ("application/octet-stream", "/a.dcm", "dcm"),
        ("application/zip", "/a.npz", "npz"),
        ("application/gzip", "/brain.nii.gz", "nii.gz"),
        ("image/jpeg", "/a.jpeg", "jpeg"),
        ("image/jpeg", "/a.png", "jpg"),
        ("image/jpeg", "/a.jpg.large", "jpg"),
        ("application/octet-stream", "/a.png", "bin"),
        ("application/gzip", "/a.csv", "gz"),
        ("text/plain", "/a.csv.gz", "txt"),
        ("text/plain", "/get.php?name=a.fits", "txt"),
        ("text/plain", "/abs/2301.12345v2", "txt"),
        ("text/plain", "/a.fits/", "txt"),
        ("text/plain", "", "txt"),
    ],
)
def test_a_file_keeps_its_urls_suffix_unless_the_bytes_contradict_it(content_type, path, suffix):
    assert suffix_for(content_type, f"https://example.org{path}", "any") == suffix
    assert is_in_class_folder(f"oak/000000000007.{suffix}")
