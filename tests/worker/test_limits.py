"""Limits that hold over all workers, against real sockets."""

import json

import pytest

from tests.support.origin import Origin, reply
from tests.support.programs import wait_until
from tests.support.runs import LOCAL, Site, download


def rate_of(requests, each=1):
    return (len(requests) - 1) * each / (requests[-1].time - requests[0].time)


@pytest.mark.slow
def test_bandwidth_is_capped_over_three_workers(tmp_path):
    size, cap = 20_000, 800_000
    with Origin(size=size) as origin:
        ports = [origin.listen() for _ in range(3)]
        urls = [f"http://127.0.0.1:{port}/photo/{n}.jpg" for port in ports for n in range(120)]
        command = ("flowdc-manager", "--port", 0, "--local-workers", 3)
        with Site(tmp_path, urls) as site:
            site.finish(command, "--max-bandwidth", cap, "--chunk-size", 120)
    requests = origin.photo_requests()
    assert len(requests) == 360

    def fastest(count):
        """Of any stretch, since a busy machine may start some workers late."""
        return max(rate_of(requests[start : start + count], size) for start in range(361 - count))

    assert fastest(100) >= 0.9 * cap
    # Credit that is saved up can put three tasks 0.7 s ahead, which is under a tenth of 7.5 s.
    assert fastest(300) <= 1.1 * cap


@pytest.mark.slow
def test_one_large_item_is_read_no_faster_than_the_cap(tmp_path):
    with Origin(size=3_000_000) as origin:
        cap = f"{origin.host}=2MB"
        ledger = download(origin.photo_urls(1), tmp_path, max_bandwidth=cap, timeout=1)
    summary = json.loads((tmp_path / "00000_stats.json").read_text())
    assert list(ledger.reason) == ["ok"]
    assert summary["finished_at"] - summary["started_at"] > 1.3


def test_crawl_delay_is_obeyed_unless_overridden(origin, tmp_path):
    origin.answers = {"/robots.txt": [reply(200, b"User-agent: *\nCrawl-delay: 0.2")]}
    download(origin.photo_urls(6), tmp_path / "polite", chunk_size=3)
    assert rate_of(origin.photo_requests()) < 6
    origin.answers = {"/robots.txt": [reply(200, b"User-agent: *\nCrawl-delay: 100")]}
    ledger = download(origin.photo_urls(6), tmp_path / "quick", ignore_crawl_delay=origin.host)
    assert list(ledger.reason) == ["ok"] * 6


@pytest.mark.slow
def test_a_crawl_delay_that_needs_hours_is_announced_at_once(origin, tmp_path):
    origin.answers = {"/robots.txt": [reply(200, b"User-agent: *\nCrawl-delay: 60")]}
    with Site(tmp_path, origin.photo_urls(120)) as site:
        process = site.start(LOCAL)
        wait_until(lambda: f"--ignore-crawl-delay {origin.host}" in process.output)
    assert "120 rows need 2.0 hours" in process.output
