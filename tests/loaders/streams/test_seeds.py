import random
from itertools import islice

import numpy as np
import pytest
import torch

from flowdc.loaders import DataStream, ShardDataset
from flowdc.loaders.federated import FederatedSplit
from tests.support.samples import numbered_dataset, rows_of
from tests.support.streams import flat, global_batches, ranks


def draws(sample=None):
    return random.random(), np.random.random(), torch.rand(()).item()


def seed_all():
    random.seed(0), np.random.seed(0), torch.manual_seed(0)


@pytest.mark.parametrize("way", [{}, {"prefetch": 2}])
def test_transforms_differ_by_rank_and_leave_the_models_numbers_alone(tmp_path, way):
    dataset = ShardDataset(numbered_dataset(tmp_path, 12), transform=draws)
    seed_all()
    models_next, epochs = draws(), []
    for stream in ranks(dataset, 2, 2, **way):
        seed_all()
        epochs.append(list(stream))
        assert draws() == models_next
    assert len(set(flat(flat(flat(epochs))))) == 12 * 3
    assert epochs[1] == list(DataStream(dataset, 2, rank=1, world_size=2, num_workers=1))


def test_a_federated_client_has_other_batches_in_each_round(tmp_path):
    numbered_dataset(tmp_path, 80, labels=["a", "b"] * 40, chunk_size=80)
    partition = FederatedSplit(ShardDataset(tmp_path), clients=2).load_partition(0)
    train, _ = partition.split([0.8, 0.2])

    def order(**options):
        return rows_of(flat(DataStream(train, 4, **options)))

    seed_all()
    first, second = order(), order()
    assert first != second and order(seed=0) == order(seed=0)
    seed_all()
    assert order() == first
    assert sorted(rows_of(flat(global_batches(ranks(train, 4, 2))))) == rows_of(train)
    stream = DataStream(train, 4)
    list(islice(stream, 2))
    (resumed,) = ranks(train, 4, 1, stream.state_dict())
    assert [*resumed, *resumed] == [*stream, *stream]
