"""The schedulers that `vine_factory` serves. Only `local` really runs here."""

import os
import re
import signal

import pytest

from tests.support.origin import Origin
from tests.support.programs import need_program, wait_until
from tests.support.runs import Site, assert_all_photos, run
from tests.support.storage import install_script

pytestmark = pytest.mark.slow

MANAGER = ("flowdc-manager", "--worker-env=installed", "--task-disk=100MB")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    need_program("vine_factory")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (folder := tmp_path / "a $(folder) of Ann's").mkdir()
    return folder


def test_a_job_that_gets_sigterm_keeps_its_rows_and_is_replaced(folder):
    with Origin() as origin, Site(folder, origin.photo_urls(100)) as site:
        manager = site.start(MANAGER, "--batch=local", "--max-rate=*=20")
        wait_until(lambda: len(origin.photo_requests()) > 10)
        log = site.out / ".flowdc" / "jobs" / "factory.log"
        os.kill(int(re.findall(r"job (\d+) submitted", log.read_text())[0]), signal.SIGTERM)
        assert manager.wait() == 0

    assert_all_photos(site.out, 100)
    assert len(origin.photo_requests()) <= 101
    assert len(site.summaries()) == 2
    assert set(re.findall(r"catalog server\(s\) at (\S+)", log.read_text())) == {"127.0.0.1:9"}
    assert "all workers removed" in log.read_text()


def test_htcondor_gets_the_options_and_no_secret_and_its_refusal_ends_the_run(
    folder, tmp_path, monkeypatch
):
    refuse = f"cat condor.submit >{tmp_path}/job; env >{tmp_path}/variables; echo 'No quota' >&2"
    install_script(tmp_path, "condor_submit", refuse, monkeypatch)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    options = "--batch-options", "accounting_group = lab", "--batch-options", "+Short = true"
    with Site(folder, ["http://photos.invalid/1.jpg"]) as site:
        manager = site.start(MANAGER, "--batch=condor", *options)
        assert manager.wait() == 1

    assert re.search("No worker can be started.*No quota", manager.output)
    job = (tmp_path / "job").read_text()
    assert {"accounting_group = lab", "+Short = true", "request_cpus = 2"} <= {*job.splitlines()}
    assert all(name in job for name in ("job.sh", "setup.sh", "pwfile", "vine_worker"))
    assert "hush" not in (tmp_path / "variables").read_text()


@pytest.mark.parametrize(
    ("flags", "site_file", "words"),
    [
        (["--batch=moab"], "workers: 2", "needs msub, which is not on the PATH"),
        (["--batch=local", "--worker-setup=none.sh"], "workers: 2", "Cannot read --worker-setup"),
        (["--batch=local"], "chunk_size: 5", 'batch.yaml sets "chunk_size", but it is only for'),
        (["--batch=local"], "workers: 9000000000", "ulimit -Hn"),
        (["--workers=5"], "workers: 2", "--workers is for --batch"),
    ],
)
def test_what_cannot_work_is_refused_before_the_planning(folder, tmp_path, flags, site_file, words):
    (tmp_path / "flowdc").mkdir()
    (tmp_path / "flowdc" / "batch.yaml").write_text(site_file)

    ran = run(*MANAGER, "missing.csv", "-o", folder / "out", *flags)

    assert (ran.returncode, words in ran.stderr) == (2, True)
