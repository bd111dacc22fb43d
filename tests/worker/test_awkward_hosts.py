"""Servers as the web has them. The cases share one download, each on a host of its own."""

import asyncio
import contextlib
import gzip
import zlib

import brotli
import pytest

from tests.support.datasets import image_bytes, tar_members
from tests.support.origin import HANG_UP, Origin, head, photo, redirect, reply
from tests.support.runs import download

pytestmark = pytest.mark.slow

A = photo("a", 3000)
OK = reply(200, A)
PNG = image_bytes(format="PNG")
STEADY = photo("steady", 40_000)
MAX_BYTES = 20_000_000
LARGE = photo("large", 12_000_000)


async def drip(writer):
    writer.write(head(200, "Content-Length: 900000"))
    while True:
        writer.write(b"\xff")
        await writer.drain()
        await asyncio.sleep(0.2)


async def drip_headers(writer):
    writer.write(b"HTTP/1.1 200 X\r\nX: ")
    while True:
        writer.write(b"x")
        await writer.drain()
        await asyncio.sleep(0.2)


async def steady(writer):
    writer.write(head(200, f"Content-Length: {len(STEADY)}"))
    for start in range(0, len(STEADY), 2000):
        writer.write(STEADY[start : start + 2000])
        await asyncio.sleep(0.25)


async def webcam(writer):
    writer.write(head(200, "Connection: close"))
    while True:
        writer.write(b"--frame\r\n" + A * 10)
        await writer.drain()
        await asyncio.sleep(0.02)


async def silence(writer):
    await asyncio.Future()


async def to_latin_login(writer):
    port = writer.get_extra_info("sockname")[1]
    writer.write(redirect(f"http://caf?:x@127.0.0.1:{port}/a.jpg").replace(b"?", b"\xe9"))


def encoded(body, encoding):
    return reply(200, body, f"Content-Encoding: {encoding}")


IN_CHUNKS = head(200, "Transfer-Encoding: chunked")


def chunked(body, start=IN_CHUNKS, after_size=b"", end=b"\r\n"):
    parts = [body[at : at + 500] for at in range(0, len(body), 500)]
    return start + b"".join(b"%x" % len(p) + after_size + end + p + end for p in [*parts, b""])


def ranged(size, total):
    return head(206, f"Content-Range: bytes 0-{size - 1}/{total}", "Transfer-Encoding: chunked")


def robots(text):
    return {"/robots.txt": [reply(200, text.encode())], "/a.jpg": [OK]}


def tagged(*values):
    return [reply(200, A, *(f"X-Robots-Tag: {value}" for value in values))]


CUT = reply(200, A, "Connection: close")[:-500]
CHUNKED = head(200, "Transfer-Encoding: chunked") + b"%x\r\n%s\r\n0\r\n\r\n" % (len(A), A)

# The answers to /a.jpg, or to several targets; then the stored body, or the failure's reason.
CASES = {
    "plain": ([OK], A),
    "chunked": ([CHUNKED], A),
    "ended by closing": ([head(200, "Connection: close") + A], A),
    "wrong content type": ([reply(200, A, "Content-Type: text/html")], A),
    "png": ([reply(200, PNG)], PNG),
    "data after the jpeg": ([reply(200, A + b"movie")], A + b"movie"),
    "large enough to spool": ([reply(200, LARGE)], LARGE),
    "long header": ([reply(200, A, "Link: " + "x" * 100_000)], A),
    "page": ([reply(200, b"\n<!DOCTYPE html><p>Log in", "Content-Type: image/jpeg")], "error_page"),
    "json error": ([reply(200, b'{"error": "no"}')], "wrong_kind"),
    "empty": ([reply(200)], "empty_body"),
    "no content": ([head(204)], "empty_body"),
    "cut once": ([CUT, OK], A),
    "cut always": ([CUT], "cut_short"),
    "cut without a length": ([head(200, "Connection: close") + A[:-50], OK], A),
    "cut on the host": ([reply(200, A[:-50])], "truncated"),
    "cut png": ([reply(200, PNG[:-20])], "truncated"),
    "partial content": ([reply(206, A, "Content-Range: bytes 0-9/99999")], "cut_short"),
    "hang up once": ([HANG_UP, HANG_UP, OK], A),
    "not http": ([b"220 mail ready\r\n\r\n"], "bad_response"),
    "drip": ([drip], "slow_body"),
    "drip of headers": ([drip_headers], "no_answer"),
    "silence": ([silence], "no_answer"),
    "steady beyond the timeout": ([steady], STEADY),
    "endless stream": ([webcam], "wrong_kind"),
    "gzip": ([encoded(gzip.compress(A), "gzip")], A),
    "gzip in two members": ([encoded(gzip.compress(A[:99]) + gzip.compress(A[99:]), "gzip")], A),
    "deflate": ([encoded(zlib.compress(A), "deflate")], A),
    "raw deflate": ([encoded(zlib.compress(A, wbits=-15), "deflate")], A),
    "nonsense encoding": ([encoded(A, "utf-8")], A),
    "cut gzip": ([encoded(gzip.compress(A)[:-12], "gzip")], "cut_short"),
    "bomb": ([encoded(gzip.compress(A + bytes(2 * MAX_BYTES)), "gzip")], "too_many_bytes"),
    "declared too large": ([head(200, "Content-Length: 99999999999")], "too_many_bytes"),
    "gone": ([reply(410)], "not_found"),
    "private": ([reply(403)], "forbidden"),
    "teapot": ([reply(418)], "client_error"),
    "error once": ([reply(500), OK], A),
    "error always": ([reply(502)], "server_error"),
    "refused once": ([reply(429, b"", "Retry-After: 1"), OK], A),
    "redirect": ({"/a.jpg": [redirect("b%2F.jpg?s=%7E")], "/b%2F.jpg?s=%7E": [OK]}, A),
    "redirect with raw text": ({"/a.jpg": [redirect("/é 1.jpg")], "/%C3%A9%201.jpg": [OK]}, A),
    "redirect loop": ([redirect("/a.jpg")], "bad_redirect"),
    "redirect to a file": ([redirect("file:///etc/hostname")], "bad_redirect"),
    "redirect to nowhere": ([reply(302)], "bad_redirect"),
    "robots disallow": (robots("User-agent: *\nDisallow: /a"), "robots_txt"),
    "robots wildcard": (robots("\ufeffuser-agent: *\r\ndisallow: /*.jpg$"), "robots_txt"),
    "robots longest match": (robots("User-agent: *\nDisallow: /\nAllow: /a."), A),
    "robots for us": (
        robots("User-agent: *\nAllow: /\nUser-agent: FlowDC\nDisallow: /"),
        "robots_txt",
    ),
    "robots for others": (robots("User-agent: otherbot\nDisallow: /"), A),
    "robots forbidden": ({"/robots.txt": [reply(403)], "/a.jpg": [OK]}, A),
    "robots down": ({"/robots.txt": [reply(500)], "/a.jpg": [OK]}, "server_error"),
    "robots moved": (
        robots("")
        | {"/robots.txt": [redirect("/r")], "/r": [reply(200, b"User-agent: *\nDisallow: /")]},
        "robots_txt",
    ),
    "robots after a redirect": (
        robots("User-agent: *\nDisallow: /b") | {"/a.jpg": [redirect("/b.jpg")], "/b.jpg": [OK]},
        "robots_txt",
    ),
    "length twice": ([reply(200, A, f"Content-Length: {len(A)}")], A),
    "lengths that differ": ([reply(200, A, "Content-Length: 5")], "bad_response"),
    "length beside chunks": ([CHUNKED.replace(b"X\r\n", b"X\r\nContent-Length: 5\r\n", 1)], A),
    "nonsense length": ([head(200, "Content-Length: -1", "Connection: close") + A], A),
    "space in a name": ([reply(200, A, "Last Modified: today", "no colon")], A),
    "bare line feeds": ([b"http/1.1 200\nContent-Length: %d\n\n%s" % (len(A), A)], A),
    "many headers": ([reply(200, A, *(f"X-{n}: {n}" for n in range(2000)))], A),
    "endless headers": ([reply(200, A, *["X: " + "x" * 9000] * 40)], "bad_response"),
    "early hints": ([head(103, "Link: </a.css>") + head(100) + OK], A),
    "stray bytes": ([OK + b"<!-- served in 3 ms -->"], A),
    "stray bytes after a redirect": ({"/a.jpg": [redirect("/b") + b"Moved"], "/b": [OK]}, A),
    "a second answer": ({"/robots.txt": [reply(404) + reply(200, PNG)], "/a.jpg": [OK]}, A),
    "broken chunks": ([CHUNKED.replace(b"\r\n0\r\n", b"\r\nzz\r\n")], "bad_response"),
    "an endless chunk size": ([IN_CHUNKS + b"0" * 600_000], "bad_response"),
    "chunk extensions": ([chunked(A, after_size=b" ; a=b")], A),
    "chunks with bare line feeds": ([chunked(A, end=b"\n")], A),
    "chunks before another answer": ({"/robots.txt": [chunked(b"#")], "/a.jpg": [OK]}, A),
    "a whole range in chunks": ([chunked(A, ranged(len(A), len(A)))], A),
    "a part in chunks": ([chunked(A, ranged(len(A), 99_999))], "cut_short"),
    "less than the range in chunks": ([chunked(A, ranged(99_999, 99_999))], "cut_short"),
    "gzip for the transfer": (
        [chunked(gzip.compress(A), head(200, "Transfer-Encoding: gzip, chunked"))],
        A,
    ),
    "gzip for the transfer, unframed": (
        [head(200, "Transfer-Encoding: gzip", "Connection: close") + gzip.compress(A)],
        A,
    ),
    "gzip twice": ([encoded(gzip.compress(gzip.compress(A)), "gzip, gzip")], A),
    "gzip without its trailer": ([encoded(gzip.compress(A)[:-8], "gzip")], A),
    "content usage": ([reply(200, A, "Content-Usage: search=y, train-ai=n")], "robots_tag"),
    "content usage that allows": ([reply(200, A, "Content-Usage: train-ai=y, search=n")], A),
    "brotli": ([encoded(brotli.compress(A), "br")], A),
    "plain but called gzip": ([encoded(A, "gzip")], A),
    "redirect with a login in Latin-1": ([to_latin_login, OK], A),
    "content signal": (robots("User-agent: *\nContent-Signal: ai-train=no"), "robots_tag"),
    "tdm reservation": ([reply(200, A, "TDM-Reservation: 1")], "robots_tag"),
    "tag": (tagged("nofollow", "max-snippet: 5, NoImageAI"), "robots_tag"),
    "tag for others": (tagged("googlebot: noindex, noai"), A),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    with contextlib.ExitStack() as stack:
        hosts = [
            stack.enter_context(
                Origin(answers if isinstance(answers, dict) else {"/a.jpg": answers})
            )
            for answers, _ in CASES.values()
        ]
        urls = [f"{host.url}/a.jpg" for host in hosts]
        ledger = download(urls, out, timeout=1.5, retries=2, max_bytes=MAX_BYTES)
    return dict(zip(CASES, zip(ledger.itertuples(), hosts, strict=True), strict=True)), tar_members(
        out
    )


@pytest.mark.parametrize("name", CASES)
def test_outcome(results, name):
    (row, _), members, wanted = results[0][name], results[1], CASES[name][1]
    is_success = isinstance(wanted, bytes)
    assert row.reason == ("ok" if is_success else wanted)
    assert members.get(f"{row.key}.jpg") == (wanted if is_success else None)


@pytest.mark.parametrize(
    ("name", "requests"),
    [("gone", 1), ("page", 1), ("error always", 3), ("robots disallow", 0), ("robots down", 0)],
)
def test_only_what_may_pass_is_asked_again(results, name, requests):
    row, host = results[0][name]
    assert row.attempts == requests
    assert host.seen["/a.jpg"] == 2 * requests  # the audit asks each of so few failures again


def test_the_ledger_tells_what_happened(results):
    rows = {name: row for name, (row, _) in results[0].items()}
    assert rows["redirect"].final_url.endswith("/b%2F.jpg?s=%7E")
    assert (rows["redirect"].attempts, rows["error once"].attempts) == (1, 2)
    assert (rows["png"].content_type, rows["png"].size) == ("image/png", len(PNG))
    assert (rows["gone"].status, rows["gone"].http_status) == ("http_error", 410)
    assert [rows[name].retryable for name in ("gone", "robots down")] == [False, True]
