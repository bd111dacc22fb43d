import pickle

import pytest

from flowdc.errors import DatasetError, InputError
from flowdc.storage.s3_client import s3_client, split_s3
from tests.support.datasets import image_bytes, make_dataset
from tests.support.tokens import LOSSLESS, make_loader, numbered, read_texts, rows_of, texts_of

# The second shard has no success, and so no tar.
ITEMS = [None if n % 7 == 3 or 10 <= n < 20 else f"note {n}".encode() for n in range(35)]
ALIVE = [n for n, item in enumerate(ITEMS) if item]
NOTES = [f"note {n}" for n in ALIVE]


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    folder, captions = tmp_path_factory.mktemp("notes"), numbered("title ", 35)
    make_dataset(folder, ITEMS, captions=captions, columns={"year": range(35)}, kind="text")
    return {"name": "flowdc", "data_files": folder}


def test_trains_on_the_items_that_were_downloaded(notes):
    assert read_texts(notes) == NOTES


def test_joins_and_filters_with_ledger_columns(notes):
    spec = {"text_columns": ["caption", "text", "year"], "filters": [["year", ">", 31]]}
    assert read_texts(notes | spec) == [f"title {n}\nnote {n}\n{n}" for n in ALIVE if n > 31]


def test_the_text_of_images_is_their_caption(tmp_path):
    make_dataset(tmp_path, [b"1", None, b"3", b"4"], captions=["a fern", "dead", None, "a fish"])
    for tar in tmp_path.glob("*.tar"):
        tar.unlink()  # captions need only the ledgers
    assert read_texts({"name": "flowdc", "data_files": tmp_path}) == ["a fern", "a fish"]


def test_decodes_what_the_web_gives(tmp_path):
    items = ["é".encode("utf-8-sig"), "é".encode("utf-16"), b"a\xffb"]
    make_dataset(tmp_path, items, kind="text", layout="imagefolder")
    assert read_texts({"name": "flowdc", "data_files": tmp_path}) == ["é", "é", "a?unknownb"]


def test_ranks_and_workers_share_the_shards(notes):
    options = {"node_split": True, "node_world_size": 2, "num_workers": 2, "shuffle": True}
    options["equal_batches"] = False
    texts = [text for rank in (0, 1) for text in read_texts(notes, node_rank=rank, **options)]
    assert sorted(texts) == sorted(NOTES)


def test_can_be_cached_and_pickled(notes, tmp_path):
    spec, options = notes | {"streaming": False}, {"cache_dir": tmp_path}
    plain, cached = (pickle.loads(pickle.dumps(make_loader(spec, **o))) for o in ({}, options))
    assert rows_of(cached) == rows_of(plain) != []


def test_reads_from_s3(notes, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for path in notes["data_files"].iterdir():
        s3_client().upload_file(str(path), split_s3(bucket)[0], f"notes/{path.name}")
    spec = {"name": "flowdc", "data_files": {"train": f"{bucket}/notes"}}
    assert sorted(texts_of(make_loader(spec, num_workers=2, **LOSSLESS))) == sorted(NOTES)


def test_says_what_is_wrong(notes, tmp_path):
    with pytest.raises(InputError, match=r'no column "yaer"\. Did you mean "year"'):
        make_loader(notes | {"text_columns": ["yaer"]})
    with pytest.raises(InputError, match=r'needs one folder .* for the split "test"'):
        make_loader(notes | {"split": "test"})
    spec = {"name": "flowdc", "data_files": tmp_path}
    with pytest.raises(DatasetError, match="not a FLOW-DC dataset"):
        make_loader(spec)
    make_dataset(tmp_path, [b"image"] * 12)
    with pytest.raises(InputError, match='no column "text"'):
        make_loader(spec)
    (tmp_path / "00001_stats.json").unlink()
    with pytest.raises(DatasetError, match="is unfinished"):
        make_loader(spec)


def test_reads_the_texts_among_items_of_any_kind_and_extracts_pages(tmp_path):
    page = b"<html><script>x()</script><body><nav>Menu</nav><p>Caf\xe9 &amp; <b>tea</b></p>"
    items = [page, image_bytes(), b"a <b> c"]
    spec = {"name": "flowdc", "data_files": make_dataset(tmp_path / "plain", items, kind="any")}
    assert read_texts(spec) == [page.decode("latin-1"), "a <b> c"]
    assert read_texts(spec | {"extract_html": True}) == ["Café & tea", "a <b> c"]
    spec["data_files"] = make_dataset(tmp_path / "titled", items, captions=[*"xyz"], kind="any")
    assert read_texts(spec) == [*"xyz"]
    assert read_texts(spec | {"text_columns": ["item"]})[1:] == ["a <b> c"]


def test_a_page_is_read_in_the_charset_that_it_declares(tmp_path):
    page = '<html><meta charset="macintosh"><body>Café</body>'.encode("mac-roman")
    spec = {"name": "flowdc", "data_files": make_dataset(tmp_path, [page], kind="text")}
    assert read_texts(spec | {"extract_html": True}) == ["Café"]
