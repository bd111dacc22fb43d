import pickle
import shutil

import pytest

from flowdc.errors import InputError
from flowdc.format import dataset as stored
from flowdc.loaders import ShardDataset
from flowdc.loaders.shards import indexing, ledger_catalog, listings
from flowdc.storage import S3Store
from tests.support.datasets import make_dataset
from tests.support.samples import numbered_dataset, rows_of, set_shard_done


@pytest.fixture
def ledgers_read(monkeypatch):
    stems, read = [], stored.Dataset.ledger
    monkeypatch.setattr(stored.Dataset, "ledger", lambda *c: stems.append(c[1]) or read(*c))
    return stems


@pytest.mark.parametrize("layout", ["webdataset", "imagefolder"])
def test_a_dataset_and_its_copies_open_without_ledgers(tmp_path, ledgers_read, layout):
    labels, captions = ["a", None, "b"] * 4, ["é", None] * 6
    folder = make_dataset(tmp_path / "data", [b"1"] * 12, labels, captions, layout=layout)
    first = ShardDataset(folder)
    ledgers_read.clear()
    again = ShardDataset(shutil.copytree(folder, tmp_path / "copy"))
    assert list(first) == list(again) == list(pickle.loads(pickle.dumps(again)))
    assert again.column("class_id").to_pylist() == [0, -1, 1] * 4
    assert not ledgers_read
    assert again.fingerprint() == first.filter("true").fingerprint()


def test_summaries_are_read_again_only_after_a_change(tmp_path, monkeypatch, ledgers_read):
    folder = numbered_dataset(tmp_path, 22, chunk_size=1)
    set_shard_done(folder, 7, False)
    assert len(ShardDataset(folder, partial=True)) == 21
    assert not (folder / "samples.index").exists()
    set_shard_done(folder, 7, True)
    ledgers_read.clear()
    assert rows_of(ShardDataset(folder)) == list(range(22)) and ledgers_read == ["00007"]
    monkeypatch.delattr(stored.Dataset, "summaries")
    assert len(ShardDataset(folder)) == 22


def test_the_index_of_an_earlier_dataset_in_the_folder_is_not_used(tmp_path):
    ShardDataset(make_dataset(tmp_path, [b"old"] * 3))
    items = [b"new" * 400, None, b"newer"]
    assert [s["jpg"] for s in ShardDataset(make_dataset(tmp_path, items))] == items[::2]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-8], lambda b: b[:17] + b"\xff" * 8 + b[25:], lambda b: b[::-1]],
)
def test_a_damaged_index_is_built_again(tmp_path, damage):
    expected = list(ShardDataset(numbered_dataset(tmp_path)))
    whole = (index := tmp_path / "samples.index").read_bytes()
    index.write_bytes(damage(whole))
    assert list(ShardDataset(tmp_path)) == expected and index.read_bytes() == whole


def test_a_read_only_dataset_has_its_index_in_the_cache(tmp_path, monkeypatch, ledgers_read):
    folder, write = numbered_dataset(tmp_path), indexing._write

    def refuse_folder(path, *more):
        if path.parent == folder:
            raise PermissionError(13, "Permission denied")
        write(path, *more)

    monkeypatch.setattr(indexing, "_write", refuse_folder)
    assert list(ShardDataset(folder)) == list(ShardDataset(folder))
    assert len(ledgers_read) == 3 and not (folder / "samples.index").exists()


def test_an_index_saved_on_s3_serves_other_machines(tmp_path, bucket, ledgers_read):
    for path in numbered_dataset(tmp_path / "data").iterdir():
        S3Store(bucket).put(path, path.name)
    ShardDataset(bucket, cache_dir=tmp_path / "one").save_index()
    ledgers_read.clear()
    assert rows_of(ShardDataset(bucket, cache_dir=tmp_path / "two")) == list(range(25))
    assert not ledgers_read
    with pytest.raises(InputError, match="without verify"):
        ShardDataset(bucket, verify=True).save_index()


def test_a_finished_dataset_on_s3_is_listed_again_only_after_a_change(
    tmp_path, bucket, monkeypatch
):
    listed, stamps, store = [], S3Store.stamps, S3Store(bucket)
    monkeypatch.setattr(
        S3Store, "stamps", lambda own, only="": listed.extend([1] * (not only)) or stamps(own, only)
    )
    monkeypatch.setattr(listings, "_MANY_FILES", 1)
    monkeypatch.setattr(ledger_catalog, "_MANY_FILES", 1)
    (numbered_dataset(tmp_path) / "sizes.json").write_text("{}")
    for path in tmp_path.iterdir():
        store.put(path, path.name)
    store.remove("00001_stats.json")
    assert len(ShardDataset(bucket, partial=True)) == 15
    store.put(tmp_path / "00001_stats.json", "00001_stats.json")
    assert len(ShardDataset(bucket)) == 25
    listed.clear()
    assert rows_of(ShardDataset(bucket)) == list(range(25)) and not listed
    (tmp_path / "sizes.json").write_text('{"00000.tar": 10}')
    store.put(tmp_path / "sizes.json", "sizes.json")
    assert len(ShardDataset(bucket)) == 25 and listed
