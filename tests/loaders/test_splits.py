"""Exports, loaders and federated splits agree on a sample, and no change to a dataset moves it."""

import json
import shutil

import pyarrow as pa
import pytest

import flowdc
from flowdc.errors import InputError
from flowdc.loaders import SampleList, ShardDataset
from flowdc.loaders.federated import FederatedSplit
from tests.support.datasets import make_dataset
from tests.support.living import fetch, photo_rows
from tests.support.samples import numbered_dataset

LOCAL = {"processes": 1, "quiet": True}


def rows(dataset):
    return set(dataset.column("row").to_pylist())


def homes(parts, column="row"):
    return {value: n for n, part in enumerate(parts) for value in part.column(column).to_pylist()}


def clients_and_server(split):
    return [*map(split.load_partition, range(split.num_partitions)), split.load_validation()]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    labels, columns = ["abcd"[n % 4] for n in range(400)], {"site": [n % 37 for n in range(400)]}
    folder = tmp_path_factory.mktemp("splits")
    return ShardDataset(
        numbered_dataset(folder, 400, labels=labels, columns=columns, chunk_size=150)
    )


def test_an_export_agrees_and_can_be_split_again(dataset, tmp_path):
    shares = {"test": 0.2, "train": 0.6, "val": 0.2}
    flowdc.export(
        dataset.location, tmp_path, split=shares, seed=3, group_by="site", shuffle=True, **LOCAL
    )
    exported = [ShardDataset(tmp_path / name) for name in ("train", "val", "test")]
    parts = dataset.split([0.6, 0.2, 0.2], seed=3, group_by="site")
    assert homes(parts) == homes(exported)
    assert rows(dataset.split(shares, seed=3, group_by="site")[0]) == rows(parts[2])
    again = [whole.split([0.8, 0.2], seed=3) for whole in (parts[0], exported[0])]
    assert homes(again[0]) == homes(again[1]) and 0.12 < len(again[0][1]) / len(parts[0]) < 0.28

    again[0][1].sample_list.save(tmp_path / "held.parquet")
    again[0][1].sample_list.save_lbann(tmp_path / "held.txt")
    for held_out in map(SampleList.load, tmp_path.glob("held.*")):
        assert rows(exported[0].without(held_out)) == rows(again[0][0])
        assert rows(exported[0].select(held_out)) == rows(again[0][1])


def test_a_large_split_is_remembered_for_just_its_samples_and_options(dataset, monkeypatch):
    def splits():
        views = dataset, dataset.filter("site < 20"), dataset.split([0.5, 0.5])[0]
        options = {}, {"seed": 1}, {"group_by": "site"}
        return [homes(view.split([0.5, 0.5], **each)) for view in views for each in options]

    expected = splits()
    monkeypatch.setattr("flowdc.loaders.shards.dataset._MANY_SAMPLES", 0)
    assert splits() == expected
    monkeypatch.delattr("flowdc.loaders.shards.dataset.assign_splits")
    assert splits() == expected


def test_a_list_of_another_manifest_is_refused(dataset, tmp_path):
    with pytest.raises(InputError, match="another manifest"):
        dataset.without(ShardDataset(numbered_dataset(tmp_path)).sample_list)


def test_a_dataset_of_an_earlier_release_keeps_its_named_splits(dataset, tmp_path):
    shutil.copytree(dataset.location, tmp_path, dirs_exist_ok=True)
    info = json.loads((path := tmp_path / "dataset.json").read_text())
    path.write_text(json.dumps({key: info[key] for key in info.keys() - {"split_rules"}}))
    _, test = ShardDataset(tmp_path).split({"train": 0.98, "test": 0.02})
    assert sorted(rows(test)) == [
        174,
        206,
        243,
        262,
        266,
        269,
        273,
        316,
        334,
    ]  # as release 0.2 exported them


def test_a_group_is_the_same_however_it_is_spelt(tmp_path):
    ids = [*range(29), None]
    columns = {
        "whole": ids,
        "floats": pa.array([*map(float, ids[:-1]), float("nan")]),
        "text": [*map("{}.0".format, ids[:-1]), " "],
    }
    dataset = ShardDataset(numbered_dataset(tmp_path, 30, columns=columns))
    first, *others = (homes(dataset.split([0.5, 0.5], group_by=name)) for name in columns)
    assert others == [first, first] and first[29] == homes(dataset.split([0.5, 0.5]))[29]


def test_the_newer_twin_is_left_out(tmp_path):
    items, columns = [b"%d" % (n % 30) for n in range(60)], {"site": range(60)}
    dataset = ShardDataset(make_dataset(tmp_path, items, ["a"] * 60, columns=columns, kind="any"))
    assert len(homes(dataset.split([0.5, 0.5]))) == 60
    with pytest.warns(UserWarning, match="samples are in no part"):
        parts = dataset.split([0.5, 0.5], group_by="site")
    with pytest.warns(UserWarning, match="samples are left out"):
        federated = clients_and_server(FederatedSplit(dataset, clients=2, group_by="site"))
    for found in map(homes, (parts, federated)):
        assert set(range(30)) < found.keys() and len(found) < 60
        assert all(found[row] == found[row % 30] for row in found)


def test_a_split_says_what_it_cannot_do(dataset):
    with pytest.warns(UserWarning, match="Part 1 has no sample of .*exact=True"):
        dataset.split([0.9, 0.1], stratify="site")
    with pytest.warns(UserWarning, match="No sample fell into part 1"):
        dataset.select(dataset.split([0.8, 0.2])[0].sample_list).split([0.9, 0.1])
    with pytest.raises(InputError, match="group_by"):
        dataset.split([0.5, 0.5], exact=True, group_by="site")
    with pytest.raises(InputError, match="no column 'sight'"):
        dataset.split([0.5, 0.5], group_by="sight")


@pytest.mark.parametrize(
    "options",
    [
        {"scheme": "iid", "group_by": "site"},
        {"scheme": "dirichlet", "alpha": 2},
        {"scheme": "classes"},
        {"scheme": "size-skew", "skew": 0.5},
        {"scheme": "natural", "by": "site"},
        {"scheme": "natural", "by": "site", "clients": None},
    ],
    ids=str,
)
def test_a_client_keeps_its_samples_whatever_else_there_is(dataset, options):
    whole, fewer = (
        clients_and_server(FederatedSplit(some, **{"clients": 3} | options))
        for some in (dataset, dataset.filter('"row" % 5 > 0'))
    )
    assert homes(fewer).items() < homes(whole).items()
    assert rows(whole[-1]) == rows(dataset.split([0.9, 0.1], group_by=options.get("group_by"))[1])
    assert len(whole[0].split([0.5, 0.5])[1]) > 0


def test_the_urls_of_one_row_stay_together_and_no_update_moves_them(origin, tmp_path):
    def scenes(views):
        return [{"scene": n, "urls": urls} for n, urls in enumerate(views)]

    def sides():
        parts = ShardDataset(tmp_path).split([0.5, 0.5])
        assert not set.intersection(*(set(part.column("scene").to_pylist()) for part in parts))
        return homes(parts, "url")

    urls = [row["url"] for row in photo_rows(origin, range(48))]
    views = [urls[3 * n : 3 * n + 1 + n % 2] for n in range(16)]
    fetch(scenes(views), tmp_path, chunk_size=10)
    before = sides()
    views = [[urls[3 * n + 2], *reversed(own)] for n, own in enumerate(views)]
    fetch(scenes(views), tmp_path, update=True)
    after = sides()
    assert len(before) == 24 and len(after) == 40 and before.items() < after.items()
    assert fetch(scenes(views[:-1]), tmp_path, update=True).changes.changed == 0
    fetch(
        [{"scene": n, "urls": own[:1]} for n, own in enumerate(views[:-1])],
        tmp_path,
        update=True,
        yes=True,
    )
    assert sides().items() < after.items()
