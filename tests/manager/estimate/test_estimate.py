import re
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdc.cli import main
from flowdc.format.outcomes import Reason
from flowdc.manager.estimate import sampling as estimating
from flowdc.manager.estimate import trial
from flowdc.manager.estimate.findings import Finding, expected_duration
from flowdc.manager.estimate.sampling import draw_sample, project
from flowdc.manager.manifests import open_manifest
from flowdc.settings import Settings
from tests.support.origin import head, reply

GONE = reply(404)
KILOBYTE = reply(200, bytes(1000))


class Zeros:
    """An answer of `size` bytes, which counts how many of them the client took."""

    def __init__(self, size, *, declared):
        self.size, self.sent = size, 0
        self._header = f"Content-Length: {size}" if declared else "Connection: close"

    async def __call__(self, writer):
        writer.write(head(200, self._header))
        for _ in range(self.size // 50_000):
            writer.write(bytes(50_000))
            await writer.drain()
            self.sent += 50_000


@pytest.fixture
def estimate(origin, tmp_path, capsys, monkeypatch):
    """Runs the command on a manifest whose rows get these answers, and returns its words."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def run(answers, *flags, status=0):
        script = {f"/{row}.bin": [answer] for row, answer in enumerate(answers)}
        origin.answers.update(script)
        urls = [origin.url + target for target in script]
        pq.write_table(pa.table({"link": urls}), tmp_path / "m.parquet")
        assert main(["estimate", str(tmp_path / "m.parquet"), *flags]) == status
        assert not list(scratch.iterdir())
        return " ".join(" ".join(capsys.readouterr()).split())

    return run


def test_a_sample_of_everything_is_exact(estimate, origin, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("allow_private: true\nimage_size: 8\nupload: s3://never/used\n")
    origin.answers["/robots.txt"] = [reply(200, b"User-agent: *\nDisallow: /0.bin\n")]
    text = estimate([KILOBYTE] * 7 + [GONE] * 3, "--config", str(config))
    assert "Items 6 Bytes 6.0 kB Dead links 30.0% Not stored 30.0% not_found" in text
    assert "10.0% robots_txt" in text
    assert f"10 100.0% {origin.host} (3 of 10 tried are dead)" in text
    assert "/0.bin" not in origin.seen


def test_only_the_sample_is_fetched(estimate, origin):
    answers = [reply(200, row.to_bytes(1000)) for row in range(5000)]
    text = estimate(answers, "--sample", "20", "--allow-private")
    assert len(origin.requests) == len(origin.seen) == 20 + 2  # robots.txt and tdmrep.json
    assert "Bytes 5.0 MB (4." in text and "Dead links 0.0% (0.0% to 1" in text


def test_huge_items_count_by_their_declared_length(estimate):
    huge, too_large = Zeros(5 * 10**9, declared=True), Zeros(10**12, declared=True)
    text = estimate([huge, huge, too_large], "--allow-private")
    assert "Items 2 Bytes 10.0 GB Dead links 0.0%" in text and "too_many_bytes" in text
    assert huge.sent + too_large.sent < 100_000_000


def test_items_of_no_declared_length_get_what_the_others_left(estimate):
    answers = [Zeros(3_000_000, declared=False)] + [GONE] * 4
    assert "Bytes 3.0 MB Dead" in estimate(answers, "--allow-private")


def test_endless_items_give_only_a_lower_bound(estimate):
    endless = Zeros(10**12, declared=False)
    assert "at least 4.0 MB, and perhaps far more" in estimate([endless] * 2, "--allow-private")
    assert endless.sent < 100_000_000


def test_a_host_that_turns_us_away_is_not_called_dead(estimate):
    text = estimate([reply(429, b"", "Retry-After: 86400")] * 3, "--allow-private", status=1)
    assert "hosts turned away 3" in text and "Dead links" not in text


def test_the_address_rules_hold(estimate, origin):
    text = estimate([KILOBYTE], status=1)
    assert "--allow-private" in text and "Bytes unknown" in text
    assert "Dead links" not in text and "Time unknown" in text
    assert not origin.requests


def test_a_slow_sample_is_cut_short_and_gives_the_time(estimate, origin, monkeypatch):
    monkeypatch.setattr(trial, "PATIENCE", 0.5)
    flags = ["--allow-private", "--sample", "500", "--max-rate", "*=2"]
    text = estimate([KILOBYTE] * 7500, *flags, "--ignore-robots-tag", "tdm-reservation")
    assert re.search(rf"Time about 1h \d\dm, at the rate allowed for {origin.host}", text)
    assert len(origin.requests) < 250 and "held them back" in text


def test_the_time_is_that_of_the_slowest_host_or_limit():
    fast = [Finding("fast", Reason.OK, 1000, fetched_at=1 + n / 1000) for n in range(900)]
    slow = [Finding("slow", Reason.OK, 1000, fetched_at=1 + n / 10) for n in range(100)]

    def duration(**limits):
        hosts = [("fast", 90_000), ("slow", 10_000)]
        return expected_duration(fast + slow, 100_000, hosts, Settings(**limits))

    assert duration() == (pytest.approx(1000), "the sample's pace at slow")
    assert duration(max_rate={"fast": 10}) == (9000, "your --max-rate for fast")
    assert duration(max_bandwidth={"": 10_000}) == (10_000, "your --max-bandwidth")


def test_wrong_calls_get_a_message(estimate):
    assert "--sample cannot be '0'" in estimate([GONE], "--sample", "0", status=2)
    assert "--seed cannot be" in estimate([GONE], "--seed", "x", status=2)


def test_the_sample_is_seeded_and_spread_over_every_file(tmp_path):
    for part in range(4):
        urls = [f"http://example.org/{part}/{row}" for row in range(1000)]
        pq.write_table(pa.table({"link": urls}), tmp_path / f"{part}.parquet")
    manifest = open_manifest(tmp_path, Settings())
    first, again, other = (draw_sample(manifest, 4000, 400, seed) for seed in (1, 1, 2))
    assert first == again != other
    urls = first["url"].to_pylist()
    assert len(set(urls)) == 400
    assert all(70 < sum(f"org/{part}/" in url for url in urls) < 130 for part in range(4))


def test_shares_get_clopper_and_pearsons_interval():
    million = 10**6
    assert project([0] * 100, 0, million, 1) == pytest.approx((0, 0, 36_200), rel=0.1)
    tenth = project([1] * 10 + [0] * 90, 0, million, 1)
    assert tenth == pytest.approx((100_000, 49_000, 176_200), rel=0.05)


def test_undecided_rows_may_be_anything():
    interval = project([1] * 25 + [0] * 25, 50, 100, 1)
    assert interval == (50, 25, 75)


@given(st.lists(st.integers(0, 1000), min_size=1), st.integers(0, 5), st.integers(0, 10**9))
@settings(max_examples=15)
def test_an_interval_is_ordered_and_possible(values, undecided, unseen):
    expected, low, high = project(values, undecided, len(values) + undecided + unseen, 1000)
    assert sum(values) <= low <= expected <= high <= sum(values) + 1000 * (undecided + unseen)


@pytest.mark.parametrize("rows", [400, 100_000])
def test_intervals_cover_the_sum_of_skewed_sizes(monkeypatch, rows):
    monkeypatch.setattr(estimating, "_DRAWS", 100)
    random = np.random.default_rng(0)
    sizes = random.lognormal(11, 1.5, rows) * (random.random(rows) > 0.2)
    covered = 0
    for _ in range(100):
        sample = random.choice(sizes, 200, replace=False)
        interval = project(sample, 0, rows, estimating._UNSEEN_SIZE * sample.max())
        covered += interval.low <= sizes.sum() <= interval.high
    assert covered >= 90
