import json
import math

import pytest

from flowdc.errors import InputError
from flowdc.manager.manifests import text
from tests.support.manifests import A, B, C, table_of

ROWS = [{"url": A, "id": "007"}, {"url": B, "id": "2024-01-02"}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8"):
        path = tmp_path / "m.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        return table_of(path).to_pylist()

    return read


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", "\r\n \r\n"),
        f"// export\n{LINES}",
        f"```json\n{LINES}```\n",
        json.dumps(ROWS, indent=2),
        {"count": 2, "licenses": [{"url": C}], "images": ROWS},
        {"url": [A, B], "id": ["007", "2024-01-02"]},
        {"url": {"0": A, "1": B}, "id": {"0": "007", "1": "2024-01-02"}},
        {"columns": ["url", "id"], "data": [list(row.values()) for row in ROWS]},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_common_shapes_give_the_same_rows(read, content, encoding):
    assert read(content, encoding) == ROWS


def test_small_shapes(read):
    assert read([A, B]) == [{"url": A}, {"url": B}]
    assert read(ROWS[0]) == ROWS[:1]
    assert read({"x": A}) == read({"x": {"url": A}}) == [{"json_key": "x", "url": A}]


def test_late_keys_and_changing_types_lose_nothing(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    first = {"url": A, "id": 1, "score": 1, "tags": [], "exif": {"iso": 100}, "odd": [1], "no": {}}
    last = {"url": B, "id": "x", "score": 0.5, "tags": ["a"], "exif": {"f": 2.8}, "odd": "a"}
    rows = read((json.dumps(first) + "\n") * 9 + json.dumps(last | {"late": True}))
    assert rows[0] == first | {
        "id": "1",
        "exif": {"iso": 100, "f": None},
        "odd": "[1]",
        "no": "{}",
        "late": None,
    }
    assert rows[-1] == last | {"exif": {"iso": None, "f": 2.8}, "no": None, "late": True}


def test_what_python_writes_beyond_the_standard_is_read(read):
    row = {"url": A, "score": math.nan, "id": 10**25 + 1, "caption": "cut \ud83d"}
    got = read((json.dumps(row) + "\n") * 2)[0]
    assert math.isnan(got["score"])
    assert (got["id"], got["caption"]) == (str(10**25 + 1), "cut \ufffd")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES + '{"url": "http://cut', "line 3 is not valid JSON"),
        (LINES + "[1]\n", "line 3 is not a JSON object"),
        ({"train": [A], "test": [B]}, "several lists: train, test"),
        ({"name": "x"}, "no column of URLs"),
        ("[]", "no rows"),
        ('[{"a":' * 100_000, "not valid JSON"),
    ],
    ids=range(6),
)
def test_unusable_json_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
