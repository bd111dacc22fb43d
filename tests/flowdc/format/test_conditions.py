import operator
import pickle
import random
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import flowdc
from flowdc.format.column_types import recorded_types
from flowdc.format.conditions import Condition, standing_rows
from flowdc.format.dataset import Dataset
from flowdc.loaders import ShardDataset
from tests.support.datasets import image_bytes, make_dataset

LONG = 1234567890123456780
ROWS = pa.table(
    {
        "id": ["007", "7", None],
        "width": ["90", "1000", ""],
        "height": ["100", "200.0", "NA"],
        'odd "name"': [1, 2, 3],
        "at": [datetime(2020 + n, 1, 2, tzinfo=UTC) for n in range(3)],
        "long": [str(LONG), f"{LONG + 1}.0", str(LONG + 2)],
        "ratio": ["2.50", "1e-3", "nan"],
        "score": [0.1, 0.9, float("nan")],
        "safe": ["True", "false", "null"],
        "mixed": ["90", "1000", "unknown"],
        "country": ["NA", "DE", None],
        "day": ["2019-12-31", "2020", "2021-01-01"],
        "blank": [None, "", "NA"],
        "tags": [[1], [5], []],
        "meta": [{"a": 1}, {"a": 2}, None],
        "json": ['{"a": 1}', '{"a": 2}', None],
    }
)


def chosen(text, table=ROWS, part=1, **options):
    """The table is read `part` rows at a time, as if those were its partitions."""
    parts = [table.slice(start, part) for start in range(0, len(table), part)]
    condition = Condition(text, table.schema, lambda columns: parts, **options)
    flags = [flag for rows in parts for flag in condition.matching(rows)]
    return [row for row, flag in enumerate(flags) if flag]


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("id = '007'", [0]),
        ("id = '7'", [1]),
        ("id = 7 AND id < 10", [0, 1]),
        ("id IS NULL", [2]),
        ("WIDTH > 200 -- wide", [1]),
        ("width > '200'", [1]),
        ("width < height", [0]),
        ("width BETWEEN 1 AND 100 AND id = '007'", [0]),
        ("width * height > 10000", [1]),
        ("least(width, height) = 200", [1]),
        ("coalesce(width, '0') < height", [0]),
        ("CASE WHEN safe THEN width ELSE height END > '100'", [1]),
        ("coalesce(width, '') = ''", [2]),
        ("width = '90.4' OR width = 90.4 OR width = '090'", []),
        ("width IN [90, 5] OR width IN ['1000']", [0, 1]),
        ("width IN (SELECT 90)", [0]),
        ("width LIKE '10%' AND width > 99 AND length(width) = 4 AND width[1:2] = '10'", [1]),
        ("id || '' = '007' AND id::VARCHAR < '1'", [0]),
        ("width = trim(' 90')", [0]),
        ("height = 200 AND height = '200' AND height IN ('200.00', '3')", [1]),
        ("height IS NULL AND height = 'NA'", [2]),
        ("height::INT < 150", [0]),
        ("nullif(height, 'NA') IS NULL", [2]),
        ("nullif(height, 100) > 0", [1]),
        ("nullif(width, '') > '200'", [1]),
        (f"long > {LONG + 1}", [2]),
        (f"long = '{LONG + 1}' AND long % 2 = 1", [1]),
        ("ratio = '2.5' AND ratio > 0.001", [0]),
        ("ratio > 0", [0, 1]),
        ("score > 0.5", [1]),
        ("isnan(score) AND score IS NULL", [2]),
        ("safe", [0]),
        ("NOT safe", [1]),
        ("safe = 'true' AND safe = true", [0]),
        ("mixed = 'unknown' OR mixed = '90'", [0, 2]),
        ("TRY_CAST(mixed AS DOUBLE) > 100", [1]),
        ("mixed::VARCHAR > '5'", [0, 2]),
        ("coalesce(mixed, '') LIKE '%0'", [0, 1]),
        ("country = 'NA' AND country IS NOT NULL", [0]),
        ("country < day::VARCHAR OR country > country", []),
        ("country IN ('DE', NULL) AND nullif(country, 'NA') > 'A'", [1]),
        ("day >= '2020-06-01'", [2]),
        ("blank > 5 OR blank < width OR blank > '5'", []),
        ("blank = 'NA'", [2]),
        ('"odd ""name""" > 1', [1, 2]),
        ('"odd ""name""" LIKE \'2%\' OR "odd ""name""" = \'1.2\'', [1]),
        ("\"at\" >= '2021-01-01'", [1, 2]),
        ("len(list_filter(tags, lambda width: width > 2)) > 0", [1]),
        ("meta.a = 2 AND (json->>'a') = '2' AND (json->'a') = 2", [1]),
        ("country.lower() = 'de'", [1]),
        ("true", [0, 1, 2]),
    ],
)
def test_conditions(condition, rows):
    assert chosen(condition) == chosen(condition, part=3) == rows


@pytest.mark.parametrize("seed", range(12))
def test_numbers_compare_exactly_however_they_are_spelt_and_divided(seed):
    chance = random.Random(seed)
    base = chance.choice([0, 95, LONG, 10**30])
    numbers = [[Decimal(base + chance.randint(-9, 9)) for _ in range(12)] for _ in "ab"]
    if seed % 2:
        numbers[0][-1] = Decimal(f"{base}.5")
    spelt = [
        [chance.choice(["{}", " {} ", "{:.1f}", "{:+.2f}"]).format(number) for number in column]
        for column in numbers
    ]
    table, pivot = pa.table(spelt, ["a", "b"]), numbers[0][0]
    for sign, compare in {"<": operator.lt, "=": operator.eq, ">=": operator.ge}.items():
        for other, values in {"b": numbers[1], f"'{pivot}'": [pivot] * 12}.items():
            expected = [n for n, a in enumerate(numbers[0]) if compare(a, values[n])]
            assert chosen(f"a {sign} {other}", table, chance.randint(3, 12)) == expected


@pytest.mark.parametrize(
    ("other", "rows"), [("1.23457E+18", [1, 2]), ("0.25", [1]), ("-", [1]), ("-7.", [1])]
)
def test_long_ids_stay_exact_beside_another_value(other, rows):
    assert chosen(f"id > {LONG}", pa.table({"id": [str(LONG), str(LONG + 1), other]})) == rows


def test_infinity_is_a_number():
    assert chosen("a > 5 AND a <= 'inf'", pa.table({"a": ["7", "Infinity", "-inf"]})) == [0, 1]


def test_whole_numbers_beyond_128_bits_are_exact():
    table = pa.table({"a": [str(10**45), str(10**45 + 1)], "b": [str(10**45 + 1)] * 2})
    assert chosen("a < b", table) == [0]
    assert chosen(f"a = '{10**45 + 1}'", table) == [1]


@pytest.mark.parametrize(
    "condition",
    [
        "mixed > 100",
        "mixed = 90",
        "mixed > '100'",
        "mixed < width",
        "mixed < day",
        "mixed * 2 > 1",
        "mixed BETWEEN '1' AND '5'",
        "coalesce(mixed, '0') > '5'",
        "nullif(mixed, 'unknown') > '5'",
        "greatest(mixed, day) = 'x'",
    ],
)
def test_a_word_among_numbers_is_named_with_the_remedy(condition):
    with pytest.raises(flowdc.InputError, match=r"it has 'unknown'.*TRY_CAST\(\"mixed\" AS DOUBLE"):
        chosen(condition)


@pytest.mark.parametrize(
    "condition",
    [
        *["", "5", "id", "true, true", "colour = 1", "count(*) > 1", "true; SELECT 1", "\0"],
        *["true FROM range(3)", "true WHERE false", "safe no", "#1 = 0", "COLUMNS(*) = 1"],
        *["true UNION SELECT false", "width > '1,000'", "\udc80", "true\0 AND false"],
    ],
)
def test_what_is_no_condition_is_refused(condition):
    with pytest.raises(flowdc.InputError, match="on the columns id, width"):
        chosen(condition)


def test_a_condition_reads_no_file(tmp_path):
    (path := tmp_path / "ids.csv").write_text("id\n7\n")
    with pytest.raises(flowdc.InputError):
        chosen(f"id IN (SELECT id::VARCHAR FROM read_csv('{path}'))")


def marked(*names):
    """Each column has an x in a row of its own."""
    return pa.table({name: ["x" if row == name else "y" for row in names] for name in names})


@pytest.mark.parametrize(
    ("name", "columns", "spellings"),
    [
        ("status", ["status", "manifest_status"], ["flowdc_status", "manifest_status"]),
        ("HOST", ["host", "manifest_host"], ["flowdc_host", "manifest_host"]),
        ("status", ["status", "Status"], ["flowdc_status", "Status"]),
        ("exif", ["exif", "manifest_exif"], ["flowdc_exif", "manifest_exif"]),
        ("url", ["url", "URL"], ["flowdc_url", "URL"]),
        ("WIDTH", ["width", "Width"], ["width", "Width"]),
        ("size", ["manifest_size", "manifest_manifest_size"], None),
    ],
)
def test_a_name_with_two_meanings_is_refused_with_both_spellings(name, columns, spellings):
    table, (first, second) = marked(*columns), spellings or columns
    with pytest.raises(flowdc.InputError, match=f'Write "{first}" for .*, or "{second}" for'):
        chosen(f"{name} = 'x'", table)
    assert chosen(f"{first} = 'x' AND {second} = 'y'", table) == [0]
    assert chosen(f"\"{second}\" = 'x'", table) == [1]


def test_a_name_with_one_meaning_is_taken():
    assert chosen("Status = 'x'", marked("url", "manifest_status")) == [1]
    assert chosen("url = 'x'", marked("url", "URL"), url_column="URL") == [0]


def test_a_condition_that_chose_rows_before_is_not_refused():
    assert chosen("host = 'x'", marked("host", "manifest_host"), was_accepted=True) == [1]
    assert chosen("mixed > '5'", was_accepted=True) == [0, 2]
    assert chosen("width > '2-1'", was_accepted=True) == [0]


def test_some_rows_of_a_manifest_answer_as_all_of_it_does():
    whole = pa.table(
        {"version": ["1.1", "1.10", "1.2.3"], "width": ["NA", "", "7"], "zip": ["7", "7.0", "007"]}
    )
    types = recorded_types(whole.schema, lambda columns: [whole])
    for text in ("version = '1.1'", "width IS NULL", "zip = '7'"):
        assert chosen(text, whole.slice(0, 2), recorded=types) == chosen(text, whole)
    with pytest.raises(flowdc.InputError, match="rows of the manifest that were not taken"):
        chosen("version > 1", whole.slice(0, 2), recorded=types)


def test_standing_rows_are_filtered_and_checked_at_once(tmp_path):
    dataset = Dataset(make_dataset(tmp_path, [image_bytes(), None] * 3, chunk_size=4))
    tables = standing_rows(dataset, "status != 'success'", ["row"])
    assert [table.to_pydict() for table in tables] == [{"row": [1, 3]}, {"row": [5]}]
    assert sum(map(len, standing_rows(dataset, "key > 3 OR key = '000000000000'"))) == 3
    with pytest.raises(flowdc.InputError, match='no column "colour"'):
        standing_rows(dataset, columns=["colour"])


def test_a_loader_widens_a_type_for_a_shard_that_arrives_later(tmp_path):
    make_dataset(tmp_path, [image_bytes()] * 2, columns={"a": ["7", "7.4"]}, chunk_size=1)
    [summary] = tmp_path.glob("00001*.json")
    content = summary.read_bytes()
    summary.unlink()
    early = pickle.loads(pickle.dumps(ShardDataset(tmp_path, partial=True).filter("a = 7")))
    summary.write_bytes(content)
    later = early.with_shards(early.available_shards())
    assert (len(later.shard_names), len(later)) == (2, 1)


def test_text_that_is_not_utf_8_can_be_compared_and_grouped(tmp_path):
    notes = pa.array([b"caf\xe9 \xff", b" a"]).view(pa.string())
    assert chosen("trim(note) = 'a'", pa.table({"note": notes})) == [1]
    items = [image_bytes((0, 0, 0)), image_bytes((9, 99, 9))]
    dataset = ShardDataset(make_dataset(tmp_path, items, columns={"note": notes}))
    assert len(dataset.split([1], group_by="note")[0]) == 2
