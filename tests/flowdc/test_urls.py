from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdc.urls import MAX_URL_LENGTH, parse_url


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        (" HTTPS://Example.ORG:443 ", "https://example.org/"),
        ("http://example.org:443?a=%2f#b", "http://example.org:443/?a=%2f"),
        ("http://bücher.example/ü", "http://xn--bcher-kva.example/%C3%BC"),
        ("http://[0:0::1]:8080/a", "http://[::1]:8080/a"),
        ("http://a/news/../../img/./b.jpg?to=/../c", "http://a/img/b.jpg?to=/../c"),
        ("http://a/open/%2E%2e/private//b/..", "http://a/private//"),
        ("http://a/.well-known/..a/...", "http://a/.well-known/..a/..."),
        ("http://a?to=/../c", "http://a/?to=/../c"),
        ("http://a@b@example.org/", "http://example.org/"),
    ],
)
def test_usable_urls(text, normal):
    assert str(parse_url(text)) == normal


@pytest.mark.parametrize(
    "text",
    [
        None,
        "example.org/a",
        "http://",
        "http://a b/",
        "http://a..b/",
        "http://a:99999/",
        "http://a\\@b/",
    ],
)
def test_unusable_urls(text):
    assert parse_url(text) is None


def test_an_overlong_url_is_unusable():
    assert parse_url("http://a/" + "x" * MAX_URL_LENGTH) is None


@given(st.text(st.characters(codec="utf-8", exclude_characters="#%")))
def test_a_target_is_encoded_exactly_once(path):
    url = parse_url(f"http://a/{path}.", keeps_dots=True)
    assert unquote(url.target) == f"/{path}."
    assert all(" " < character < "\x7f" for character in url.target)
    assert parse_url(str(url), keeps_dots=True) == url
