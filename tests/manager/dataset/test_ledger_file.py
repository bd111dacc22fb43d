import csv
import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.cli import main
from tests.support.datasets import image_bytes, make_dataset

PICTURE = image_bytes()


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", ["failed.csv", "failed.parquet"])
def test_the_chosen_rows_are_written(tmp_path, capsys, name):
    out = make_dataset(tmp_path / "out", [None if row % 7 == 0 else PICTURE for row in range(25)])
    file = tmp_path / name
    for condition, rows in [("status != 'success'", [0, 7, 14, 21]), ("size > 1e9", [])]:
        assert main(["ledger", str(out), "--where", condition, "-o", str(file)]) == 0
        assert f"Wrote {len(rows)} rows" in capsys.readouterr().out
        lines = read_csv(file) if file.suffix == ".csv" else pq.read_table(file).to_pylist()
        assert [(int(line["row"]), line["reason"]) for line in lines] == [
            (row, "not_found") for row in rows
        ]


def test_a_list_of_times_that_python_cannot_hold_is_written_as_text(tmp_path):
    times = pa.array([[3 * 10**11]], pa.list_(pa.timestamp("s")))
    out = make_dataset(tmp_path / "out", [PICTURE], columns={"times": times})
    flowdc.write_ledger(out, tmp_path / "all.csv")
    assert read_csv(tmp_path / "all.csv")[0]["times"].startswith('["11476-')


def test_a_cell_stays_text_in_a_spreadsheet(tmp_path):
    formulas = ["=1+1", "+1", "-2+3", "@SUM(A1)", "\tx", " =1", "\r=1"]
    texts = [*formulas, 'a,"b"\n=c', "naïve", "1-2"]
    columns = {
        "=note": texts,
        "depth": [-1.5] * 10,
        "tags": [["=a", "b"]] * 10,
        "digest": [b"\xfb\xff"] * 10,
        "day": [datetime.date(2020, 1, 2)] * 10,
    }
    out = make_dataset(tmp_path / "out", [None] * 10, columns=columns)
    assert flowdc.write_ledger(out, tmp_path / "all.csv") == 10
    lines = read_csv(tmp_path / "all.csv")
    assert [line["'=note"] for line in lines] == [f"'{t}" if t in formulas else t for t in texts]
    others = [lines[0][name] for name in ("depth", "tags", "digest", "day")]
    assert others == ["-1.5", '["=a","b"]', "'+/8=", "2020-01-02"]
    flowdc.write_ledger(out, tmp_path / "all.parquet", columns=["row", "=note"])
    assert pq.read_table(tmp_path / "all.parquet").to_pydict() == {
        "row": list(range(10)),
        "=note": texts,
    }


def test_a_wrong_call_changes_nothing(tmp_path, capsys):
    out = make_dataset(tmp_path / "out", [PICTURE])
    (file := tmp_path / "kept.csv").write_text("kept")
    for words, message in [
        (["--where", "colour = 1", "-o", file], "colour"),
        (["--where", "size >", "-o", file], "SQL condition"),
        (["--columns", "colour", "-o", file], "colour"),
        (["-o", tmp_path / "failed.xlsx"], "must name a .csv or .parquet file"),
        (["-o", out / "00000.parquet"], "named like a shard"),
    ]:
        assert main(["ledger", str(out), *map(str, words)]) == 2
        assert message in capsys.readouterr().err
    assert file.read_text() == "kept" and flowdc.verify(out).ok
