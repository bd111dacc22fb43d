"""URLs as they are scraped from pages: with &amp; and with dot segments."""

from tests.support.origin import photo, redirect, reply
from tests.support.runs import download


def test_a_refused_url_is_asked_for_again_without_its_html_escapes(origin, tmp_path):
    origin.answers = {
        "/a.jpg?w=1&amp;s=key": [reply(403)],
        "/a.jpg?w=1&s=key": [reply(200, photo("a"))],
        "/black&amp;white.jpg": [reply(200, photo("as written"))],
    }
    targets = ["/a.jpg?w=1&amp;s=key", "/black&amp;white.jpg", "/gone.jpg?w=1&amp;amp;h=2"]
    ledger = download([origin.url + target for target in targets], tmp_path)
    assert list(ledger.reason) == ["ok", "ok", "not_found"]
    assert ledger.final_url[0] == f"{origin.url}/a.jpg?w=1&s=key"
    assert not origin.seen["/black&white.jpg"] and origin.seen["/gone.jpg?w=1&h=2"]


def test_dot_segments_do_not_get_past_robots_txt(origin, tmp_path):
    sneaking = f"{origin.url}/open/../private/photo/0.jpg"
    origin.answers = {
        "/robots.txt": [reply(200, b"User-agent: *\nDisallow: /private/")],
        "/a.jpg": [redirect(sneaking)],
    }
    urls = [sneaking, f"{origin.url}/a.jpg", f"{origin.url}/private/../photo/1.jpg"]
    assert list(download(urls, tmp_path).reason) == ["robots_txt", "robots_txt", "ok"]
    assert [request.target for request in origin.photo_requests()] == ["/photo/1.jpg"]
