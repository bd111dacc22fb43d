"""Downloads with --upload, from the command line to a verified dataset."""

import contextlib
import os
import signal
import threading
from pathlib import Path

import pytest

from flowdc.format.dataset import Dataset
from flowdc.store import open_store
from tests.support.minio import Minio
from tests.support.programs import need_program, wait_until
from tests.support.storage import destination, install_script
from tests.support.storage_runs import (
    PhotoHost,
    manager,
    need_taskvine,
    run,
    started,
    worker_flags,
)

DOWNLOAD = ["flowdc", "download", "--processes=1"]
MANAGER = ["flowdc-manager", "--port=0", "--local-workers=2"]


@pytest.fixture
def host():
    with PhotoHost() as host:
        yield host


def assert_complete(location, rows):
    assert f"with {rows} samples" in run("flowdc", "verify", location)


def everything_under(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def command_lines_below(pid):
    lines = []
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                lines += [Path(f"/proc/{child}/cmdline").read_bytes(), *command_lines_below(child)]
    return lines


def bytes_under(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(parent, name))
    return total


@pytest.mark.parametrize("engine", [DOWNLOAD, MANAGER], ids=["local", "taskvine"])
def test_a_run_leaves_a_dataset_on_s3_and_neither_tars_nor_credentials_here(
    engine, host, minio, bucket, tmp_path
):
    if engine is MANAGER:
        need_taskvine()
    url, out, command_lines = f"{bucket}/photos", tmp_path / "out", set()
    host.on_request = lambda: command_lines.update(command_lines_below(os.getpid()))

    printed = run(*engine, *host.arguments(tmp_path, 30, 10), "--upload", url)

    assert_complete(url, 30)
    assert "30 of 30 rows stored" in run("flowdc", "status", url)
    store = open_store(url)
    shard_files = {f"0000{n}{end}" for n in range(3) for end in (".tar", ".parquet", "_stats.json")}
    assert set(store.sizes()) == {"dataset.json", *shard_files}
    assert not list(out.rglob("*.tar"))

    kept = everything_under(out)
    assert (b"flowdc.pyz config.json" in kept) == (engine is MANAGER)  # TaskVine's logs are there
    assert any(b"flowdc" in line for line in command_lines)
    for text in (printed.encode(), kept, *command_lines, *map(store.read, store.sizes())):
        assert minio.secret_key.encode() not in text
        assert minio.access_key.encode() not in text


def test_a_command_template_reaches_the_workers_but_not_the_logs(host, tmp_path, monkeypatch):
    need_taskvine()
    (there := tmp_path / "there").mkdir()
    refuse_workers = 'case "$2" in */work/*) echo "$1 has expired" >&2; exit 1;; esac'
    install_script(tmp_path, "send", f'{refuse_workers}; cp "$2" "$3"', monkeypatch)
    upload = ["--upload", there, "--upload-command=send --token=opensesame {file} {url}"]

    printed = run(*MANAGER, *host.arguments(tmp_path, 5, 5), *upload, "--upload-retries=0")

    assert_complete(there, 5)  # the tar came back, and the manager sent it
    kept = everything_under(tmp_path / "out")
    assert b"*** has expired" in kept
    assert b"opensesame" not in printed.encode() + kept + everything_under(there)


def test_an_unusable_destination_stops_the_run_before_any_request(host, bucket, tmp_path):
    arguments = [*DOWNLOAD, *host.arguments(tmp_path, 5, 5), "--upload"]
    assert "NoSuchBucket" in run(*arguments, f"{bucket}-absent/photos", status=2)
    assert not host.hits
    run(*arguments, f"{bucket}/photos")  # the mistake is not held against the folder


def test_when_the_storage_goes_down_a_resume_uploads_without_downloading_again(
    host, tmp_path, monkeypatch
):
    server, out = Minio(tmp_path / "server"), tmp_path / "out"
    for name, value in (server.environment | {"AWS_MAX_ATTEMPTS": "1"}).items():
        monkeypatch.setenv(name, value)
    server.start()
    try:
        url = f"{server.new_bucket()}/photos"
        command = [*DOWNLOAD, *host.arguments(tmp_path, 20, 10), "--upload", url]
        host.on_request = server.stop

        assert "2 shard(s) are not uploaded" in run(*command, "--upload-retries=0", status=1)
        assert len(list(out.glob("*.tar"))) == 2

        server.start()
        assert Dataset(url).stems() == []
        run(*command)
        assert_complete(url, 20)
        assert not list(out.rglob("*.tar"))
        assert set(host.hits.values()) == {1}
    finally:
        server.stop()


def test_a_damaged_upload_is_repaired_and_resumed_from_a_new_folder(host, bucket, tmp_path):
    url = f"{bucket}/photos"
    run(*DOWNLOAD, *host.arguments(tmp_path, 20, 10), "--upload", url)
    (tmp_path / "cut").write_bytes(open_store(url).read("00001.tar", size=2000))
    destination(url).put(tmp_path / "cut", "00001.tar")
    assert "Shard 00001" in run("flowdc", "verify", url, status=1)

    run("flowdc", "verify", tmp_path / "out", "--repair", status=1)
    run(*DOWNLOAD, *host.arguments(tmp_path, 20, 10, out="new"), "--upload", url)

    assert_complete(url, 20)
    assert sorted(host.hits.values()) == [1] * 10 + [2] * 10


def test_a_frozen_workers_late_upload_cannot_replace_the_winners_tar(host, tmp_path, monkeypatch):
    vine_worker, rclone = need_taskvine(), need_program("rclone")
    out, there, gate = tmp_path / "out", tmp_path / "there", tmp_path / "gate"
    arguments = [*host.arguments(tmp_path, 5, 5), f"--upload=rclone:{there}"]
    os.mkfifo(gate)
    hold = f'touch "{gate}.reached"; cat "{gate}"; "{rclone}" "$@"; touch "{gate}.passed"'
    with monkeypatch.context() as patch:
        install_script(tmp_path, "rclone", hold, patch)
        held_up = dict(os.environ)

    def worker(name, **options):
        flags = worker_flags(out / ".flowdc" / "password", tmp_path / name, port)
        return started(vine_worker, *flags, **options)

    with (
        manager(out, *arguments, "--worker-env=installed", "--worker-timeout=3") as (process, port),
        worker("loser", env=held_up) as loser,
    ):
        wait_until(Path(f"{gate}.reached").exists)
        loser.send_signal(signal.SIGSTOP)
        with worker("winner"):
            assert process.wait() == 0
        gate.write_text("")
        wait_until(Path(f"{gate}.passed").exists)

    assert "00000.tar has no summary" in run("flowdc", "verify", there)
    assert "attempts left: 00000.tar" in run(*DOWNLOAD, *arguments)
    assert len(list(there.glob("*.tar"))) == 1
    assert_complete(out, 5)  # through rclone


def test_disk_use_stays_bounded_over_hundreds_of_partitions(bucket, tmp_path):
    partitions, sizes, lock = 200, [], threading.Lock()

    def measure():
        with lock:
            sizes.append(bytes_under(tmp_path / "out" / ".flowdc" / "work"))

    with PhotoHost(padding=200_000) as host:
        host.on_request = measure
        run(*DOWNLOAD, *host.arguments(tmp_path, partitions, 1), "--upload", bucket)

    assert len(Dataset(bucket).stems()) == partitions
    assert 0 < max(sizes) < 30 * host.padding
    assert bytes_under(tmp_path / "out") < 30 * host.padding
