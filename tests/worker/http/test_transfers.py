"""TLS, proxies, ranges and streams, with the real client against scripted hosts."""

import asyncio
import contextlib
import dataclasses
import hashlib
import re
import ssl
import subprocess
import time

import pytest
import uvloop

from flowdc.format.outcomes import Rejected
from flowdc.settings.http import HttpOptions
from flowdc.urls import parse_url
from flowdc.worker.http import ranges
from flowdc.worker.http.client import Client
from flowdc.worker.http.deadlines import Deadline
from flowdc.worker.http.receiving import DiskAllowance, Receiver
from flowdc.worker.process.load_limiter import LoadLimiter
from flowdc.worker.single_download import Downloader
from tests.support.origin import Origin, head, make_certificate, photo, reply
from tests.support.programs import need_program

pytestmark = pytest.mark.slow

LARGE = photo("large", 3_500_000)


@pytest.fixture
def fetch(tmp_path):
    """Gives the answer to one request, and its body."""

    async def main(url, kind, options, certificates, meter):
        client, limiter = Client(options, certificates), LoadLimiter()
        receiver = Receiver(limiter, DiskAllowance(tmp_path, None, int), options.max_bytes)
        receiver.meter, deadline = meter, Deadline(options.timeout)
        deadline.task, pool = asyncio.current_task(), client.open_pool(url.origin)
        limiter.enter(deadline)
        answer = await Downloader(client, kind).download(url, pool, None, deadline, receiver, False)
        body = receiver.body()[:]
        assert receiver.digests[0].digest() == hashlib.sha256(body).digest()
        receiver.release()
        client.close_pool(pool)
        await client.close()
        return answer, body

    def fetch(url, kind="image", ca=None, meter=None, **options):
        options = HttpOptions(allow_private=True, **options)
        return uvloop.run(main(parse_url(url), kind, options, ca and ca.read_text(), meter))

    return fetch


def outcome(fetched):
    answer, body = fetched
    return answer.failure.reason if answer.failure else body


@pytest.mark.parametrize(
    ("answer", "reason", "host_waits", "row_waits"),
    [
        (reply(429, b"", "Retry-After: 7"), "rate_limited", 7, None),
        (reply(403, b"", "Retry-After: 7"), "rate_limited", 7, None),
        (reply(520, b"", "Retry-After: 60"), "server_error", None, 60),
        (reply(403, b"<html>", "cf-mitigated: challenge"), "challenge", None, None),
        (reply(405, b"<html>", "x-amzn-waf-action: captcha"), "challenge", None, None),
        (reply(202), "challenge", None, None),
        (reply(202, b'{"state": "queued"}', "Retry-After: 7"), "not_ready", None, 7),
        (reply(202, b"", "Retry-After: 7"), "not_ready", None, 7),
        (reply(202, b'{"state": "queued"}'), "not_ready", None, None),
        (reply(503, b"", "X-Squid-Error: ERR_CONNECT_FAIL 111"), "server_error", None, None),
    ],
)
def test_what_a_refusal_says(fetch, origin, answer, reason, host_waits, row_waits):
    origin.override = answer
    found, _ = fetch(origin.url)
    assert found.failure.reason == reason
    assert (found.retry_after, found.row_retry_after) == (host_waits, row_waits)


@pytest.mark.parametrize(("served", "is_resent"), [(0, False), (1, True), (2, False)])
def test_a_hang_up_is_hidden_only_where_keep_alive_explains_it(origin, served, is_resent):
    origin.answers["/"] = [reply(204)] * served + [b"", reply(204)]

    async def main():
        client = Client(HttpOptions(allow_private=True), None)
        pool = client.open_pool(parse_url(origin.url).origin)
        with contextlib.suppress(Rejected):
            for _ in range(served + 1):
                pool.give_back((await client.get(pool, "/", None, Deadline(15)))[0])
        client.close_pool(pool)

    asyncio.run(main())
    assert len(origin.requests) == served + 1 + is_resent


def test_a_text_comes_with_its_charset_and_the_hosts_quota(fetch, origin):
    lines = ['Content-Type: text/plain; charset="ISO-8859-1"', 'RateLimit: "a";r=4;t=9']
    origin.override = reply(200, b"caf\xe9", *lines)
    answer, _ = fetch(origin.url, "text")
    assert (answer.charset, dataclasses.astuple(answer.quota)[:2]) == ("iso-8859-1", (4, 9))
    origin.override = reply(200, b"cafe", "Content-Type: text/plain; charset=base64")
    assert fetch(origin.url, "text")[0].charset is None


def breaking(
    origin, versions=(LARGE,), validator='ETag: "{}"', stalls=False, shift=0, each=1_200_000
):
    """A host that ends every answer after `each` bytes. It serves `versions` in turn."""

    async def answer(writer):
        number = min(len(origin.requests), len(versions)) - 1
        body, line, asked = versions[number], validator.format(number), origin.requests[-1].headers
        whole = reply(200, body, line)
        if asked.get("if-range") == line.partition(": ")[2]:
            first = int(re.search("[0-9]+", asked["range"])[0]) + shift
            part = f"Content-Range: bytes {first}-{len(body) - 1}/{len(body)}"
            whole = reply(206, body[first:], line, part)
        writer.write(whole[:each])
        await writer.drain()
        await asyncio.sleep(60 * stalls)

    return answer


@pytest.mark.parametrize(
    ("manner", "wanted", "requests"),
    [
        ({}, LARGE, 3),
        ({"validator": "Last-Modified: Wed, 21 Oct 2015 07:28:0{} GMT"}, LARGE, 3),
        ({"stalls": True}, LARGE, 3),
        ({"each": 600_000}, LARGE, 6),
        ({"versions": [LARGE, photo("other", 3_500_000)]}, "cut_short", 2),
        ({"shift": -1}, "cut_short", 2),
        ({"validator": 'ETag: W/"{}"'}, "cut_short", 1),
    ],
    ids=["etag", "date", "stall", "small parts", "changed", "wrong range", "weak etag"],
)
def test_a_large_item_goes_on_only_where_that_is_safe(fetch, origin, manner, wanted, requests):
    origin.override = breaking(origin, **manner)
    timeout = 1 if "stalls" in manner else 15
    assert outcome(fetch(origin.url, timeout=timeout)) == wanted
    assert len(origin.requests) == requests


def test_a_large_item_outlasts_a_brief_fault_but_not_a_lasting_one(fetch, origin, monkeypatch):
    monkeypatch.setattr(ranges, "_DELAYS", (0, 0))
    part = breaking(origin)
    origin.answers = {"/brief": [part, b"", reply(502), part], "/lasting": [part, reply(502)]}
    assert outcome(fetch(f"{origin.url}/brief")) == LARGE
    assert outcome(fetch(f"{origin.url}/lasting")) == "cut_short"
    assert origin.seen["/lasting"] == 4


@pytest.mark.parametrize(("pace", "minutes"), [(16_000, 5), (200_000, 51)])
def test_a_live_stream_ends_and_a_body_with_a_length_does_not(monkeypatch, pace, minutes):
    def seconds_allowed(has_length):
        now = 0
        monkeypatch.setattr(time, "monotonic", lambda: now)
        deadline = Deadline(15)
        deadline.answered(has_length)
        with contextlib.suppress(Rejected):
            for now in range(4000):  # noqa: B007
                deadline.received(pace)
        monkeypatch.undo()
        return now

    assert 120 < seconds_allowed(has_length=False) < 60 * minutes
    assert seconds_allowed(has_length=True) == 3999


def test_waiting_for_bandwidth_is_no_stall(fetch, origin):
    class Meter:
        spent = waits = 0

        def spend(self, size):
            self.spent += size
            return self.waits

        async def wait(self):
            self.waits += 1
            await asyncio.sleep(1.4)

    origin.override, meter = reply(200, LARGE), Meter()
    assert outcome(fetch(origin.url, meter=meter, timeout=1)) == LARGE
    assert meter.spent == len(LARGE)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


def test_bodies_over_tls(fetch, certificate):
    answers = {"/long": [reply(200, LARGE)], "/closed": [head(200, "Connection: close") + LARGE]}
    with Origin(answers, certificate=certificate) as host:
        for target in answers:
            assert outcome(fetch(host.url + target, ca=certificate[0])) == LARGE
        assert (
            outcome(fetch(f"https://localhost:{host.port}/", ca=certificate[0]))
            == "bad_certificate"
        )
        assert outcome(fetch(f"{host.url}/long", insecure=["other.example"])) == "bad_certificate"
        assert outcome(fetch(f"{host.url}/long", insecure=["127.0.0.1"])) == LARGE


def openssl(folder, words):
    command = [need_program("openssl"), *words.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("ciphers", "curve", "version"),
    [("AES256-SHA", "prime256v1", "TLSv1_2"), ("DEFAULT", "secp384r1", "TLSv1_3")],
)
def test_hosts_with_unusual_tls(fetch, tmp_path, ciphers, curve, version):
    name = "-subj /CN=old -addext subjectAltName=IP:127.0.0.1"
    openssl(tmp_path, f"req -x509 -newkey rsa:2048 -nodes {name} -keyout key -out pem")
    with Origin(certificate=(tmp_path / "pem", tmp_path / "key")) as host:
        host.tls.maximum_version = ssl.TLSVersion[version]
        host.tls.set_ciphers(ciphers)
        host.tls.set_ecdh_curve(curve)
        assert outcome(fetch(host.photo_urls(1)[0], ca=tmp_path / "pem")) == photo(0)
        assert outcome(fetch(host.photo_urls(1)[0], insecure=True)) == photo(0)


def test_a_missing_intermediate_certificate_is_named(fetch, tmp_path):
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    for name, more in [
        ("root", ""),
        ("middle", "-CA root -CAkey root.key"),
        ("leaf", "-CA middle -CAkey middle.key -addext subjectAltName=IP:127.0.0.1"),
    ]:
        openssl(tmp_path, f"{new} -subj /CN={name} -out {name} -keyout {name}.key {more}")
    (tmp_path / "both").write_text(
        (tmp_path / "root").read_text() + (tmp_path / "middle").read_text()
    )
    with Origin(certificate=(tmp_path / "leaf", tmp_path / "leaf.key")) as host:
        (url,) = host.photo_urls(1)
        assert "intermediate certificate" in fetch(url, ca=tmp_path / "root")[0].failure.message
        assert outcome(fetch(url, ca=tmp_path / "both")) == photo(0)


@pytest.mark.parametrize("is_secure", [False, True])
def test_https_through_a_proxy(fetch, certificate, monkeypatch, is_secure):
    with (
        Origin(certificate=certificate, size=2_000_000) as host,
        Origin(certificate=certificate if is_secure else None) as proxy,
    ):
        proxy.tunnels = True
        monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//me:pw@"))
        monkeypatch.setenv("no_proxy", "")
        assert outcome(fetch(host.photo_urls(1)[0], ca=certificate[0])) == photo(0, 2_000_000)
    assert proxy.requests[0].headers["proxy-authorization"] == "Basic bWU6cHc="
    assert "proxy-authorization" not in host.requests[0].headers


@pytest.mark.parametrize(
    ("scheme", "answer", "reason"),
    [
        ("http", reply(503, b"", "X-Squid-Error: ERR_DNS_FAIL 0"), "unknown_host"),
        ("http", reply(403, b"", "X-Squid-Error: ERR_ACCESS_DENIED 0"), "connect_failed"),
        ("http", reply(407, b"", "X-Squid-Error: ERR_CACHE_ACCESS_DENIED 0"), "proxy_failed"),
        ("http", reply(500, b"", "Server: tinyproxy/1.11.1"), "connect_failed"),
        ("http", reply(500, b"", "Via: 1.1 tinyproxy (tinyproxy/1.11.1)"), "server_error"),
        ("https", reply(500), "connect_failed"),
        ("https", reply(403), "connect_failed"),
        ("http", reply(502, b"", "Proxy-Status: p; error=connection_refused"), "connect_failed"),
        ("http", reply(503), "rate_limited"),
        ("https", reply(503), "connect_failed"),
        ("https", reply(407), "proxy_failed"),
    ],
)
def test_a_proxys_own_errors(fetch, origin, monkeypatch, scheme, answer, reason):
    monkeypatch.setenv(f"{scheme}_proxy", origin.url)
    monkeypatch.setenv("no_proxy", "")
    origin.override = answer
    assert outcome(fetch(f"{scheme}://127.0.0.9/a.jpg")) == reason
