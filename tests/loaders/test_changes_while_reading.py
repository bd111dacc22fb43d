"""Real updates, removals and repairs of a dataset that is being trained on."""

import pickle
import shutil
from itertools import islice

import pytest
from torch.utils.data import DataLoader

import flowdc
from flowdc.errors import DatasetError
from flowdc.loaders import (
    DamagedSampleError,
    DataStore,
    DataStream,
    MixedDataset,
    RemovedSampleError,
    ShardDataset,
)
from flowdc.loaders.shards import changes
from flowdc.storage import S3Store
from tests.support.living import fetch, moved, photo_rows
from tests.support.origin import photo
from tests.support.samples import replace_bytes, rows_of, write_tar
from tests.support.streams import flat, global_batches, ranks


def look_every(seconds, monkeypatch):
    for name in ("_FOLDER_PAUSE", "_REMOTE_PAUSE", "_PAUSE_PER_LOOK"):
        monkeypatch.setattr(changes, name, seconds)


@pytest.fixture(autouse=True)
def look_before_each_sample(monkeypatch):
    look_every(0, monkeypatch)


@pytest.fixture
def rows(origin):
    return photo_rows(origin, range(12), licence=lambda n: "open")


@pytest.fixture
def folder(rows, tmp_path):
    fetch(rows, tmp_path / "data", chunk_size=4)
    return tmp_path / "data"


def remove(folder, *rows):
    flowdc.remove(folder, where=f'"row" IN ({", ".join(map(str, rows))})', processes=1)


def but(*rows):
    return [row for row in range(12) if row not in rows]


def test_every_reader_loses_just_the_removed_samples(folder, monkeypatch):
    dataset = ShardDataset(folder, store=(store := DataStore(10**7)), verify=True, columns="url")
    before = list(dataset)  # it holds every tar open, and every sample in memory
    ways = [{}, {"shuffle": "local"}, {"num_workers": 1}, {"prefetch": 2}, {"skip_damaged": True}]
    streams = [DataStream(dataset, 2, **way) for way in ways]
    heads = [rows_of(flat(islice(stream, 1))) for stream in streams]
    pickled = pickle.dumps(dataset)
    # Only this pause: the others would also reach `dataset`, for which threads are still reading.
    monkeypatch.setattr(changes, "_FOLDER_PAUSE", 1000)
    unaware = ShardDataset(folder)  # it finds out only as its reads fail

    order = rows_of(before)
    remove(folder, order[1])
    remove(folder, order[2], *order[8:])  # a shard for the second time, and all of another
    stays = [0, 3, 4, 5, 6, 7]
    left = [order[number] for number in stays]
    for reader in (dataset, unaware, pickle.loads(pickled), MixedDataset([dataset])):
        assert rows_of(reader) == left
    assert list(dataset) == [before[number] for number in stays] and len(store) == len(left)
    for stream, head in zip(streams, heads, strict=True):
        assert sorted(rows_of(flat(stream))) == sorted(set(left) - set(head))
        skipped = stream.skipped
        assert (sorted(rows_of(flat(stream))), stream.skipped - skipped) == (sorted(left), 6)
    with pytest.raises(RemovedSampleError, match=f"no longer has sample {order[1]:012}"):
        dataset[1]
    batches = DataLoader(dataset, 4, collate_fn=rows_of)
    assert list(batches) == [left[:2], left[2:], left[:1]]
    with pytest.raises(DatasetError, match="changed since it was opened"):
        dataset.filter("size > 0")

    steps = global_batches(ranks(dataset, 1, 3))
    assert len(steps) == 4 and set(rows_of(flat(steps))) == set(left)
    assert list(map(len, global_batches(ranks(dataset, 3, 2, drop_last=True)))) == [6, 6]


def test_following_ranks_agree_though_one_sees_a_removal_later(folder):
    behind = shutil.copytree(folder, folder.with_name("behind"))
    datasets = [ShardDataset(path) for path in (folder, behind)]
    first, *_, last = rows_of(datasets[0])
    remove(folder, first)
    shutil.rmtree(behind)
    shutil.copytree(folder, behind)
    remove(folder, last)
    agreed = set.intersection(*(set(dataset._shards_on_offer()) for dataset in datasets))
    ahead, later = (dataset.with_shards(agreed) for dataset in datasets)
    assert (ahead.fingerprint(), len(ahead)) == (later.fingerprint(), 11)
    assert sorted(rows_of(ahead)) == but(first, last)


def test_an_update_is_followed_within_the_filter_and_the_known_classes(origin, rows, folder):
    dataset = ShardDataset(folder, decode="label").filter("licence = 'open'")
    list(dataset)
    rows[0]["label"], rows[1]["label"], rows[2]["licence"] = "owl", "yak", "closed"
    rows = [row | {"id": number} for number, row in enumerate(rows)]
    fetch(rows, folder, update=True)
    rows[5] = moved(origin, rows[5], "new")
    fetch(
        [*rows[:7], *rows[8:], moved(origin, rows[0], "added", id=99)],
        folder,
        update=True,
        id_col="id",
    )
    samples = {int(sample["__key__"]): sample for sample in dataset}
    assert sorted(samples) == but(1, 2, 7)
    assert (dataset.classes[samples[0]["cls"]], samples[5]["jpg"]) == ("owl", photo("new"))

    fetch([row | {"label": "eel"} for row in rows], folder, update=True, yes=True)
    with pytest.raises(DatasetError, match="only other classes"):
        dataset[0]


def test_a_repair_is_followed_and_a_lost_shard_is_no_removal(rows, folder):
    dataset = ShardDataset(folder, verify=True)
    before = list(dataset)
    replace_bytes(folder / "00000.tar", item := before[1]["jpg"], bytes(len(item)))
    with pytest.raises(DamagedSampleError, match="sha256"):
        dataset[1]
    unread = ShardDataset(folder)
    (folder / "00001.parquet").write_bytes(b"damaged")
    flowdc.verify(folder, repair=True)
    assert [dataset[row] for row in (0, 2, 3)] == [before[row] for row in (0, 2, 3)]
    with pytest.raises(DamagedSampleError, match=r"00001\.tar.*is damaged"):
        unread[4]
    fetch(rows, folder, chunk_size=4)
    for reader in (dataset, unread):
        assert [sample["jpg"] for sample in reader] == [sample["jpg"] for sample in before]
    shutil.rmtree(folder)
    with pytest.raises(DamagedSampleError, match="is damaged"):
        list(pickle.loads(pickle.dumps(unread)))


def test_a_replaced_plain_tar_stops_the_stream_instead_of_being_skipped(tmp_path):
    write_tar(tmp_path / "0.tar", {"a.txt": bytes(20_000), "b.txt": b"b"})
    stream = DataStream(ShardDataset(tmp_path), skip_damaged=True)
    write_tar(tmp_path / "0.tar", {"b.txt": b"b"})
    with pytest.raises(DatasetError, match="has been replaced since"):
        list(stream)


def test_a_removal_is_followed_on_s3(rows, tmp_path, bucket, monkeypatch):
    fetch(rows, folder := tmp_path / "data", chunk_size=4, upload=bucket)
    readers = [ShardDataset(path, cache_dir=tmp_path / "cache") for path in (bucket, folder)]
    assert [sorted(rows_of(reader)) for reader in readers] == [but()] * 2
    uncached = ShardDataset(bucket, cache_dir=tmp_path / "small", cache_bytes=1)
    look_every(1000, monkeypatch)
    readers += [uncached, ShardDataset(bucket, cache_dir=tmp_path / "cold")]
    with pytest.MonkeyPatch.context() as elsewhere:  # the takedown reaches none of these caches
        elsewhere.setenv("XDG_CACHE_HOME", str(tmp_path / "other machine"))
        remove(folder, 5)
    assert [sorted(rows_of(reader)) for reader in readers] == [but(5)] * 4

    names, read = [], S3Store.read
    monkeypatch.setattr(S3Store, "read", lambda *call: names.append(call[1]) or read(*call))
    assert sorted(rows_of(flat(DataStream(uncached, 3)))) == but(5)
    assert len(names) == 3  # the new shard too comes in one request
