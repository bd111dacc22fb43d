"""Updates, removals, repairs and choices, combined as a dataset's life combines them."""

import contextlib
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.manager import download
from flowdc.manager.dataset import change
from flowdc.manager.stages import order
from tests.support.living import (
    OPTIONS,
    assert_holds,
    dataset_files,
    die,
    fetch,
    md5,
    moved,
    photo_rows,
    stock_samples,
)
from tests.support.origin import photo

QUIET = {"quiet": True, "processes": 1}


def renamed(rows, **names):
    return [{names.get(name, name): cell for name, cell in row.items()} for row in rows]


def items(folder):
    return [sample["jpg"] for sample in stock_samples(folder).values()]


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


@contextlib.contextmanager
def stopped_at(owner, name):
    def stop(*args, **kwargs):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, stop)
        yield


def with_an_outdated_sample(origin, out):
    rows = photo_rows(origin, range(2), id=str)
    fetch(rows, out)
    die(origin, "new")
    new = [moved(origin, rows[0], "new"), rows[1]]
    assert fetch(new, out, update=True, id_col="id").outdated == 1
    return new


def test_repair_without_a_plan_does_not_finish_an_update_with_wrong_labels(origin, tmp_path):
    rows = photo_rows(origin, range(2))
    fetch(rows, tmp_path)
    new = [rows[0] | {"label": "zebra"}, rows[1] | {"label": "ant"}]
    with stopped_at(download, "run_stages"):
        fetch(new, tmp_path, update=True)
    shutil.rmtree(tmp_path / ".flowdc")
    flowdc.verify(tmp_path, repair=True)
    labels = {key: sample["json"]["label"] for key, sample in stock_samples(tmp_path).items()}
    assert (flowdc.status(tmp_path).finished, labels) == (False, {0: "cat", 1: "owl"})
    fetch(new, tmp_path)
    assert_holds(tmp_path, new)


def test_rows_that_become_duplicates_lose_no_items_unasked(origin, tmp_path):
    rows = photo_rows(origin, range(14), id=str)
    fetch(rows, tmp_path, dedupe=True)
    die(origin, "none")
    fetch([moved(origin, row, "none") for row in rows], tmp_path, update=True, id_col="id")
    assert flowdc.status(tmp_path).successes == 14


def test_rows_that_move_to_a_listed_url_lose_no_items_unasked(origin, tmp_path):
    rows = photo_rows(origin, range(14), id=str)
    fetch(rows, tmp_path)
    new = [moved(origin, row, "placeholder") for row in rows]
    flowdc.remove(tmp_path, urls=[new[0]["url"]], **QUIET)
    with pytest.raises(flowdc.InputError, match="14 of the 14 stored items"):
        fetch(new, tmp_path, update=True, id_col="id")
    assert flowdc.status(tmp_path).successes == 14


def test_an_item_stays_while_its_duplicate_row_does(origin, tmp_path):
    rows = [row | {"id": str(n)} for n, row in enumerate(photo_rows(origin, [0, 0, 1]))]
    fetch(rows, tmp_path, dedupe=True)
    die(origin, 0)
    fetch(rows[1:], tmp_path, update=True, id_col="id")
    assert photo(0) in items(tmp_path)


def test_an_item_stays_if_its_url_passes_to_another_id(origin, tmp_path):
    rows = photo_rows(origin, range(2), id=str)
    fetch(rows, tmp_path)
    die(origin, 0)
    new = [moved(origin, rows[0], 1), moved(origin, rows[1], 0)]
    fetch(new, tmp_path, update=True, id_col="id")
    assert photo(0) in items(tmp_path)


def test_verify_passes_after_a_shard_was_emptied_and_its_partition_changed(origin, tmp_path):
    rows = photo_rows(origin, range(2), id=str)
    fetch(rows, tmp_path)
    new = [moved(origin, rows[0], "new"), rows[1]]
    fetch(new, tmp_path, update=True, id_col="id")
    fetch(new[1:], tmp_path, update=True)
    assert fetch([rows[1] | {"label": "bat"}], tmp_path, update=True).finished
    assert flowdc.verify(tmp_path).ok


def test_a_renamed_hash_column_does_not_make_an_outdated_item_current(origin, tmp_path):
    rows = photo_rows(origin, range(2), md5=md5)
    fetch(rows, tmp_path, hash_col="md5")
    new = [rows[0] | {"md5": md5("other"), "caption": "other"}, rows[1]]
    assert fetch(new, tmp_path, update=True).outdated == 1
    new = renamed(new, md5="checksum")
    assert fetch(new, tmp_path, update=True, hash_col="checksum").outdated == 1


def test_an_outdated_sample_keeps_label_and_caption_if_columns_are_renamed(origin, tmp_path):
    new = renamed(with_an_outdated_sample(origin, tmp_path), label="species", caption="text")
    fetch(new, tmp_path, update=True, label_col="species", caption_col="text")
    sample = stock_samples(tmp_path)[0]
    assert (sample["json"]["label"], sample["txt"]) == ("cat", b"photo 0")


def test_an_outdated_sample_keeps_a_value_that_fits_the_new_type(origin, tmp_path):
    rows = photo_rows(origin, range(2), id=str, year=lambda n: ["1999", "n/a"][n])
    fetch(rows, tmp_path)
    die(origin, "new")
    new = [moved(origin, rows[0], "new", year=1999), rows[1] | {"year": None}]
    fetch(new, tmp_path, update=True, id_col="id")
    assert "1999" in stock_samples(tmp_path)[0]["json"]["metadata"]


def test_remove_works_on_a_copy_with_an_outdated_sample(origin, tmp_path):
    with_an_outdated_sample(origin, tmp_path)
    shutil.rmtree(tmp_path / ".flowdc")
    assert flowdc.remove(tmp_path, where="id = '1'", **QUIET).samples == 1


def test_both_urls_of_an_outdated_sample_stay_out(origin, tmp_path):
    new = with_an_outdated_sample(origin, tmp_path)
    flowdc.remove(tmp_path, where="id = '0'", **QUIET)
    origin.answers.clear()
    fetch(new[1:], tmp_path, update=True)
    assert fetch(new, tmp_path, update=True).successes == 1


def test_a_narrower_where_holds_for_the_next_update(origin, tmp_path):
    rows = photo_rows(origin, range(4))
    fetch(rows[:2], tmp_path)
    fetch(rows[:2], tmp_path, where="label = 'cat'")
    fetch(rows, tmp_path, update=True)
    assert origin.seen["/photo/3.jpg"] == 0


def test_a_limit_of_an_earlier_run_removes_nothing_from_a_reordered_manifest(origin, tmp_path):
    rows = photo_rows(origin, range(8))
    fetch(rows, tmp_path, limit=2)
    fetch(rows, tmp_path, where="label = 'cat'")
    changes = fetch(rows[::-1], tmp_path, update=True, dry_run=True).changes
    assert (changes.new, changes.removed) == (0, 0)


def test_reuse_supplies_a_replacement(origin, tmp_path):
    rows = photo_rows(origin, range(2), id=str)
    new = [moved(origin, rows[0], "new"), rows[1]]
    fetch(rows, tmp_path / "a")
    fetch(new, tmp_path / "b")
    die(origin, "new")
    status = fetch(new, tmp_path / "a", update=True, id_col="id", reuse=[str(tmp_path / "b")])
    assert status.outdated == 0


def test_read_ledger_in_the_middle_of_an_update_raises_our_error(origin, tmp_path):
    rows = photo_rows(origin, range(2), id=str)
    fetch(rows, tmp_path)
    new = [row | {"width": 1} for row in (moved(origin, rows[0], "new"), rows[1])]
    with stopped_at(order, "pending_rewrites"):
        fetch(new, tmp_path, update=True, id_col="id")
    with pytest.raises(flowdc.DatasetError):
        flowdc.read_ledger(tmp_path)


def test_a_dry_run_changes_nothing_beside_a_cut_tar(origin, tmp_path):
    fetch(photo_rows(origin, range(3)), tmp_path)
    cut(tmp_path / "00000.tar", 6000)
    before = dataset_files(tmp_path)
    with pytest.raises(flowdc.DatasetError, match="verify --repair"):
        flowdc.remove(tmp_path, where="row = 0", dry_run=True, **QUIET)
    assert [name for name, now in dataset_files(tmp_path).items() if now != before.get(name)] == []


def test_resume_goes_on_with_an_update_that_was_killed_once_it_held(origin, tmp_path):
    rows, out = photo_rows(origin, range(2)), tmp_path / "out"
    pq.write_table(pa.Table.from_pylist(rows[:1]), tmp_path / "1.parquet")
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "2.parquet")
    flowdc.download(tmp_path / "1.parquet", out, **OPTIONS)
    with stopped_at(change, "finish_change"):
        flowdc.download(tmp_path / "2.parquet", out, update=True, **OPTIONS)
    assert flowdc.resume(out, quiet=True).successes == 2
