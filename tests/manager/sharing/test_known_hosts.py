"""What one run learned of a host reaches the next."""

from tests.support.origin import reply
from tests.support.runs import download


def reasons_after(urls, out, **options):
    return download(urls, out, **options)["reason"].tolist()


def test_a_row_that_parks_its_host_does_so_only_once(tmp_path, origin):
    origin.answers["/photo/3.jpg"] = [reply(503, b"", "Retry-After: 3600")]
    urls = origin.photo_urls(40)
    assert reasons_after(urls, tmp_path / "out").count("long_wait") > 1
    assert reasons_after(urls, tmp_path / "out") == ["ok"] * 3 + ["rate_limited"] + ["ok"] * 36
    assert origin.seen["/photo/3.jpg"] == 3  # in each run, and in the audit


def test_a_ban_that_outlasts_a_run_blames_no_row_in_the_next(tmp_path, origin):
    origin.answers["/photo/20.jpg"] = [reply(503, b"", "Retry-After: 3600")]
    urls = origin.photo_urls(100)
    stored = reasons_after(urls, tmp_path / "out").count("ok")
    origin.override = reply(403)
    reasons = reasons_after(urls, tmp_path / "out", max_wait=0.5)
    assert (reasons.count("ok"), reasons.count("banned")) == (stored, 100 - stored)
