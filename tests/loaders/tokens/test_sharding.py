import multiprocessing

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdc.errors import InputError
from flowdc.loaders.tokens.shares import Share
from tests.support.tokens import (
    IGNORED,
    LOSSLESS,
    json_source,
    make_loader,
    numbered,
    read_texts,
    rows_of,
    texts_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def rank(number, world_size):
    return {"node_split": True, "node_rank": number, "node_world_size": world_size}


@given(sizes=st.lists(st.integers(0, 30), max_size=12), readers=st.integers(1, 12))
def test_shares_hold_every_row_once(sizes, readers):
    seen = []
    for reader in range(readers):
        share = Share(len(sizes), reader, readers)
        assert len(share.piece_numbers()) <= len(sizes) // readers + 2
        for piece in share.piece_numbers():
            seen += [(piece, row) for row in share.part(piece).pick(0, sizes[piece])]
    assert sorted(seen) == [(piece, row) for piece, n in enumerate(sizes) for row in range(n)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "workers", "ranks", "streaming"),
    [
        ([2500], 2, 2, True),
        ([40, 1, 25], 2, 1, True),
        ([9, 9, 9, 9], 2, 2, True),
        ([30, 5, 8, 2, 11], 0, 3, True),
        ([2], 3, 1, True),
        ([2500], 2, 2, False),
    ],
)
def test_no_record_is_lost_or_repeated(tmp_path, sizes, workers, ranks, streaming):
    files = [numbered(f"{number}-", size) for number, size in enumerate(sizes)]
    source = json_source(tmp_path, *files, streaming=streaming)
    options = LOSSLESS | {"num_workers": workers, "seq_len": 64, "shuffle": {"buffer_size": 7}}
    options["equal_batches"] = False
    loaders = [make_loader(source, **options | rank(number, ranks)) for number in range(ranks)]
    for _ in range(2):
        shares = [texts_of(loader) for loader in loaders]
        assert all(shares)
        assert sorted(t for share in shares for t in share) == sorted(t for f in files for t in f)


@pytest.mark.slow
@settings(max_examples=20)
@given(
    count=st.integers(1, 40),
    ranks=st.integers(2, 4),
    batch_size=st.integers(1, 3),
    drop_last=st.booleans(),
)
def test_ranks_are_dealt_one_run_of_windows(tmp_path_factory, count, ranks, batch_size, drop_last):
    source = json_source(tmp_path_factory.mktemp("corpus"), numbered("a", count))
    options = LOSSLESS | {"drop_last": drop_last, "batch_size": batch_size, "seq_len": 5}
    options |= {"shuffle": True}
    whole = rows_of(make_loader(source, **options))
    epochs = [list(make_loader(source, **options | rank(n, ranks))) for n in range(ranks)]
    assert len({tuple(inputs.shape for inputs, _ in epoch) for epoch in epochs}) == 1
    if batch_size > 1 and len(whole) >= ranks:
        assert all(targets.max() >= 0 for epoch in epochs for _, targets in epoch)
    dealt = [row for turn in zip(*map(rows_of, epochs), strict=True) for row in turn]
    if drop_last:
        assert dealt == whole[: len(whole) - len(whole) % ranks]
    else:
        assert dealt[: len(whole)] == whole
        assert [targets for _, targets in dealt[len(whole) :]] == [[IGNORED] * 5] * (
            -len(whole) % ranks
        )


def test_the_rank_comes_from_the_environment(tmp_path, monkeypatch):
    source = json_source(tmp_path, numbered("a", 6))
    early = make_loader(source, seq_len=1, **LOSSLESS)
    whole = rows_of(make_loader(source, seq_len=1, **LOSSLESS))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert rows_of(early) == whole[1::3]
    assert read_texts(source, equal_batches=False) == ["a1", "a4"]
    assert read_texts(source, equal_batches=False, node_rank=0) == ["a0", "a3"]
    assert read_texts(source, node_split=False) == numbered("a", 6)


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({}, "RANK is not set"),
        ({"RANK": "0"}, "WORLD_SIZE is not set"),
        ({"RANK": "-1", "WORLD_SIZE": "2"}, "RANK is '-1'"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, "no rank 2 in a world of 2"),
    ],
)
def test_node_split_needs_a_rank(tmp_path, monkeypatch, environment, message):
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.setenv(name, environment.get(name, ""))
    with pytest.raises(InputError, match=message):
        make_loader(json_source(tmp_path, ["a"]), node_split=True).next_batch()


def test_workers_end_with_the_loader_and_leave_torchs_random_numbers_alone(tmp_path):
    before, random_state = set(multiprocessing.active_children()), torch.get_rng_state()
    endless = {"exhausted_policy": "repeat"}  # or a worker could finish before it is counted
    loader = make_loader(json_source(tmp_path, numbered("a", 99)), num_workers=2, mixing=endless)
    loader.next_batch()
    assert len(set(multiprocessing.active_children()) - before) == 2
    del loader
    assert set(multiprocessing.active_children()) <= before
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.slow
def test_spawned_workers_give_the_same_batches(tmp_path):
    sources = [
        json_source(tmp_path / "a", numbered("<|bos|>", 20)),
        json_source(tmp_path / "b", numbered("b", 20), streaming=False),
    ]
    options = {"cache_dir": tmp_path / "cache", "mixing": {"seed": 1}}
    options |= {"special_tokens_as_text": True}
    method = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        spawned = rows_of(make_loader(*sources, num_workers=1, **options))
    finally:
        multiprocessing.set_start_method(method, force=True)
    assert spawned == rows_of(make_loader(*sources, **options))


def test_a_workers_error_is_raised_plainly_and_does_not_end_the_epoch(tmp_path):
    source = json_source(tmp_path, numbered("a", 3), numbered("b", 3))
    loader = make_loader(source, num_workers=1, **LOSSLESS)
    second = tmp_path / "1.jsonl"
    content = second.read_text()
    second.write_text("{broken")
    with pytest.raises(InputError, match=r'^The dataset "json" .* cannot be read'):
        loader.next_batch()
    second.write_text(content)
    assert texts_of(loader) == numbered("a", 3) + numbered("b", 3)
    assert loader.epoch == 0
