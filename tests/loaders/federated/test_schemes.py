import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from flowdc.errors import InputError
from flowdc.loaders import ShardDataset
from flowdc.loaders.federated.options import make_options
from flowdc.loaders.federated.plan import make_plan
from flowdc.loaders.federated.schemes import deal
from tests.support.samples import numbered_dataset

SCHEMES = {
    "iid": {},
    "dirichlet": {"alpha": st.sampled_from([1e-320, 1e-4, 0.1, 1, 1e6])},
    "classes": {"classes_per_client": st.integers(1, 4)},
    "shards": {"shards_per_client": st.integers(1, 3)},
    "size-skew": {"skew": st.floats(0, 50)},
    "natural": {"by": st.just("observer")},
}
BALANCED = np.repeat(np.arange(10), 200)


def requests(scheme):
    common = {"scheme": st.just(scheme), "clients": st.integers(1, 8), "seed": st.integers(0)}
    return st.fixed_dictionaries(common | {"exact": st.booleans()} | SCHEMES[scheme]).map(
        make_options
    )


def counts_by_client(labels=BALANCED, groups=None, **options):
    owners = deal(labels, groups, make_options(options))
    table = np.zeros((owners.max() + 1, labels.max() + 1), int)
    np.add.at(table, (owners, labels), 1)
    return table


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    labels = [None] * 3 + ["a"] * 50 + ["b"] * 25 + ["c"] * 12 + ["d"] * 10
    columns = {"observer": [row % 9 for row in range(100)]}
    folder = tmp_path_factory.mktemp("planned")
    return ShardDataset(
        numbered_dataset(folder, 100, labels=labels, columns=columns, chunk_size=60)
    )


@pytest.mark.parametrize("scheme", SCHEMES)
@settings(max_examples=20)
@given(data=st.data())
def test_every_scheme_is_disjoint_complete_and_repeatable(dataset, scheme, data):
    options = data.draw(requests(scheme))
    assume(scheme != "classes" or options.clients * options.classes_per_client >= 4)
    options = options.model_copy(update={"val_fraction": 0.25})
    first, second = (make_plan(dataset, options) for _ in range(2))
    shares = [share.indices.tolist() for share in first.shares]
    assert sorted(row for share in shares for row in share) == list(range(3, 100))
    assert shares == [share.indices.tolist() for share in second.shares]
    assert len(shares) == options.clients + 1 and min(map(len, shares)) >= 2
    assert first.left_out == {"unlabelled": 3}


@pytest.mark.parametrize("scheme", SCHEMES)
@given(data=st.data(), sizes=st.lists(st.integers(1, 12), min_size=1, max_size=6))
def test_scarce_data_is_dealt_as_promised_or_refused(scheme, data, sizes):
    options, labels = data.draw(requests(scheme)), np.repeat(np.arange(len(sizes)), sizes)
    try:
        owners = deal(labels, labels if scheme == "natural" else None, options)
    except InputError:
        assert scheme in ("classes", "natural") or len(labels) < 3 * options.clients
        return
    assert len(np.bincount(owners)) == options.clients and np.bincount(owners).min() >= 2
    for client in range(options.clients) if scheme == "classes" else ():
        assert len(set(labels[owners == client])) == options.classes_per_client


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_seed_matters(scheme):
    by, groups = ("observer", np.arange(2000) % 40) if scheme == "natural" else (None, None)
    options = [make_options({"scheme": scheme, "clients": 9, "by": by, "seed": n}) for n in (0, 1)]
    assert not np.array_equal(*(deal(BALANCED, groups, each) for each in options))


def test_each_scheme_has_its_shape():
    iid = counts_by_client()
    assert set(iid.sum(1)) == {200} and iid.min() > 5
    assert counts_by_client(scheme="dirichlet", alpha=1000).min() > 15
    assert counts_by_client(scheme="dirichlet", alpha=0.01).max(0).mean() > 170
    assert set(counts_by_client(scheme="classes", classes_per_client=2).flat) == {0, 100}
    shards = counts_by_client(scheme="shards", shards_per_client=2)
    assert set(shards.sum(1)) == {200} and np.count_nonzero(shards, 1).max() == 2
    sizes = counts_by_client(scheme="size-skew", skew=1.5).sum(1)
    assert sizes.max() > 5 * sizes.min()
    natural = counts_by_client(groups=BALANCED, scheme="natural", by="x", clients=4)
    assert set(natural.flat) == {0, 200} and sorted(natural.sum(1)) == [400, 400, 600, 600]


def test_dirichlet_shares_vary_as_the_distribution_says():
    labels = np.repeat(np.arange(400), 200)
    shares = counts_by_client(labels, scheme="dirichlet", alpha=0.5, clients=5) / 200
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * 0.5 + 1), rel=0.1)
