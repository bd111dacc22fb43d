"""Whose fault a failure is, where that takes several hosts to tell, on real sockets.

Most such cases run in virtual time, in hosts/.
"""

import json
import os
import time

import pytest

import flowdc
from tests.support.origin import HANG_UP, Origin, head, reply
from tests.support.programs import free_port
from tests.support.runs import OUTSIDE_WORKERS, Site, download


class Scripted(Origin):
    """`script(target)` gives the answer, or None for the usual one."""

    def __init__(self, script, **options):
        super().__init__(**options)
        self._script = script

    def _answer(self, target):
        usual = super()._answer(target)
        return usual if (answer := self._script(target)) is None else answer


class Bucket:
    def __init__(self, rate, burst=10):
        self._rate, self._burst, self._tokens, self._filled = rate, burst, burst, time.monotonic()

    def admits(self):
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled) * self._rate)
        self._filled = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


def on_many_ports(origin, hosts, rows):
    ports = [origin.listen() for _ in range(hosts)]
    return [f"http://127.0.0.1:{port}/photo/{n}.jpg" for n in range(rows) for port in ports]


@pytest.mark.slow
def test_an_outage_costs_no_row_and_a_dead_host_still_fails(tmp_path):
    began = []

    def script(target):
        if len(origin.requests) > 60 and not began:
            began.append(time.monotonic())
        return HANG_UP if began and time.monotonic() < began[0] + 1.5 else None

    with Scripted(script, latency=0.02) as origin:
        urls = [*on_many_ports(origin, 80, 2), f"http://127.0.0.1:{free_port()}/photo/0.jpg"]
        ledger = download(urls, tmp_path, retries=1, processes=1)
    assert list(ledger.reason) == ["ok"] * 160 + ["connect_failed"]


def test_cookies_last_for_one_rows_redirects(origin, tmp_path):
    origin.answers = {"/in": [reply(302, b"", "Location: /photo/in.jpg", "Set-Cookie: pass=1")]}
    download([f"{origin.url}/in", *origin.photo_urls(3)], tmp_path)
    cookies = {r.target: r.headers["cookie"] for r in origin.requests if "cookie" in r.headers}
    assert cookies == {"/photo/in.jpg": "pass=1"}


@pytest.mark.slow
def test_names_that_share_a_limit_get_one_controller(tmp_path):
    bucket = Bucket(150)

    def script(target):
        return reply(429) if "photo" in target and not bucket.admits() else None

    with Scripted(script, latency=0.02) as origin:
        ledger = download(on_many_ports(origin, 12, 50), tmp_path, processes=1)
    assert list(ledger.reason) == ["ok"] * 600
    hosts = json.loads((tmp_path / "00000_stats.json").read_text())["hosts"]
    assert hosts["127.0.0.1:*"]["requests"] > 100


def test_an_item_too_large_for_the_tasks_disk_is_its_rows_outcome(origin, tmp_path):
    origin.answers = {"/big.jpg": [head(200, "Content-Length: 2000000000")]}
    with Site(tmp_path, [f"{origin.url}/big.jpg", *origin.photo_urls(3)]) as site:
        manager = site.start(OUTSIDE_WORKERS)
        site.worker(manager)
        assert manager.wait() == 0
    assert list(flowdc.read_ledger(site.out).reason) == ["exceeds_task_disk", "ok", "ok", "ok"]
    assert "--task-disk" in manager.output


def test_an_exception_is_one_rows_outcome(origin, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "from flowdc.worker import single_download as module\n"
        "identify = module.identify\n"
        "module.identify = lambda *a, **k: "
        "1 / 0 if k['target'] == '/photo/0.jpg' else identify(*a, **k)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    ledger = download(origin.photo_urls(3), tmp_path / "out")
    assert list(ledger.reason) == ["internal_error", "ok", "ok"]
    assert "ZeroDivisionError" in ledger.error_message[0]
