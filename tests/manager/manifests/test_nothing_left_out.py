"""What a manifest holds is either used or named."""

import base64
import hashlib
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowdc.cli import main
from flowdc.errors import InputError
from flowdc.manager.manifests import covers
from tests.support.manifests import A, B, C, opened, planned, table_of


def notices(source, tmp_path, **options):
    return "\n".join(planned(source, tmp_path / ".plan", **options)[0].notices)


@pytest.mark.parametrize("name", ["TEXT", "text", "captions"])
def test_the_usual_names_of_captions_are_taken_for_images(name):
    assert opened(pa.table({"URL": [A], name: ["a cat"]})).columns.caption == name
    assert opened(pa.table({"URL": [A], name: ["a cat"]}), kind="text").columns.caption is None
    assert opened(pa.table({"URL": [A], name: [7]})).columns.caption is None
    assert (
        opened(pa.table({"URL": [A], name: ["x"], "caption": ["y"]})).columns.caption == "caption"
    )


def test_plan_names_label_columns_and_the_rules_of_hosts(tmp_path, capsys):
    rare = "https://upload.wikimedia.org/a.jpg"
    rows = "".join(f"http://h{n // 2}.example/{n}.jpg,Bufo bufo,x\n" for n in range(60))
    (path := tmp_path / "m.csv").write_text(f"url,species,scientificName\n{rows}{rare},a,b\n")
    assert main(["plan", str(path), "-o", str(tmp_path / "out")]) == 0
    shown = capsys.readouterr().out
    assert '"species", "scientificName" look like one: pass --label-col species' in shown
    assert "upload.wikimedia.org asks for at most 2 connections" in shown
    assert "--contact" in shown
    assert not opened(path, label_col="species").notices


def coco(tmp_path, annotations):
    document = {
        "licenses": [{"url": "https://creativecommons.org/licenses/by/2.0/"}],
        "images": [{"id": n, "flickr_url": C, "coco_url": url} for n, url in enumerate([A, B, C])],
        "annotations": annotations,
        "categories": [{"id": 7, "name": "heron"}, {"id": 8, "name": "kite"}],
    }
    (path := tmp_path / "coco.json").write_text(json.dumps(document))
    return path


def test_coco_s_captions_are_joined(tmp_path):
    pairs = [(1, "b1"), (0, "a"), (1, "b2"), (9, "lost")]
    path = coco(tmp_path, [{"id": 5, "image_id": n, "caption": text} for n, text in pairs])
    columns = table_of(path).to_pydict()
    assert columns["captions"] == [["a"], ["b1", "b2"], []]
    assert columns[opened(path).columns.caption] == ["a", "b1", None]
    assert "1 of the annotations" in notices(path, tmp_path)


def test_coco_s_categories_are_labels_unless_an_image_has_several(tmp_path):
    boxes = [{"image_id": n, "category_id": c, "bbox": [n]} for n, c in [(0, 7), (1, 8), (1, 8)]]
    assert table_of(coco(tmp_path, boxes))["label"].to_pylist() == ["heron", "kite", None]
    path = coco(tmp_path, [*boxes, {"image_id": 0, "category_id": 8}])
    first = table_of(path).to_pylist()[0]
    assert (first["categories"], opened(path).columns.label) == (["heron", "kite"], None)
    assert json.loads(first["annotations"])[0] == {"category_id": 7, "bbox": [0]}
    assert "several categories" in notices(path, tmp_path)


def test_other_lists_of_a_json_document_are_named(tmp_path):
    (path := tmp_path / "m.json").write_text(json.dumps({"rows": [{"url": A}], "tags": [1, 2]}))
    assert "left out: tags" in notices(path, tmp_path)


@pytest.mark.parametrize("pattern", ["", "/*/*/*.parquet"])
def test_name_value_folders_are_columns(tmp_path, pattern):
    table = pa.table({"url": [A, B, C], "label": ["a/b c", "oak", None], "year": [1, 2, 2]})
    root = tmp_path / "run=3"
    pq.write_to_dataset(table, root, partition_cols=["year", "label"])
    source = f"{root}{pattern}"
    assert table_of(source).sort_by("url").to_pydict() == table.to_pydict() | {"year": list("122")}
    before = opened(source).fingerprint()
    (root / "year=1").rename(root / "year=0")
    assert opened(source).fingerprint() != before


def test_empty_parts_are_named(tmp_path):
    (tmp_path / "0.csv").write_text(f"url\n{A}\n")
    (tmp_path / "1.parquet").touch()
    (tmp_path / "2.csv").write_text("url\n")
    pq.write_table(pa.table({"url": pa.array([], pa.string())}), tmp_path / "3.parquet")
    said = notices(tmp_path, tmp_path)
    assert [name in said for name in ("0.csv", "1.parquet", "2.csv", "3.parquet")] == [0, 1, 1, 1]


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_the_tables_in_a_zip_file_are_read(tmp_path):
    pq.write_table(pa.table({"url": [B]}), sink := pa.BufferOutputStream())
    members = {
        "export/1.csv": f"url\n{A}\n",
        "export/2.parquet": sink.getvalue().to_pybytes(),
        "export/citation.txt": "Cite us.\nPlease.",
        "README.txt": f"See {C}",
        "__MACOSX/export/._1.csv": b"\0\5",
    }
    path = zipped(tmp_path / "m.zip", members)
    assert table_of(path)["url"].to_pylist() == table_of(tmp_path)["url"].to_pylist() == [A, B]
    assert "m.zip/export/citation.txt" in notices(path, tmp_path)
    for member, message in {"a.jpg": "no parquet, CSV", "meta.xml": "flowdc manifest gbif"}.items():
        with pytest.raises(InputError, match=message):
            opened(zipped(path, {member: "x"}))


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256"])
def test_digests_in_base64_are_read(algorithm):
    digest = hashlib.new(algorithm, b"\xfb\xff").digest()
    forms = [base64.b64encode(digest), base64.urlsafe_b64encode(digest).rstrip(b"=")]
    table = pa.table({"url": [A] * 4, "sum": [*(f.decode() for f in forms), digest.hex(), None]})
    assert table_of(table, hash_col="sum")["sum"].to_pylist() == [digest.hex()] * 3 + [None]


@pytest.mark.parametrize(
    "title", ["TsvHttpData-1.0", "Photos of our survey\t\t", "One\n\nTwo", "photo_urls"]
)
def test_a_title_above_rows_without_a_header_is_skipped_and_named(tmp_path, title):
    (path := tmp_path / "m.tsv").write_text(f"{title}\n{A}\t1\tx\n{B}\t2\ty\n")
    assert table_of(path).to_pydict() == {
        "url": [A, B],
        "column_2": ["1", "2"],
        "column_3": ["x", "y"],
    }
    assert title.split()[-1] in notices(path, tmp_path)


def test_a_header_that_names_only_the_urls_is_no_title(tmp_path):
    (path := tmp_path / "m.csv").write_text(f",Our photos\n0,{A}\n1,{B}\n")
    assert opened(path).columns.url == "Our photos"


def test_an_unsupported_scheme_is_named(tmp_path):
    (path := tmp_path / "m.csv").write_text("id,url\n1,gs://bucket/a.jpg\n")
    with pytest.raises(InputError, match=r"only gs:// URLs.*googleapis\.com/BUCKET"):
        opened(path)
    with pytest.raises(InputError, match="only ftp:// URLs"):
        opened(pa.table({"url": ["FTP://files.example/a.jpg"]}))
    mixed = pa.table({"url": [A, "ftp://x.example/a", "ftp://x.example/b", "http://"]})
    assert notices(mixed, tmp_path).startswith("2 of the URLs start with ftp://. That scheme")


def test_a_guess_of_cp1252_shows_a_word_to_judge_it_by(tmp_path):
    (path := tmp_path / "m.csv").write_bytes(f"url,label\n{A},Kočka\n{A},————\n".encode("cp1250"))
    assert 'line 2 has "Koèka". If that is garbled' in notices(path, tmp_path)


def test_another_script_is_refused_even_after_a_word_that_could_be_western(tmp_path):
    (path := tmp_path / "m.csv").write_bytes(f"url,label\n{A},Уж\n{A},Кошка\n".encode("cp1251"))
    with pytest.raises(InputError, match='line 3 has "Êîøêà"'):
        opened(path)


@pytest.mark.parametrize(
    ("source", "output", "is_covered"),
    [
        ("lists", "lists", True),
        ("lists", "lists/out", False),
        ("lists/m.csv", "lists", False),
        ("lists/*.csv", "lists", False),
        ("lists/*.parquet", "lists", True),
        ("lists/*.parquet", "lists/out", False),
        ("lists/*/*.json", "lists/out", True),
        ("lists/**/*.parquet", "lists/a/b", True),
        ("lists/**/part-*.parquet", "lists/a/b", False),
        ("**/*.parquet", "out", True),
        ("lists/**", "out", False),
    ],
)
def test_an_output_that_would_join_the_manifest(tmp_path, monkeypatch, source, output, is_covered):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists" / "m.csv").touch()
    assert covers(source, tmp_path / output) == is_covered
