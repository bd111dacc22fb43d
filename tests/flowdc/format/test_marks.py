import pyarrow as pa
import pytest

from flowdc.format.marks import hidden_name, item_marks, url_marks


@pytest.mark.parametrize(
    ("first", "second", "are_same"),
    [
        ("http://h/niño (1).jpg", " HTTPS://H.:443/ni%c3%b1o%20%281%29.jpg#top\r", True),
        ("http://bücher.example/a", "http://me:pw@xn--bcher-kva.example:80/b/../a?", True),
        ("http://h/a?q=x+y&X-Amz-Signature=1", "http://h/a?q=x%20y", True),
        ("http://h/a%2Fb", "http://h/a/b", False),
        ("http://h/a?q=%2B", "http://h/a?q=+", False),
        ("http://h/a", "http://h/A", False),
        ("http://h/a", "http://h:8000/a", False),
        ("http://h/a?token=1", "http://h/a?token=2", False),
    ],
)
def test_a_url_has_one_mark_in_all_its_spellings(first, second, are_same):
    marks = url_marks(pa.array([first, second]))
    assert (marks[0] == marks[1]) == are_same


def test_published_marks_never_change():
    assert url_marks(pa.array(["http://h/a b?w=1"]))[0].hex()[:16] == "d0c87c079465ae96"
    assert item_marks(pa.array(["0" * 64]))[0].hex()[:16] == "ff98dfdb82b556d3"
    assert hidden_name("owl") == hidden_name(hidden_name("owl")) == "removed-3bc0fae34456"
