"""A whole download from hosts that have a tdmrep.json."""

import pytest

from flowdc.worker.http.tdmrep import TDMREP_TARGET
from tests.support.origin import Origin, reply
from tests.support.runs import download


@pytest.mark.slow
def test_a_hosts_rows_are_counted_over_the_whole_dataset(tmp_path):
    answers = {TDMREP_TARGET: [reply(200, b'[{"location": "/photo/", "tdm-reservation": 1}]')]}
    with Origin(answers) as large, Origin(answers) as small:
        urls = large.photo_urls(50) + small.photo_urls(3)
        ledger = download(urls, tmp_path, grouping="standard", chunk_size=8, processes=1)
    assert list(ledger.reason) == ["robots_tag"] * 50 + ["ok"] * 3
    assert not large.photo_requests() and not small.seen[TDMREP_TARGET]
