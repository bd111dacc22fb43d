from collections import Counter

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdc.errors import InputError
from flowdc.loaders import SampleList, ShardDataset
from tests.support.samples import numbered_dataset, rows_of

LABELS = ["common"] * 40 + ["less"] * 15 + ["rare"] * 5


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    columns = {"year": [2000 + row % 4 for row in range(60)]}
    return ShardDataset(numbered_dataset(folder, 60, labels=LABELS, columns=columns, chunk_size=25))


def test_filters_use_ledger_columns_and_compose(dataset):
    chosen = dataset.filter("year = 2001").filter("label <> 'common'")
    assert rows_of(chosen) == [41, 45, 49, 53, 57]
    assert chosen.sample_list.counts == {"00001.tar": 3, "00002.tar": 2}
    assert chosen.column("label").to_pylist() == ["less"] * 4 + ["rare"]
    assert len(dataset.without(chosen.sample_list)) == 55
    assert list(dataset.filter("year < 0")) == []


def test_wrong_requests_say_what_there_is(dataset):
    with pytest.raises(InputError, match=r"Cannot filter.*columns.* year"):
        dataset.filter("yaer = 2001")
    with pytest.raises(InputError, match=r"no column 'yaer'.* year"):
        dataset.split([0.5, 0.5], stratify="yaer")
    with pytest.raises(InputError, match="add up to 1"):
        dataset.split([0.5, 0.6])
    with pytest.raises(InputError, match="lacks 1 of the 2 listed samples"):
        dataset.select(SampleList("", {"00000.tar": [3, 60]}))


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=4).filter(any), st.integers(), st.booleans()
)
def test_exact_splits_are_disjoint_complete_and_repeatable(dataset, weights, seed, stratified):
    fractions = [weight / sum(weights) for weight in weights]
    options = {"seed": seed, "exact": True, "stratify": "label" if stratified else None}
    parts = [rows_of(part) for part in dataset.split(fractions, **options)]
    assert sorted(row for part in parts for row in part) == list(range(60))
    assert parts == [rows_of(part) for part in dataset.split(fractions, **options)]
    for fraction, part in zip(fractions, parts, strict=True):
        assert abs(len(part) - 60 * fraction) <= 1
        counts = Counter(LABELS[row] for row in part)
        for label, total in Counter(LABELS).items() if stratified else ():
            assert abs(counts[label] - total * fraction) < 2.5


def test_a_seed_means_the_same_split_in_every_release(dataset):
    def validation(**options):
        return rows_of(dataset.split([0.9, 0.1], **options)[1])

    assert validation(seed=1) == [2, 12, 24, 45, 51, 54]
    assert validation(seed=1, exact=True) == [1, 28, 43, 44, 48, 52]
    assert validation(seed=2, stratify="label", exact=True) == [4, 10, 13, 47, 50, 56]


@given(
    st.dictionaries(
        st.sampled_from(["0.tar", "1.tar", "é.tar"]),
        st.sets(st.integers(0, 12) | st.integers(250, 260) | st.integers(0, 2**40)),
    )
)
def test_both_formats_give_back_what_was_saved(tmp_path_factory, files):
    path, samples = tmp_path_factory.getbasetemp() / "list", SampleList("s3://bucket/a", files)
    for save in (samples.save, samples.save_lbann):
        save(path)
        loaded = SampleList.load(path)
        assert (loaded, loaded.location) == (samples, "s3://bucket/a")
        assert len(loaded) == sum(map(len, files.values()))


def test_lbann_text_is_written_with_ranges(tmp_path):
    SampleList("/data", {"a.tar": [0, 1, 2, 7], "b.tar": [9]}).save_lbann(tmp_path / "list")
    assert (tmp_path / "list").read_text() == (
        "MULTI-SAMPLE_INCLUSION_V2\n5 2\n/data\na.tar 4 0 ... 2 7\nb.tar 1 9\n"
    )
    with pytest.raises(InputError, match="whitespace"):
        SampleList("/my data", {}).save_lbann(tmp_path / "list")


@pytest.mark.parametrize(
    "text",
    [
        "MULTI-SAMPLE_INCLUSION\n3 7 1\n{}\nlabels.txt\n00002.tar 3 7 50 58 ... 59\n",
        "MULTI-SAMPLE_EXCLUSION\n3 7 1\n{}\nlabels.txt\n00002.tar 3 7 51 ... 57\n",
    ],
)
def test_lbanns_older_kinds_load(dataset, tmp_path, text):
    (tmp_path / "list").write_text(text.format(dataset.location))
    assert rows_of(dataset.select(SampleList.load(tmp_path / "list"))) == [50, 58, 59]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("", "three header lines"),
        ("2 1\n/data\na.tar 2 0 ... 99999999999999", "line 4.*yet counts 2"),
        ("2 1\n/data\na.tar 2 0 ...", "line 4"),
        ("2 1\n/data\na.tar 2 5 5", "repeated id"),
        ("2 2\n/data\na.tar 1 0\na.tar 1 1", "listed twice"),
        ("3 2\n/data\na.tar 2 0 1", "line 2 disagrees"),
    ],
)
def test_broken_lists_are_refused(tmp_path, body, complaint):
    (tmp_path / "list").write_text(f"MULTI-SAMPLE_INCLUSION_V2\n{body}")
    with pytest.raises(InputError, match=complaint):
        SampleList.load(tmp_path / "list")


def test_a_newer_list_is_refused(dataset, tmp_path):
    dataset.sample_list.save(path := tmp_path / "list")
    newer = pq.read_table(path).replace_schema_metadata({"flowdc.sample_list": '{"version": 2}'})
    pq.write_table(newer, path)
    with pytest.raises(InputError, match="Upgrade FLOW-DC"):
        SampleList.load(path)
