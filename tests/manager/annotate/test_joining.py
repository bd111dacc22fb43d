"""`annotate --from`"""

import gzip

import pandas as pd
import pytest

import flowdc
from tests.support.exported import traces
from tests.support.gallery import annotate, column, export, gallery_rows, picture, serve, tars
from tests.support.living import dataset_files, fetch

SCORES = pd.DataFrame({"uid": [f"{n:032x}" for n in (3, 1, 77)], "score": [0.5, 1.25, 9]})
CSV = SCORES.to_csv(index=False)


@pytest.fixture
def out(tmp_path, origin):
    fetch(gallery_rows(origin, range(6), number=str), tmp_path / "out", chunk_size=4)
    return tmp_path / "out"


def test_a_table_as_people_save_it_gives_the_same_numbers(out, tmp_path):
    before = tars(out)
    SCORES.to_parquet(tmp_path / "a.parquet")
    SCORES.to_csv(tmp_path / "indexed.csv")
    SCORES.to_excel(tmp_path / "a.xlsx", index=False)
    SCORES.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    saved = {
        "a.csv.gz": gzip.compress(CSV.encode()),
        "excel.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        "german.csv": CSV.replace(",", ";").replace(".", ",").encode(),
        "unicode.txt": CSV.replace(",", "\t").encode("utf-16"),
        "titled.csv": f"Scores of May\n\n{CSV.replace('uid', ' UID ')}\n".encode(),
        "quoted.csv": SCORES.to_csv(index=False, quoting=1).encode(),
    }
    for name, content in saved.items():
        (tmp_path / name).write_bytes(content)
    for file in [SCORES, *filter(lambda path: path.is_file(), tmp_path.iterdir())]:
        result = annotate(out, table=file, on="uid", again=True)
        assert "2 of 6 rows matched, and 1 line of the table matched none" in str(result), file
        assert column(out, "score") == {1: 1.25, 3: 0.5}, file
    assert tars(out) == before


@pytest.mark.parametrize(
    ("on", "ids"),
    [("key", [2, 4]), ("key", ["000000000002", "4"]), ("number", [2.0, 4.0]), ("row=id", [2, 4])],
)
def test_ids_match_however_they_are_spelt(out, on, ids):
    annotate(out, table=pd.DataFrame({on.split("=")[-1]: ids, "a": ["x", "y"]}), on=on)
    assert column(out, "a") == {2: "x", 4: "y"}


def test_a_second_table_adds_to_the_first_and_a_new_item_keeps_its_values(out, origin):
    annotate(out, table=pd.DataFrame({"row": [0, 1], "score": [1, 2]}), on="row")
    annotate(out, table=pd.DataFrame({"row": [1, 5], "score": [0.5, float("nan")]}), on="row")
    rows = gallery_rows(origin, range(6), number=str)
    serve(origin, "other", picture(99))
    fetch([rows[0] | {"url": f"{origin.url}/other.jpg"}, *rows[1:]], out, update=True, id_col="uid")
    assert column(out, "score") == {0: 1, 1: 0.5}


def test_no_signature_is_published(out, tmp_path):
    link = "https://a.example/1.jpg?X-Amz-Signature=hush"
    annotate(out, table=pd.DataFrame({"row": [0], "mask": [link]}), on="row")
    export(out, tmp_path / "copy")
    assert column(out, "mask") == {0: "https://a.example/1.jpg"}
    assert traces(tmp_path / "copy", "hush") == []


@pytest.mark.parametrize(
    ("text", "on", "cause"),
    [
        (CSV + CSV.splitlines()[1], "uid", f'"{3:032x}" more than once'),
        (CSV, "nothing", 'no column "nothing"'),
        (CSV.replace("uid", "id"), "uid", "--on uid=NAME"),
        (CSV.replace("0000", "ffff"), "uid", "No value of"),
        (CSV.replace("score", "Caption"), "uid", "--columns"),
        (CSV + "1,2,3\n", "uid", "line 5 has a stray quote, or more values"),
        ("", "uid", "no header"),
    ],
)
def test_a_wrong_table_changes_nothing(out, tmp_path, text, on, cause):
    (tmp_path / "wrong.csv").write_text(text)
    before = dataset_files(out)
    with pytest.raises(flowdc.InputError, match=cause):
        annotate(out, table=tmp_path / "wrong.csv", on=on)
    assert dataset_files(out) == before
