"""Files whose columns slip, whose cells hold several URLs, or whose likeliest column is wrong."""

import base64
import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest

from flowdc.errors import InputError
from flowdc.manager.manifests import text
from tests.support.manifests import A, B, C, opened, planned, table_of

TREES = {"url": [A, B], "label": ["oak", "elm"]}
X, Y = "http://photos.example/files/1/content", "http://photos.example/files/2/content"
SIZED = "http://photos.example/w_90,h_90/bag.jpg"
MD5 = "0123456789abcdef" * 2


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="m.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved


def columns_of(source, **options):
    return table_of(source, **options).to_pydict()


def urls_of(source, **options):
    return columns_of(source, **options)[opened(source, **options).columns.url]


@pytest.mark.parametrize(
    ("content", "others"),
    [
        (f"# Trees, see {C}\n#\tlabel\tn\turl\noak\t1\t{A}\nelm\t2\t{B}\n", {"n": ["1", "2"]}),
        (f"#,url,label\n{A},oak\n{B},elm\n", {}),
        (f"# label url\noak {A}\nelm {B}\n", {}),
        (f"# label,url\noak,{A}\nelm,{B}\n", {}),
        (f"#,url,label\n1,{A},oak\n2,{B},elm\n", {"#": ["1", "2"]}),
        (f'"url"\t"label"\n"1"\t"{A}"\t"oak"\n"2"\t"{B}"\t"elm"\n', {"column_1": ["1", "2"]}),
        (f'"label" "url"\n"x" "oak" "{A}"\n"y" "elm" "{B}"\n', {"column_1": ["x", "y"]}),
        (f"url,label,\n1,{A},oak\n2,{B},elm\n", {"column_1": ["1", "2"]}),
        (f"n,url,label\n1,{A},oak,\n2,{B},elm,\n", {"n": ["1", "2"]}),
    ],
)
def test_each_name_stands_above_its_values(saved, content, others):
    assert columns_of(saved(content)) == TREES | others


def test_a_short_header_is_moved_above_numbered_rows_and_else_refused(saved):
    assert columns_of(saved(f"label,where\n1,oak,{A}\n2,elm,{B}\n"))["label"] == ["oak", "elm"]
    with pytest.raises(InputError, match="line 1 has one value fewer"):
        opened(saved(f"label,where\nx,oak,{A}\ny,elm,{B}\n"))


def test_parts_share_the_header_that_fits_them(saved, tmp_path):
    saved(f"url,label\n{A},oak\n", "aa.csv")
    saved(f"{B},elm\n", "ab.csv")
    assert columns_of(tmp_path) == TREES
    saved(f"{C},elm,3\n", "ac.csv")
    with pytest.raises(InputError, match=r"ac\.csv has no header, and its 3 columns fit none"):
        opened(tmp_path)


@pytest.mark.parametrize("block_bytes", [64, 1 << 20])
@pytest.mark.parametrize(
    ("cells", "captions"),
    [
        ([r'"a 12\" record"', r'"say \"hi\", \\ go"'], ['a 12" record', r'say "hi", \ go']),
        ([r'"12\""', r"C:\dir", '"a,\nb"'], ['12"', r"C:\dir", "a,\nb"]),
        ([r'"in C:\a, b\"', '"x ""y"""'], ["in C:\\a, b\\", 'x "y"']),
    ],
)
def test_a_backslash_escapes_a_quote_only_where_nothing_else_fits(
    saved, monkeypatch, cells, captions, block_bytes
):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    path = saved("caption,url\n" + "".join(f"{cell},{A}\n" for cell in cells))
    assert columns_of(path)["caption"] == captions


@pytest.mark.parametrize(
    "cell",
    [
        *(joint.join([A, SIZED, B]) for joint in [", ", ",", ";", "\n", ",\n", " ", " | "]),
        f"{A},,{SIZED}; {B};",
        str([A, None, SIZED, B]),
        str((A, SIZED, B)),
        str(np.array([A, SIZED, B], object)),
        f'{{NULL,{A},NULL,"{SIZED}",{B},NULL}}',
        f"[{A}, {SIZED}, {B}]",
        f'c("{A}", "{SIZED}", "{B}")',
        json.dumps([A, SIZED, B]).replace("/", r"\/").replace("_", r"\u005f"),
        json.dumps({"0": A, "note": f"it's like {C}", "1": SIZED, "2": B, "license": C}),
        json.dumps([{"url": url, "thumbnails": {"small": {"url": C}}} for url in (A, SIZED, B)]),
    ],
)
@pytest.mark.parametrize("names", [["images"], ["id", "images"], ["images", "id"]], ids="+".join)
def test_every_url_of_a_cell_gets_a_row(saved, cell, names):
    writer = csv.DictWriter(content := io.StringIO(), names, extrasaction="ignore")
    writer.writeheader()
    writer.writerows([{"id": 1, "images": cell}] * 2)
    assert urls_of(pa.table({"images": [cell, None, C]})) == [A, SIZED, B, None, C]
    if names != ["images"] or content.getvalue().count('"'):
        assert urls_of(saved(content.getvalue())) == [A, SIZED, B] * 2


def test_a_list_may_join_urls_on_some_of_its_lines(saved):
    assert urls_of(saved(f"{A};{B}\n{C}\n")) == urls_of(saved(f"url\n{A}, {B},{C}\n")) == [A, B, C]
    with pytest.raises(InputError, match="several columns"):
        opened(saved(f"{A},{B}\n{B},{C}\n"))


@pytest.mark.parametrize(
    "url",
    [
        SIZED,
        f"http://proxy.example/w_9,h_9/{A}",
        f"http://proxy.example/mark({B},0):fit/{A}",
        f"http://proxy.example/collage?of={A},{B}",
        "http://photos.example/o'neil (1).jpg",
        f"s3://bucket/a, {A}|b.jpg",
    ],
)
def test_one_url_stays_whole(url):
    assert urls_of(pa.table({"url": [url, f"{url}|{B}" if "http" in url[:4] else B]}))[0] == url


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ({"download_url": X, "thumbnail_url": A}, "download_url"),
        ({"preview": A, "image": B}, "image"),
        ({"@context": "https://schema.example", "where": X}, "where"),
        ({"url": X, "details": json.dumps({"map": A})}, "url"),
        ({"id": "1", "locations": json.dumps({"0": A})}, "locations"),
        ({"file_name": "a.jpg", "link": X}, "link"),
        ({"url": "./cat/1.jpg", "source": X}, "url"),
        ({"license": X, "path": "cat/1.jpg"}, "path"),
        ({"label": "cat", "path": "cat/1.jpg"}, "path"),
    ],
)
def test_the_items_column_is_taken(row, column):
    assert opened(pa.Table.from_pylist([row])).columns.url == column


def test_thumbnails_beside_other_links_are_a_choice_to_make():
    with pytest.raises(InputError, match='several columns: "link", "thumbnail"'):
        opened(pa.table({"thumbnail": [A], "link": [X]}))


@pytest.mark.parametrize("context", [X, [X, Y]])
def test_a_iiif_manifest_gives_its_pictures(saved, context):
    pages = [{"id": X, "items": [{"items": [{"body": {"id": url}}]}]} for url in (A, B)]
    book = {"@context": context, "id": Y, "thumbnail": [{"id": C}], "items": pages}
    assert urls_of(saved(json.dumps(book), "m.json")) == [A, B]


@pytest.mark.parametrize(
    ("content", "urls", "kind"),
    [
        ("cat/1 a.wav\n./b, c.wav\n/d#.wav\n", ["cat/1 a.wav", "./b, c.wav", "/d#.wav"], "audio"),
        ("label,file\ncat,1.mp4\n", ["1.mp4"], "video"),
        (
            f"s3://bucket/a?.pdf\nfile:///b.pdf\n{X}\n",
            ["s3://bucket/a?.pdf", "file:///b.pdf", X],
            "pdf",
        ),
    ],
)
def test_rows_may_be_paths_and_keys(saved, content, urls, kind):
    assert (urls_of(path := saved(content)), opened(path).kind) == (urls, kind)


def test_a_digest_may_be_named_but_not_misnamed(tmp_path):
    encoded = base64.b64encode(bytes.fromhex(MD5 * 2)).decode()
    named = [f"md5:{MD5}", f"SHA-256={MD5 * 2}", f"sha256-{encoded}", None]
    table = pa.table({"url": [A] * 4, "sum": named})
    assert columns_of(table, hash_col="sum")["sum"] == [MD5, MD5 * 2, MD5 * 2, None]
    for wrong in (f"sha1:{MD5}", f"blake3:{MD5 * 2}"):
        with pytest.raises(InputError, match=wrong):
            planned(pa.table({"url": [A], "sum": [wrong]}), tmp_path, hash_col="sum")
