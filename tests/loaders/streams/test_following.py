import multiprocessing
import os
import shutil
import sys
from itertools import chain, islice

import pytest
import torch.distributed as dist

from flowdc.errors import InputError
from flowdc.loaders import DataStream, ShardDataset
from tests.support.samples import numbered_dataset, rows_of, set_shard_done


def epoch_rows(batches):
    return rows_of(chain.from_iterable(batches))


@pytest.fixture
def running(tmp_path):
    """A download of three shards, of which only the last is done."""
    folder = numbered_dataset(tmp_path / "data", 30)
    set_shard_done(folder, 0, False)
    set_shard_done(folder, 1, False)
    return folder


@pytest.mark.parametrize("workers", [0, 1])
def test_new_shards_join_at_the_next_epoch_under_the_same_filters(running, workers):
    dataset = ShardDataset(running, partial=True)
    held_out = dataset.filter('"row" >= 28').sample_list
    training = dataset.filter('"row" % 2 = 0').without(held_out)
    stream = DataStream(training, 2, follow=True, num_workers=workers)
    head = epoch_rows(islice(stream, 1))
    set_shard_done(running, 0, True)
    assert sorted(head + epoch_rows(stream)) == [20, 22, 24, 26]
    assert sorted(epoch_rows(stream)) == [0, 2, 4, 6, 8, 20, 22, 24, 26]


def test_a_resumed_epoch_keeps_the_shards_it_began_with(running):
    stream = DataStream(ShardDataset(running, partial=True), 3, follow=True)
    next(iter(stream))
    state = stream.state_dict()
    set_shard_done(running, 0, True)
    set_shard_done(running, 1, True)
    resumed = DataStream(ShardDataset(running), 3, follow=True)
    resumed.load_state_dict(state)
    assert [list(resumed), list(resumed)] == [list(stream), list(stream)]
    assert len(resumed.dataset) == 30
    with pytest.raises(InputError, match="follow=True"):
        DataStream(ShardDataset(running), 3).load_state_dict(state)


def follow_as(rank, folder, meeting_place):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=2)
    try:
        return epoch_rows(DataStream(ShardDataset(folder, partial=True), 4, follow=True))
    finally:
        dist.destroy_process_group()


def test_ranks_that_see_different_shards_agree(running, tmp_path):
    ahead = shutil.copytree(running, tmp_path / "ahead")
    set_shard_done(ahead, 0, True)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        jobs = [(rank, view, tmp_path / "meeting") for rank, view in enumerate([ahead, running])]
        first, second = pool.starmap(follow_as, jobs, 1)
    assert sorted(first + second) == list(range(20, 30))


def test_ranks_cannot_follow_without_a_way_to_agree(running):
    stream = DataStream(ShardDataset(running, partial=True), rank=0, world_size=2, follow=True)
    with pytest.raises(InputError, match="init_process_group"):
        list(stream)
