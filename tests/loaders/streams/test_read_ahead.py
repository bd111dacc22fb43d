import os
import random
from itertools import islice

import pytest

from flowdc.loaders import DamagedSampleError, DataStore, DataStream, ShardDataset
from flowdc.loaders.shards import readers
from flowdc.loaders.streams import defaults, epochs, local_order, read_ahead
from flowdc.storage import S3Store
from tests.support.datasets import make_dataset
from tests.support.samples import numbered_dataset, rows_of
from tests.support.streams import flat, global_batches, ranks

BLOCK = 32_768  # in place of 2 MB, so that a small dataset has several windows


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng = random.Random(0)
    items = [rng.randbytes(rng.randrange(1, 1500)) for _ in range(3000)]
    return make_dataset(tmp_path_factory.mktemp("blocks"), items, kind="any", chunk_size=100)


@pytest.fixture
def reads(monkeypatch):
    """The size of each read from a tar."""
    monkeypatch.setattr(local_order, "_BLOCK_BYTES", BLOCK)
    monkeypatch.setattr(read_ahead, "_MAX_GAP", BLOCK // 8)
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *call: sizes.append(call[1]) or pread(*call))
    return sizes


def tar_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("*.tar"))


@pytest.mark.parametrize("world", [1, 3])
def test_ranks_read_each_block_once_and_mix_many_shards(folder, reads, world):
    dataset = ShardDataset(folder)
    epochs = [list(stream) for stream in ranks(dataset, 64, world, shuffle="local")]
    assert sum(reads) <= 1.02 * tar_bytes(folder) and len(reads) <= 1.2 * sum(reads) / BLOCK
    assert all(len({row // 100 for row in rows_of(batch)}) >= 8 for batch in flat(epochs))
    assert sorted(flat(flat(epochs)), key=lambda sample: sample["__key__"]) == list(dataset)


def test_reading_stays_local_after_a_resume_on_more_ranks(folder, reads):
    dataset = ShardDataset(folder)
    streams = ranks(dataset, 32, 2, shuffle="local")
    global_batches(streams, 1)
    state = streams[0].state_dict()
    list(streams[0]), list(streams[1])
    reads.clear()
    global_batches(ranks(dataset, 32, 3, state))
    assert sum(reads) <= 1.25 * tar_bytes(folder)


def test_no_more_than_two_windows_are_fetched(folder, reads, monkeypatch):
    monkeypatch.setattr(local_order, "_MIN_WINDOW_BLOCKS", 16)
    list(islice(DataStream(ShardDataset(folder), 16, shuffle="local"), 3))
    assert 0 < sum(reads) <= 2.5 * 16 * BLOCK


def test_a_data_store_serves_later_epochs(folder, reads):
    dataset = ShardDataset(folder, store=DataStore(10**8))
    stream = DataStream(dataset, 64, shuffle="local")
    list(stream)
    reads.clear()
    assert len(flat(stream)) == 3000 and not reads


def test_a_subclass_sees_each_sample(folder, reads):
    class Keys(ShardDataset):
        def __getitem__(self, index):
            return int(super().__getitem__(index)["__key__"])

    assert sorted(flat(DataStream(Keys(folder), 64, shuffle="local"))) == list(range(3000))
    assert len(reads) < 300


def test_a_cut_or_lost_tar_costs_only_its_own_samples(tmp_path):
    dataset = ShardDataset(numbered_dataset(tmp_path))
    os.truncate(tmp_path / "00000.tar", (tmp_path / "00000.tar").read_bytes().index(b"item 2"))
    (tmp_path / "00002.tar").unlink()
    stream = DataStream(dataset, 4, shuffle="local", skip_damaged=True)
    assert (sorted(rows_of(flat(stream))), stream.skipped) == (list(range(3, 20)), 8)
    with pytest.raises(DamagedSampleError):
        list(DataStream(dataset, 4, shuffle="local"))


def test_a_stream_over_many_tars_shuffles_locally_unless_it_began_otherwise(folder, monkeypatch):
    dataset = ShardDataset(folder).filter('"row" % 10 = 0')
    old = DataStream(dataset, 8)
    next(iter(old))
    state, rest = old.state_dict(), [list(old), list(old)]
    monkeypatch.setattr(defaults, "_MANY_TARS", 29)
    local = DataStream(dataset, 8, shuffle="local")
    assert (
        list(DataStream(dataset, 8))
        == list(local)
        != list(DataStream(dataset, 8, shuffle="global"))
    )
    assert list(DataStream(dataset, 8, shuffle="global"))[1:] == rest[0]
    (resumed,) = ranks(dataset, 8, 1, state)
    with pytest.warns(UserWarning, match='30 tars.*shuffle="local"') as warned:
        assert [list(resumed), list(resumed)] == rest
    assert len(warned) == 1
    growing = dataset.with_shards(["00000.tar"])
    assert [DataStream(growing, follow=way).shuffle for way in (False, True)] == [True, "local"]


@pytest.mark.parametrize(("cache_bytes", "later_reads"), [(10_000, 3), (10**8, 0)])
def test_s3_is_read_a_block_at_a_time(tmp_path, bucket, monkeypatch, cache_bytes, later_reads):
    local = numbered_dataset(tmp_path / "data")
    for path in local.iterdir():
        S3Store(bucket).put(path, path.name)
    dataset = ShardDataset(bucket, cache_dir=tmp_path / "cache", cache_bytes=cache_bytes)
    names, read = [], S3Store.read
    monkeypatch.setattr(S3Store, "read", lambda *call: names.append(call[1]) or read(*call))
    monkeypatch.setattr(defaults, "_SMALL_BYTES", 20_000)
    stream = DataStream(dataset, 4)
    assert flat(stream) == flat(DataStream(ShardDataset(local), 4, shuffle="local"))
    assert len(names) == 3 and len(flat(stream)) == 25 and len(names) == 3 + later_reads
    names.clear()
    assert flat(DataStream(dataset, 4, shuffle=False)) == list(ShardDataset(local))
    assert len(names) == later_reads
    monkeypatch.setattr(epochs, "_WINDOW_BYTES", 1)
    in_order = global_batches(ranks(dataset, 2, 3, shuffle=False))
    assert sorted(rows_of(flat(in_order))) == list(range(25))


def test_cached_pages_serve_any_later_order(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr(readers, "_PAGE", 5000)
    monkeypatch.setattr(readers, "_REMOTE_BLOCK", 10_000)
    local = numbered_dataset(tmp_path / "data")
    for path in local.iterdir():
        S3Store(bucket).put(path, path.name)
    dataset, expected = (
        ShardDataset(bucket, cache_dir=tmp_path / "cache"),
        list(ShardDataset(local)),
    )
    assert dataset[13] == expected[13]
    samples = flat(global_batches(ranks(dataset, 2, 3, shuffle="local")))
    assert sorted(samples, key=lambda sample: sample["__key__"]) == expected
    monkeypatch.setattr(S3Store, "read", pytest.fail)
    assert len(flat(DataStream(dataset, 5, shuffle="local", seed=1))) == 25
    assert list(dataset) == expected
