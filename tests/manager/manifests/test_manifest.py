import bz2
import datetime
import decimal
import gzip
import lzma
import os

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowdc.errors import InputError
from flowdc.format.info import Columns
from flowdc.storage.s3_client import s3_client, split_s3
from tests.support.manifests import A, B, C, opened, table_of

PAGE = "http://photos.example/page/1"


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


FILES = {
    "1.parquet": parquet(url=[A], label=[7]),
    "2.csv.gz": gzip.compress(f"url,label,note\n{B},cat,x\n".encode()),
    "more/3.jsonl": f'{{"url": "{C}"}}\n'.encode(),
    "4.csv": b"",
    "_SUCCESS": b"",
    "README.txt": b"Photos.",
    "_temporary/5.csv": A.encode(),
}


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "s3":
        bucket, _ = split_s3(request.getfixturevalue("bucket"))
        for name, content in FILES.items():
            s3_client().put_object(Bucket=bucket, Key=f"lists/{name}", Body=content)
        return f"s3://{bucket}/lists"
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return str(tmp_path)


def test_a_folder_a_pattern_and_a_file(folder, tmp_path):
    assert table_of(folder).to_pydict() == {
        "url": [A, B, C],
        "label": ["7", "cat", None],
        "note": [None, "x", None],
    }
    assert table_of(f"{folder}/[12].*")["url"].to_pylist() == [A, B]
    assert table_of(f"{folder}/**/*.jsonl")["url"].to_pylist() == [C]
    (copy := tmp_path / "copy [1]").write_bytes(FILES["1.parquet"])
    assert opened(f"{folder}/1.parquet").fingerprint() == opened(copy).fingerprint()
    with pytest.raises(InputError, match="does not exist"):
        opened(f"{folder}/missing.csv")


@pytest.mark.parametrize("content", [parquet(url=[A]), A.encode()], ids=["parquet", "text"])
@pytest.mark.parametrize(
    "compress",
    [gzip.compress, bz2.compress, lzma.compress, lambda b: pa.compress(b, "zstd", asbytes=True)],
)
def test_compression_is_told_by_content_and_a_cut_file_refused(tmp_path, content, compress):
    (path := tmp_path / "m").write_bytes(compress(content))
    assert table_of(path)["url"].to_pylist() == [A]
    path.write_bytes(compress(content)[:-9])
    with pytest.raises(InputError, match="cut short"):
        table_of(path)


def test_files_must_agree_on_the_url_column(tmp_path):
    (tmp_path / "1.parquet").write_bytes(parquet(url=[A]))
    (tmp_path / "2.parquet").write_bytes(parquet(link=[B]))
    with pytest.raises(InputError, match=r'2\.parquet has no column "url"'):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("columns", "options", "wanted"),
    [
        ({"URL": A, "Label": "x", "CAPTION": "y"}, {}, Columns("URL", "Label", "CAPTION")),
        ({"page": PAGE, "photo": A}, {}, Columns("photo")),
        ({"url": A, "thumb": B}, {}, Columns("url")),
        ({"url": "x", "photo": A}, {}, Columns("photo")),
        ({"Image URL": A, "url": B}, {"url_col": "image_url"}, Columns("Image URL")),
        ({"url": A, "label": [1, 2]}, {}, Columns("url")),
        ({"url": A, "sha256": ""}, {"hash_col": "sha256"}, Columns("url", hash="manifest_sha256")),
    ],
)
def test_roles(columns, options, wanted):
    assert opened(pa.Table.from_pylist([columns]), **options).columns == wanted


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"photo_url": A}, {"url_col": "url"}, 'no column "url".*--url-col photo_url'),
        ({"id": 1, "my link": A}, {"url_col": "id"}, "no URLs in.*--url-col 'my link'"),
        ({"front": A, "back": B}, {}, "several columns.*--url-col front"),
        ({"url": PAGE, "image_url": A}, {}, "several columns.*--url-col image_url"),
        ({"url": A, "species": "x"}, {"label_col": "specis"}, "--label-col species"),
        ({"url": A, "tags": ["x"]}, {"label_col": "tags"}, "single value"),
        ({"url": A, "extra": {}}, {}, "parquet cannot store"),
        ({"url": A, "label": b"\xff"}, {}, '"label".*cannot be read as string'),
        ({"url": "photos.example/a.jpg"}, {}, "no column of URLs"),
    ],
)
def test_wrong_or_unclear_columns_name_the_remedy(columns, options, message):
    with pytest.raises(InputError, match=message):
        table_of(pa.Table.from_pylist([columns]), **options)


@pytest.mark.parametrize(
    ("ends", "kind"),
    [
        (["a.JPG?x=1.mp4", "b"], "image"),
        (["a", "b.php", "c"], "image"),
        (["a.txt", "b.md", "c"], "text"),
        (["a.flac"], "audio"),
        (["a.mp4#t=1"], "video"),
        (["a.jpg", "b.mp4"], "any"),
        (["a.pdf"], "pdf"),
        (["a.zip"], "any"),
    ],
)
def test_the_kind_is_inferred_unless_given(ends, kind):
    table = pa.table({"url": [f"http://files.example/{end}" for end in ends]})
    assert (opened(table).kind, opened(table, kind="text").kind) == (kind, "text")


def test_a_data_frame_keeps_a_named_index_categories_and_mixed_values():
    frame = pd.DataFrame(
        {"url": [A, B], "label": pd.Categorical(["x", None]), 3: [1, "a"], "no": [{}, None]},
        pd.Index(["007", "008"], name="id"),
    )
    wanted = {"id": ["007", "008"], "url": [A, B], "label": ["x", None], "3": ["1", "a"]}
    assert table_of(frame).to_pydict() == wanted | {"no": ["{}", None]}


@pytest.mark.parametrize("source", [[A], None, "https://photos.example/m.csv", ""])
def test_other_sources_are_refused(source):
    with pytest.raises(InputError, match=r"[Gg]ive"):
        opened(source)


def test_a_files_fingerprint_follows_its_content_and_reading(tmp_path):
    (path := tmp_path / "m.csv").write_text(f"url,name\n{A},x\n")
    first = opened(path).fingerprint()
    os.utime(moved := path.rename(tmp_path / "moved.txt"), (0, 0))
    assert opened(moved).fingerprint() == opened(moved, url_col="url").fingerprint() == first
    others = [{"label_col": "name"}, {"kind": "any"}, {"quoting": "none"}]
    seen = {first, *(opened(moved, **options).fingerprint() for options in others)}
    moved.write_text(f"url,name\n{A},y\n")
    assert len(seen | {opened(moved).fingerprint()}) == 5


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["ab", "", None]),
        pa.array(["a", "b", None]).dictionary_encode(),
        pa.array([True, False, None]),
        pa.array([1.5, 2.5, None]),
        pa.array([decimal.Decimal(1), decimal.Decimal(2), None]),
        pa.array([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2), None]),
        pa.array([[1, None], [], None]),
        pa.array([{"a": "x"}, {"a": None}, None]),
        pa.array([[("a", 1)], [("a", 2)], None], pa.map_(pa.string(), pa.int8())),
    ],
    ids=lambda values: str(values.type),
)
def test_a_tables_fingerprint_follows_its_values_not_their_layout(values):
    table = pa.table({"url": [A] * 3, "extra": values})
    in_pieces = pa.concat_tables([table.slice(0, 1), table.slice(1)])
    prints = [
        opened(table.take(order)).fingerprint() for order in ([0, 1, 2], [1, 0, 2], [0, 2, 1])
    ]
    assert opened(in_pieces).fingerprint() == prints[0]
    assert len(set(prints)) == 3
