import datetime

import openpyxl
import pytest

from flowdc.errors import InputError
from flowdc.manager.manifests import spreadsheet
from tests.support.manifests import A, B, C, table_of

PHOTOS = [["url", "label"], [A, "cat"], [B, "dog"]]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


@pytest.fixture
def read(tmp_path):
    def read(book, **options):
        book.save(tmp_path / "m.xlsx")
        return table_of(tmp_path / "m.xlsx", **options).to_pydict()

    return read


def test_the_table_is_found_among_notes_titles_and_margins(read):
    rows = [
        ["Survey"],
        [],
        [None, "Link", "id", "seen", "kg"],
        [None, A, "007", datetime.date(2024, 1, 2), 4.5],
        [],
        [None, B, 8, datetime.datetime(2024, 3, 4, 5, 6), None],
    ]
    assert read(workbook(Notes=[["Source", C]], Photos=rows)) == {
        "Link": [A, B],
        "id": ["007", "8"],
        "seen": ["2024-01-02", "2024-03-04T05:06:00"],
        "kg": ["4.5", None],
    }


def test_a_merged_label_belongs_to_each_of_its_rows(read):
    book = workbook(Photos=PHOTOS)
    book["Photos"].merge_cells("B2:B3")
    assert read(book)["label"] == ["cat", "cat"]


def test_several_sheets_of_urls_need_a_choice(read):
    book = workbook(Train=PHOTOS, Test=[[C], [A]])
    with pytest.raises(InputError, match=r"Train, Test.*--sheet"):
        read(book)
    with pytest.raises(InputError, match='no sheet "Val"'):
        read(book, sheet="Val")
    assert read(book, sheet="test") == {"url": [C, A]}


# The oldest python-calamine has no limit of its own, and meets ours.
@pytest.mark.parametrize(
    ("cell", "limit"), [("XFD100000", "(limit|800.0 MB)"), ("CU1000000", "800.0 MB")]
)
def test_a_stray_cell_far_away_is_refused_before_it_fills_memory(read, cell, limit):
    book = workbook(Photos=PHOTOS)
    book["Photos"][cell] = "x"
    with pytest.raises(InputError, match=f"{limit}.*stray value"):
        read(book)


def test_a_column_that_is_first_used_far_down_is_kept(read, monkeypatch):
    monkeypatch.setattr(spreadsheet, "_SAMPLE_ROWS", 2)
    assert read(workbook(Photos=[*PHOTOS, [C, "ant", "late"]]))["column_3"] == [None, None, "late"]


def test_a_title_above_rows_without_a_header_is_skipped(read):
    columns = read(workbook(Photos=[["Survey 2024"], *PHOTOS[1:]]))
    assert columns == {"url": [A, B], "column_2": ["cat", "dog"]}
