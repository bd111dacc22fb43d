"""The layout for the Hugging Face Hub, with a limit of a few files in place of its 10,000."""

import os

import pytest

import flowdc
from flowdc.manager.export import hub
from tests.support.datasets import image_bytes, make_dataset

pytestmark = pytest.mark.slow

LIMIT = 9
PICTURES = [image_bytes((8 * n, 0, 0)) for n in range(30)]


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(hub, "MAX_ENTRIES", LIMIT)
    monkeypatch.setattr(hub, "_FAN_OUT", 3)


def exported(tmp_path, classes=2, **options):
    source = make_dataset(tmp_path / "set", PICTURES, [f"c{n % classes}" for n in range(30)])
    flowdc.export(source, tmp_path / "out", quiet=True, processes=1, **options)
    return tmp_path / "out"


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize(
    "options",
    [
        {"shard_size": 5},
        {"shard_size": 4, "format": "img2dataset", "split": "train=0.8,val=0.2"},
        {"shard_size": 2, "format": "parquet"},
        {"format": "folders", "split": "train=0.8,val=0.2"},
        {"format": "folders", "classes": 15},
    ],
    ids=str,
)
def test_no_folder_is_too_full_and_the_card_loads_the_same_samples(tmp_path, options):
    import datasets

    out, links = exported(tmp_path, **options), tmp_path / "links"
    assert flowdc.lay_out_for_hub(out, links) == len(files_in(links))
    fullest = [max(len(a + b) for _, a, b in os.walk(folder)) for folder in (out, links)]
    assert fullest[0] > LIMIT >= fullest[1] and not list(links.rglob(".flowdc"))

    def samples(folder):
        loaded = datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "cache"))
        return {
            split: sorted(
                (
                    r.get("key") or r["__key__"],
                    r.get("label"),
                    r.get("image", r.get("jpg")).tobytes(),
                )
                for r in rows
            )
            for split, rows in loaded.items()
        }

    before = samples(out)
    assert samples(links) == before and sum(map(len, before.values())) == 30


def test_a_small_dataset_keeps_its_names_and_a_removal_reaches_the_links(tmp_path):
    out, links = exported(tmp_path), tmp_path / "links"
    flowdc.lay_out_for_hub(out, links)
    (links / "LICENSE").write_text("mine")
    flowdc.remove(out, where="row = 3", quiet=True)
    assert not (links / "00000.tar").exists()
    flowdc.lay_out_for_hub(out, links)
    public = {name for name in files_in(out) if not name.startswith(".flowdc/")}
    assert files_in(links) == public | {"LICENSE"}
    assert flowdc.status(links).successes == 29


def test_what_cannot_be_laid_out_is_refused_and_nothing_is_lost(tmp_path):
    out, mine = exported(tmp_path), tmp_path / "mine"
    mine.mkdir()
    (mine / "README.md").write_text("mine")
    for source, target, words in [
        (out, mine, "not empty"),
        (out, out / "links", "lie in the other"),
        (mine, tmp_path / "links", "configs"),
        ("s3://bucket/photos", tmp_path / "links", "only local files"),
    ]:
        with pytest.raises(flowdc.InputError, match=words):
            flowdc.lay_out_for_hub(source, target)
    (out / "00000.tar").unlink()
    with pytest.raises(flowdc.InputError, match=r"00000\.tar is missing"):
        flowdc.lay_out_for_hub(out, tmp_path / "links")
    assert (mine / "README.md").read_text() == "mine" and not (tmp_path / "links").exists()
