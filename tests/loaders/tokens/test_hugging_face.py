import gzip

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from flowdc.errors import InputError
from tests.support.tokens import json_source, make_loader, read_texts, rows_of, spelled, write_jsonl

ROWS = [{"title": f"t{n}", "text": f"body{n}", "year": 2000 + n} for n in range(6)]


@pytest.fixture(params=["streaming", "map-style", "cached"])
def mode(request, tmp_path):
    """What to add to a dataset's spec, and to the config."""
    cache = tmp_path / "cache" if request.param == "cached" else None
    return {"streaming": request.param == "streaming"}, {"cache_dir": cache}


@pytest.fixture(params=["json", "csv", "parquet"])
def table_source(request, tmp_path):
    path, table = tmp_path / f"rows.{request.param}", pa.Table.from_pylist(ROWS)
    match request.param:
        case "json":
            write_jsonl(path, ROWS)
        case "csv":
            pyarrow.csv.write_csv(table, path)
        case "parquet":
            pq.write_table(table, path, row_group_size=2)
    return {"name": request.param, "data_files": path}


def test_filters_and_columns_work_on_every_format(table_source, mode):
    spec = table_source | mode[0] | {"text_columns": ["title", "text"], "text_joiner": ": "}
    spec |= {"columns": ["title", "text"]}
    both = [["year", ">=", 2003], ["title", "not in", ["t4"]]]
    assert read_texts(spec | {"filters": both}, **mode[1]) == ["t3: body3", "t5: body5"]
    either = [[["year", "<", 2001]], [["title", "==", "t2"]]]
    assert read_texts(spec | {"filters": either}, **mode[1]) == ["t0: body0", "t2: body2"]


def test_a_wrong_column_is_named_before_training(table_source, mode):
    for spec, message in [
        ({"text_columns": ["txt"]}, 'no column "txt". Did you mean "text"'),
        ({"filters": [["lang", "=", "en"]]}, 'no column "lang". It has title, text, year'),
        ({"columns": ["text", "yaer"]}, 'no column "yaer"'),
        ({"filters": [["year", ">", "new"]]}, "filter"),
    ]:
        with pytest.raises(InputError, match=message):
            make_loader(table_source | mode[0] | spec, **mode[1])


def test_text_files_by_split_and_compressed(tmp_path, mode):
    (tmp_path / "train.txt").write_text("one\n")
    (tmp_path / "test.txt.gz").write_bytes(gzip.compress(b"two\r\n\r\nthree"))
    files = {"train": tmp_path / "train.txt", "test": tmp_path / "test.txt.gz"}
    spec = {"name": "text", "data_files": files} | mode[0]
    assert read_texts(spec, **mode[1]) == ["one\n"]
    assert read_texts(spec | {"split": "test"}, **mode[1]) == ["two\n", "\n", "three\n"]
    with pytest.raises(InputError, match=r'no column "body"\. It has text'):
        make_loader(spec | {"text_columns": ["body"]}, **mode[1])
    with pytest.raises(InputError, match=r"cannot be read: .*valid"):
        make_loader(spec | {"split": "valid"}, **mode[1])


@pytest.mark.parametrize("options", [{}, {"keep_linebreaks": True}, {"sample_by": "paragraph"}])
def test_a_text_files_records_add_up_to_the_file(tmp_path, mode, options):
    code = "def f(x):\n    y = x\n\n\treturn y \n\n"
    (tmp_path / "a.txt").write_text(code)
    spec = {"name": "text", "data_files": tmp_path / "a.txt", "builder_options": options} | mode[0]
    rows = rows_of(make_loader(spec, seq_len=1, normalization={"lowercase": True}, **mode[1]))
    assert "d" + spelled(targets[0] for _, targets in rows) == code


def test_workers_keep_a_text_files_lines_in_order(tmp_path):
    lines = [f" {n}\n" for n in range(50)]
    (tmp_path / "a.txt").write_text("".join(lines))
    spec = {"name": "text", "data_files": tmp_path / "a.txt"}
    assert read_texts(spec, num_workers=2, pretokenize_batch_size=8) == lines


def test_the_config_may_still_trim_a_text_files_lines(tmp_path, mode):
    (tmp_path / "a.txt").write_text(" a\n\nb\n")
    spec = {"name": "text", "data_files": tmp_path / "a.txt"} | mode[0]
    trimmed = {"normalization": {"strip": True, "drop_empty": True}, "record_separator": "."}
    assert read_texts(spec | trimmed, **mode[1]) == ["a.", "b."]
    assert read_texts(spec | {"verbatim": False}, **mode[1]) == ["a", "b"]


def test_csv_cells_are_read_as_they_are_written(tmp_path, mode):
    (tmp_path / "a.csv").write_text("text,code,land,n\nNone,007,NA,1\nNA,1.50,DE,NA\n,1,NA,3\n")
    spec = {"name": "csv", "data_files": tmp_path / "a.csv"} | mode[0]
    for keys, texts in [
        ({"verbatim": False}, []),
        ({}, ["None", "NA"]),
        ({"text_columns": ["text", "code"], "text_joiner": "+"}, ["None+007", "NA+1.50", "1"]),
        ({"filters": [["land", "=", "NA"], ["n", "<", 2]]}, ["None"]),
        ({"filters": [["land", "in", ["DE"]], ["text", ">", "A"]]}, ["NA"]),
        ({"builder_options": {"keep_default_na": False, "na_values": ["NA", ""]}}, ["None"]),
    ]:
        assert read_texts(spec | keys, **mode[1]) == texts


def test_a_dataset_repository_with_named_configs(tmp_path, mode):
    for language in ("en", "de"):
        write_jsonl(tmp_path / "corpus" / f"{language}.jsonl", [f"in {language}"])
    (tmp_path / "corpus" / "README.md").write_text(
        "---\nconfigs:\n- config_name: en\n  data_files: en.jsonl\n"
        "- config_name: de\n  data_files: de.jsonl\n---\n"
    )
    for language in ("en", "de"):
        spec = {"name": str(tmp_path / "corpus"), "config": language} | mode[0]
        assert read_texts(spec, **mode[1]) == [f"in {language}"]


def test_nulls_are_left_out_and_numbers_become_text(tmp_path):
    rows = [{"text": "a", "n": 1}, {"text": None, "n": 2}, {"text": None, "n": None}]
    assert read_texts(json_source(tmp_path, rows, text_columns=["text", "n"])) == ["a\n1", "2"]
    assert read_texts(json_source(tmp_path, rows)) == ["a"]


def test_a_column_of_lists_is_not_text(tmp_path):
    with pytest.raises(InputError, match='in its column "text", which is not text'):
        make_loader(json_source(tmp_path, [{"text": ["a", "b"]}]))


def test_missing_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"nothing\.jsonl.* cannot be read"):
        make_loader({"name": "json", "data_files": tmp_path / "nothing.jsonl"})
