"""What each format version stored must open in every later release. The fixtures never change."""

import json
import shutil
from pathlib import Path

import pytest

import flowdc
from flowdc.loaders import ShardDataset
from tests.support.runs import run

VERSION_1 = Path(__file__).parents[1] / "fixtures/format-1"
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


@pytest.mark.parametrize(("name", "requests"), [("interrupted", 6), ("finished", 0)])
def test_a_run_resumes(origin, tmp_path, monkeypatch, name, requests):
    """The interrupted run has one finished shard, and the journals of two killed tasks."""
    monkeypatch.setenv("http_proxy", origin.url)  # the manifest's port is not ours to listen on
    out = shutil.copytree(VERSION_1 / name, tmp_path / "out")
    assert flowdc.download(
        VERSION_1 / "manifest.csv", out, chunk_size=4, allow_private=True
    ).finished
    assert sum(request.target.endswith(".jpg") for request in origin.requests) == requests
    assert_whole(out)


@pytest.mark.parametrize("command", ["status", "verify", "report"])
def test_a_newer_version_is_refused(tmp_path, command):
    info = json.loads((VERSION_1 / "finished/dataset.json").read_text())
    (tmp_path / "dataset.json").write_text(json.dumps(info | {"format_version": 2}))
    result = run("flowdc", command, tmp_path)
    assert result.returncode == 2
    assert "format version 2" in result.stderr
