"""The manager's side of an upload, against MinIO."""

import dataclasses
import shutil
import time
from types import SimpleNamespace

import pytest

import flowdc
from flowdc.errors import DatasetError, InputError, StorageError
from flowdc.format.dataset import Dataset
from flowdc.manager.dataset.description import describe
from flowdc.manager.dataset.destination import (
    Publisher,
    holding_destination,
    joining_destination,
    lease,
)
from flowdc.manager.dataset.destination.marks import PublishedShards
from flowdc.manager.dataset.state import locked
from flowdc.settings import Settings
from flowdc.storage import S3Store, open_store
from flowdc.storage.s3_client import s3_client, split_s3
from tests.support.datasets import image_bytes, make_dataset
from tests.support.programs import need_program
from tests.support.runs import run, write_manifest
from tests.support.storage import destination, stand_in

STEMS = ["00000", "00001", "00002"]


pytestmark = pytest.mark.slow


def check_destination(folder, settings):
    with holding_destination(folder, settings), joining_destination(folder, settings) as notices:
        return notices


class Out:
    """An output folder whose three shards have come back to it. The last has no tar."""

    def __init__(self, folder, url, created_at="monday", colour=(200, 0, 0), **options):
        self.folder, self.url = folder, url
        self.settings = Settings(upload=url, upload_retries=0, **options)
        make_dataset(folder, [image_bytes(colour), image_bytes((0, 0, 0)), None], chunk_size=1)
        info = dataclasses.replace(
            Dataset(folder).info, settings={"upload": url}, created_at=created_at
        )
        (folder / "dataset.json").write_bytes(info.to_json())
        (folder / ".flowdc").mkdir(exist_ok=True)
        (folder / ".flowdc/numbers").write_text("0 1 2")  # as a run with --upload issues them
        self.files = files_in(folder)
        self.publisher = Publisher(folder, self.settings)

    def check(self):
        return check_destination(self.folder, self.settings)

    def publish(self, stems=STEMS):
        self.publisher.publish_info()
        for stem in stems:
            self.publisher.publish(stem)


def files_in(location):
    store = open_store(location)
    return {name: store.read(name) for name in store.sizes()}


@pytest.fixture
def out(tmp_path, bucket):
    return Out(tmp_path / "out", f"{bucket}/set")


@pytest.fixture
def put(out, tmp_path):
    def put(name):
        (tmp_path / "file").write_bytes(b"something else")
        destination(out.url).put(tmp_path / "file", name)

    return put


def test_publishing_moves_the_tars_and_copies_the_rest(out):
    out.check()
    assert files_in(out.url) == {}
    assert out.publisher.unpublished() == STEMS
    out.publish()
    assert out.publisher.finish() == []
    assert Publisher(out.folder, out.settings).unpublished() == []
    assert files_in(out.url) == out.files
    assert set(files_in(out.folder)) == {name for name in out.files if not name.endswith(".tar")}


@pytest.mark.parametrize("failing", ["00000.tar", "00000.parquet", "00000_stats.json"])
def test_a_shard_counts_only_once_it_is_whole_and_a_second_try_completes_it(tmp_path, failing):
    there = tmp_path / "there"
    (there / failing).mkdir(parents=True)
    out = Out(tmp_path / "out", str(there), upload_command="cp -T {file} {url}")
    with pytest.raises(StorageError, match=failing):
        out.publish()
    assert out.publisher.unpublished() == STEMS
    assert "00000_stats.json" not in files_in(there)
    (there / failing).rmdir()
    out.publish()
    assert files_in(there) == out.files


def test_a_tar_that_the_manager_cannot_find_is_never_counted_and_is_fetched_again(out):
    (out.folder / "00001.tar").unlink()
    with pytest.raises(StorageError, match=r"uploaded 00001.tar, but the manager does not find it"):
        out.publish()
    assert Dataset(out.url).stems() == ["00000"]
    out.check()
    assert Dataset(out.folder).stems() == ["00000", "00002"]


def test_finishing_removes_only_what_dead_attempts_left(out, put):
    out.publish(["00000"])
    destination(out.url).put(out.folder / "00001.tar", "00001.tar")  # accepted, not yet published
    kept = set(files_in(out.url)) | {"README.md"}
    for name in ("README.md", "00007.tar", "00008.parquet", "00000.tar.1a2b3c4d.partial"):
        put(name)
    bucket = split_s3(out.url)[0]
    for key in ("set/00009.tar", "set/theirs.bin", "other/00009.tar"):
        s3_client().create_multipart_upload(Bucket=bucket, Key=key)

    (notice,) = out.publisher.finish()

    assert "00007.tar, 00008.parquet" in notice
    assert set(files_in(out.url)) == kept
    uploads = s3_client().list_multipart_uploads(Bucket=bucket)["Uploads"]
    assert {upload["Key"] for upload in uploads} == {"set/theirs.bin", "other/00009.tar"}


def test_strays_that_a_command_cannot_remove_are_named(tmp_path):
    out = Out(tmp_path / "out", str(tmp_path), upload_command="cp {file} {url}")
    (out.folder / ".flowdc" / "numbers").write_text("0\n1\n7\n")
    out.publish()
    (notice,) = out.publisher.finish()
    assert notice.endswith("Delete them if they exist: 00007.tar.")


def test_a_new_folder_takes_over_the_dataset_at_the_destination(out, tmp_path):
    out.publish()
    (new := tmp_path / "new").mkdir()
    check_destination(new, out.settings)
    assert files_in(new) == files_in(out.folder)
    assert Publisher(new, out.settings).unpublished() == []


def test_a_new_folder_stays_new_if_the_dataset_there_is_not_the_runs(out, tmp_path):
    out.publish()
    manifest, new = write_manifest(tmp_path, ["http://127.0.0.1:9/a.jpg"]), tmp_path / "new"
    advice = f"{out.url} already holds a dataset. It was started with .* give --upload another"
    with pytest.raises(InputError, match=advice):
        flowdc.download(manifest, new, upload=out.url)
    assert files_in(new) == {}
    check_destination(new, Settings(upload=f"{out.url}-2"))


@pytest.mark.parametrize("name", ["00001.parquet", "00001_stats.json"])
@pytest.mark.parametrize("harm", ["removed", "replaced"])
def test_a_ledger_or_summary_harmed_at_the_destination_is_published_again(out, put, name, harm):
    out.publish()
    (put if harm == "replaced" else destination(out.url).remove)(name)
    out.check()
    out.publish(out.publisher.unpublished())
    assert files_in(out.url) == out.files


def test_a_folder_that_holds_only_a_plan_may_take_a_destination(tmp_path, bucket):
    manifest = write_manifest(tmp_path, ["http://127.0.0.1:9/a.jpg"])
    assert run("flowdc", "plan", manifest, "-o", tmp_path / "out").returncode == 0
    check_destination(tmp_path / "out", Settings(upload=bucket))


def test_a_plan_with_takedowns_is_not_replaced_by_the_dataset_at_the_destination(out, tmp_path):
    out.publish()
    new = tmp_path / "new"
    flowdc.plan(write_manifest(tmp_path, ["http://127.0.0.1:9/a.jpg"]), new)
    flowdc.remove(new, sha256=["ab" * 32], quiet=True)
    with pytest.raises(InputError, match="holds another dataset"):
        check_destination(new, out.settings)
    assert len(flowdc.takedowns(new)) == 1


def test_the_output_folder_cannot_be_its_own_destination(tmp_path):
    with pytest.raises(InputError, match="is the output folder itself"):
        check_destination(
            tmp_path, Settings(upload=str(tmp_path), upload_command="cp {file} {url}")
        )
    assert files_in(tmp_path) == {}


def test_a_shard_that_is_set_aside_stops_counting_and_keeps_its_tar(out):
    out.publish()
    for _ in range(2):
        PublishedShards(out.folder, destination(out.url)).set_aside("00001")
    assert not [name for name in files_in(out.url) if name.startswith("00001")]
    assert Dataset(out.url).stems() == ["00000", "00002"]
    (kept,) = out.folder.glob(".flowdc/damaged/*/00001.tar")
    assert kept.read_bytes() == out.files["00001.tar"]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("00000.tar", "already holds 00000.tar"), ("dataset.json", "set/dataset.json is damaged")],
)
def test_someone_elses_files_are_refused_and_left_alone(out, put, name, complaint):
    put(name)
    with pytest.raises(InputError, match=complaint):
        out.check()
    assert files_in(out.url) == {name: b"something else"}


def test_another_dataset_is_refused(out, tmp_path):
    out.publish()
    with pytest.raises(InputError, match="holds another dataset"):
        Out(tmp_path / "other", out.url, created_at="tuesday").check()


def test_a_dataset_continued_from_two_folders_is_refused(out, tmp_path):
    out.publish(["00000"])
    for path in out.folder.glob("00001*"):
        path.unlink()
    Out(tmp_path / "twin", out.url).publish(["00001"])
    with pytest.raises(InputError, match="continued from another output folder"):
        out.check()


def test_another_shard_under_one_of_our_numbers_is_refused(out, tmp_path):
    Out(tmp_path / "twin", out.url, colour=(1, 2, 3)).publish(["00000"])
    with pytest.raises(InputError, match="continued from another output folder"):
        out.check()


def test_an_emptied_destination_is_refused(tmp_path):
    out = Out(tmp_path / "out", f"rclone:{tmp_path}/there")
    need_program("rclone")
    out.publish(["00002"])
    shutil.rmtree(tmp_path / "there")
    with pytest.raises(InputError, match="is empty, though"):
        out.check()


def test_a_changed_destination_is_refused_before_it_is_touched(out, bucket):
    with pytest.raises(InputError, match=f"started with --upload {out.url}"):
        check_destination(out.folder, Settings(upload=f"{bucket}/elsewhere"))


def test_a_destination_that_cannot_be_written_is_refused(bucket, tmp_path):
    with pytest.raises(InputError, match="NoSuchBucket"):
        check_destination(tmp_path, Settings(upload=f"{bucket}-absent/set"))
    with pytest.raises(InputError, match="cp exited with status 1"):
        settings = Settings(upload=f"{tmp_path}/absent", upload_command="cp {file} {url}")
        check_destination(tmp_path, settings)


@pytest.mark.parametrize("name", ["00001.parquet", "00001_stats.json"])
@pytest.mark.parametrize("content", [None, b"", b"nonsense"])
@pytest.mark.parametrize("mender", ["resume", "repair"])
def test_a_ledger_or_summary_harmed_here_is_restored(out, name, content, mender):
    out.publish()
    (out.folder / name).unlink() if content is None else (out.folder / name).write_bytes(content)
    assert list(flowdc.verify(out.folder).damaged) == ["00001"]
    if mender == "resume":
        out.check()
    else:
        assert list(flowdc.verify(out.folder, repair=True).restored) == ["00001"]
    assert (out.folder / name).read_bytes() == out.files[name]
    assert files_in(out.url) == out.files
    assert flowdc.verify(out.folder).ok


@pytest.mark.parametrize("harm", ["removed", "replaced"])
def test_a_tar_lost_at_the_destination_stops_a_resume_until_it_is_repaired(out, put, harm):
    out.publish()
    (put if harm == "replaced" else destination(out.url).remove)("00001.tar")
    with pytest.raises(DatasetError, match=r"lacks the whole tar of shard.s. 00001"):
        out.check()
    assert list(flowdc.verify(out.folder, repair=True).damaged) == ["00001"]
    assert Dataset(out.folder).stems() == Dataset(out.url).stems() == ["00000", "00002"]


def test_a_damaged_tar_is_restored_from_its_other_copy(out, put):
    (out.folder / ".flowdc/numbers").unlink()  # as when --upload is added: the tars also stay here
    out.publish()
    put("00000.tar")
    (out.folder / "00001.tar").write_bytes(b"")
    assert list(flowdc.verify(out.folder, repair=True).restored) == ["00000", "00001"]
    assert files_in(out.url) == out.files
    assert out.files.items() <= files_in(out.folder).items()


def test_a_read_that_fails_proves_nothing(out, monkeypatch):
    out.publish()

    def break_off(store, name):
        raise StorageError("it broke off")

    with monkeypatch.context() as patch:
        patch.setattr(S3Store, "open", break_off)
        with pytest.raises(StorageError, match="broke off"):
            flowdc.verify(out.folder, repair=True)
    assert Dataset(out.folder).stems() == STEMS
    assert files_in(out.url) == out.files


def test_an_empty_destination_is_not_taken_for_lost_tars(out):
    out.publish()
    for name in out.files:
        destination(out.url).remove(name)
    with pytest.raises(StorageError, match="does not hold the dataset"):
        flowdc.verify(out.folder, repair=True)
    assert Dataset(out.folder).stems() == STEMS


def test_a_tool_whose_listing_we_cannot_read_is_refused(tmp_path, monkeypatch):
    url = stand_in("gocmd", tmp_path, monkeypatch, "-unknown")
    with pytest.raises(InputError, match="its listing does not show it"):
        check_destination(tmp_path / "out", Settings(upload=url))


def test_a_second_manager_is_refused_until_the_first_has_ended(out, tmp_path):
    with locked(out.folder), holding_destination(out.folder, out.settings):
        with pytest.raises(InputError, match=f"Another run is writing to .* from {out.folder}"):
            check_destination(tmp_path / "second", out.settings)
        assert len(files_in(out.url)) == 1
    check_destination(tmp_path / "second", out.settings)
    assert files_in(out.url) == {}


def test_a_dead_manager_on_this_machine_holds_nothing(out, tmp_path):
    with holding_destination(out.folder, out.settings):  # but not its folder's lock
        check_destination(tmp_path / "second", out.settings)
        assert files_in(out.url) == {}


def test_a_lease_from_another_machine_ends_and_its_holder_then_writes_nothing(
    out, tmp_path, monkeypatch
):
    with holding_destination(out.folder, out.settings):
        monkeypatch.setattr(lease.socket, "gethostname", lambda: "elsewhere")
        with pytest.raises(InputError, match="its lease ends in"):
            check_destination(tmp_path / "second", out.settings)
        later = SimpleNamespace(time=lambda: time.time() + lease.LEASE_SECONDS)
        with lease._renewal:  # the first manager is frozen
            monkeypatch.setattr(lease, "time", later)
            second = lease.DestinationLease(tmp_path / "second", destination(out.url)).held()
            second.__enter__()
        with pytest.raises(lease.LeaseLost):
            out.publish()
        second.__exit__(None, None, None)
    assert files_in(out.url) == {}


def test_a_readme_of_the_users_stays_at_the_destination(out, put):
    out.publish()
    put("README.md")
    out.publisher.publish_card(describe(out.folder))
    there = files_in(out.url)
    assert there["README.md"] == b"something else" and b"00000.tar" in there["sizes.json"]
