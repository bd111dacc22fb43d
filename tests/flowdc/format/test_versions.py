"""What each format version stored must open in every later release. The fixtures never change."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import flowdc
from flowdc.format.dataset import Dataset
from flowdc.loaders import ShardDataset
from tests.support.datasets import tar_members
from tests.support.runs import run
from tests.support.traces import published_traces

VERSION_1 = Path(__file__).parents[2] / "fixtures/format-1"
VERSION_2 = VERSION_1.with_name("format-2")
ROWS, DEAD_ROW = 12, 5


def assert_whole(folder):
    ledger = flowdc.read_ledger(folder)
    assert list(ledger.reason) == ["not_found" if row == DEAD_ROW else "ok" for row in range(ROWS)]
    assert list(ledger.photo_id) == [f"{row:03}" for row in range(ROWS)]
    assert flowdc.verify(folder).ok
    dataset = ShardDataset(folder, decode=["json", "label", "text"])
    samples = {int(sample["__key__"]): sample for sample in dataset}
    assert sorted(samples) == [row for row in range(ROWS) if row != DEAD_ROW]
    for row, sample in samples.items():
        assert sample["jpg"][6:].startswith(b"%d\xff" % row)  # the comment that names it
        assert (sample["cls"], sample["txt"]) == (row % 2, f"photo {row}")
        assert sample["json"]["metadata"] == {"photo_id": f"{row:03}"}


def test_a_finished_dataset_opens():
    assert_whole(VERSION_1 / "finished")
    assert flowdc.status(VERSION_1 / "finished").failures == {"http_error": 1}


@pytest.mark.parametrize(("name", "requests"), [("interrupted", 6 + 1), ("finished", 0)])
def test_a_run_resumes(origin, tmp_path, monkeypatch, name, requests):
    """The interrupted run has one finished shard, and the journals of two killed tasks.

    Its six rows left are asked for, and the audit asks for the dead one again.
    """
    monkeypatch.setenv("http_proxy", origin.url)  # the manifest's port is not ours to listen on
    out = shutil.copytree(VERSION_1 / name, tmp_path / "out")
    assert flowdc.download(
        VERSION_1 / "manifest.csv", out, chunk_size=4, allow_private=True
    ).finished
    assert sum(request.target.endswith(".jpg") for request in origin.requests) == requests
    assert_whole(out)


@pytest.mark.slow
def test_a_version_1_dataset_can_be_revised(tmp_path):
    out = shutil.copytree(VERSION_1 / "finished", tmp_path / "out")
    assert flowdc.remove(out, where="photo_id = '003'", quiet=True).samples == 1
    manifest = tmp_path / "new.csv"
    manifest.write_text((VERSION_1 / "manifest.csv").read_text().replace("photo 7", "corrected"))
    assert flowdc.download(manifest, out, update=True, quiet=True).changes.changed == 1
    captions = {name: text for name, text in tar_members(out).items() if name.endswith(".txt")}
    assert (len(captions), captions["000000000007.txt"]) == (ROWS - 2, b"corrected")
    assert flowdc.verify(out).ok


@pytest.mark.parametrize(("name", "requests"), [("interrupted", 2), ("finished", 0)])
def test_a_revised_dataset_opens_and_resumes(origin, tmp_path, monkeypatch, name, requests):
    """The interrupted update has a shard beside its replacement, and one yet to be rewritten."""
    monkeypatch.setenv("http_proxy", origin.url)
    out = shutil.copytree(VERSION_2 / name, tmp_path / "out")
    assert flowdc.status(out).finished == (name == "finished")
    flowdc.download(VERSION_2 / "manifest.csv", out, chunk_size=3, allow_private=True, quiet=True)
    assert len(origin.photo_requests()) == requests
    assert flowdc.verify(out).ok
    labels = {int(key[:12]): cls for key, cls in tar_members(out).items() if key.endswith(".cls")}
    assert labels == {1: b"1", 2: b"2", 3: b"1", 5: b"1", 6: b"0", 7: b"1"}
    assert sorted(int(sample["__key__"]) for sample in ShardDataset(out)) == sorted(labels)
    assert [(rule.why, rule.rows) for rule in flowdc.takedowns(out)] == [("a request", 1)]
    assert not published_traces(out, "a request", "/4.jpg", "photo 4")
    assert json.loads((out / "dataset.json").read_text())["format_version"] == 3


def test_what_is_read_from_an_uncleaned_dataset_has_no_removed_row(tmp_path):
    out = shutil.copytree(VERSION_2 / "finished", tmp_path / "out")
    lines = flowdc.read_ledger(out).to_csv()
    assert "taken_down" in lines and not any(t in lines for t in ("a request", "/4.jpg", "photo 4"))
    assert "earlier release" in flowdc.remove(out, where="row = 1", dry_run=True).unreached[0]


def test_fields_and_reasons_of_a_later_release_are_ignored(tmp_path):
    out = shutil.copytree(VERSION_1 / "finished", tmp_path / "out")
    info = json.loads((out / "dataset.json").read_text())
    for record in (info, info["columns"], info["manifests"][0], info["settings"]):
        record["novelty"] = [1]
    (out / "dataset.json").write_text(json.dumps(info))
    for path in out.glob("*_stats.json"):
        summary = json.loads(path.read_text().replace("not_found", "eaten_by_moths"))
        summary["novelty"] = summary["standing"]["novelty"] = {}
        path.write_text(json.dumps(summary))
    assert_whole(out)
    status = flowdc.download(VERSION_1 / "manifest.csv", out, chunk_size=4, quiet=True)
    assert (status.finished, status.reasons) == (True, {"eaten_by_moths": 1})
    assert "eaten_by_moths" in str(status)


@pytest.mark.parametrize("command", ["status", "verify", "report"])
def test_a_newer_version_is_refused(tmp_path, command):
    info = json.loads((VERSION_1 / "finished/dataset.json").read_text())
    (tmp_path / "dataset.json").write_text(json.dumps(info | {"format_version": 99, "kind": 1}))
    result = run("flowdc", command, tmp_path)
    assert result.returncode == 2
    assert "format version 99" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("version", [VERSION_1, VERSION_2])
def test_an_earlier_dataset_takes_columns_and_gives_a_recipe(tmp_path, version):
    out = shutil.copytree(version / "finished", tmp_path / "out")
    before = flowdc.read_ledger(out, ["sha256"])
    table = pa.table({"row": before.row, "score": before.row * 2})
    assert flowdc.annotate(out, table=table, on="row", quiet=True).finished
    after = flowdc.read_ledger(out, ["sha256", "score"]).dropna()
    assert list(after.sha256) == list(before.sha256.dropna()) and after.score.equals(after.row * 2)
    assert Dataset(out).info.format_version == 3 and flowdc.verify(out).ok
    assert flowdc.recipe(out, tmp_path / "recipe.parquet", quiet=True).samples == {"": len(after)}
