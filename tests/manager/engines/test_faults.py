"""A real manager with stock vine_worker processes, and all that can happen to them."""

import json
import os
import re
import signal
import socket
import sys

import pytest

import flowdc
from tests.support.datasets import tar_members
from tests.support.origin import Origin
from tests.support.programs import wait_until
from tests.support.runs import (
    LOCAL_WORKERS,
    OUTSIDE_WORKERS,
    Site,
    assert_all_photos,
    need_taskvine,
    run,
    run_flowdc,
    small_disk,
)

pytestmark = pytest.mark.slow

ROWS = 300
PACED = ("--chunk-size", 100, "--max-rate", "*=80")


@pytest.fixture
def site(origin, tmp_path):
    need_taskvine()
    with Site(tmp_path, origin.photo_urls(ROWS)) as site:
        yield site


def after_requests(origin, count):
    total = len(origin.requests) + count
    wait_until(lambda: len(origin.requests) >= total)


def test_a_late_worker_takes_part_and_the_samples_are_the_local_engines(origin, tmp_path):
    with Origin() as other:
        urls = origin.photo_urls(150) + other.photo_urls(149) + [f"{other.url}/dead.jpg"]
        with Site(tmp_path, urls, label=[f"c{row % 3}" for row in range(300)]) as site:
            manager = site.start(OUTSIDE_WORKERS, "--chunk-size", 75, "--max-rate", "*=50")
            site.worker(manager)
            wait_until(lambda: origin.requests or other.requests)
            site.worker(manager)
            assert manager.wait() == 0
            run_flowdc("download", site.manifest, "-o", tmp_path / "local", "--allow-private")
    assert "--ssl --password" in manager.output
    assert len({json.loads(path.read_text())["worker"] for path in site.summaries()}) == 2
    assert tar_members(site.out) == tar_members(tmp_path / "local")
    assert flowdc.status(site.out).successes == 299


def test_an_evicted_worker_hands_over_what_it_has_fetched(origin, site):
    origin.latency = 0.05
    manager = site.start(OUTSIDE_WORKERS, "--max-rate", "*=100")
    for number, evict in enumerate(
        [lambda w: w.signal_all(signal.SIGTERM), lambda w: w.popen.kill()]
    ):
        worker = site.worker(manager)
        after_requests(origin, 50)
        evict(worker)
        wait_until(lambda: len(site.summaries()) > number)  # noqa: B023
        wait_until(lambda: origin.connections == 0)
    site.worker(manager)
    assert manager.wait() == 0
    assert_all_photos(site.out, ROWS)
    assert len(origin.photo_requests()) < 1.02 * ROWS


def test_a_worker_with_a_broken_python_is_named_and_gets_few_tasks(site):
    manager = site.start(OUTSIDE_WORKERS)
    site.worker(manager, python="echo 'No module named aiohttp' >&2; exit 1")
    wait_until(lambda: "No module named aiohttp" in manager.output)
    site.worker(manager)
    assert manager.wait() == 0
    assert_all_photos(site.out, ROWS)
    assert site.manager_log().count("ended with status 1") < 8


def test_local_workers_leave_no_secret_or_orphan_and_take_any_folder_name(origin, site):
    site.out = site.folder / "my photos$(touch RAN)"
    manager = site.start(
        LOCAL_WORKERS, "--max-rate", "*=150", "--header", "*=Authorization: s3cret"
    )
    after_requests(origin, 5)
    manager.signal_all(signal.SIGSTOP)
    files = [path for path in site.out.rglob("*") if path.is_file()]
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []
    manager.signal_all(signal.SIGCONT)
    os.kill(worker := int(re.search(r"vine_worker (\d+) started", site.manager_log())[1]), 9)
    assert manager.wait() == 0
    wait_until(lambda: not set(run("ps", "-o", "state=", "--sid", worker).stdout) - set("Z\n"))
    assert {request.headers["authorization"] for request in origin.photo_requests()} == {"s3cret"}
    assert_all_photos(site.out, ROWS)


def test_a_frozen_workers_task_runs_twice_and_counts_once(origin, site):
    manager = site.start(OUTSIDE_WORKERS, *PACED, "--worker-timeout", 3)
    frozen = site.worker(manager)
    after_requests(origin, 30)
    frozen.signal_all(signal.SIGSTOP)
    site.worker(manager)
    wait_until(lambda: max(origin.seen[r.target] for r in origin.photo_requests()) > 1)
    frozen.signal_all(signal.SIGCONT)
    assert manager.wait() == 0
    assert_all_photos(site.out, ROWS)


def test_a_waiting_worker_rejoins_a_manager_that_was_killed(origin, site):
    manager = site.start(OUTSIDE_WORKERS, *PACED)
    site.worker(manager)
    finished = {path: path.read_bytes() for path in wait_until(site.summaries)}
    manager.popen.kill()
    manager.wait()
    site.finish(OUTSIDE_WORKERS, *PACED)
    assert_all_photos(site.out, ROWS)
    assert finished == {path: path.read_bytes() for path in finished}
    assert sum(origin.seen[r.target] == 1 for r in origin.photo_requests()) >= 100


def test_a_truncated_output_is_fetched_again(origin, site):
    once = site.folder / "truncated"
    script = f'$PYTHON "$@" && if mkdir {once}; then truncate -s -2000 out/shard.tar; fi'
    manager = site.start(OUTSIDE_WORKERS, "--chunk-size", 150)
    site.worker(manager, python=script)
    assert manager.wait() == 0
    assert_all_photos(site.out, ROWS)
    assert len(origin.photo_requests()) == ROWS + 150


def test_behind_a_firewall_the_run_goes_on_and_caps_hold(origin, site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        block = (
            "import json; spec = json.load(open('config.json')); channel = spec[1]['channel']; "
            f"channel and channel.update(port={closed.getsockname()[1]}); "
            "json.dump(spec, open('blocked.json', 'w'))"
        )
        script = f'$PYTHON -c "{block}"; exec $PYTHON "$1" blocked.json "$3" "$4"'
        manager = site.start(OUTSIDE_WORKERS, "--chunk-size", 100, "--max-connections", "*=1")
        for _ in range(2):
            site.worker(manager, python=script)
        assert manager.wait() == 0
    assert "cannot reach port" in manager.output
    assert_all_photos(site.out, ROWS)
    assert origin.most_connections == 1


def test_workers_that_are_too_small_or_lack_the_password_get_nothing(origin, site):
    (site.folder / "wrong").write_text("wrong")
    manager = site.start(OUTSIDE_WORKERS)
    site.worker(manager, "--password", site.folder / "wrong")
    site.worker(manager, "--memory", 200)
    wait_until(lambda: "No connected worker is large enough" in manager.output)
    wait_until(lambda: "was rejected: its password is wrong" in manager.output)
    assert "--task-memory is" in manager.output
    assert origin.requests == []


def test_a_task_stays_within_the_disk_that_it_declared(tmp_path):
    with Origin(size=1_000_000) as origin, Site(tmp_path, origin.photo_urls(55)) as site:
        manager = site.start(OUTSIDE_WORKERS, "--task-disk", "50MB")
        site.worker(manager)
        assert manager.wait() == 0
    assert_all_photos(site.out, 55, 1_000_000)
    assert max(path.stat().st_size for path in site.out.glob("*.tar")) < 50_000_000


@pytest.mark.parametrize("whose", ["manager", "worker"])
def test_a_full_disk_stops_the_run(tmp_path, whose):
    need_taskvine()
    disk = tmp_path / ("out" if whose == "manager" else "space")
    with (
        Origin(size=100_000) as origin,
        small_disk(disk, "6m" if whose == "manager" else "300m") as make_room,
        Site(tmp_path, origin.photo_urls(100)) as site,
    ):
        manager = site.start(OUTSIDE_WORKERS)
        # Something else fills the worker's disk once the task has been placed.
        filler = disk / "filler"
        script = f'test -e {filler} || fallocate -l 295m {filler}; exec $PYTHON "$@"'
        extra = ["--disk-percent", 100]
        site.worker(
            manager,
            *extra,
            **({"python": script, "workspace": disk / "w"} if whose == "worker" else {}),
        )
        assert manager.wait() == 1
        assert "is full" in manager.output
        assert len(origin.photo_requests()) <= 200
        assert flowdc.status(site.out).failures == {}
        make_room()
        site.finish_here()
        assert_all_photos(site.out, 100, 100_000)


@pytest.mark.parametrize("whose", ["out", "scratch"])
def test_local_workers_say_when_a_disk_is_nearly_full(site, whose):
    (site.folder / "tmp").mkdir()
    scratch = site.folder / ("scratch" if whose == "scratch" else "tmp")
    with small_disk(site.folder / whose, "200k" if whose == "out" else "4m"):
        manager = site.start(LOCAL_WORKERS, env=os.environ | {"TMPDIR": str(scratch)})
        assert manager.wait() == 1
    assert "is full" in manager.output


def test_a_busy_port(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        manager = site.start(OUTSIDE_WORKERS, "--port", taken.getsockname()[1])
        assert manager.wait() == 2
    assert "is in use" in manager.output
    assert "Traceback" not in manager.output


def test_without_ndcctools_it_says_how_to_get_it(tmp_path):
    hidden = "import sys, flowdc.cli as c; sys.modules['ndcctools'] = None; exit(c.manager_main())"
    result = run(sys.executable, "-c", hidden, "m.parquet", "-o", tmp_path)
    assert result.returncode == 2
    assert "conda install -c conda-forge ndcctools" in result.stderr
