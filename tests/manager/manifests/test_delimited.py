import csv
import io
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdc.errors import InputError
from flowdc.manager.manifests import delimited, text
from tests.support.manifests import A, B, C, opened, table_of

CLEAN = f"id,url,label\n007,{A},Araña\n008,{B},Müller\n"
COLUMNS = {"id": ["007", "008"], "url": [A, B], "label": ["Araña", "Müller"]}
DOG = "Большая собака бежит за маленькой кошкой"
CAT = "一只可爱的小猫"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "m.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return table_of(path, **options).to_pydict()

    return read


SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, big end first": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.split()),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Survey 2024,,\n\n" + CLEAN,
    "export details": f"Exported,2024-01-02\nSource,{C}\n\n" + CLEAN,
    "group names": "Photo,Photo,Taxon\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": f"```csv\n{CLEAN}```",
    "joined files": CLEAN.replace("008", "id,url,label\n008"),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_spreadsheets_save_them_read_like_clean_ones(read, form):
    assert read(SAVED[form]) == COLUMNS


@pytest.mark.parametrize(
    "urls",
    [
        [A],
        ["http://x.example/año 1.jpg", B, C + "?crop=1,2"],
        [f"http://x.example/{n}/full/256,/0/default.jpg" for n in range(3)],
        [f"http://x.example/w_9,h_9/{n}" for n in range(3)],
        [f"{A};jsessionid={n}" for n in range(3)],
        [f"http://x.example/photo {n}.jpg" for n in range(3)],
        ["UNKNOWN", A, "www.example/b.jpg"],
    ],
)
def test_a_list_keeps_its_urls_whole(read, urls):
    assert read("\n".join(urls)) == {"url": urls}


@pytest.mark.parametrize("header", ["url", "Birds, 2024\n\nurl"])
@pytest.mark.parametrize("padding", ["", " ", "\t"])
def test_a_lone_header_keeps_commas_inside_urls(read, header, padding):
    urls = [f"{A}?crop=1,2", f"{B}?crop=3,4"] + [C] * 3 * ("Birds" in header)
    assert read("".join(f"{line}{padding}\n" for line in [header, *urls])) == {"url": urls}


def test_a_list_may_have_a_header_comments_and_quotes(read):
    assert read(f'# birds, 2024\nURL\n{A}\n\n#{C}\n"{B}?a,b"\n') == {"URL": [A, B + "?a,b"]}


@pytest.mark.parametrize("order", [1, -1], ids=["CC3M", "CC12M"])
@pytest.mark.parametrize(
    "captions",
    [
        ['"a dog on a beach', 'the 12" record', "a cat"],
        ['"a dog on a beach', 'a record of 12"', "a cat"],
        ['"a dog on a beach', "the big record", "a cat"],
        ['"a dog on a beach"', "the big record", "a cat"],
        ['["Rex"] on a beach', "the big record", "a cat"],
        ['"Rex" on a beach', "one, two; and\rthree", "# a cat"],
    ],
)
def test_quotes_in_unquoted_captions_merge_no_rows(read, captions, order):
    lines = ["\t".join(row[::order]) + "\n" for row in zip(captions, [A, B, C], strict=True)]
    assert read("".join(lines)) == {"caption": captions, "url": [A, B, C]}


def test_a_quoted_value_may_hold_lines_delimiters_and_quotes(read):
    content = f'caption,URL\n"two\nlines, one ""comma""",{A}\nthe 12" record,{B}\n'
    assert read(content)["caption"] == ['two\nlines, one "comma"', 'the 12" record']


def test_rows_without_a_url_are_kept_even_before_the_first_url(read):
    content = f"photo,label\nUNKNOWN,x\n,y\nlost,z\n{A}\n{B},w\n"
    assert read(content) == {
        "photo": ["UNKNOWN", None, "lost", A, B],
        "label": ["x", "y", "z", None, "w"],
    }


@pytest.mark.parametrize("mark", ",; \t")
def test_headerless_columns_are_numbered(read, mark):
    assert read(f"{A}{mark}cat\n{B}{mark}dog\n") == {"url": [A, B], "column_2": ["cat", "dog"]}


def test_blank_and_repeated_names_are_made_distinct(read):
    assert list(read(f",url,tag,tag\n0,{A},x,y\n")) == ["column_1", "url", "tag", "tag_4"]


def test_decimal_commas_do_not_hide_semicolons(read):
    assert read(f"url;kg\n{A};4,5\n{B};0,2\n") == {"url": [A, B], "kg": ["4,5", "0,2"]}


@pytest.mark.parametrize(
    ("content", "message", "options", "last_value"),
    [
        ("http://x.example/1,7\nhttp://x.example/2,8\n", "--delimiter", {"delimiter": ","}, "8"),
        (f"url,label\n{A},{DOG}\n".encode("cp1251"), "--encoding", {"encoding": "cp1251"}, DOG),
        (f"url,label\n{A},{CAT}\n".encode("gbk"), "--encoding", {"encoding": "gbk"}, CAT),
        (f"url,label\n{A},õäöü\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, "õäöü"),
        (CLEAN.encode("utf-16-be"), "--encoding", {"encoding": "utf-16-be"}, "Müller"),
        (f"url,label\n{A},猫、犬\n".encode("sjis"), "--encoding", {"encoding": "sjis"}, "猫、犬"),
        (f"Autor,Ana\nFoto,Art\n{A},x\n", "--header-row", {"header_row": 2}, "x"),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(
    read, content, message, options, last_value
):
    with pytest.raises(InputError, match=message):
        read(content)
    assert list(read(content, **options).values())[-1][-1] == last_value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"url,caption\n{A},fine\n{B},one, two\n", "line 3 has 3 values"),
        (f'url,caption\n{A},"a, b"\n{B},"open\n{C},x\n', "line 3: a quote"),
        (f'url,caption\n{A},"a, b"\n{B},"open\n{C},12"\n', "line 3: a quote"),
        (f"url,label\n{A},é\n{B},ü\n".encode() + b"x,\xff\n", "line 4 is not valid utf-8"),
        ("url,label\n", "no rows"),
        ("url,label\nwww.example/a.jpg,x\n", "no column of URLs"),
        ("", "no rows"),
        ("<!DOCTYPE html>\n<p>", "web page"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (bytes(range(256)) * 20, "neither text"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_guesses_are_noted(tmp_path):
    path = tmp_path / "survey.csv"
    path.write_bytes(f"Survey;\r\n\r\nSpecies;Image URL\r\nAraña;{A}\r\n;\r\n".encode("cp1252"))
    assert opened(path).notes == ["semicolon-separated text", "cp1252", "header on line 3"]


def test_encoding_and_quoting_may_show_only_late(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    content = "url\tcaption\n" + f"{A}\tplain\n" * 50 + f'{B}\t"Araña\n{C}\tlast\n'
    assert read(content.encode("cp1252"))["caption"][-3:] == ["plain", '"Araña', "last"]


@pytest.mark.parametrize("start", ["", '"a,b"\n,"'], ids=["line", "quote"])
def test_an_endless_row_is_refused(read, monkeypatch, start):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    for module in (text, delimited):
        monkeypatch.setattr(module, "MAX_ROW_LENGTH", 1000)
    with pytest.raises(InputError, match="starts a row of more than 1,000"):
        read(f"url,caption\n{A},{start}" + ("x\n" if start else "x") * 5000)


@given(
    values=st.lists(st.text('ab é",;\t\n|', max_size=12), min_size=1, max_size=30),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    block_bytes=st.sampled_from([128, 1 << 20]),
)
def test_whatever_a_csv_writer_wrote_is_read_back(
    tmp_path_factory, values, delimiter, quoting, line_end, block_bytes
):
    content = io.StringIO()
    writer = csv.writer(content, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    writer.writerows([("before", "url", "after"), *((value, A, value) for value in values)])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(content.getvalue().encode())
    with mock.patch.object(text, "BLOCK_BYTES", block_bytes):
        columns = table_of(path).to_pydict()
    wanted = [value.strip() or None for value in values]
    assert columns == {"before": wanted, "url": [A] * len(values), "after": wanted}
