import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flowdc.loaders.shuffle import Permutation


@given(st.integers(0, 3000), st.integers(), st.integers(1, 1500))
def test_any_stretches_make_up_one_permutation(size, seed, step):
    whole = Permutation(size, seed).between(0, size).tolist()
    assert sorted(whole) == list(range(size))
    order = Permutation(size, seed)
    for start in reversed(range(0, size, step)):
        assert order.between(start, min(start + step, size)).tolist() == whole[start : start + step]


def test_neighbours_come_from_unrelated_shards_of_a_huge_dataset():
    shards = Permutation(40_000_000, 1).between(20_000_000, 20_040_000) // 2_000_000
    pairs = np.bincount(shards[:-1] * 20 + shards[1:], minlength=400)
    chi_square = ((pairs - pairs.mean()) ** 2 / pairs.mean()).sum()
    assert 280 < chi_square < 520  # 399, give or take four standard deviations


def test_every_sample_of_a_tiny_dataset_is_as_likely_to_come_first():
    firsts = np.bincount([Permutation(5, seed).between(0, 1)[0] for seed in range(1000)])
    assert 150 < firsts.min() <= firsts.max() < 250
