"""With --upload, an evicted task's open shard goes to the destination."""

import signal

import pytest

import flowdc
from tests.support.programs import wait_until
from tests.support.runs import OUTSIDE_WORKERS, Site

pytestmark = pytest.mark.slow

ROWS = 200


def test_an_evicted_worker_uploads_what_it_has_fetched(origin, bucket, tmp_path):
    with Site(tmp_path, origin.photo_urls(ROWS)) as site:
        manager = site.start(OUTSIDE_WORKERS, "--max-rate", "*=60", "--upload", bucket)
        worker = site.worker(manager)
        wait_until(lambda: len(origin.requests) > 30)
        worker.signal_all(signal.SIGTERM)
        wait_until(site.summaries)
        site.worker(manager)
        assert manager.wait() == 0
        # The manager would have sealed it without the records of its hosts.
        assert "evicted" in site.manager_log() and b'"requests"' in site.summaries()[0].read_bytes()
    found = flowdc.verify(bucket)
    assert (found.ok, found.samples, found.strays) == (True, ROWS, [])
    assert len(origin.photo_requests()) < 1.02 * ROWS
