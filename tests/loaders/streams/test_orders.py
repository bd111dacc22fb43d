"""No sample is lost or repeated over ranks, workers and resumes, in any kind of order."""

import random
from collections import Counter
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdc.errors import InputError
from flowdc.loaders import DataCoordinator, DataStream, MixedDataset, ShardDataset
from flowdc.loaders.streams import local_order
from tests.support.datasets import make_dataset
from tests.support.streams import flat, global_batches, ranks

LABELS = ["ant"] * 90 + ["bee"] * 24 + ["cat"] * 6
SHUFFLES = st.sampled_from([True, "local"])
KINDS = st.sampled_from(["plain", "filtered", "balanced", "column", "mix", "balanced mix"])


def item(sample):
    return sample["bin"].rstrip().decode()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    rng = random.Random(0)
    items = [f"{label} {n}".encode().ljust(rng.randrange(2000)) for n, label in enumerate(LABELS)]
    columns = {"score": [n % 4 / 2 for n in range(120)], "site": ["x"] * 100 + ["y"] * 20}
    folder = tmp_path_factory.mktemp("photos")
    make_dataset(folder, items, LABELS, columns=columns, kind="any", chunk_size=25)
    return ShardDataset(folder, transform=item)


@pytest.fixture(scope="module")
def extra(tmp_path_factory):
    labels = ["bee"] * 20 + ["asp"] * 10
    items = [f"{label} extra {n}".encode() for n, label in enumerate(labels)]
    folder = make_dataset(tmp_path_factory.mktemp("extra"), items, labels, kind="any")
    return ShardDataset(folder, transform=item)


@pytest.fixture(scope="module")
def kinds(photos, extra):
    """Blocks and windows are made so small that these datasets have several."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local_order, "_BLOCK_BYTES", 10_000)
        patch.setattr(local_order, "_MIN_WINDOW_BLOCKS", 4)
        yield {
            "plain": (photos, {}),
            "filtered": (photos.filter('"row" % 3 > 0 AND "row" NOT BETWEEN 25 AND 49'), {}),
            "balanced": (photos, {"weights": "balanced"}),
            "column": (photos, {"weights": "score"}),
            "mix": (MixedDataset([photos, extra], [1, 2]), {}),
            "balanced mix": (MixedDataset([photos, extra], [2, 1]), {"weights": "balanced"}),
        }


@pytest.mark.slow
@given(
    KINDS,
    SHUFFLES,
    st.integers(0, 99),
    st.lists(st.tuples(st.sampled_from([1, 2, 3, 4, 6]), st.integers(0, 8)), max_size=4),
)
def test_resumes_under_any_world_give_the_same_global_batches(kinds, kind, shuffle, seed, legs):
    dataset, options = kinds[kind]
    options = options | {"seed": seed, "shuffle": shuffle, "endless": True, "drop_last": True}
    seen, state = [], None
    for world, steps in legs:
        streams = ranks(dataset, 12 // world, world, state, **options)
        seen += global_batches(streams, steps)
        state = streams[0].state_dict()
        assert all(stream.state_dict() == state for stream in streams)
    assert seen == global_batches(ranks(dataset, 12, 1, **options), len(seen))


@pytest.mark.slow
@given(
    KINDS,
    SHUFFLES,
    st.lists(st.tuples(st.integers(2, 5), st.integers(1, 3)), min_size=1, max_size=3),
)
def test_any_batches_and_ranks_share_out_the_epoch_evenly(kinds, kind, shuffle, legs):
    dataset, options = kinds[kind]
    seen, state = [], None
    for batch_size, world in legs:
        streams = ranks(dataset, batch_size, world, state, shuffle=shuffle, **options)
        seen += flat(global_batches(streams, 1))
        state = streams[-1].state_dict()
    seen += flat(global_batches(ranks(dataset, 4, 3, state, shuffle=shuffle, **options)))
    whole = flat(DataStream(dataset, 7, shuffle=False, **options))
    assert Counter(seen) == Counter(whole) and len(seen) == len(dataset)
    if kind in ("plain", "filtered"):
        assert whole == list(dataset)


@settings(max_examples=100)
@given(st.integers(1, 700), st.integers(1, 40), st.integers(1, 4))
def test_the_local_shuffle_of_any_sequence_has_each_sample_once(kinds, size, batch_size, world):
    streams = ranks(range(size), batch_size, world, shuffle="local", uneven=True)
    assert sorted(flat(flat(streams))) == list(range(size))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "balanced mix"])
def test_workers_change_nothing(kinds, kind):
    dataset, options = kinds[kind]
    reference = DataStream(dataset, 8, shuffle="local", **options)
    first = DataStream(dataset, 8, shuffle="local", num_workers=2, **options)
    seen = list(islice(first, 5))
    (second,) = ranks(dataset, 8, 1, first.state_dict(), num_workers=1, **options)
    assert [*seen, *second, *second] == [*reference, *reference]


def classes_of(stream):
    return Counter(sample.split()[0] for sample in flat(stream))


@pytest.mark.parametrize("shuffle", [True, "local"])
def test_weights_give_each_class_and_dataset_its_share(photos, extra, shuffle):
    def stream(dataset=photos, **options):
        return DataStream(dataset, 16, shuffle=shuffle, **options)

    assert classes_of(stream(weights="balanced")) == {"ant": 40, "bee": 40, "cat": 40}
    assert classes_of(stream(weights={"ant": 0, 2: 4})) == {"bee": 60, "cat": 60}
    by_site = flat(stream(weights="balanced", weight_by="site"))
    assert sum(int(sample.split()[1]) >= 100 for sample in by_site) == 60
    scored = Counter(int(sample.split()[1]) % 4 for sample in flat(stream(weights="score")))
    assert scored == {1: 20, 2: 40, 3: 60}
    mixed = stream(MixedDataset([photos, extra], [3, 2]), weights="balanced")
    assert sum("extra" in sample for sample in flat(mixed)) == 60


def test_a_thinned_class_shows_every_sample_before_it_repeats_one(photos):
    stream = DataStream(photos, 16, weights="balanced")
    epochs = [Counter(flat(stream)) for _ in range(3)]
    ants = [{sample for sample in epoch if "ant" in sample} for epoch in epochs]
    assert len(ants[0] | ants[1]) == 80 and len(set().union(*ants)) == 90
    assert {n for sample, n in epochs[0].items() if "cat" in sample} == {6, 7}


def test_the_local_shuffle_spreads_a_samples_repeats_over_the_epoch():
    size = 100_000
    order = flat(DataStream(range(size), 100, shuffle="local", weights=[500] + [1] * (size - 1)))
    fifths = Counter(place * 5 // size for place, sample in enumerate(order) if sample == 0)
    assert len(fifths) == 5 and all(70 < count < 130 for count in fifths.values())


def test_evaluation_ignores_weights(photos, extra):
    mix = MixedDataset([photos, extra], [1, 5])
    for shuffle in (True, "local"):
        data = DataCoordinator({"train": mix, "val": mix}, shuffle=shuffle, weights="balanced")
        assert sorted(flat(data["val"])) == sorted(mix) != sorted(flat(data["train"]))


def test_weights_may_change_only_between_epochs(photos):
    stream, other = DataStream(photos, 60, weights="balanced"), DataStream(photos, 60)
    next(iter(stream))
    with pytest.raises(InputError, match="other weights"):
        other.load_state_dict(stream.state_dict())
    next(iter(stream))
    other.load_state_dict(stream.state_dict())
    assert (other.epoch, sorted(flat(other))) == (1, sorted(photos))


def test_a_local_stream_finishes_an_older_checkpoints_epoch_in_its_order():
    old = DataStream(range(500), 10)
    next(iter(old))
    (new,) = ranks(range(500), 10, 1, old.state_dict(), shuffle="local")
    reference = DataStream(range(500), 10, shuffle="local")
    reference.set_epoch(1)
    assert [list(new), list(new)] == [list(old), list(reference)]


def test_a_local_checkpoint_is_refused_by_another_download_of_the_same_rows(tmp_path):
    folders = [make_dataset(tmp_path / name, [b"1"] * 9, columns={name: range(9)}) for name in "ab"]
    first, second = (DataStream(ShardDataset(folder), shuffle="local") for folder in folders)
    next(iter(first))
    with pytest.raises(InputError, match="local shuffle of other tars"):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"shuffle": "near"}, 'True, False, "local" or "global"'),
        ({"weights": {"dog": 2}}, "names 'dog'.*'ant'"),
        ({"weights": {"ant": -1}}, "numbers from 0"),
        ({"weights": [0] * 120}, "above 0"),
        ({"weights": [1, 2, 3]}, "3 weights for 120 samples"),
        ({"weights": "site"}, "weight_by='site'"),
        ({"weights": "scores"}, "no column 'scores'"),
        ({"weight_by": "site"}, "weight_by needs"),
    ],
)
def test_unusable_weights_are_explained(photos, options, complaint):
    with pytest.raises(InputError, match=complaint):
        DataStream(photos, **options)
