import json
import os
import random
import shutil
import signal
import time

import pytest

import flowdc
from flowdc.manager.dataset.plan_files import PlanDigests
from tests.support.datasets import tar_members
from tests.support.origin import HANG_UP, Origin, photo, reply
from tests.support.programs import wait_until
from tests.support.runs import (
    LOCAL,
    LOCAL_WORKERS,
    Site,
    assert_all_photos,
    download,
    run,
    run_flowdc,
    small_disk,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_partition_keeps_its_items(origin, tmp_path, stop):
    with Site(tmp_path, origin.photo_urls(300)) as site:
        process = site.start(LOCAL, "--max-rate", "*=100")
        wait_until(lambda: len(origin.requests) > 120)
        process.signal_all(stop)
        assert process.wait() == (-stop if stop == signal.SIGKILL else 128 + stop)
        site.finish_here()
        requests = len(origin.requests)
        site.finish_here()
    assert_all_photos(site.out, 300)
    assert len(origin.requests) == requests < 400


@pytest.mark.parametrize("seed", [1, 2])
def test_five_kills_at_random_moments_change_nothing(tmp_path, seed):
    chance, rows = random.Random(seed), 1500
    with Origin(latency=0.01) as origin, Site(tmp_path, origin.photo_urls(rows)) as site:
        for _ in range(5):
            engine, before = chance.choice([LOCAL, LOCAL_WORKERS]), len(origin.requests)
            process = site.start(engine, "--chunk-size", 60, "--max-rate", "*=250")
            if chance.random() < 0.25:  # while it plans, salvages or starts workers
                time.sleep(chance.uniform(0.2, 1.5))
            else:
                moment = before + chance.randrange(1, 150)
                wait_until(lambda moment=moment: len(origin.requests) >= moment)
            assert process.popen.poll() is None
            stop = chance.choice([signal.SIGKILL] * 4 + [signal.SIGTERM])
            chance.choice([process.signal_all, process.popen.send_signal])(stop)
            process.wait()
            if site.summaries():
                assert flowdc.verify(site.out).damaged == {}
        site.finish_here("--chunk-size", 60)
    assert_all_photos(site.out, rows)


def test_retry_failed_asks_only_for_what_it_should(origin, tmp_path):
    mended = reply(200, photo("mended"))
    origin.answers = {"/down.jpg": [reply(500)], "/gone.jpg": [reply(404)]}
    urls = origin.photo_urls(3) + [origin.url + target for target in origin.answers]

    def statuses_and_requests(**options):
        before = len(origin.requests)
        ledger = download(urls, tmp_path, retries=0, ignore_robots_txt=True, **options)
        return list(ledger.status[3:]), {request.target for request in origin.requests[before:]}

    assert statuses_and_requests()[0] == ["http_error", "http_error"]
    first_tar = (tmp_path / "00000.tar").read_bytes()
    assert statuses_and_requests() == (["http_error", "http_error"], set())
    assert statuses_and_requests(retry_failed=["timeout"]) == (["http_error"] * 2, set())
    origin.answers["/down.jpg"] = [mended]
    # The dead link is not retried, but the audit samples it.
    assert statuses_and_requests(retry_failed=True) == (
        ["success", "http_error"],
        {*origin.answers},
    )
    origin.answers["/gone.jpg"] = [reply(200, photo("back"))]
    assert statuses_and_requests(retry_failed=["http_error"]) == (["success"] * 2, {"/gone.jpg"})
    assert (tmp_path / "00000.tar").read_bytes() == first_tar
    status = flowdc.status(tmp_path)
    assert (status.successes, status.failures, status.shards) == (5, {}, 3)


def test_only_the_same_download_may_go_on(origin, tmp_path):
    urls = origin.photo_urls(4)
    download(urls, tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.glob("[0-9d]*")}
    with pytest.raises(flowdc.InputError, match="another manifest"):
        download(urls[::-1], tmp_path)
    with pytest.raises(
        flowdc.InputError, match="--chunk-size 10000, and this run has --chunk-size 2"
    ):
        download(urls, tmp_path, chunk_size=2)
    with pytest.raises(flowdc.InputError, match="no --image-size"):
        download(urls, tmp_path, image_size=8)
    assert len(download(urls, tmp_path, timeout=3, max_rate={"*": 5})) == 4
    assert files == {path: path.read_bytes() for path in tmp_path.glob("[0-9d]*")}


def test_a_resume_reads_the_manifest_as_the_first_run_did(origin, tmp_path):
    columns = {"species": ["cat", "owl"], "label": ["a", "b"]}
    download(origin.photo_urls(2), tmp_path, columns, label_col="species", kind="any")
    next(tmp_path.glob("*_stats.json")).unlink()
    download(origin.photo_urls(2), tmp_path, columns)
    assert json.loads(tar_members(tmp_path)["000000000001.json"])["label"] == "owl"
    assert "000000000001.bin" in tar_members(tmp_path)
    with pytest.raises(flowdc.InputError, match="--label-col species, and this run has"):
        download(origin.photo_urls(2), tmp_path, columns, label_col="label")


def test_the_users_files_are_left_alone(origin, tmp_path):
    (tmp_path / "00000.tar").write_text("mine")
    with pytest.raises(flowdc.InputError, match="empty or new folder"):
        download(origin.photo_urls(2), tmp_path)
    assert os.listdir(tmp_path) == ["00000.tar"]

    out = tmp_path / "out"
    download(origin.photo_urls(2), out, allow_private=False)
    (out / "00001.tar").write_text("mine")
    assert list(download(origin.photo_urls(2), out).status) == ["success"] * 2
    assert (out / "00001.tar").read_text() == "mine"


def test_a_live_run_shows_its_status_and_refuses_a_second(origin, tmp_path):
    with Site(tmp_path, origin.photo_urls(5000)) as site:
        site.start(LOCAL, "--max-rate", "*=50", "--chunk-size", 50)
        wait_until(site.summaries)
        second = site.start(LOCAL, "--chunk-size", 50)
        assert second.wait() == 2
        assert "Another run" in second.output
        status = json.loads(run("flowdc", "status", site.out, "--json").stdout)
    assert (status["finished"], status["pending"]) == (False, 5000 - status["successes"])
    assert 0 < status["running"]["done"] < 5000
    assert json.loads(run("flowdc", "status", site.out, "--json").stdout)["running"] is None


def test_a_copy_without_its_state_and_a_summary_is_completed(origin, tmp_path):
    download(origin.photo_urls(30), tmp_path, chunk_size=10)
    shutil.rmtree(tmp_path / ".flowdc")
    (tmp_path / "00001_stats.json").unlink()
    download(origin.photo_urls(30), tmp_path, chunk_size=10)
    assert_all_photos(tmp_path, 30)
    assert len(origin.photo_requests()) == 40


def test_a_slow_partition_becomes_several_shards(origin, tmp_path):
    download(origin.photo_urls(80), tmp_path, max_rate={"*": 40}, max_task_time=0.5)
    assert_all_photos(tmp_path, 80)
    assert flowdc.status(tmp_path).shards > 1
    assert len(origin.photo_requests()) == 80


def test_a_partition_that_always_crashes_is_named_and_stops_no_other(origin, tmp_path):
    with Site(tmp_path, origin.photo_urls(30)) as site:
        run_flowdc("plan", site.manifest, "-o", site.out, "--chunk-size", 10)
        sorted(site.out.glob(".flowdc/plan/*.parquet"))[1].write_text("damaged")
        PlanDigests.of(site.out / ".flowdc/plan", 3).save(site.out / ".flowdc/plan")  # or it heals
        for engine in (LOCAL, LOCAL_WORKERS):
            process = site.start(engine, "--chunk-size", 10)
            assert process.wait() == 1
            line = next(line for line in process.output.splitlines() if "failed 3 times" in line)
            assert line.startswith("Partition 1 ")
            with open(line.split("See ")[1]) as log:
                assert "Traceback" in log.read()
    assert flowdc.status(site.out).successes == 20


def test_a_full_disk_stops_the_run_and_fails_no_row(tmp_path):
    with (
        Origin(size=50_000) as origin,
        small_disk(tmp_path / "out", "3m") as make_room,
        Site(tmp_path, origin.photo_urls(200)) as site,
    ):
        for _ in range(2):
            process = site.start(LOCAL, "--chunk-size", 40)
            assert process.wait() == 1
            assert "is full" in process.output
            assert "Traceback" not in process.output
        assert flowdc.status(site.out).failures == {}
        make_room()
        site.finish_here("--chunk-size", 40)
        assert_all_photos(site.out, 200, 50_000)


def test_a_parked_host_is_held_back_until_a_resume(origin, tmp_path):
    with Origin() as other, Site(tmp_path, origin.photo_urls(500) + other.photo_urls(50)) as site:
        origin.override = reply(429, b"", "Retry-After: 86400")
        process = site.start(LOCAL, "--chunk-size", 50)
        assert process.wait() == 1
        assert f"{origin.host} is parked" in process.output
        status = flowdc.status(site.out)
        assert (status.successes, list(status.failures)) == (50, ["deferred"])
        assert status.pending >= 300
        assert len(origin.requests) < 5
        origin.override = None
        site.finish_here("--chunk-size", 50)
    assert flowdc.status(site.out).successes == 550


@pytest.mark.parametrize("refusal", [reply(403), HANG_UP], ids=["403", "reset"])
def test_resuming_while_a_ban_still_holds_fails_no_row(origin, tmp_path, refusal):
    flags = ("--chunk-size", 60, "--max-wait", 1, "--max-rate", "*=50")
    with Site(tmp_path, origin.photo_urls(180)) as site:
        process = site.start(LOCAL, *flags)
        wait_until(lambda: len(origin.photo_requests()) >= 20)
        origin.override = refusal
        assert process.wait() == 1
        asked = len(origin.requests)
        process = site.start(LOCAL, *flags)
        assert process.wait() == 1
        assert f"{origin.host} is parked" in process.output
        assert list(flowdc.status(site.out).failures) == ["deferred"]
        assert len(origin.requests) - asked < 25
        origin.override = None
        site.finish_here(*flags)
    assert_all_photos(site.out, 180)
