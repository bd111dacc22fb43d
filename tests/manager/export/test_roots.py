"""`status`, `verify` and `report` on an export that is not one dataset."""

import json
import re

import pytest

import flowdc
from flowdc.cli import main
from flowdc.loaders import ShardDataset
from tests.support.datasets import image_bytes, make_dataset

pytestmark = pytest.mark.slow

PICTURES = [image_bytes((20 * n, 0, 0)) for n in range(12)]


def exported(tmp_path, out, file_format="webdataset"):
    if not (source := tmp_path / "set").exists():
        make_dataset(source, PICTURES)
    options = {"split": "a=0.5,b=0.5", "quiet": True, "processes": 1}
    return flowdc.export(source, out, format=file_format, **options)


@pytest.mark.parametrize("file_format", ["webdataset", "folders", "parquet", "img2dataset"])
def test_status_and_verify_sum_the_splits_and_find_damage(tmp_path, capsys, file_format):
    result = exported(tmp_path, out := tmp_path / "out", file_format)
    assert main(["status", str(out), "--json"]) == 0
    status = json.loads(capsys.readouterr().out)
    assert status["finished"] and status["successes"] == 12
    assert {name: split["successes"] for name, split in status["splits"].items()} == result.samples
    assert main(["verify", str(out)]) == 0 and "12 samples" in capsys.readouterr().out
    item = {"folders": "*/*.jpg", "parquet": "0*.parquet"}.get(file_format, "*.tar")
    next((out / "b").glob(item)).unlink()
    assert main(["verify", str(out)]) == 1
    assert "missing or damaged" in capsys.readouterr().out


def test_a_repaired_root_is_made_whole_by_its_export(tmp_path):
    exported(tmp_path, out := tmp_path / "out")
    with (out / "b/00000.tar").open("r+b") as tar:
        tar.seek(700)
        tar.write(b"damage")
    assert main(["verify", str(out), "--repair"]) == 1
    assert exported(tmp_path, out).finished and main(["verify", str(out)]) == 0


@pytest.mark.parametrize("is_on_s3", [False, True])
def test_the_report_of_a_root_links_to_one_for_each_split(tmp_path, request, monkeypatch, is_on_s3):
    monkeypatch.chdir(tmp_path)
    out = f"{request.getfixturevalue('bucket')}/out" if is_on_s3 else "out"
    exported(tmp_path, out)
    assert main(["report", out]) == main(["status", out]) == main(["verify", out]) == 0
    index = tmp_path / ("out-report.html" if is_on_s3 else "out/report.html")
    pages = [index.parent / link for link in re.findall('href="(.*?)"', index.read_text())]
    assert [re.findall("<h1>(.*)</h1>", page.read_text()) for page in pages] == [["a"], ["b"]]


def test_an_export_in_img2datasets_format_is_split_as_its_source_is(tmp_path):
    def parts(location, **options):
        split = ShardDataset(location).split([0.5, 0.5], **options)
        return [sorted(sample["__key__"] for sample in part) for part in split]

    source = make_dataset(tmp_path / "set", PICTURES, columns={"maker": [0, 1, 2, 3, 4, 5] * 2})
    flowdc.export(source, out := tmp_path / "all", format="img2dataset", shuffle=True, quiet=True)
    flowdc.remove(source, where="row = 2", quiet=True, processes=1)
    assert parts(out) == parts(source)
    assert parts(out, group_by="maker") == parts(source, group_by="maker")
    exported(tmp_path, tmp_path / "halves", "img2dataset")
    again = ShardDataset(source).split([0.5, 0.5])[0].split([0.5, 0.5])
    assert parts(tmp_path / "halves/a") == [part.column("key").to_pylist() for part in again]
