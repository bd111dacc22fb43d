"""What goes on the wire, and where it may go."""

import hashlib
import json
import os
import resource
from ipaddress import ip_address

import pytest

from flowdc.version import VERSION
from tests.support.origin import Origin, make_certificate, photo, redirect, reply
from tests.support.runs import LOCAL, Site, download, run, write_manifest

pytestmark = pytest.mark.slow

MAX_AT_WORK, MAX_RESTING = 50, 20


def test_urls_are_sent_as_written(origin, tmp_path):
    sent = {
        "/a%3Ab%2c.jpg?sig=%2F%7e&x=a+b": "/a%3Ab%2c.jpg?sig=%2F%7e&x=a+b",
        "/año 1.jpg#top": "/a%C3%B1o%201.jpg",
        "/100%.jpg?": "/100%.jpg?",
        "/x/../y//z.jpg": "/y//z.jpg",
        "/line\r\nX-Injected: 1": "/line%0D%0AX-Injected:%201",
    }
    download([origin.url + target for target in sent], tmp_path, ignore_robots_txt=True)
    assert set(origin.seen) == set(sent.values())


def test_rows_that_need_no_request(origin, tmp_path):
    urls = [
        *origin.photo_urls(1) * 2,
        None,
        "",
        "ftp://127.0.0.1/a",
        "http://[",
        "http://a.invalid/",
    ]
    ledger = download(urls, tmp_path, dedupe=True, deny_host=["*.invalid"])
    assert list(ledger.reason) == ["ok", "duplicate", *["invalid_url"] * 4, "denied_host"]
    assert len(origin.photo_requests()) == 1


def test_published_hashes(origin, tmp_path):
    hashes = [
        hashlib.md5(photo(0)).hexdigest().upper(),
        hashlib.sha1(photo(1)).hexdigest(),
        hashlib.sha256(photo(2)).hexdigest(),
        None,
        hashlib.md5(b"other").hexdigest(),
    ]
    ledger = download(origin.photo_urls(5), tmp_path, {"sum": hashes}, hash_col="sum")
    assert list(ledger.status) == ["success"] * 4 + ["hash_mismatch"]


def test_secrets_stay_with_their_host(origin, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-token")
    with Origin() as other:
        cookie = reply(302, b"", f"Location: {other.url}/photo/1.jpg", "Set-Cookie: id=1")
        origin.answers = {"/robots.txt": [reply(404, b"", "Set-Cookie: id=1")], "/away": [cookie]}
        urls = [f"http://me:pw@{origin.host}/away", *origin.photo_urls(1)]
        header = f"{origin.host}=X-Key: ${{TOKEN}}"
        manifest, out = write_manifest(tmp_path, urls), tmp_path / "out"
        flags = ["--allow-private", "--header", header, "--contact", "lab@example.org"]
        result = run(*LOCAL, manifest, "-o", out, *flags)
    assert result.returncode == 0
    assert {request.headers["x-key"] for request in origin.requests} == {"s3cret-token"}
    logins = {r.target: r.headers.get("authorization") for r in origin.requests}
    assert (logins["/away"], logins["/photo/0.jpg"]) == ("Basic bWU6cHc=", None)
    assert other.seen["/photo/1.jpg"] == 1
    assert not any({"x-key", "authorization"} & set(r.headers) for r in other.requests)
    assert not any("cookie" in request.headers for request in origin.requests)
    for request in origin.requests + other.requests:
        assert request.headers["user-agent"] == f"flowdc/{VERSION} (+lab@example.org)"
    assert "s3cret" not in result.stdout + result.stderr
    assert not any(b"s3cret" in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_private_addresses_need_the_flag_and_then_a_plain_resume(origin, tmp_path):
    hosts = ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433", "127.1"]
    manifest = write_manifest(tmp_path, [f"http://{h}:{origin.port}/photo/0.jpg" for h in hosts])
    refused = run(*LOCAL, manifest, "-o", tmp_path / "out")
    assert (refused.returncode, origin.requests) == (1, [])
    assert "5 disallowed (private_address)" in refused.stdout
    assert "--allow-private" in refused.stdout
    assert run(*LOCAL, manifest, "-o", tmp_path / "out", "--allow-private").returncode == 0
    assert origin.photo_requests()


def test_a_redirect_is_checked_like_a_manifests_url(origin, tmp_path):
    with Origin() as denied:
        origin.answers["/a.jpg"] = [redirect(denied.photo_urls(1)[0])]
        ledger = download([f"{origin.url}/a.jpg"], tmp_path, deny_host=[denied.host])
    assert (ledger.reason[0], denied.requests) == ("denied_host", [])


def test_opt_outs_can_be_overridden(origin, tmp_path):
    origin.answers = {
        "/robots.txt": [reply(200, b"User-agent: *\nDisallow: /")],
        "/a.jpg": [reply(200, photo(0), "X-Robots-Tag: noindex")],
        "/b.jpg": [reply(200, photo(0), "X-Robots-Tag: noai")],
    }
    urls = [f"{origin.url}/a.jpg", f"{origin.url}/b.jpg"]
    ledger = download(urls, tmp_path, ignore_robots_txt=True, ignore_robots_tag=["noindex"])
    assert list(ledger.reason) == ["ok", "robots_tag"]


def test_tls_is_verified_and_secrets_are_not_downgraded(origin, tmp_path):
    certificate = make_certificate(tmp_path)
    with Origin({"/a.jpg": [redirect(origin.photo_urls(1)[0])]}, certificate=certificate) as secure:
        urls = [f"{secure.url}/a.jpg"]
        assert download(urls, tmp_path / "default").reason[0] == "bad_certificate"
        assert secure.requests == []
        assert download(urls, tmp_path / "insecure", insecure=True).reason[0] == "ok"
        ledger = download(urls, tmp_path / "ca", ca_file=certificate[0], header=["*=X-Key: 1"])
    assert ledger.reason[0] == "ok"
    assert "x-key" in secure.requests[-1].headers
    assert "x-key" not in origin.photo_requests()[-1].headers


def test_proxy_variables(origin, tmp_path, monkeypatch):
    with Origin() as proxy, Origin() as direct:
        monkeypatch.setenv("http_proxy", f"http://me:pw@{proxy.host}")
        monkeypatch.setenv("no_proxy", direct.host)
        ledger = download(origin.photo_urls(1) + direct.photo_urls(1), tmp_path / "out")
        assert list(ledger.reason) == ["ok", "ok"]
        assert [r.target for r in proxy.photo_requests()] == origin.photo_urls(1)
        assert (origin.requests, len(direct.photo_requests())) == ([], 1)
        assert download(origin.photo_urls(1), tmp_path / "o2", allow_private=False).reason[0] == (
            "private_address"
        )


def test_many_hosts_fit_into_few_descriptors(tmp_path):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    with Origin(latency=0.05) as origin:
        ports = [origin.listen() for _ in range(150)]
        urls = [f"http://127.0.0.1:{port}/photo/{n}.jpg" for port in ports for n in range(2)]
        with Site(tmp_path, urls) as site:
            process = site.finish(LOCAL, preexec_fn=few_descriptors)
    assert "300 of 300 rows stored" in process.output
    assert len(origin.photo_requests()) == 300


@pytest.fixture
def few_sessions(tmp_path_factory, monkeypatch):
    """Shrinks the table of hosts in the worker processes."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text(
        "from flowdc.worker.hosts import table\n"
        f"table.MAX_AT_WORK, table.MAX_RESTING = {MAX_AT_WORK}, {MAX_RESTING}\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.mark.usefixtures("few_sessions")
def test_more_hosts_than_sessions_with_redirects_to_closed_and_unopened_ones(tmp_path, monkeypatch):
    count = MAX_AT_WORK + 2 * MAX_RESTING
    hosts = [str(ip_address("127.1.0.1") + number) for number in range(count)]
    urls = [f"http://{host}/photo/{number}.jpg" for number, host in enumerate(hosts)]
    answers = {urls[1]: [redirect(urls[-2])], urls[-1]: [redirect(urls[0])]}
    with Origin(answers) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        ledger = download(urls, tmp_path)
    assert list(ledger.reason) == ["ok"] * count
    records = json.loads((tmp_path / "00000_stats.json").read_text())["hosts"]
    requests = {host: record["requests"] for host, record in records.items()}
    assert requests == dict.fromkeys(hosts, 2) | {hosts[0]: 3, hosts[-2]: 3}


@pytest.mark.parametrize(
    ("kind", "reasons"),
    [("text", ["ok", "error_page", "ok", "wrong_kind"]), ("any", ["ok", "error_page", "ok", "ok"])],
)
def test_other_kinds(origin, tmp_path, kind, reasons):
    page = [reply(200, b"<html><body>Hello")]
    origin.answers = {"/a.txt": [reply(200, b"words")], "/b.txt": page, "/c.html": page}
    urls = [origin.url + target for target in origin.answers] + origin.photo_urls(1)
    assert list(download(urls, tmp_path, kind=kind).reason) == reasons
