"""Downloads with --upload, from the command line to a verified dataset."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import pytest

import flowdc
from flowdc.format.dataset import Dataset
from flowdc.storage import open_store
from tests.support.minio import Minio
from tests.support.origin import Origin, photo, reply
from tests.support.programs import need_program, wait_until
from tests.support.runs import (
    LOCAL,
    LOCAL_WORKERS,
    OUTSIDE_WORKERS,
    Site,
    assert_all_photos,
    run,
)
from tests.support.storage import destination, install_script

pytestmark = pytest.mark.slow

ROWS = 20
TWO_SHARDS = ("--chunk-size", ROWS // 2)


@pytest.fixture
def origin():
    with Origin() as origin:
        yield origin


@pytest.fixture
def site(origin, tmp_path):
    with Site(tmp_path, origin.photo_urls(ROWS)) as site:
        yield site


def before_photo(origin, row, action):
    async def answer(writer):
        action()
        writer.write(reply(200, photo(row, origin.size), "Connection: close"))
        await writer.drain()

    origin.answers[f"/photo/{row}.jpg"] = [answer]


def assert_complete(location):
    found = flowdc.verify(location)
    assert (found.ok, found.samples, found.strays) == (True, ROWS, [])


def everything_under(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def bytes_under(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(parent, name))
    return total


@pytest.mark.parametrize("engine", [LOCAL, LOCAL_WORKERS], ids=["local", "taskvine"])
def test_a_run_leaves_a_dataset_on_s3_and_neither_tars_nor_credentials_here(
    engine, origin, site, minio, bucket
):
    url, command_lines = f"{bucket}/photos", []

    def note_command_lines():
        family = ",".join(map(str, process.family()))
        command_lines.append(run("ps", "-ww", "-o", "args=", "-p", family).stdout)

    before_photo(origin, 0, note_command_lines)
    process = site.start(engine, *TWO_SHARDS, "--upload", url)
    assert process.wait() == 0

    assert_complete(url)
    store = open_store(url)
    shard_files = {f"0000{n}{end}" for n in (0, 1) for end in (".tar", ".parquet", "_stats.json")}
    assert set(store.sizes()) == {"dataset.json", "README.md", "sizes.json", *shard_files}
    assert not list(site.out.rglob("*.tar"))

    kept, (commands,) = everything_under(site.out), command_lines
    if engine is LOCAL_WORKERS:  # the search does cover tasks, and TaskVine's own logs
        assert "flowdc.pyz config.json" in commands
        assert b"flowdc.pyz config.json" in kept
    for text in (process.output.encode(), commands.encode(), kept, *map(store.read, store.sizes())):
        assert minio.secret_key.encode() not in text
        assert minio.access_key.encode() not in text


def test_a_command_template_reaches_the_workers_but_not_the_logs(site, tmp_path, monkeypatch):
    (there := tmp_path / "there").mkdir()
    refuse_workers = 'case "$2" in */worker-*/*) echo "$1 has expired" >&2; exit 1;; esac'
    install_script(tmp_path, "send", f'{refuse_workers}; cp "$2" "$3"', monkeypatch)
    upload = ["--upload", there, "--upload-command=send --token=opensesame {file} {url}"]

    manager = site.start(OUTSIDE_WORKERS, *upload, "--upload-retries=0")
    site.worker(manager)
    assert manager.wait() == 0

    assert_all_photos(there, ROWS)  # the tar came back, and the manager sent it
    kept = everything_under(site.out)
    assert b"*** has expired" in kept
    assert b"opensesame" not in manager.output.encode() + kept + everything_under(there)


def test_an_unusable_destination_stops_the_run_before_any_request(origin, site, bucket):
    process = site.start(LOCAL, "--upload", f"{bucket}-absent/photos")
    assert process.wait() == 2
    assert "NoSuchBucket" in process.output
    assert not origin.requests
    assert not (site.out / "dataset.json").exists()  # so another --upload is welcome


def test_when_the_storage_goes_down_a_resume_uploads_without_downloading_again(
    origin, site, tmp_path, monkeypatch
):
    server = Minio(tmp_path / "server")
    for name, value in (server.environment | {"AWS_MAX_ATTEMPTS": "1"}).items():
        monkeypatch.setenv(name, value)
    server.start()
    try:
        url = f"{server.new_bucket()}/photos"
        before_photo(origin, 0, server.stop)
        process = site.start(LOCAL, "--upload", url, "--upload-retries=0")
        assert process.wait() == 1
        assert "1 shard(s) are not uploaded" in process.output
        assert len(list(site.out.glob("*.tar"))) == 1

        server.start()
        assert Dataset(url).stems() == []
        site.finish_here("--upload", url)
        assert_complete(url)
        assert not list(site.out.rglob("*.tar"))
        assert len(origin.photo_requests()) == ROWS
    finally:
        server.stop()


def test_a_damaged_upload_is_repaired_and_resumed_from_a_new_folder(origin, site, bucket, tmp_path):
    url = f"{bucket}/photos"
    site.finish_here(*TWO_SHARDS, "--upload", url)
    (tmp_path / "cut").write_bytes(open_store(url).read("00001.tar", size=2000))
    destination(url).put(tmp_path / "cut", "00001.tar")
    verified = run("flowdc", "verify", url)
    assert (verified.returncode, verified.stdout[:11]) == (1, "Shard 00001")

    flowdc.verify(site.out, repair=True)
    assert f"{ROWS // 2} of {ROWS} rows stored" in run("flowdc", "status", url).stdout
    shutil.rmtree(site.out)
    site.finish_here(*TWO_SHARDS, "--upload", url)

    assert_complete(url)
    assert len(origin.photo_requests()) == ROWS + ROWS // 2


def test_a_frozen_workers_late_upload_cannot_replace_the_winners_tar(site, tmp_path, monkeypatch):
    rclone, there, gate = need_program("rclone"), tmp_path / "there", tmp_path / "gate"
    os.mkfifo(gate)
    hold = f"""
        for word; do source=$target; target=$word; done
        cp "$source" "{gate}.tar"  # as bytes that are on their way when the task ends
        touch "{gate}.reached"; cat "{gate}"
        "{rclone}" copyto "{gate}.tar" "$target" 2>"{gate}.log"; touch "{gate}.passed"
    """
    manager = site.start(OUTSIDE_WORKERS, f"--upload=rclone:{there}", "--worker-timeout=3")
    with monkeypatch.context() as patch:
        install_script(tmp_path, "rclone", hold, patch)
        loser = site.worker(manager)
    wait_until(Path(f"{gate}.reached").exists)
    loser.popen.send_signal(signal.SIGSTOP)
    site.worker(manager)
    assert manager.wait() == 0
    gate.write_text("")
    wait_until(Path(f"{gate}.passed").exists)

    assert flowdc.verify(there).strays == ["00000.tar"]
    assert "attempts left: 00000.tar" in site.finish(LOCAL, f"--upload=rclone:{there}").output
    assert_all_photos(there, ROWS)
    assert_complete(site.out)  # which reads the tar through rclone


def test_disk_use_stays_bounded_over_hundreds_of_partitions(tmp_path):
    partitions, there, log = 200, tmp_path / "there", tmp_path / "sizes"
    there.mkdir()
    # Measured during each upload, when at least that tar is on the disk.
    script = f'du -sb {tmp_path}/out/.flowdc/work >> {log} 2> /dev/null; cp "$0" "$1"'
    upload = ["--upload", there, f"--upload-command=sh -c '{script}' {{file}} {{url}}"]
    with Origin(size=200_000) as origin, Site(tmp_path, origin.photo_urls(partitions)) as site:
        site.finish_here("--processes=1", "--chunk-size=1", *upload)

    sizes = [int(line.split()[0]) for line in log.read_text().splitlines()]
    assert len(list(there.glob("*.tar"))) == partitions
    assert origin.size < max(sizes) < 30 * origin.size
    assert bytes_under(site.out) < 30 * origin.size
