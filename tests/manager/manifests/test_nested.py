"""URLs in lists, in objects and joined in a text; lists of captions."""

import json
from types import SimpleNamespace

import pyarrow as pa
import pytest

from flowdc.errors import InputError
from flowdc.format.info import Columns
from flowdc.manager.manifests import nested
from tests.support.manifests import A, B, C, opened, table_of

PAGE = "http://photos.example/post/1"
LICENCE = "https://creativecommons.org/licenses/by/4.0/"
X, Y = "http://photos.example/media/1", "http://photos.example/media/2"


def urls_of(source, **options):
    manifest = opened(source, **options)
    return [url for batch in manifest.batches() for url in batch[manifest.columns.url].to_pylist()]


@pytest.mark.parametrize(
    ("row", "urls"),
    [
        ({"images": [A, None, B]}, [A, B]),
        ({"image": {"file_url": A, "pixels": [4, 3]}}, [A]),
        ({"url": PAGE, "image_info": [{"raw_url": A}, {"raw_url": B}]}, [A, B]),
        ({"url": PAGE, "photos": [{"url": X, "license": LICENCE}, {"url": Y}]}, [X, Y]),
        ({"post": {"albums": [{"files": [A, B]}, {"files": [C]}]}}, [A, B, C]),
        ({"references": PAGE, "license": LICENCE, "associatedMedia": f"{X} | {Y}|"}, [X, Y]),
        ({"url": PAGE, "media": f"{A}|{B}"}, [A, B]),
        ({"urls": str([A, B])}, [A, B]),
        ({"urls": json.dumps([A])}, [A]),
        ({"url": f"{A}?size=1|2"}, [f"{A}?size=1|2"]),
        ({"url": A, "sizes": [B, C]}, [A]),
        ({"photo": A, "sizes": [B] * 30}, [A]),
        ({"url": X, "author": {"avatar": A}}, [X]),
    ],
)
def test_each_item_gets_a_row_and_links_beside_it_do_not(row, urls):
    assert urls_of(pa.Table.from_pylist([row])) == urls


def test_rows_keep_their_values_and_those_of_their_object():
    table = pa.Table.from_pylist(
        [
            {"id": 1, "photos": [{"url": A, "caption": "a"}, {"url": B, "caption": "b"}], "n": 5},
            {"id": 2, "photos": [], "n": 6},
            {"id": 3, "photos": None, "n": 7},
        ]
    )
    assert table_of(table).to_pydict() == {
        "id": [1, 1, 2, 3],
        "photos.url": [A, B, None, None],
        "photos.caption": ["a", "b", None, None],
        "n": [5, 5, 6, 7],
    }
    manifest = opened(table)
    assert manifest.columns == Columns("photos.url", caption="photos.caption")
    assert next(manifest.batches(["n"]))["n"].to_pylist() == [5, 5, 6, 7]
    assert manifest.notes == ['a row for each URL in "photos.url"']


def test_other_items_are_named_and_can_be_chosen():
    table = pa.Table.from_pylist([{"url": A, "sizes": [{"src": B}, {"src": C}]}])
    assert "--url-col sizes.src" in opened(table).notices[0]
    assert urls_of(table, url_col="sizes.src") == [B, C]
    with pytest.raises(InputError, match=r"several columns.*--url-col photo\.src"):
        opened(pa.Table.from_pylist([{"photo": {"src": A}, "scan": {"src": B}}]))


def test_an_object_of_items_gives_a_row_for_each():
    views = [{"front": A, "back": B, "license": LICENCE}, {"back": C}, None]
    fields = pa.struct(dict.fromkeys(views[0], pa.string()))  # older Arrow would sort them
    table = pa.table({"views": pa.array(views, fields)})
    rows = table_of(table).to_pydict()
    assert rows["views.front+back"] == urls_of(table, url_col="views") == [A, B, C, None]
    assert rows["views.field"] == ["front", "back", "back", None]
    assert urls_of(table, url_col="views.back") == [B, C, None]
    stored = SimpleNamespace(manifests=[SimpleNamespace(reading=opened(table).reading)])
    assert table_of(table, stored=stored).to_pydict() == rows


@pytest.mark.parametrize(
    "content",
    [
        f"id,media\n1,{A}|{B}\n2,{C}\n",
        f"media\n{A}|{B}\n{C}\n",
        f"{A} | {B}\n{C}\n",
        f"1\t{A}|{B}\n2\t{C}\n",
        f'id,media\n1,"{[A, B]}"\n2,{[C]}\n',
        f'{{"url": ["{A}", "{B}"]}}\n{{"url": "{C}"}}\n',
        json.dumps({"posts": [{"photos": [{"src": A}, {"src": B}]}, {"photos": [{"src": C}]}]}),
    ],
)
def test_text_files_with_several_urls_in_a_row(tmp_path, content):
    (path := tmp_path / "m").write_text(content)
    assert urls_of(path) == [A, B, C]


def test_a_large_value_beside_many_urls_is_repeated_in_small_batches(monkeypatch):
    monkeypatch.setattr(nested, "BATCH_BYTES", 10_000)
    batches = list(opened(pa.table({"urls": [[A] * 100], "article": ["x" * 3000]})).batches())
    assert (sum(map(len, batches)), max(map(len, batches))) == (100, 3)


def test_a_list_of_captions_is_kept_and_its_first_is_the_caption():
    table = pa.table({"url": [A, B, C], "captions": [["one", "two"], [], None]})
    assert opened(table).columns.caption == "caption"
    assert table_of(table).to_pydict() == table.to_pydict() | {"caption": ["one", None, None]}


def test_as_many_captions_as_urls_are_paired():
    table = pa.table({"urls": [[A, B], [B, C]], "caption": [["a", "b"], ["both"]]})
    assert opened(table).columns.caption == "first_caption"
    assert table_of(table)["first_caption"].to_pylist() == ["a", "b", "both", "both"]


def test_a_single_line_of_json_lines_is_a_row_and_no_document(tmp_path):
    (path := tmp_path / "m.jsonl").write_text(json.dumps({"id": 7, "images": [A, B]}) + "\n")
    assert table_of(path).to_pydict() == {"id": [7, 7], "images": [A, B]}
