import datetime
import decimal
import json
import random
import subprocess
import sys
import uuid
from collections import Counter
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdc.cli import main
from flowdc.errors import DatasetError, InputError
from flowdc.format.ledger import DUPLICATE_HINT, FOLDER_HINT, LABEL_HINT, NO_CLASS, ROW_FIELDS
from flowdc.locations import parse_location
from flowdc.manager.dataset.plan import PlannedPartition, load_plan, partition_path
from flowdc.manager.manifests import sizes as row_sizes
from flowdc.manager.manifests import tables
from flowdc.manager.planning import (
    captions,
    planner,
    sorter,
    survey,
)
from flowdc.manager.planning import partitions as partition_files
from flowdc.urls import MAX_URL_LENGTH
from tests.support.manifests import A, B, planned


def urls_of(host_sizes):
    urls = [f"http://h{h}.example/{n}" for h, size in enumerate(host_sizes) for n in range(size)]
    random.Random(0).shuffle(urls)
    return pa.table({"url": urls})


def rows_of(partitions):
    return pa.concat_tables(partitions).sort_by("row")


@pytest.fixture(scope="module")
def reused(tmp_path_factory):
    return tmp_path_factory.mktemp("plan")


@pytest.mark.parametrize("grouping", ["standard", "host"])
@given(sizes=st.lists(st.integers(1, 25), min_size=1, max_size=8), chunk_size=st.integers(5, 40))
def test_every_row_is_kept_once_within_the_chunk_size(reused, grouping, sizes, chunk_size):
    table = urls_of(sizes)
    plan, partitions = planned(table, reused, grouping=grouping, chunk_size=chunk_size)
    assert rows_of(partitions)["row"].to_pylist() == list(range(sum(sizes)))
    assert rows_of(partitions)["url"].equals(table["url"])
    assert len(list(reused.iterdir())) == len(partitions) + 1
    for summary, partition in zip(plan.partitions, partitions, strict=True):
        assert 0 < len(partition) <= chunk_size
        assert partition.equals(partition.sort_by("row"))
        host, count = Counter(partition["host"].to_pylist()).most_common(1)[0]
        assert summary == PlannedPartition(
            len(partition), host if 2 * count > len(partition) else None
        )
    if grouping == "standard":
        assert {len(partition) for partition in partitions[:-1]} <= {chunk_size}
    else:
        spread = Counter(host for p in partitions for host in set(p["host"].to_pylist()))
        assert spread == {f"h{h}.example": -(-size // chunk_size) for h, size in enumerate(sizes)}
        smallest = sorted(map(len, partitions))[:2]
        assert len(smallest) == 1 or sum(smallest) > chunk_size


@pytest.mark.parametrize("grouping", ["standard", "host"])
def test_sorting_on_disk_in_many_batches_gives_the_same_partitions(tmp_path, grouping):
    table = pa.concat_tables([urls_of([900, 350, 40] + [3] * 100), urls_of([500])])
    options = {"grouping": grouping, "chunk_size": 100, "dedupe": True}
    in_memory = planned(table, tmp_path, **options)
    with (
        mock.patch.object(tables, "BATCH_ROWS", 77),
        mock.patch.object(row_sizes, "BATCH_ROWS", 77),
        mock.patch.object(sorter, "MEMORY_BYTES", 20_000),
        mock.patch.object(survey, "STRETCH_BYTES", 5_000),
    ):
        assert planned(table, tmp_path, **options) == in_memory
    assert in_memory[0].duplicate_urls == 500


def test_the_default_grouping_depends_on_the_hosts(tmp_path):
    assert planned(pa.table({"url": [A, B, "UNKNOWN"]}), tmp_path)[0].grouping == "standard"
    plan, _ = planned(urls_of([2, 5]), tmp_path)
    assert (plan.grouping, plan.hosts) == ("host", 2)
    assert plan.largest_hosts == [("h1.example", 5), ("h0.example", 2)]


def test_the_standard_grouping_mixes_evenly_by_its_seed(tmp_path):
    table = urls_of([10_000])
    plan, partitions = planned(table, tmp_path, chunk_size=1000)
    for bucket in (lambda row: row // 1000, lambda row: row % 10):
        cells = [Counter(map(bucket, partition["row"].to_pylist())) for partition in partitions]
        chi_square = sum((cell[b] - 100) ** 2 / 100 for cell in cells for b in range(10))
        assert 45 < chi_square < 130  # 81 degrees of freedom
    assert planned(table, tmp_path, chunk_size=1000, seed=1)[0].digest != plan.digest
    # Released datasets are planned again on resume, so this may never change.
    assert plan.digest == "2c01e5cb3a0cb98c2f163e1cb8b8461f"


PIECES = ["http://", "HTTPS://", "ftp://", "a.b", "ñ", "[::1]", ":80", ":8", "u:p@", *"/?#\\ \n"]
PIECES += ["s3://", "bucket", "file://", "./", ".jpg"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), max_size=30))
def test_hosts_are_those_that_the_worker_will_see(reused, texts):
    urls = [A, None, A + "x" * MAX_URL_LENGTH, *texts, *(f" http://{text}" for text in texts)]
    plan, partitions = planned(pa.table({"url": urls}), reused)
    rows = rows_of(partitions)  # a text that joins URLs has become several
    hosts = [url and url.origin.host for url in map(parse_location, rows["url"].to_pylist())]
    assert rows["host"].to_pylist() == hosts
    single = [url for url in urls if not url or url.count("://") < 2]
    planned_urls = iter(rows["url"].to_pylist())
    assert all(url in planned_urls for url in single)  # unchanged, and in their order
    assert plan.invalid_urls == hosts.count(None)


def test_duplicates_keep_their_rows_and_dedupe_marks_all_but_the_first(tmp_path):
    table = pa.table({"url": [A, B, A, None, None, "x", "x", f" {A}"]})
    plan, partitions = planned(table, tmp_path)
    assert (plan.duplicate_urls, partitions[0].schema) == (2, ROW_FIELDS)
    marks = rows_of(planned(table, tmp_path, dedupe=True, chunk_size=2)[1])[DUPLICATE_HINT]
    assert [row for row, mark in enumerate(marks.to_pylist()) if mark] == [2, 7]


@pytest.mark.parametrize(
    ("labels", "classes", "numbers"),
    [
        (["dog", None, " ", " cat ", "cat"], ["cat", "dog"], [1, NO_CLASS, NO_CLASS, 0, 0]),
        ([10, 9, None], ["9", "10"], [1, 0, NO_CLASS]),
        (["10", "9", "007"], ["007", "9", "10"], [2, 1, 0]),
        ([10.0, 9.0, float("nan")], ["9", "10"], [1, 0, NO_CLASS]),
        (["é", "e\u0301"], ["é"], [0, 0]),
        ([None], [], [NO_CLASS]),
    ],
)
def test_classes_come_from_one_sorted_list(tmp_path, labels, classes, numbers):
    table = pa.table({"url": [A] * len(labels), "label": labels})
    plan, partitions = planned(table, tmp_path, chunk_size=2)
    rows = rows_of(partitions).to_pydict()
    assert (plan.classes, rows["class_id"]) == (classes, numbers)
    assert rows[LABEL_HINT] == [None if n == NO_CLASS else classes[n] for n in numbers]


def test_folders_are_safe_short_and_distinct(tmp_path):
    labels = ["Apis mellifera", "猫", None, "_unlabelled", "cat", "Cat", "a/b", "a b", "..", "-rf"]
    labels += ["/etc/x", "$(id)", "\x1b[0m", "NUL", "é" * 200, "é" * 201]
    table = pa.table({"url": [A] * len(labels), "label": labels})
    folders = rows_of(planned(table, tmp_path, layout="imagefolder")[1])[FOLDER_HINT].to_pylist()
    assert folders[:3] == ["Apis_mellifera", "猫", "_unlabelled"]
    assert len({folder.casefold() for folder in folders}) == len(labels)
    for folder in folders:
        assert 0 < len(folder.encode()) <= 64
        assert all(c.isalnum() or c in "_+" for c in folder)


def test_other_columns_arrive_intact_under_ledger_names(tmp_path):
    extras = {
        "day": [datetime.date(2024, 1, 2), None],
        "at": pa.array([1, 2], pa.timestamp("ns", "UTC")),
        "price": [decimal.Decimal("1.10"), None],
        "score": [float("inf"), 0.5],
        "raw": [b"\xff", b""],
        "tags": [["a"], []],
        "box": [{"x": 1}, None],
        "nothing": [None, None],
    }
    encoded = {
        "view": pa.array(["a", "b"], pa.string_view()),
        "category": pa.array(["a", "b"]).dictionary_encode(),
        "uuid": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
    }
    table = pa.table({"link": [A, B], "url": ["x", "y"], "row": [7, 7], **extras, **encoded})
    rows = rows_of(planned(table, tmp_path, chunk_size=1)[1])
    own = ["link", "manifest_url", "manifest_row", *extras, *encoded]
    assert rows.column_names == [*ROW_FIELDS.names, *own]
    assert rows.select(list(extras)).to_pydict() == pa.table(extras).to_pydict()
    assert rows["view"].to_pylist() == rows["category"].to_pylist() == ["a", "b"]
    assert rows["uuid"].to_pylist() == [str(uuid.UUID(int=1)), None]


def test_digests_are_checked_before_anything_is_planned(tmp_path):
    digests = ["a" * 32, "B" * 40, "0" * 64, None, "", "a" * 33]
    table = pa.table({"url": [A] * 6, "md5": digests})
    with pytest.raises(InputError, match=r"row 6.*--hash-col"):
        planned(table, tmp_path, hash_col="md5")
    assert not list(tmp_path.iterdir())
    assert planned(table[:5], tmp_path, hash_col="md5")[0].rows == 5


def test_only_a_whole_plan_of_a_known_version_is_loaded(tmp_path):
    assert load_plan(tmp_path / "absent") is None
    plan, _ = planned(urls_of([3, 4]), tmp_path, chunk_size=2)
    assert load_plan(tmp_path) == plan
    partition_path(tmp_path, 1).unlink()
    assert load_plan(tmp_path) is None
    (tmp_path / "plan.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(DatasetError, match="Upgrade"):
        load_plan(tmp_path)


@pytest.mark.slow
def test_the_command_plans_more_partitions_than_it_may_open_files(tmp_path):
    pq.write_table(urls_of([150, 50]), tmp_path / "m.parquet")
    script = 'ulimit -n 40 && exec "$0" -m flowdc plan m.parquet -o out --chunk-size 1'
    done = subprocess.run(
        ["sh", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "200 of 1 row, grouped by host" in done.stdout
    assert "150   75.0%  h0.example" in done.stdout


def test_the_command_shows_what_deserves_a_look(tmp_path, capsys):
    (path := tmp_path / "m.csv").write_text(f"url;label\n{A};cat\x1b\n{A};Cat\x1b\nx;\n")
    assert main(["plan", str(path), "-o", str(tmp_path / "out")]) == 0
    shown = capsys.readouterr().out
    for fact in ("semicolon", "data row 3", "1 row with a repeated", r'"Cat\x1b" and "cat\x1b"'):
        assert fact in shown


@pytest.mark.parametrize("on_disk", [False, True])
def test_dedupe_keeps_a_url_s_other_captions_with_its_first_row(tmp_path, monkeypatch, on_disk):
    if on_disk:
        for module in (tables, row_sizes):
            monkeypatch.setattr(module, "BATCH_ROWS", 7)
        monkeypatch.setattr(sorter, "MEMORY_BYTES", 500)
        monkeypatch.setattr(captions, "_ROWS_PER_KEY", 5)
    chance = random.Random(0)
    rows = [(f"{A}?{chance.randrange(30)}", chance.choice([*"abcde", None])) for _ in range(100)]
    table = pa.table(list(zip(*rows, strict=True)), ["url", "caption"])
    _, [partition] = planned(table, tmp_path, dedupe=True)
    for row in partition.to_pylist():
        own, *later = (caption for url, caption in rows if url == row["url"])
        others = [c for c in dict.fromkeys(later) if c not in (own, None)]
        assert row["other_captions"] == (None if row[DUPLICATE_HINT] else others or None)


def test_dedupe_takes_captions_from_a_url_s_earliest_repeats_only(tmp_path):
    rows = 150_000  # so that each URL's repeats come from DuckDB in several batches
    table = pa.table({"url": [A, B] * (rows // 2), "caption": list(map(str, range(rows)))})
    plan, [partition] = planned(table, tmp_path, dedupe=True, chunk_size=rows)
    assert plan.duplicate_urls == rows - 2
    for first, others in enumerate(partition["other_captions"][:2].to_pylist()):
        assert others == [str(first + 2 * n) for n in range(1, captions.MAX_OTHER_ROWS + 1)]


def test_what_a_killed_planning_spilled_goes_with_the_next(tmp_path):
    (spill := tmp_path / planner._SCRATCH / "killed").mkdir(parents=True)
    (spill / "blocks").touch()
    planned(urls_of([3]), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"plan.json", "partition-00000.parquet"}


def test_dedupe_keeps_whole_lists_of_captions(tmp_path):
    table = pa.table({"url": [A, B, A], "captions": [["a"], ["b"], ["c", "d"]]})
    _, [partition] = planned(table, tmp_path, dedupe=True)
    assert partition["other_captions"].to_pylist() == [["c", "d"], None, None]


def test_duplicates_are_urls_with_the_same_bytes(tmp_path):
    chance = random.Random(0)
    ends = ["".join(chance.choices("ab", k=chance.randrange(7))) for _ in range(3000)]
    urls = [
        f"http://a/{'x' * chance.randrange(20)}{end}{'y' * chance.choice([0, 9])}" for end in ends
    ]
    plan, _ = planned(pa.table({"url": [*urls, f" {urls[0]}\n"]}), tmp_path)
    assert plan.duplicate_urls == len(urls) - len(set(urls)) + 1


@pytest.mark.parametrize("grouping", ["standard", "host"])
def test_large_rows_make_smaller_partitions_however_they_are_read(tmp_path, monkeypatch, grouping):
    monkeypatch.setattr(partition_files, "MAX_PARTITION_BYTES", 100_000)
    table = urls_of([300, 50])
    notes = ["x" * (200_000 if row == 7 else 9_000 if row < 90 else 9) for row in range(350)]
    table = table.append_column("notes", pa.array(notes))
    plan, partitions = in_memory = planned(table, tmp_path, chunk_size=100, grouping=grouping)
    assert sorted(pa.concat_tables(partitions)["row"].to_pylist()) == list(range(350))
    assert all(len(p) == 1 or sum(map(len, p["notes"].to_pylist())) < 100_000 for p in partitions)
    assert "fewer than --chunk-size" in plan.notices[0]
    monkeypatch.setattr(sorter, "MEMORY_BYTES", 20_000)
    monkeypatch.setattr(sorter, "_MOST_BANDS", 2)
    for module in (tables, row_sizes):
        monkeypatch.setattr(module, "BATCH_ROWS", 7)
    assert planned(table, tmp_path, chunk_size=100, grouping=grouping) == in_memory


def test_text_that_is_not_utf_8_ends_as_a_row_or_a_message(tmp_path):
    broken = pa.array([A.encode(), b"http://a\xff.example/1", b"x\xff"]).view(pa.string())
    plan, _ = planned(pa.table({"url": broken}), tmp_path)
    assert (plan.hosts, plan.invalid_urls) == (1, 2)
    with pytest.raises(InputError, match="not UTF-8"):
        planned(pa.table({"url": [A] * 3, "label": broken}), tmp_path)
