"""Real runs name the bound that they have. test_monitor.py has the rest, in virtual time."""

import asyncio
import itertools
import time

import pyarrow as pa
import pytest

import flowdc
from tests.support.datasets import image_bytes
from tests.support.origin import photo, reply


class Seen(Exception):
    pass


def explanation_of(bound, urls, folder, never=None, **options):
    """Run until the progress names `bound`."""
    deadline, seen = time.monotonic() + 60, []

    def look(progress):
        seen.append(progress.bound)
        assert time.monotonic() < deadline and progress.bound not in ("ended", never), seen
        if progress.bound == bound:
            raise Seen(progress.explanation)

    with pytest.raises(Seen) as found:
        table = pa.table({"url": urls})
        flowdc.download(table, folder, allow_private=True, quiet=True, progress=look, **options)
    return str(found.value)


def test_a_users_flag(origin, tmp_path):
    """test_steering.py has --max-rate, --max-connections and --pause."""
    said = explanation_of("run_bandwidth", origin.photo_urls(5000), tmp_path, max_bandwidth="20kB")
    assert "your --max-bandwidth of 20.0 kB/s" in said


def test_a_hosts_limit(origin, tmp_path):
    served = []

    async def twenty_a_second(writer):
        if is_free := len(served) < 5 or time.monotonic() - served[-5] > 0.25:
            served.append(time.monotonic())
        answer = (200, photo(len(served))) if is_free else (429, b"")
        writer.write(reply(*answer, "Connection: close"))

    origin.override = twenty_a_second
    assert origin.host in explanation_of("refusals", origin.photo_urls(5000), tmp_path)


def test_a_hosts_pause(origin, tmp_path):
    origin.override = reply(429, b"", "Retry-After: 100")
    assert "--max-wait" in explanation_of("wait", origin.photo_urls(100), tmp_path)


@pytest.mark.parametrize(
    "bound, cores, words", [("cpu", 1, "add cores"), ("partitions", 4, "1 left for 4 cores")]
)
def test_a_process_that_can_do_no_more(origin, tmp_path, bound, cores, words):
    origin.override = reply(200, image_bytes(size=(500, 500), format="PNG"))
    options = {"image_size": 400, "chunk_size": 5000, "processes": cores, "ignore_robots_txt": True}
    urls = origin.photo_urls(5000)
    assert words in explanation_of(bound, urls, tmp_path, keep_placeholders=True, **options)


def test_the_workers_disk(origin, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\n"
        "writev = os.writev\n"
        "os.writev = lambda *arguments: time.sleep(0.1) or writev(*arguments)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    origin.size = 200_000
    urls = origin.photo_urls(5000)
    assert "faster" in explanation_of("disk", urls, tmp_path / "out", processes=1)


def test_hosts_on_loopback_that_slow_down_together_are_not_our_link(origin, tmp_path):
    link, numbers = asyncio.Lock(), itertools.count()

    async def one_at_a_time(writer):
        async with link:
            await asyncio.sleep(0.02)
        writer.write(reply(200, photo(next(numbers)), "Connection: close"))

    origin.override = one_at_a_time
    ports = [origin.listen() for _ in range(4)]
    urls = [f"http://127.0.0.1:{ports[row % 4]}/{row}.jpg" for row in range(8000)]
    assert "capacity of" in explanation_of("queue", urls, tmp_path, never="link", processes=1)
