import json

import pyarrow as pa
import pytest
import yaml
from braceexpand import braceexpand
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import flowdc
from flowdc.format.dataset import Dataset
from flowdc.format.patterns import tar_pattern
from flowdc.manager.dataset.card import Card
from flowdc.manager.dataset.description import describe
from tests.support.datasets import image_bytes, make_dataset

PICTURE = image_bytes()


def described(folder, *arguments, **options):
    describe(make_dataset(folder, *arguments, **options))
    return (folder / "README.md").read_text()


def test_the_card_counts_only_what_is_stored(tmp_path):
    items = [PICTURE] * 9 + [None] * 11 + [PICTURE] * 2
    columns = {"license": ["CC0"] * 5 + ["CC-BY-4.0"] * 16 + [None], "creator": ["Ada"] * 22}
    card = described(tmp_path, items, ["ant"] * 8 + [None] + ["bee"] * 13, columns=columns)
    assert "11 samples of the kind `image`" in card and "without a class: 1." in card
    for line in (
        "ant | 8 | 0",
        "bee | 2 | 1",
        "CC0 | 5",
        "CC-BY-4.0 | 5",
        "(none) | 1",
        "Ada | 11",
    ):
        assert f"| {line} |" in card
    assert json.loads((tmp_path / "sizes.json").read_text()) == {"00000.tar": 9, "00002.tar": 2}
    assert f"Tars: {tmp_path}/{{00000,00002}}.tar" in str(flowdc.status(tmp_path))


def test_credits_that_python_cannot_hold_are_shown_as_text(tmp_path):
    far = pa.array([3 * 10**11], pa.timestamp("s"))
    assert "| 11476-" in described(tmp_path, [PICTURE], columns={"copyright_ends": far})


def test_an_empty_list_of_credits_counts_as_none(tmp_path):
    card = described(tmp_path, [PICTURE] * 3, columns={"authors": [["Ada"], [], None]})
    assert "| (none) | 2 |" in card


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["webdataset", "imagefolder"])
def test_hugging_face_loads_the_folder_as_it_is(tmp_path, layout):
    datasets = pytest.importorskip("datasets")
    items = [PICTURE] * 11 + [None, image_bytes(format="PNG")]
    described(tmp_path / "out", items, ["ant"] * 13, layout=layout)
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    pictures = [row["jpg"] or row["png"] for row in loaded["train"]]
    assert sorted(picture.format for picture in pictures) == ["JPEG"] * 11 + ["PNG"]
    for path in (tmp_path / "out").glob("00001*"):
        path.unlink()
    describe(tmp_path / "out")
    again = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert len(again["train"]) == 10


@pytest.mark.slow
def test_hugging_face_loads_json_whose_first_values_are_null(tmp_path):
    datasets = pytest.importorskip("datasets", "4.7")  # the first with the feature Json
    notes = [None] * 9 + ["late"] + [None] * 9
    make_dataset(tmp_path / "in", [PICTURE] * 19, columns={"note": notes}, chunk_size=20)
    flowdc.export(tmp_path / "in", tmp_path / "out", format="img2dataset", quiet=True)
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert [row["json"]["note"] for row in loaded["train"]] == notes


@pytest.mark.slow
def test_a_removal_from_a_split_reaches_the_exports_card(tmp_path):
    make_dataset(tmp_path / "in", [image_bytes((20 * n, 0, 0)) for n in range(10)])
    out, quietly = tmp_path / "out", {"quiet": True, "processes": 1}
    before = flowdc.export(tmp_path / "in", out, split="a=0.5,b=0.5", **quietly).samples
    row = flowdc.read_ledger(out / "a").row[0]
    flowdc.remove(out / "a", where=f"row = {row}", **quietly)
    assert f"| a | {before['a'] - 1} |\n| b | {before['b']} |" in (out / "README.md").read_text()


def test_the_files_follow_the_shards_but_a_users_readme_stays(tmp_path):
    make_dataset(tmp_path, [PICTURE] * 30)
    (tmp_path / "00002_stats.json").rename(tmp_path / "later")
    assert describe(tmp_path) == [] and not (tmp_path / "README.md").exists()
    (tmp_path / "later").rename(tmp_path / "00002_stats.json")
    assert describe(tmp_path) == ["README.md", "sizes.json"]
    (tmp_path / "00002_stats.json").unlink()
    describe(tmp_path)
    ours = (tmp_path / "README.md").read_text()
    assert "20 samples" in ours
    (tmp_path / "00001_stats.json").unlink()
    for theirs in ("", "# Mine\n", ours + "PS\n", ours.replace("Loading", "Use")):
        (tmp_path / "README.md").write_text(theirs)
        assert describe(tmp_path) == ["sizes.json"]
        assert (tmp_path / "README.md").read_text() == theirs
    assert json.loads((tmp_path / "sizes.json").read_text()) == {"00000.tar": 10}


@given(st.text("ab_*`|[]()<>&#;!\\~-: ", min_size=1).map(str.strip).filter(bool))
def test_users_text_stays_text(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp() / "card-text"
    info = Dataset(folder if folder.exists() else make_dataset(folder, [PICTURE])).info
    card = Card(info, location="out")
    line = {"class_id": -1, "content_type": "image/jpeg", "size": 1, "license": text}
    card.add("00000.tar", pa.Table.from_pylist([line]))
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(card.files()["README.md"].decode())
    )
    cell = [token for token in tokens if token.type == "inline"][-2]
    assert [(child.type, child.content) for child in cell.children] == [("text", text)]


def test_each_split_has_its_files_and_sizes(tmp_path):
    dataset = Dataset(make_dataset(tmp_path, [PICTURE] * 5))
    card, ledger = Card(dataset.info, location="s3://bucket/out"), dataset.ledger("00000")
    for split, samples in [("train", ledger[:4]), ("val", ledger[4:]), ("test", ledger[:0])]:
        card.add("00000.tar", samples, split)
    files = card.files()
    assert next(yaml.safe_load_all(files.pop("README.md")))["configs"][0]["data_files"] == [
        {"split": split, "path": f"{split}/[0-9]*.tar"} for split in ("train", "val")
    ]
    assert {name: json.loads(sizes) for name, sizes in files.items()} == {
        "train/sizes.json": {"00000.tar": 4},
        "val/sizes.json": {"00000.tar": 1},
    }


@given(
    st.sets(st.integers(0, 30) | st.integers(99_995, 100_005) | st.just(3 * 10**11), min_size=1),
    st.sampled_from(["out", "s3://b/p", "a,b", "{1..2}", "a b\\c"]),
)
def test_a_pattern_names_exactly_the_tars(numbers, folder):
    tars = [f"{number:05}.tar" for number in sorted(numbers)]
    assert list(braceexpand(tar_pattern(folder, tars))) == [f"{folder}/{tar}" for tar in tars]


def test_a_pattern_without_gaps_is_the_usual_one():
    assert tar_pattern("out", [f"{n:05}.tar" for n in range(12)]) == "out/{00000..00011}.tar"
