"""A stored item goes only when the user asked, or when its replacement is committed."""

import os

import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.manager.removal import remove
from tests.support.living import (
    OPTIONS,
    assert_holds,
    dataset_files,
    die,
    fetch,
    md5,
    moved,
    photo_rows,
)
from tests.support.origin import photo, reply


def test_an_item_stays_in_its_earlier_form_until_the_new_one_is_stored(origin, tmp_path):
    rows = photo_rows(origin, range(4), id=str, license=lambda n: "cc0")
    fetch(rows, tmp_path)
    new = [moved(origin, row, f"new{row['id']}", label="bat", license="by") for row in rows[:2]]
    die(origin, 0, 1, "new1")

    status = fetch(new + rows[2:], tmp_path, update=True, id_col="id")
    samples = assert_holds(tmp_path, new[:1] + rows[1:])
    assert sorted(samples) == [0, 1, 2, 3]
    assert (status.successes, status.outdated) == (4, 1)
    assert "1 sample(s) keep their earlier item" in str(flowdc.status(tmp_path))
    assert list(flowdc.read_ledger(tmp_path).license) == ["by", "cc0", "cc0", "cc0"]

    files, asked = dataset_files(tmp_path), len(origin.requests)
    fetch(new + rows[2:], tmp_path)
    assert (dataset_files(tmp_path), len(origin.requests)) == (files, asked)

    origin.answers.clear()
    assert fetch(new + rows[2:], tmp_path, retry_failed=True).outdated == 0
    assert_holds(tmp_path, new + rows[2:])


def test_going_back_to_the_earlier_url_needs_no_request(origin, tmp_path):
    rows = photo_rows(origin, range(2), id=str)
    fetch(rows, tmp_path)
    die(origin, 0, "wrong")
    fetch([moved(origin, rows[0], "wrong"), rows[1]], tmp_path, update=True, id_col="id")
    assert fetch(rows, tmp_path, update=True).outdated == 0
    assert_holds(tmp_path, rows)
    assert origin.seen["/photo/0.jpg"] == 1


def test_a_replacement_that_is_put_off_leaves_the_dataset_unfinished(origin, tmp_path):
    rows = photo_rows(origin, range(2), id=str)
    fetch(rows, tmp_path)
    new = [moved(origin, rows[0], "new"), rows[1]]
    origin.answers["/photo/new.jpg"] = [reply(503, b"", "Retry-After: 9999")]
    status = fetch(new, tmp_path, update=True, id_col="id", max_wait=1)
    assert (status.finished, status.successes, flowdc.verify(tmp_path).ok) == (False, 2, False)
    origin.answers.clear()
    assert fetch(new, tmp_path).finished
    assert_holds(tmp_path, new)


def test_an_outdated_sample_is_taken_down_by_its_new_url_too(origin, tmp_path):
    rows = photo_rows(origin, range(2), id=str)
    fetch(rows, tmp_path)
    die(origin, "new")
    new = [moved(origin, rows[0], "new"), rows[1]]
    fetch(new, tmp_path, update=True, id_col="id")
    assert remove(tmp_path, urls=[new[0]["url"]], quiet=True).samples == 1
    origin.answers.clear()
    fetch(new, tmp_path, retry_failed=True)
    assert_holds(tmp_path, rows[1:])


@pytest.mark.parametrize("id_col", [None, "id"])
def test_a_digest_or_new_credentials_prove_an_item_the_same(origin, tmp_path, id_col):
    rows = photo_rows(origin, range(3), id=str, md5=lambda n: md5(n) if n else "")
    rows[0]["url"] += "?X-Amz-Signature=monday"
    origin.answers["/photo/0.jpg?X-Amz-Signature=monday"] = [reply(200, photo(0))]
    fetch(rows, tmp_path, hash_col="md5")
    new = [row | {"md5": row["md5"].upper()} for row in rows]
    new[0]["url"] = new[0]["url"].replace("monday", "friday")
    new[1]["url"] = f"{origin.url}/mirror/1.jpg"
    changes = fetch(new, tmp_path, update=True, id_col=id_col).changes
    assert (changes.new, changes.removed, changes.refetched, changes.moved) == (0, 0, 0, 2)
    ledger = flowdc.read_ledger(tmp_path)
    urls = [row["url"].partition("?")[0] for row in new]
    assert (list(ledger.url), set(ledger.reason)) == (urls, {"ok"})
    assert len(origin.requests) == 3


def test_with_dedupe_a_wider_choice_keeps_the_stored_copy(origin, tmp_path):
    rows = photo_rows(origin, [0, 0, 1])
    fetch(rows, tmp_path, dedupe=True, where="row = 1")
    die(origin, 0)
    fetch(rows, tmp_path, dedupe=True, where="true")
    assert list(flowdc.read_ledger(tmp_path).reason) == ["duplicate", "ok", "ok"]


def test_losing_many_items_needs_yes_in_every_command(origin, tmp_path):
    rows = photo_rows(origin, range(40))
    die(origin, *range(30, 40))
    fetch(rows, tmp_path)
    files = dataset_files(tmp_path)
    with pytest.raises(flowdc.InputError, match=r"11 of the 30 stored items.*--yes"):
        remove(tmp_path, where="row < 11", quiet=True)
    with pytest.raises(flowdc.InputError, match=r"11 of the 30 stored items.*--yes"):
        fetch(rows[11:], tmp_path, update=True)
    with pytest.raises(flowdc.InputError, match="--yes"):
        fetch(rows, tmp_path, update=True, limit=5)
    assert dataset_files(tmp_path) == files
    assert fetch(rows[:20], tmp_path, update=True).successes == 20  # ten items, and ten failures
    assert remove(tmp_path, where="row < 11", yes=True, quiet=True).samples == 11


@pytest.mark.parametrize(
    ("end", "is_refused"),
    [("4.jp", True), ("photo 4,c", True), ("photo 5,c", True), ("photo 5,cc0", False)],
)
def test_a_manifest_that_looks_cut_off_needs_yes(origin, tmp_path, end, is_refused):
    lines = [f"{origin.url}/photo/{n}.jpg,photo {n},cc0\n" for n in range(6)]
    (manifest := tmp_path / "m.csv").write_text("url,caption,license\n" + "".join(lines))
    flowdc.download(manifest, out := tmp_path / "out", **OPTIONS)
    text = "url,caption,license\n" + "".join(lines[0 if is_refused else 1 :])
    manifest.write_text(text[: text.rindex(end) + len(end)])
    if is_refused:
        with pytest.raises(flowdc.InputError, match=r"m\.csv ends in the middle of a line.*--yes"):
            flowdc.download(manifest, out, update=True, **OPTIONS)
    assert flowdc.download(manifest, out, update=True, yes=is_refused, **OPTIONS).finished


@pytest.mark.parametrize("mender", ["repair", "download"])
def test_a_cut_tar_keeps_the_items_that_are_whole(origin, tmp_path, mender):
    rows = photo_rows(origin, range(6))
    fetch(rows, tmp_path)
    ledger = pq.read_table(tmp_path / "00000.parquet").sort_by("item_offset")
    os.truncate(tmp_path / "00000.tar", ledger["item_offset"][4].as_py() + 9)
    die(origin, *range(6))
    if mender == "repair":
        found = flowdc.verify(tmp_path, repair=True)
        assert (found.samples, found.unsettled_rows) == (4, 2)
    fetch(rows, tmp_path)
    assert_holds(tmp_path, [rows[row] for row in ledger["row"].to_pylist()[:4]])
