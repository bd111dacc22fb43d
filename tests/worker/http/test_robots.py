import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdc.worker.http import path_rules
from flowdc.worker.http.path_rules import PathRules
from flowdc.worker.http.robots import Rules

ALL = "User-agent: *\n"


def reason(text, target="/a/b.jpg", **more):
    objection = Rules(text, **more).objection(target)
    return objection and objection.reason


@pytest.mark.parametrize(
    "text",
    [
        ALL + "Disallow: /",
        ALL + "disallow:/a # no space, and a comment",
        "User agent *\rDissallow /a",
        ALL + "Disallow: /%61/*.jpg$",
        "User-agent: other\n\nSitemap: /s\n" + ALL + "Disallow: /a",
        ALL + "Allow: /\nUser-agent: FlowDC/1.0\nDisallow: /x\nUser-agent: flowdc\nDisallow: /a",
        ALL + "Allow: /a\nDisallow: /a/",
    ],
)
def test_files_that_disallow(text):
    assert reason(text) == "robots_txt"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<html>Disallow: /",
        "Disallow: /",
        ALL + "Disallow:",
        ALL + "Disallow: /A",
        ALL + "Disallow: /a%2Fb",
        ALL + "Disallow: /a$",
        ALL + "Disallow: /a\nAllow: /a",
        ALL + "Disallow: /\nUser-agent: flowdc\nDisallow:",
        ALL + "Crawl-delay: 1\nUser-agent: flowdc-other\nDisallow: /",
    ],
)
def test_files_that_allow(text):
    assert reason(text) is None


def test_text_outside_ascii_matches_its_escapes():
    assert reason(ALL + "Disallow: /año", "/a%c3%B1o/1.jpg") == "robots_txt"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (ALL + "Crawl-delay: 2.5", 2.5),
        (ALL + "Crawl-delay: 9\nUser-agent: flowdc\nCrawl-delay: 1", 1),
        ("User-agent: other\nCrawl-delay: 9", None),
        *((ALL + f"Crawl-delay: {value}", None) for value in ("x", "0", "-1", "inf", "nan")),
    ],
)
def test_crawl_delay(text, seconds):
    assert Rules(text).crawl_delay == seconds


def test_content_signals():
    no = "Content-Signal: search=yes, ai-train=no\n"
    assert reason(ALL + no + "Allow: /") == reason(no + ALL + "Allow: /") == "robots_tag"
    assert reason(ALL + no, opt_outs=()) is None
    assert reason("User-agent: other\n" + no) is None
    assert reason(ALL + "Content-Signal: ai-input=no, ai-train=yes") is None
    assert reason(ALL + no + "Content-Signal: /a/ ai-train=yes") is None
    assert reason(ALL + "Content-Signal: /x/ ai-train=no") is None


@pytest.mark.parametrize(
    ("lines", "is_reserved"),
    [
        (["train-ai=n"], True),
        (["/a/\tsearch=y, train-ai=n"], True),
        (["/x/ train-ai=n"], False),
        (["search=n"], False),
        (["/a/ train-ai=y", "train-ai=n"], False),
        (["/a/ train-ai=y", "/a/b train-ai=n"], True),
        (["/a/ train-ai=n", "/a/ train-ai=y"], True),
    ],
)
def test_content_usage(lines, is_reserved):
    text = ALL + "".join(f"Content-Usage: {line}\n" for line in lines)
    assert reason(text) == ("robots_tag" if is_reserved else None)
    assert reason(text, opt_outs=()) is None


PATTERNS = st.builds(
    "{}{}".format, st.text("/ab*", min_size=1, max_size=8), st.sampled_from(["", "$"])
)


@given(
    st.lists(st.tuples(PATTERNS, st.booleans()), max_size=8),
    st.text("/ab", max_size=10),
    st.booleans(),
)
def test_the_longest_matching_pattern_decides(patterns, path, is_indexed):
    filler = [(f"/x{number}", False) for number in range(30)] * is_indexed
    matching = [(len(p), allows) for p, allows in patterns if re.match(p.replace("*", ".*"), path)]
    assert PathRules(patterns + filler).allow(path) == max(matching, default=(0, True))[1]


@pytest.mark.parametrize("form", ["/*/cat-{}/*?sort=", "/shop/item/{}", "/*{}*.php$"])
def test_a_path_meets_few_of_a_large_files_rules(form, monkeypatch):
    rules = Rules(ALL + "".join(f"Disallow: {form.format(n)}\n" for n in range(14_000)))
    assert rules.objection(form.format(777).replace("*", "x").rstrip("$")).reason == "robots_txt"
    tried = []
    monkeypatch.setattr(path_rules._Rule, "matches", lambda rule, _: tried.append(rule))
    assert not rules.objection("/photos/2020/4711/medium.jpg?sort")
    assert len(tried) < 100
