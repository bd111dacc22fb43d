"""A dataset's manifest is read on resume as it was read at the start."""

import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowdc.errors import DatasetError, InputError
from flowdc.format.info import FORMAT_VERSION, Columns, ManifestInfo, read_info
from flowdc.manager.dataset.plan import partition_path
from flowdc.manager.manifests import delimited, manifest
from flowdc.manager.planned_dataset import planned_dataset
from flowdc.settings import Settings
from flowdc.storage import FolderStore
from tests.support.manifests import A, B, opened, table_of

FIXTURES = Path(__file__).parents[2] / "fixtures" / "format-1"


def dataset_with(reading, columns=None, kind=None):
    manifests = [ManifestInfo("m", "", 1, reading=reading)]
    return SimpleNamespace(manifests=manifests, columns=columns, kind=kind)


def started(path, **options):
    first = opened(path, **options)
    list(first.batches())
    return first, dataset_with(first.reading)


def test_other_guesses_do_not_change_a_started_dataset(tmp_path, monkeypatch):
    (path := tmp_path / "m.csv").write_text(f"Survey\nlink;Label;size;exif\n{A};x,y;1;2\n")
    first, stored = started(path)
    monkeypatch.setattr(delimited, "find_delimiter", lambda *_, **__: ",")
    monkeypatch.setattr(manifest, "infer_kind", lambda *_: "video")
    again = opened(path, stored)
    assert (again.columns, again.kind) == (Columns("link", "Label"), "image")
    assert again.schema.names == ["link", "Label", "manifest_size", "exif"]
    assert (again.fingerprint(), again.reading) == (first.fingerprint(), first.reading)


def test_options_need_no_repeating_and_new_ones_win(tmp_path):
    (path := tmp_path / "m.csv").write_text(f'url,status,label\n{A},"x",y\n')
    first, stored = started(path, label_col="status", quoting="none", kind="any")
    assert opened(path, stored).fingerprint() == first.fingerprint()
    assert table_of(path, stored=stored)["manifest_status"].to_pylist() == ['"x"']
    assert opened(path, stored, label_col="label").columns.label == "label"
    assert opened(path, stored, quoting="csv").fingerprint() != first.fingerprint()


def test_another_file_keeps_the_roles_and_has_its_own_layout(tmp_path):
    (path := tmp_path / "m.csv").write_text(f"url,name\n{A},x\n")
    _, stored = started(path, label_col="name")
    path.write_text(f"New list\nurl\tname\n{A}\tx\n{B}\ty\n")
    assert opened(path, stored).columns.label == "name"
    assert table_of(path, stored=stored)["url"].to_pylist() == [A, B]


def test_many_files_of_one_layout_are_stored_once(tmp_path):
    for number in range(20):
        (tmp_path / f"{number}.csv").write_text(f"url,label\n{A},{number}\n")
    assert len(started(tmp_path)[0].reading["forms"]) == 1


def test_the_first_release_s_fingerprint_is_reproduced():
    info = read_info(FolderStore(FIXTURES / "interrupted"))
    assert info.manifests[0].reading is None
    assert opened(FIXTURES / "manifest.csv", info).fingerprint() == info.manifests[0].fingerprint


@pytest.mark.parametrize(("change", "message"), [({"rules": 99}, "Upgrade"), ({"kind": 1}, "dama")])
def test_an_unusable_reading_is_named(tmp_path, change, message):
    (path := tmp_path / "m.txt").write_text(A)
    with pytest.raises(DatasetError, match=message):
        opened(path, dataset_with(opened(path).reading | change))


# What each release made of manifests that are now read otherwise: its dataset.json, and its rows.
RELEASED = {
    record.parent / name: case
    for record in sorted(FIXTURES.parent.glob("*/readings/release.json"))
    for name, case in json.loads(record.read_text()).items()
}


@pytest.mark.parametrize("source", RELEASED, ids=lambda path: f"{path.parts[-3]}/{path.name}")
def test_a_run_begun_with_a_release_resumes_as_it_was_read_then(tmp_path, source):
    case = RELEASED[source]
    (tmp_path / "dataset.json").write_text(json.dumps(case["dataset"]))
    begun = read_info(FolderStore(tmp_path))
    (plan := tmp_path / ".flowdc/plan").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(case["rows"]), partition_path(plan, 0))
    (tmp_path / ".flowdc/work/begun").mkdir(parents=True)
    settings = Settings(**case["options"])
    with planned_dataset(source, tmp_path, settings) as planned:
        assert planned.writer.info == dataclasses.replace(begun, format_version=FORMAT_VERSION)
        assert planned.writer.rows(0).to_pylist() == case["rows"]

    (tmp_path / ".flowdc/work/begun").mkdir()
    with pytest.raises(InputError, match="--update"):
        planned_dataset(FIXTURES / "manifest.csv", tmp_path, settings).__enter__()
