"""Whole exports, read back with stock readers."""

import hashlib
import io
import json
import os
import signal
import subprocess

import pyarrow.parquet as pq
import pytest
from PIL import Image

import flowdc
from flowdc.storage import open_store
from tests.support.datasets import make_dataset, tar_members
from tests.support.pictures import encoded, photo
from tests.support.programs import need_module, need_program, wait_until
from tests.support.runs import download, run

pytestmark = pytest.mark.slow

COUNT, DEAD, SMALL, PNG = 40, 7, 3, 5
STORED = [row for row in range(COUNT) if row != DEAD]
LABELS = [["cat", "dog/../x", None][row % 3] for row in range(COUNT)]


@pytest.fixture(scope="module")
def items():
    sizes = [(12, 9) if row == SMALL else (64, 48) for row in range(COUNT)]
    bodies = [
        encoded(photo(*sizes[n], seed=n), "PNG" if n == PNG else "JPEG") for n in range(COUNT)
    ]
    return [None if row == DEAD else body for row, body in enumerate(bodies)]


@pytest.fixture
def source(tmp_path, items):
    captions = [f"photo {row}" for row in range(COUNT)]
    columns = {"uid": [f"u{row}" for row in range(COUNT)], "width": list(range(COUNT))}
    make_dataset(tmp_path / "set", items, LABELS, captions, columns)
    return tmp_path / "set"


def load(folder, tmp_path):
    import datasets

    return datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "cache"))


def test_a_shuffled_split_export_has_every_sample_as_it_was(source, tmp_path):
    out, options = tmp_path / "out", {"shuffle": True, "shard_size": 8, "split": "train=.7,val=.3"}
    result = flowdc.export(source, out, **options)
    assert result.finished and sum(result.samples.values()) == len(STORED)
    assert tar_members(out / "train") | tar_members(out / "val") == tar_members(source)
    for split, count in result.shards.items():
        assert flowdc.verify(out / split).ok
        sizes = json.loads((out / split / "sizes.json").read_text())
        assert list(sizes) == [f"{n:05}.tar" for n in range(count)]
    assert {name: len(rows) for name, rows in load(out, tmp_path).items()} == result.samples
    assert flowdc.export(source, out, **options) == result
    with pytest.raises(flowdc.InputError, match="other options"):
        flowdc.export(source, out)


def test_sizes_in_bytes_hold_for_resized_and_filtered_images(source, tmp_path):
    out = tmp_path / "out"
    flags = ["--image-size", 16, "--min-image-size", 20, "--shard-size", "40kB"]
    result = run("flowdc", "export", source, "-o", out, *flags, "--where", "width > 0")
    assert result.returncode == 0, result.stderr
    assert "1 left out: too_small" in result.stdout and "1 left out: --where" in result.stdout
    sizes = [path.stat().st_size for path in sorted(out.glob("*.tar"))]
    assert 25_000 < min(sizes) <= max(sizes) <= 40_000
    assert f"{{00000..{len(sizes) - 1:05}}}.tar" in result.stdout
    ledger = flowdc.read_ledger(out)
    assert list(ledger["row"]) == [row for row in STORED if row not in (0, SMALL)]
    assert set(ledger["stored_height"]) == {16} and set(ledger["original_height"]) == {48}
    assert flowdc.verify(out).ok and not (out / ".flowdc/export").exists()


def test_folders_have_true_extensions_and_safe_names(source, items, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "README.md").write_text("mine")
    flowdc.export(source, out, format="folders", shard_size=15)
    files = {int(path.stem): path for path in out.glob("*/*")}
    assert {row: path.read_bytes() for row, path in files.items()} == {n: items[n] for n in STORED}
    assert {row for row, path in files.items() if path.suffix != ".jpg"} == {PNG}
    assert {path.parent.name for path in files.values()} == {"cat", "dog_x", "_unlabelled"}
    assert (out / "README.md").read_text() == "mine"


def test_hugging_face_decodes_the_parquet_format(source, tmp_path):
    flowdc.export(source, tmp_path / "out", format="parquet", shard_size=15)
    rows = load(tmp_path / "out", tmp_path)["train"]
    assert rows.features["label"].names == ["cat", "dog/../x"]
    rows = rows.sort("key")
    assert [int(key) for key in rows["key"]] == STORED
    assert rows[1]["image"].size == (64, 48)
    assert (rows[1]["label"], rows[1]["caption"], rows[1]["uid"]) == (1, "photo 1", "u1")


def test_the_img2dataset_format_has_its_fields(source, items, tmp_path):
    flowdc.export(source, out := tmp_path / "out", format="img2dataset", shard_size=20)
    members = tar_members(out)
    fields = json.loads(members[f"{1:012}.json"])
    assert (fields["uid"], fields["status"], fields["width"]) == ("u1", "success", 64)
    assert fields["sha256"] == hashlib.sha256(items[1]).hexdigest()
    assert members[f"{1:012}.jpg"] == items[1] and members[f"{1:012}.txt"] == b"photo 1"
    line = pq.read_table(out / "00000.parquet").sort_by("key").to_pylist()[1]
    assert fields.items() <= line.items() and line["manifest_width"] == 1
    assert json.loads((out / "00001_stats.json").read_text())["status_dict"] == {"success": 19}
    pytest.importorskip("datasets", "4.7")  # the first with the feature Json
    assert len(load(out, tmp_path)["train"]) == len(STORED)


@pytest.mark.parametrize(
    "options",
    [
        {"where": "colour = 1"},
        {"where": "row < 0"},
        {"split": "a=0.5,b=0.5", "group_by": "colour"},
        {"bbox_col": "faces"},
        {"min_image_size": 5000},
    ],
    ids=str,
)
def test_a_wrong_call_leaves_nothing(source, tmp_path, options):
    with pytest.raises(flowdc.InputError):
        flowdc.export(source, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_folder_in_use_is_refused(source):
    with pytest.raises(flowdc.InputError, match="already holds"):
        flowdc.export(source, source)


@pytest.mark.parametrize("file_format", ["webdataset", "parquet"])
def test_a_damaged_item_is_never_exported(source, tmp_path, file_format):
    with (source / "00001.tar").open("r+b") as tar:
        tar.seek(700)
        tar.write(b"damage")
    result = run("flowdc", "export", source, "-o", tmp_path / "out", "--format", file_format)
    assert result.returncode and "verify --repair" in result.stdout + result.stderr


def test_an_export_goes_on_after_a_kill(source, tmp_path):
    out = tmp_path / "out"
    command = ["flowdc", "export", source, "-o", out, "--shard-size", "1", "--processes", "1"]
    with subprocess.Popen(command, start_new_session=True) as process:
        wait_until(lambda: list(out.glob("*_stats.json")))
        os.killpg(process.pid, signal.SIGKILL)
    assert run(*command).returncode == 0
    assert sorted(path.name for path in out.glob("*.tar")) == [f"{n:05}.tar" for n in range(39)]
    assert tar_members(out) == tar_members(source)


def test_from_s3_to_s3_on_taskvine(origin, bucket, tmp_path, monkeypatch):
    need_module("ndcctools"), need_program("vine_worker")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    download(origin.photo_urls(12), tmp_path / "set", chunk_size=5, upload=f"{bucket}/set")
    cluster = {"engine": "taskvine", "local_workers": 1, "port": 0}
    result = flowdc.export(tmp_path / "set", f"{bucket}/out", shuffle=True, shard_size=6, **cluster)
    assert result.finished and flowdc.verify(f"{bucket}/out").samples == 12
    names = set(open_store(f"{bucket}/out").sizes())
    assert {"00000.tar", "00001.tar", "README.md", "sizes.json"} <= names
    assert not list((tmp_path / "cache").glob("flowdc/export-*"))


def test_a_resized_export_to_s3_leaves_no_staging(source, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    flowdc.export(source, bucket, format="parquet", image_size=16, split="a=0.5,b=0.5")
    table = pq.read_table(io.BytesIO(open_store(f"{bucket}/a").read("00000.parquet")))
    assert Image.open(io.BytesIO(table["image"][0]["bytes"].as_py())).height == 16
    assert open_store(f"{bucket}/.flowdc/staging").sizes() == {}
