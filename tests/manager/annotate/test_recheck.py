"""`flowdc recheck`"""

import os

import pytest

import flowdc
from benchmarks.support import serve_files
from tests.support.gallery import column, gallery_rows, picture, serve, stored_rows, tars
from tests.support.living import fetch
from tests.support.origin import head, redirect, reply
from tests.support.programs import need_program, wait_until
from tests.support.runs import Process, download


def recheck(out, **options):
    result = flowdc.recheck(out, **{"quiet": True, "processes": 1} | options)
    assert result.finished, result.problems
    return result


@pytest.mark.parametrize("size", [None, 96])
def test_each_answer_gets_its_verdict_and_no_item_changes(origin, tmp_path, size):
    rows = gallery_rows(origin, range(12))
    fetch(rows, out := tmp_path / "out", chunk_size=5, image_size=size, ignore_robots_txt=False)
    before = tars(out)
    serve(origin, 0, picture(0, quality=55))
    serve(origin, 1, picture(77))
    origin.answers["/2.jpg"] = [reply(410)]
    serve(origin, 3, picture(3), "X-Robots-Tag: noai")
    origin.answers["/robots.txt"] = [reply(200, b"User-agent: *\nDisallow: /4.jpg")]
    origin.answers["/5.jpg"] = [reply(500)]
    result = recheck(out, retries=0)
    verdicts = ["reencoded", "changed", "gone", "opted_out", "opted_out", "unknown", *["same"] * 6]
    assert column(out, "recheck") == dict(enumerate(verdicts))
    assert result.counts["opted_out"] == 2 and "flowdc remove" in str(result)
    assert tars(out) == before and not (out / ".flowdc" / "recheck").exists()
    flowdc.remove(out, where="recheck = 'opted_out'", quiet=True)
    assert stored_rows(out) == [0, 1, 2, *range(5, 12)]
    assert "lack the columns" not in str(fetch(rows, out, chunk_size=5, image_size=size))


def test_nginx_need_not_send_what_is_unchanged(tmp_path):
    need_program("nginx")
    (files := tmp_path / "files").mkdir()
    for number in range(60):
        (files / f"{number}.jpg").write_bytes(picture(number))
    with serve_files(files) as server:
        download([server.url(f"{n}.jpg") for n in range(60)], out := tmp_path / "out")
        stamp = (files / "40.jpg").stat()
        # Only a conditional request can miss this, as nginx's ETag is the file's time and size.
        (files / "40.jpg").write_bytes(picture(40)[:300].ljust(stamp.st_size, b"\0"))
        os.utime(files / "40.jpg", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
        (files / "41.jpg").write_bytes(picture(99))
        recheck(out, max_rate={"*": 100})
    assert column(out, "recheck") == dict.fromkeys(range(60), "same") | {41: "changed"}


def test_a_304_hides_neither_an_opt_out_nor_a_stand_in(origin, tmp_path):
    rows, since = gallery_rows(origin, range(30)), "Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT"
    for number in range(30):
        serve(origin, number, picture(number), since)
    fetch(rows, out := tmp_path / "out")
    origin.answers["/20.jpg"] = [redirect("/removed.jpg")]
    serve(origin, "removed", picture(99), since)
    serve(origin, 21, picture(98))

    def like_apache(request):
        if request.target != "/20.jpg" and "if-modified-since" in request.headers:
            return head(304, *[since.replace("2024", "2020")] * (request.target == "/21.jpg"))
        return None

    origin.answer_to = like_apache
    assert recheck(out, max_rate={"*": 100}).counts["same"] == 28
    assert sum("if-modified-since" in request.headers for request in origin.requests) > 20
    for number in range(30):
        serve(origin, number, picture(number), since, "X-Robots-Tag: noai")
    assert recheck(out).counts["opted_out"] == 30


def test_a_sample_estimates_the_rot_and_keeps_the_other_answers(origin, tmp_path):
    fetch(gallery_rows(origin, range(60)), out := tmp_path / "out")
    recheck(out, where="row < 30")
    for number in range(0, 60, 3):
        origin.answers[f"/{number}.jpg"] = [reply(404)]
    origin.requests.clear()
    result = recheck(out, sample=24)
    assert len({request.target for request in origin.requests}) == 24
    assert result.rotten.low < 20 < result.rotten.high < 40 and "of all 60" in str(result)
    assert 30 < len(column(out, "recheck")) < 54


def test_it_goes_on_after_a_kill_with_the_downloads_signatures_and_secrets(origin, tmp_path):
    rows = [{"url": f"{url}?X-Amz-Signature=hush"} for url in origin.photo_urls(40)]
    origin.answer_to = lambda request: (
        reply(200, picture(int(request.target[7:].split(".")[0])))
        if request.target.endswith("hush") and request.headers.get("x-key") == "1"
        else reply(403)
    )
    header = f"{origin.host}=X-Key: 1"
    fetch(rows, out := tmp_path / "out", header=header)
    with pytest.raises(flowdc.InputError, match="Secrets are never recorded"):
        recheck(out)
    origin.requests.clear()
    words = ["flowdc", "recheck", out, "--header", header, "--max-rate", "*=10"]
    with Process(words, tmp_path / "log"):
        wait_until(lambda: len(origin.requests) > 15)
    origin.requests.clear()
    assert recheck(out, header=header).counts["same"] == 40
    assert len(origin.requests) < 35
