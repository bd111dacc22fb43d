import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from flowdc.parc import Quota
from flowdc.worker.http.limits import quota, retry_after

NOW = 1445412480
DATE = "Date: Wed, 21 Oct 2015 07:28:00 GMT"


def headers(*lines):
    return CIMultiDict(line.split(": ", 1) for line in (*lines, DATE))


def legacy(reset, prefix="X-RateLimit"):
    return [f"{prefix}-Limit: 100", f"{prefix}-Remaining: 40", f"{prefix}-Reset: {reset}"]


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        ("0.5", 0.5),
        ("-3", 0),
        ("Wed, 21 Oct 2015 07:29:00 GMT", 60),
        ("soon", None),
        ("inf", None),
    ],
)
def test_retry_after_goes_by_the_hosts_clock(value, seconds):
    assert retry_after(headers(f"Retry-After: {value}")) == seconds


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (['RateLimit-Policy: "a";q=100;w=60', 'RateLimit: "a";r=40;t=30'], (40, 30, 100, 60)),
        (['RateLimit: "a, b"; r=40; t=30'], (40, 30, None, None)),
        (['RateLimit-Policy: "a";q=100;w=60'], (None, None, 100, 60)),
        (
            ['RateLimit: "hour";r=900;t=3000', 'RateLimit: "second";r=5;t=1'],
            (900, 3000, None, None),
        ),
        (
            ["RateLimit: limit=100, remaining=40, reset=30", "RateLimit-Policy: 100;w=60"],
            (40, 30, 100, 60),
        ),
        (
            ["RateLimit-Limit: 100, 100;w=60", "RateLimit-Remaining: 40", "RateLimit-Reset: 30"],
            (40, 30, 100, 60),
        ),
        (legacy(30), (40, 30, 100, None)),
        (legacy(NOW + 30, "x-rate-limit"), (40, 30, 100, None)),
        (legacy((NOW + 30) * 1000), (40, 30, 100, None)),
        (legacy("Wed, 21 Oct 2015 07:28:30 GMT"), (40, 30, 100, None)),
        (legacy("2015-10-21T07:28:30.000000Z"), (40, 30, 100, None)),
        (legacy("2015-10-21T09:29+02:00"), (40, 60, 100, None)),
        ([*legacy(30), "Age: 0", "X-Cache: MISS"], (40, 30, 100, None)),
        ([*legacy(30), "Age: 86400"], None),
        ([*legacy(30), "X-Cache-Status: HIT"], None),
        (legacy(NOW - 5), (40, 0, 100, None)),
        (legacy("never"), None),
        (
            ['RateLimit-Policy: "a";q=9000;qu="content-bytes";w=60', 'RateLimit: "a";r=40;t=30'],
            None,
        ),
        ([], None),
    ],
)
def test_every_form_of_a_quota(lines, wanted):
    assert quota(headers(*lines)) == (wanted and Quota(*wanted))


@given(st.lists(st.text('rtqw=;," 0159e-.na', max_size=25), min_size=4, max_size=4))
def test_nonsense_gives_no_error_and_no_negative_number(values):
    names = ["RateLimit", "RateLimit-Policy", "X-RateLimit-Remaining", "X-RateLimit-Reset"]
    if found := quota(CIMultiDict(zip(names, values, strict=True))):
        assert (
            min(n or 0 for n in (found.remaining, found.reset_in, found.limit, found.window)) >= 0
        )
