import numpy as np
import pyarrow as pa
import pytest

from flowdc.format.marks import item_marks, url_marks
from flowdc.protocol.blocklist import open_blocklist, write_blocklist


@pytest.mark.parametrize("count", [1, 2, 3, 2000])  # some of 2,000 marks end in a zero byte
def test_it_holds_exactly_what_was_written(tmp_path, count):
    digests = [f"{number:064x}" for number in range(count + 500)]
    marks = [item_marks(pa.array(digests[:count])), url_marks(pa.array(["http://h/a"]))]
    write_blocklist(tmp_path / "list", np.concatenate(marks), np.arange(count + 1, dtype="i4") + 1)
    blocklist = open_blocklist(tmp_path / "list")
    assert open_blocklist(tmp_path / "list") is blocklist
    rules = [blocklist.rule_against(None, text) for text in [*digests, "", "no digest"]]
    assert rules == [*range(1, count + 1), *[0] * 502]
    urls = ["https://h/a?access_token=1", "http://h/b", None]
    assert list(map(blocklist.rule_against, urls)) == [count + 1, 0, 0]
