import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdc.worker.http.decoding import Inflater
from flowdc.worker.http.failures import retry_after
from flowdc.worker.http.robots import opt_out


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
    assert retry_after({"Retry-After": value, "Date": "Wed, 21 Oct 2015 07:28:00 GMT"}) == seconds


@pytest.mark.parametrize(
    ("value", "directive"),
    [
        ("none", "noindex"),
        ("FlowDC: nofollow, noai", "noai"),
        ("otherbot: noai, flowdc: noindex", "noindex"),
        ("unavailable_after: Wed, 21 Oct 2015 07:28:00 GMT, noai", "noai"),
        ("otherbot: nofollow, noai", None),
        ("max-image-preview: none", None),
    ],
)
def test_robots_tags(value, directive):
    assert opt_out([value], {"noai", "noindex"}) == directive


@given(st.lists(st.binary(max_size=200), min_size=1, max_size=3), st.integers(1, 50))
def test_gzip_survives_any_split(members, step):
    packed = b"".join(map(gzip.compress, members))
    inflater = Inflater("gzip")
    pieces = [
        p for at in range(0, len(packed), step) for p in inflater.inflate(packed[at : at + step])
    ]
    inflater.finish()
    assert b"".join(pieces) == b"".join(members)
