import os
import tarfile

import pytest
import webdataset

from flowdc.errors import DatasetError, InputError
from flowdc.loaders import DamagedSampleError, ShardDataset
from tests.support.samples import replace_bytes, write_tar


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_samples_are_those_that_webdataset_finds(tmp_path, format):
    deep = "é.d/" + "folder/" * 16
    members = {
        "a.JPG": b"1" * 512,
        "README": b"no sample",
        "a.seg.png": b"",
        "é.d": None,
        f"{deep}b.jpg": b"2",
        f"{deep}b.cls": b"7",
    }
    tars = [
        write_tar(tmp_path / "part-9.tar", members, format),
        write_tar(tmp_path / "part-10.tar", {"c.txt": b"3"}, format),
    ]
    theirs = webdataset.WebDataset(list(map(str, tars)), shardshuffle=False)
    expected = [
        {k: v for k, v in s.items() if k not in ("__url__", "__local_path__")} for s in theirs
    ]
    assert len(expected) == 3
    assert list(ShardDataset(tmp_path)) == list(ShardDataset(tmp_path)) == expected
    assert list(ShardDataset(tars[1])) == expected[2:]


def test_a_rewritten_tar_is_scanned_again(tmp_path):
    path = write_tar(tmp_path / "0.tar", {"a.txt": b"1", "a.cls": b"1"})
    assert len(ShardDataset(tmp_path)) == 1
    write_tar(path, {"a.txt": b"1", "b.cls": b"1"})
    os.utime(path, (1, 1))
    assert len(ShardDataset(tmp_path)) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda tar: os.truncate(tar, 1024),
        lambda tar: os.truncate(tar, 1100),
        lambda tar: os.truncate(tar, 1537),
        lambda tar: replace_bytes(tar, b"b.txt", b"x.txt"),
    ],
    ids=["between members", "in a header", "in a member", "corrupt header"],
)
def test_a_broken_tar_is_not_taken_for_a_short_one(tmp_path, damage):
    members = dict.fromkeys(["a.txt", "b.txt", "c.txt"], b"text")
    damage(write_tar(tmp_path / "0.tar", members, tarfile.USTAR_FORMAT))
    with pytest.raises(DatasetError, match=r"0\.tar is unfinished, damaged"):
        ShardDataset(tmp_path)


def test_damage_is_named_by_key_or_else_by_place(tmp_path):
    path = write_tar(tmp_path / "0.tar", {"a.cls": b"cat", "b.cls": b"1"})
    dataset = ShardDataset(tmp_path, decode=True)
    replace_bytes(path, b"b.cls", b"x.cls")
    with pytest.raises(DamagedSampleError, match=r"0\.tar: sample a is damaged"):
        dataset[0]
    with pytest.raises(DamagedSampleError, match=r"0\.tar: sample number 1 is damaged"):
        dataset[1]


def test_they_split_but_have_no_columns(tmp_path):
    write_tar(tmp_path / "0.tar", {f"{n}.txt": b"" for n in range(10)})
    dataset = ShardDataset(tmp_path)
    assert [len(part) for part in dataset.split([0.7, 0.3], exact=True)] == [7, 3]
    training, validation = dataset.split([0.7, 0.3])
    assert list(validation) and list(dataset.without(validation.sample_list)) == list(training)
    with pytest.raises(InputError, match="no ledger columns"):
        dataset.filter("size > 0")
