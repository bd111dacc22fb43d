"""Which sample goes where. No tar is written."""

import random
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdc.errors import InputError
from flowdc.manager.export.arrangement import LEFT_OUT, TWINS, arrange
from flowdc.manager.export.request import Request
from flowdc.manager.export.source import Source
from flowdc.settings.export import ExportSettings
from flowdc.settings.loading import command_settings
from tests.support.datasets import make_dataset


def request(**options):
    return Request.of(command_settings(ExportSettings, "export", None, options))


def places(items, columns=None, **options):
    """Each exported item's row, with its split and shard, and the arrangement."""
    with tempfile.TemporaryDirectory() as folder:
        make_dataset(Path(folder, "set"), items, columns=columns, kind="any", chunk_size=100)
        source = Source(Path(folder, "set"))
        found = arrange(source, request(**options), Path(folder))
        shards = [(split, n) for split, rows in found.shard_rows.items() for n in range(len(rows))]
        rows = [row for _, ledger in source.ledgers() for row in ledger["row"].to_pylist()]
        pairs = zip(rows, found.shard_of, strict=True)
        return {row: shards[shard] for row, shard in pairs if shard != LEFT_OUT}, found


def distinct(count):
    return [b"item %d" % number for number in range(count)]


@given(st.integers(1, 60), st.integers(1, 70), st.booleans())
@settings(max_examples=6)
def test_shards_differ_by_at_most_one_sample(count, size, shuffle):
    (sizes,) = places(distinct(count), shard_size=size, shuffle=shuffle)[1].shard_rows.values()
    assert sum(sizes) == count and len(sizes) == -(-count // size)
    assert max(sizes) <= size and max(sizes) - min(sizes) <= 1


def test_a_sample_larger_than_a_shard_leaves_no_gap():
    found = places([b"a", bytes(100_000), b"b", b"c"], shard_size="8kB")[1]
    assert sum(found.shard_rows[""]) == 4 and min(found.shard_rows[""]) > 0


def test_a_shuffle_draws_on_everything_and_follows_its_seed():
    first, again, other = (
        places(distinct(300), shard_size=30, shuffle=True, seed=seed)[0] for seed in (0, 0, 1)
    )
    assert first == again != other
    assert {row // 100 for row, (_, shard) in first.items() if shard == 0} == {0, 1, 2}


@pytest.mark.parametrize("group_by", [None, "observer"])
def test_a_row_keeps_its_split_as_the_dataset_grows(group_by):
    options = {"split": "train=0.8,val=0.2", "group_by": group_by}
    before, after = (
        places(distinct(count), {"observer": [row % 211 for row in range(count)]}, **options)[0]
        for count in (400, 600)
    )
    assert all(after[row][0] == split for row, (split, _) in before.items())
    assert 0.13 < sum(split == "val" for split, _ in after.values()) / 600 < 0.27


@pytest.mark.parametrize("seed", range(2))
def test_neither_identical_bytes_nor_a_group_straddles_splits(seed):
    chance = random.Random(seed)
    items = [b"%d" % chance.randrange(1500) for _ in range(300)]
    groups = [chance.choice([None, chance.randrange(200)]) for _ in items]
    shares = {"a": 0.5, "b": 0.3, "c": 0.2}
    found, arrangement = places(items, {"g": groups}, split=shares, group_by="g")
    splits = defaultdict(set)
    for row, (split, _) in found.items():
        splits[items[row]].add(split)
        splits[groups[row]].add(split)
    assert len(found) + arrangement.left_out[TWINS] == 300 and splits.pop(None) == {"a", "b", "c"}
    assert all(items.index(item) in found for item in items)
    assert all(len(names) == 1 for names in splits.values())


def test_a_new_group_that_repeats_old_bytes_moves_no_old_row():
    items, groups = distinct(40), list(range(40))
    options = {"split": "a=0.5,b=0.5", "group_by": "g"}
    before = places(items, {"g": groups}, **options)[0]
    after = places(items + items[::-1], {"g": [*groups, *range(40, 80)]}, **options)[0]
    assert all(after[row][0] == before[row][0] for row in groups)
    assert 45 < len(after) < 75 and all(
        after[79 - row][0] == after[row][0] for row in after if row > 39
    )


def test_a_placeholder_in_every_group_moves_none():
    items, options = [b"gone"] * 20 + distinct(20), {"split": "a=0.5,b=0.5", "group_by": "g"}
    kept, dropped = (
        places(items, {"g": list(range(20)) * 2}, drop_placeholders=drops, **options)[0]
        for drops in (False, True)
    )
    assert all(kept[row][0] == split for row, (split, _) in dropped.items())
    assert {split for split, _ in dropped.values()} == {"a", "b"}


def test_filters_say_what_they_left_out():
    items = [b"gone"] * 5 + [b"twin"] * 3 + [None, b"one", b"two"]
    found, arrangement = places(
        items, where="row NOT IN (0, 5)", drop_placeholders=True, dedupe_content=True
    )
    assert sorted(found) == [6, 9, 10]
    assert arrangement.left_out == {"--where": 2, "--drop-placeholders": 4, "--dedupe-content": 1}


@pytest.mark.parametrize(
    "options",
    [
        {"split": "train=0.8,val=0.1"},
        {"split": "train=80,val=20"},
        {"split": "train=1.2,val=-0.2"},
        {"split": "train=nan"},
        {"split": "../x=1"},
        {"split": "a=0.5,A=0.5"},
        {"split": "train"},
        {"split": "all=1"},
        {"split": ""},
        {"group_by": "g"},
        {"shard_size": "0"},
        {"shard_size": "3 days"},
        {"format": "tfrecord"},
    ],
    ids=str,
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(InputError, match=f"--{next(iter(options)).replace('_', '-')}"):
        request(**options)
