"""`--batch slurm`, under a real SLURM."""

import contextlib
import os
import pty
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import flowdc
from tests.support.origin import Origin, photo
from tests.support.programs import wait_until
from tests.support.runs import Process, Site, assert_all_photos, need_taskvine, run
from tests.support.slurm import Slurm

pytestmark = pytest.mark.slow

SMALL = ("--worker-env=installed", "--task-disk=100MB")
BATCH = ("flowdc-manager", "--batch", "slurm", *SMALL)
RECIPE = Path(__file__).parents[4] / "examples" / "manager.sbatch"


@pytest.fixture
def slurm(monkeypatch, tmp_path):
    need_taskvine()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with Slurm(monkeypatch) as cluster:
        yield cluster


class Web:
    """Several hosts, each with a partition of its own."""

    def __init__(self, stack, folder, hosts, rows_each):
        self._origins = [stack.enter_context(Origin()) for _ in range(hosts)]
        self.rows = hosts * rows_each
        urls = [f"{self._origins[n // rows_each].url}/photo/{n}.jpg" for n in range(self.rows)]
        self.site = stack.enter_context(Site(folder, urls))
        self.flags = "--grouping=host", f"--chunk-size={rows_each}", "--max-rate=*=15"

    @property
    def requests(self):
        return sum(len(origin.photo_requests()) for origin in self._origins)

    def fill_open_shards(self):
        """With so many rows that their loss would be over the 2% that may be fetched twice."""
        before = self.requests
        wait_until(lambda: self.requests > before + 0.025 * self.rows)

    def assert_fetched_once(self):
        assert_all_photos(self.site.out, self.rows)
        assert self.requests < 1.02 * self.rows


def test_a_manifest_of_paths_needs_no_web(slurm, tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.jpg").write_bytes(photo(number))
    with Site(tmp_path, [f"{number}.jpg" for number in range(3)]) as site:
        site.finish(BATCH, "--allow-source", tmp_path)
    assert_all_photos(site.out, 3)


def test_workers_are_replaced_and_keep_their_rows_however_their_jobs_end(slurm, tmp_path):
    with contextlib.ExitStack() as stack:
        web = Web(stack, tmp_path, hosts=4, rows_each=1500)
        options = "--time=9 --mem=2100M"  # room for two tasks, so four hosts need both workers
        manager = web.site.start(BATCH, "--workers=2", "--batch-options", options, *web.flags)
        gone = set()

        def next_workers():
            wait_until(lambda: len(set(slurm.workers("RUNNING")) - gone) == 2)
            web.fill_open_shards()
            gone.update(jobs := slurm.workers())
            assert len(jobs) == 2
            return jobs

        timed_out = next_workers()
        for job in timed_out:
            slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now+1")
        preempted = next_workers()
        slurm.run("sbatch", "-purgent", "-N3", "--exclusive", "-o/dev/null", "--wrap=true")
        slurm.run("scancel", *(cancelled := next_workers()))
        last = next_workers()
        flowdc.control(web.site.out, max_rate={"*": "off"})

        assert manager.wait() == 0
        assert not slurm.workers()
        web.assert_fetched_once()
    expected = dict.fromkeys(timed_out, "TIMEOUT") | dict.fromkeys(preempted, "PREEMPTED")
    expected |= dict.fromkeys([*cancelled, *last], "CANCELLED")
    wait_until(lambda: expected.items() <= slurm.endings().items())


def test_the_manager_as_a_job_outlasts_its_time_limit_and_scancel(slurm, tmp_path):
    with contextlib.ExitStack() as stack:
        web = Web(stack, tmp_path, hosts=2, rows_each=1500)
        site = web.site
        words = [site.manifest, "-o", site.out, "--allow-private", *SMALL, *web.flags]
        job = slurm.run("sbatch", "--parsable", "-D", tmp_path, RECIPE, *words)
        web.fill_open_shards()
        first_workers = set(slurm.workers())

        slurm.run("scancel", "--batch", "--signal=USR1", job)  # as before its time limit
        wait_until(lambda: set(slurm.workers()) - first_workers, 120)
        web.fill_open_shards()
        slurm.run("scancel", job)
        wait_until(lambda: slurm.endings().get(job) == "CANCELLED")
        wait_until(lambda: not slurm.run("squeue", "-h", "-j", job))
        assert not slurm.workers()
        assert not flowdc.status(site.out).finished

        slurm.run("flowdc", "resume", site.out, "--max-rate=*=off")
        web.assert_fetched_once()
        assert len(slurm.endings()) > 3


@pytest.mark.parametrize(
    ("setup", "flags", "words"),
    [
        ("no-such-command\r\ntrue\r\n", [], "--worker-setup file ended with status 127"),
        ("export TMPDIR=/proc", [], "cannot write to its scratch disk, /proc"),
        ("", ["--task-disk=900000GB"], r"scratch disk, \S+, has \d+ MB free"),
        ("ip rule add priority 0 dport 9500 prohibit", [], "cannot reach the first port, 9500,"),
        ("ip rule add priority 0 dport 9501 prohibit", [], "cannot reach the second port, 9501,"),
        ("", ["--batch-options=--mem=100M"], "it has 100.0 MB of memory, and --task-memory is"),
        ("export http_proxy=127.0.0.1:9", [], "reaches none of the manifest's hosts .* proxy"),
    ],
    ids=["setup", "scratch", "room", "port", "second port", "memory", "web"],
)
def test_a_first_worker_that_cannot_work_says_why_and_no_more_follow(
    slurm, tmp_path, setup, flags, words
):
    if "rule" in setup:  # loopback is routed before any rule is tried
        slurm.run("ip", "rule", "add", "priority", "9", "table", "local")
        slurm.run("ip", "rule", "delete", "priority", "0")
    (tmp_path / "setup.sh").write_text(setup.replace("prohibit", "prohibit || true"))
    flags = ["--worker-setup", tmp_path / "setup.sh", "--port=9500", "--worker-timeout=3", *flags]
    with Origin() as origin, Site(tmp_path, origin.photo_urls(20)) as site:
        manager = site.start(BATCH, "--chunk-size=1", *flags)
        assert manager.wait() == 1

    failures = re.findall(rf"^Job \d+ on (n\d) failed: .*{words}", manager.output, re.MULTILINE)
    assert len(set(failures)) == 2
    assert re.search(f"No worker can be started.*{words}", manager.output)
    assert not slurm.workers()
    assert flowdc.status(site.out).pending == 20


def test_wrong_options_are_refused_before_the_planning(slurm, tmp_path):
    ran = run(*BATCH, "missing.csv", "-o", tmp_path / "out", "--batch-options", "-pnowhere")

    assert ran.returncode == 2
    assert re.search("invalid partition.*Mend --batch-options", ran.stderr)
    assert not (tmp_path / "out").exists()


def test_status_shows_why_a_job_waits_and_a_killed_managers_jobs_end(slurm, tmp_path):
    (config := tmp_path / "config" / "flowdc").mkdir(parents=True)
    (config / "batch.yaml").write_text("batch_options: --hold --mem=0\nworker_setup: site.sh")
    (config / "site.sh").write_text(f"export TMPDIR={tmp_path}")
    with Origin() as origin, Site(tmp_path, origin.photo_urls(5000)) as site:
        flags = "--max-rate=*=10", "--worker-timeout=4", "--chunk-size=500"
        killed = site.start(BATCH, *flags)
        wait_until(lambda: slurm.workers() and "1 (JobHeld" in str(flowdc.status(site.out)))
        assert "Waiting for the scheduler" in str(flowdc.status(site.out))
        [left] = slurm.workers()
        killed.popen.kill()

        manager = site.start(BATCH, *flags)
        [job] = wait_until(lambda: set(slurm.workers()) - {left})
        assert slurm.workers() == [job]
        slurm.run("scontrol", "release", job)
        wait_until(lambda: len(origin.photo_requests()) > 50)
        assert slurm.workers() == [job]  # more would not help under that limit
        assert list(tmp_path.glob("flowdc-worker-*"))
        manager.popen.kill()

        wait_until(lambda: slurm.endings().get(job) == "COMPLETED")
        assert not list(tmp_path.glob("flowdc-worker-*"))


def test_python_downloads_and_exports_with_an_environment_from_the_shared_disk(slurm, tmp_path):
    (folder := tmp_path / "it's 100%j here").mkdir()
    (launcher := folder / "run_in_env").write_text(
        f'#!/bin/sh\necho "$0" >>{tmp_path}/launched\nexec "$@"\n'
    )
    launcher.chmod(0o755)
    with tarfile.open(folder / "env.tar.gz", "w:gz") as archive:
        archive.add(launcher, "bin/run_in_env")
    program = """
import flowdc
cluster = dict(batch="slurm", worker_env="env.tar.gz", task_disk="100MB")
assert flowdc.download("manifest.parquet", "out", allow_private=True, **cluster).finished
assert flowdc.export("out", "parts", split="a=0.5,b=0.5", **cluster).finished
"""
    with Origin() as origin, Site(folder, origin.photo_urls(30)) as site:
        variables = os.environ | {"TMPDIR": str(tmp_path)}
        with Process(
            [sys.executable, "-c", program], folder / "log", cwd=folder, env=variables
        ) as p:
            assert p.wait() == 0

    assert_all_photos(site.out, 30)
    assert sum(flowdc.status(folder / "parts" / split).successes for split in "ab") == 30
    # One job served the download, and one both splits. Neither was sent the environment.
    launchers = {Path(line).parents[1] for line in (tmp_path / "launched").read_text().split()}
    assert [path.name for path in launchers] == ["environment"] * 2
    assert (
        "env.tar"
        not in (site.out / ".flowdc/vine-run-info/most-recent/vine-logs/debug").read_text()
    )


def test_a_closed_terminal_keeps_the_open_shards_and_cancels_the_jobs(slurm, tmp_path):
    with Origin(latency=0.2) as origin, Site(tmp_path, origin.photo_urls(5000)) as site:
        terminal, screen = pty.openpty()
        words = [*BATCH, site.manifest, "-o", site.out, "--allow-private", "--max-rate=*=20"]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], screen)
        with subprocess.Popen(["setsid", "--ctty", *words], **streams) as manager:
            while len(origin.photo_requests()) < 50:
                os.read(terminal, 1 << 16)
            os.close(terminal)
    os.close(screen)

    assert manager.returncode
    assert flowdc.status(site.out).successes >= 45
    assert not slurm.workers()
