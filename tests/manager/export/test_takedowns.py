"""`flowdc remove` on exports, and on a dataset that has some."""

import hashlib
import json
import shutil
from unittest import mock

import pytest

import flowdc
from flowdc.cli import main
from flowdc.format.dataset import Dataset
from flowdc.format.exports import ExportNote, ExportNotes
from flowdc.format.info import read_info
from flowdc.manager.dataset.state import locked
from flowdc.storage import S3Store, open_store
from flowdc.storage.interface import SetupError
from tests.support.datasets import image_bytes, make_dataset
from tests.support.exported import FORMATS, places, published_files, traces
from tests.support.living import fetch, photo_rows, run_and_die

pytestmark = pytest.mark.slow

COUNT, GONE = 14, 13
PICTURES = [image_bytes((18 * n, 0, 0)) for n in range(COUNT)]
URL, WHY = f"http://127.0.0.1/{GONE}", "asked by Jane"
TRACES = (PICTURES[GONE], URL, f"scene {GONE}", f"Person {GONE}", "elf owl", "elf_owl", WHY)
QUIET = {"quiet": True, "processes": 1}
SPLIT = {"split": "a=0.5,b=0.5"}


@pytest.fixture
def source(tmp_path, monkeypatch):
    """The sample that is to go is alone in the second class, and the card names its author."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    labels = ["elf owl" if n == GONE else ["ash", "oak"][n % 2] for n in range(COUNT)]
    creators = [f"Person {n if n == GONE else 0}" for n in range(COUNT)]
    captions = [f"scene {n}" for n in range(COUNT)]
    folder = make_dataset(tmp_path / "set", PICTURES, labels, captions, {"creator": creators})
    ExportNotes.of(Dataset(folder)).mark_of_origin.mkdir(parents=True)
    return folder


def export(source, out, **options):
    """Returns the places that the samples are to keep."""
    flowdc.export(source, out, **QUIET | options)
    before = places(out)
    assert GONE in before and traces(out, URL)
    return {key: place for key, place in before.items() if key != GONE}


def assert_gone(out, others):
    assert places(out) == others and traces(out, *TRACES) == []
    status = flowdc.status(out)
    assert status.finished and status.successes == len(others) and flowdc.verify(out).ok
    assert f"{len(others)} samples" in published_files(out)["README.md"].decode()


@pytest.mark.parametrize("is_on_s3", [False, True])
@pytest.mark.parametrize("file_format", FORMATS)
def test_a_sample_leaves_an_export_and_stays_out(source, tmp_path, request, file_format, is_on_s3):
    out = f"{request.getfixturevalue('bucket')}/out" if is_on_s3 else tmp_path / "out"
    others, files = export(source, out, format=file_format, **SPLIT), published_files(out)
    assert flowdc.remove(out, urls=[URL], dry_run=True).samples == 1
    assert published_files(out) == files
    if not is_on_s3:  # as a kill leaves it
        (out / ".README.md.123.draft").write_bytes(files["README.md"])
    removal = flowdc.remove(out, urls=[URL], why=WHY, **QUIET)
    assert (removal.samples, removal.problems) == (1, [])
    assert flowdc.remove(out, urls=[URL], **QUIET).ok
    assert not flowdc.remove(out, urls=[f"{URL}0"], **QUIET).ok
    again = flowdc.export(source, out, format=file_format, **SPLIT, **QUIET)
    assert sum(again.samples.values()) == len(others)
    assert_gone(out, others)
    assert (
        not list(tmp_path.glob("cache/flowdc/export-*")) and not (tmp_path / "out/.flowdc").exists()
    )


@pytest.mark.parametrize("file_format", FORMATS[1:])
def test_conditions_and_digests_mean_what_they_mean_in_the_dataset(source, tmp_path, file_format):
    others = export(source, out := tmp_path / "out", format=file_format, shard_size=1)
    where = "label = 'elf owl' AND class_id = 1 AND row = 13 AND host = '127.0.0.1' AND size > 0"
    assert flowdc.remove(out, where=where, dry_run=True).samples == 1
    with pytest.raises(flowdc.InputError, match="--yes"):
        flowdc.remove(out, where="true")
    with pytest.raises(flowdc.InputError, match="colour"):
        flowdc.remove(out, where="colour = 1")
    flowdc.remove(out, sha256=[hashlib.sha256(PICTURES[GONE]).hexdigest()])
    assert_gone(out, others)


def test_a_takedown_follows_exports_of_exports_past_one_that_was_deleted(source, tmp_path, bucket):
    made = {
        tmp_path / "folders": export(source, tmp_path / "folders", format="folders"),
        f"{bucket}/tars": export(source, f"{bucket}/tars"),
    }
    made[tmp_path / "of-s3"] = export(f"{bucket}/tars", tmp_path / "of-s3", format="img2dataset")
    export(source, tmp_path / "middle")
    made[tmp_path / "last"] = export(tmp_path / "middle", tmp_path / "last", format="parquet")
    shutil.rmtree(tmp_path / "middle")
    source = source.rename(tmp_path / "moved")
    for dry_run in (True, False):
        assert all(GONE in places(out) for out in made)
        removal = flowdc.remove(source, where="creator = 'Person 13'", dry_run=dry_run, **QUIET)
        assert removal.exports == {str(out): 1 for out in made} and not removal.problems
        assert ["middle" in line for line in removal.unreached] == [True]
    for out, others in made.items():
        assert_gone(out, others)


def test_what_is_out_of_reach_is_named_and_left_alone(source, tmp_path, capsys):
    for name in ("moved", "replaced", "busy"):
        others = export(source, tmp_path / name, format="parquet")
    (tmp_path / "moved").rename(tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "replaced")
    stranger = make_dataset(tmp_path / "stranger", PICTURES[::-1])
    flowdc.export(stranger, tmp_path / "replaced", format="parquet", **QUIET)
    files = published_files(tmp_path / "replaced")
    ExportNotes.of(Dataset(source)).add(ExportNote(str(source), "clients/*/set", is_federated=True))
    words = ["remove", str(source), "--where", f"row = {GONE}", "--processes", "1"]
    with locked(tmp_path / "busy/.flowdc/export"):
        assert main(words) == 1
    said = capsys.readouterr().out
    assert all(name in said for name in ("/moved", "/replaced", "/busy", "clients/*/set"))
    assert main(words) == 0 and "They are gone." not in capsys.readouterr().out
    assert published_files(tmp_path / "replaced") == files
    flowdc.remove(tmp_path / "elsewhere", urls=[URL])
    assert_gone(tmp_path / "busy", others), assert_gone(tmp_path / "elsewhere", others)


def test_a_url_takes_its_twins_along_also_after_a_kill(tmp_path):
    source = make_dataset(tmp_path / "set", [PICTURES[0], *PICTURES[1:3], PICTURES[0]])
    flowdc.export(source, out := tmp_path / "out", format="parquet", shard_size=2, **QUIET)
    (listed := tmp_path / "urls.txt").write_text("HTTP://127.0.0.1:80/3")
    assert run_and_die(out, 3, "remove", out, "--urls", listed) and len(places(out)) == 3
    assert flowdc.remove(out, urls=listed).ok and sorted(places(out)) == [1, 2]


def test_a_copy_of_a_dataset_leaves_the_originals_exports_alone(source, tmp_path):
    export(source, out := tmp_path / "out", format="parquet")
    removal = flowdc.remove(shutil.copytree(source, tmp_path / "copy"), urls=[URL], **QUIET)
    assert GONE in places(out) and str(out) in removal.unreached[0]


def test_a_folder_that_takes_over_an_upload_reaches_or_names_the_first_ones_exports(
    origin, bucket, tmp_path, monkeypatch
):
    rows, out = photo_rows(origin, range(3)), tmp_path / "out"
    fetch(rows, tmp_path / "first")
    flowdc.export(tmp_path / "first", out, format="parquet", **QUIET)
    fetch(rows, tmp_path / "first", upload=bucket)
    assert not flowdc.remove(tmp_path / "first", where="row = 0", dry_run=True).unreached
    fetch(rows, second := tmp_path / "second", upload=bucket)
    assert flowdc.remove(second, where="row = 0", **QUIET).exports == {str(out): 1}
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    fetch(rows, third := tmp_path / "third", upload=bucket)
    assert "another folder" in flowdc.remove(third, where="row = 1", dry_run=True).unreached[0]
    assert sorted(places(out)) == [1, 2]


def test_a_class_that_only_an_export_still_has_rows_of_is_hidden_by_its_name(origin, tmp_path):
    rows, source = photo_rows(origin, range(3), label="Person {}".format), tmp_path / "set"
    fetch(rows, source)
    flowdc.export(source, out := tmp_path / "out", format="parquet", where="row < 2", **QUIET)
    fetch(rows[1:], source, update=True)
    flowdc.remove(source, where="label = 'Person 0'", **QUIET)
    flowdc.remove(out, where="label = 'Person 2'")
    assert not traces(source, "Person 0") and not traces(out, "Person 0", "Person 2")


def test_hidden_folders_keep_their_places_and_name_no_hidden_neighbour(tmp_path):
    source = make_dataset(tmp_path / "set", PICTURES[:4], ["Ann", "Bea", "Bea-b", "Cy"])
    flowdc.export(source, out := tmp_path / "out", format="folders", **QUIET)
    flowdc.remove(out, where="label = 'Bea'")
    assert places(out) == {0: ("", 0), 2: ("", 2), 3: ("", 3)}
    flowdc.remove(source, where="label = 'Ann'", **QUIET)
    assert places(out) == {2: ("", 2), 3: ("", 3)} and not traces(out, "Ann")
    assert len(list(out.glob("[!.]*/"))) == 4


def test_a_sample_that_an_update_dropped_is_still_found_in_the_export(origin, tmp_path):
    rows = photo_rows(origin, range(6), license=lambda n: "ARR" if n < 3 else "CC0")
    fetch(rows, source := tmp_path / "set")
    flowdc.export(source, out := tmp_path / "out", format="parquet", **QUIET)
    fetch([rows[2] | {"license": "CC0"}, *rows[3:]], source, update=True, yes=True)
    assert "cannot be tested" in flowdc.remove(source, where="size = 1", **QUIET).unreached[0]
    assert flowdc.remove(source, urls=[rows[0]["url"]], **QUIET).exports == {str(out): 1}
    flowdc.remove(source, where="license = 'ARR'", **QUIET)
    assert sorted(places(out)) == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("file_format", "changes"), [("webdataset", 12), ("folders", 2), ("img2dataset", 3)]
)
def test_a_killed_removal_goes_on(source, tmp_path, file_format, changes):
    others = export(source, out := tmp_path / "out", format=file_format, **SPLIT)
    assert run_and_die(out, changes, "remove", out, "--where", f"row = {GONE}", "--processes", 1)
    assert not flowdc.status(out).finished
    assert not flowdc.remove(out, where=f"row = {GONE}", **QUIET).problems
    assert_gone(out, others)


def test_a_removal_from_a_copy_on_s3_goes_on_from_another_machine(source, tmp_path, bucket):
    others = export(source, local := tmp_path / "out")
    for name in (files := published_files(local)):
        open_store(out := f"{bucket}/copy").put(local / name, name)
    put_once = S3Store.put_once

    def refuse_summaries(store, path, name):
        if name.endswith("_stats.json"):
            raise SetupError("The account has been closed.")
        put_once(store, path, name)

    with mock.patch.object(S3Store, "put_once", refuse_summaries):
        assert flowdc.remove(out, where=f"row = {GONE}", **QUIET).problems
    assert read_info(open_store(out)).revision == 1 and traces(out, URL)
    shutil.rmtree(tmp_path / "cache")
    assert flowdc.remove(out, where=f"row = {GONE}", **QUIET).ok
    assert_gone(out, others)
    assert published_files(local) == files


def test_a_removal_from_a_downloaded_copy_leaves_s3_alone(source, tmp_path, bucket):
    others, copy = export(source, out := f"{bucket}/out"), tmp_path / "copy"
    copy.mkdir()
    for name, content in (files := published_files(out)).items():
        (copy / name).write_bytes(content)
    assert flowdc.remove(copy, urls=[URL], **QUIET).ok
    assert_gone(copy, others)
    assert published_files(out) == files and files["README.md"].count(b"# out\n") == 1


def test_an_unfinished_export_starts_afresh_without_the_sample(source, tmp_path):
    out, flags = tmp_path / "out", ["--format", "parquet", "--shard-size", 2, "--processes", 1]
    assert run_and_die(out, 12, "export", source, "-o", out, *flags)
    assert list(out.glob("0*.parquet"))
    (out / "notes.txt").write_text("mine")
    with pytest.raises(flowdc.DatasetError, match="unfinished"):
        flowdc.remove(out, urls=[URL])
    assert "unfinished" in flowdc.remove(source, urls=[URL], **QUIET).notes[0]
    assert [path.name for path in out.iterdir()] == ["notes.txt"]
    (out / "notes.txt").unlink()
    assert flowdc.export(source, out, format="parquet", shard_size=2, **QUIET).finished
    assert sorted(places(out)) == list(range(GONE))


@pytest.mark.parametrize("file_format", FORMATS[1:])
def test_an_export_whose_record_names_no_format_is_known_by_its_files(
    source, tmp_path, file_format
):
    """As those of release 0.2, whose folders had no table."""
    others = export(source, out := tmp_path / "out", format=file_format)
    record = json.loads((path := out / ".flowdc-export.json").read_text())
    del record["format"], record["description"]
    path.write_text(json.dumps(record))
    if file_format == "folders":
        (out / "metadata.parquet").unlink()
        with pytest.raises(flowdc.InputError, match="--sha256"):
            flowdc.remove(out, urls=[URL])
    flowdc.remove(out, sha256=[hashlib.sha256(PICTURES[GONE]).hexdigest()])
    assert_gone(out, others)
