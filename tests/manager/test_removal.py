import hashlib
import shutil

import pytest

import flowdc
from flowdc.manager.manifests.removal_lists import read_digests, read_urls
from flowdc.manager.removal import remove
from flowdc.storage import open_store
from tests.support.living import (
    assert_holds,
    dataset_files,
    die,
    fetch,
    photo_rows,
    run_and_die,
)
from tests.support.origin import photo, reply
from tests.support.runs import run
from tests.support.traces import files_with, published_traces


def digest(name):
    return hashlib.sha256(photo(name)).hexdigest()


def copy_of(bucket, folder):
    store = open_store(bucket)
    folder.mkdir()
    for name in store.sizes():
        store.get(name, folder / name)
    return folder


def test_what_is_removed_never_comes_back(origin, tmp_path):
    rows, out = photo_rows(origin, range(12)), tmp_path / "out"
    fetch(rows, out)
    (out / "report.html").write_bytes(photo(3))
    (out / ".flowdc/damaged/earlier").mkdir(parents=True)
    shutil.copy(out / "00000.tar", out / ".flowdc/damaged/earlier")
    files = dataset_files(out)
    with pytest.raises(flowdc.InputError, match="colour"):
        remove(out, where="colour = 'red'")
    assert remove(out, where="label = 'owl'", dry_run=True).samples == 6
    assert dataset_files(out) == files

    unknown = photo_rows(origin, ["unknown"], label=str)
    urls = [rows[4]["url"], unknown[0]["url"]]
    removal = remove(out, where="caption = 'photo 3'", urls=urls, sha256=[digest(5)], quiet=True)
    assert (removal.rows, removal.samples, removal.unmatched, removal.problems) == (3, 3, 1, [])
    kept = rows[:3] + rows[6:]
    assert_holds(out, kept)
    assert not files_with(photo(3), out)
    ledger = flowdc.read_ledger(out)
    assert list(ledger.status[2:7]) == ["success", *["removed"] * 3, "success"]

    next(out.glob("*.tar")).write_bytes(b"damaged")
    flowdc.verify(out, repair=True)
    fetch(rows, out, retry_failed=True)
    fetch(kept, out, update=True, yes=True)
    origin.answers["/photo/mirror.jpg"] = [reply(200, photo(5))]
    status = fetch(rows + unknown + photo_rows(origin, ["mirror"], label=str), out, update=True)
    assert status.reasons == {"taken_down": 5}
    assert_holds(out, kept)
    assert [origin.seen[f"/photo/{name}.jpg"] for name in (3, 4, 5, "unknown")] == [1, 1, 1, 0]


def test_rows_can_be_removed_before_they_are_fetched_and_from_a_copy(origin, tmp_path):
    rows = photo_rows(origin, range(8))
    (manifest := tmp_path / "m.csv").write_text(
        "url,label,caption\n" + "".join(",".join(row.values()) + "\n" for row in rows)
    )
    out = tmp_path / "out"
    flowdc.plan(manifest, out)
    assert remove(out, where="label = 'owl'", quiet=True).rows == 4
    flowdc.download(manifest, out, allow_private=True, quiet=True)
    assert len(origin.photo_requests()) == 4

    shutil.rmtree(out / ".flowdc")
    (tmp_path / "urls.txt").write_text(rows[0]["url"] + "\r\n")
    result = run("flowdc", "remove", out, "--urls", tmp_path / "urls.txt", "--why", "a request")
    assert result.returncode == 0, result.stderr
    assert flowdc.download(manifest, out, quiet=True).reasons == {"taken_down": 5}
    assert_holds(out, rows[2::2])
    assert [rule.why for rule in flowdc.takedowns(out)] == [None, "a request"]


def test_an_uploaded_dataset_changes_at_its_destination(origin, bucket, tmp_path):
    rows, out, copy = photo_rows(origin, range(12)), tmp_path / "out", tmp_path / "copy"
    fetch(rows, out, upload=bucket, chunk_size=6)
    assert not remove(out, urls=[rows[0]["url"]], quiet=True).problems
    rows[1] |= {"label": "bat"}
    rows += photo_rows(origin, [12])
    fetch(rows, tmp_path / "elsewhere", upload=bucket, update=True)
    assert_holds(copy_of(bucket, copy), rows[1:])
    assert not published_traces(copy, photo(0), "/0.jpg", "photo 0")
    assert len(origin.requests) == 13


@pytest.mark.parametrize("changes", [2, 6])
def test_a_killed_removal_costs_an_uploaded_dataset_no_item(origin, bucket, tmp_path, changes):
    rows, out = photo_rows(origin, range(12)), tmp_path / "out"
    fetch(rows, out, upload=bucket, chunk_size=6)
    die(origin, *range(12))
    (urls := tmp_path / "urls.txt").write_text(rows[0]["url"])
    assert run_and_die(out, changes, "remove", out, "--urls", urls, "--quiet")
    assert not flowdc.verify(out, repair=True).damaged
    assert not remove(out, urls=[rows[0]["url"]], quiet=True).problems
    assert_holds(copy_of(bucket, tmp_path / "copy"), rows[1:])


def test_lists_are_read_as_people_save_them(tmp_path):
    path = tmp_path / "list"
    path.write_text(f"file,sha256\na.jpg,{digest(1).upper()}\n\n{digest(2)}  b.jpg\n", "utf-16")
    assert read_digests(path).to_pylist() == [digest(1), digest(2)]
    path.write_text(f"{digest(1)}\n{digest(2)[:32]}\n")
    with pytest.raises(flowdc.InputError, match="Line 2"):
        read_digests(path)
    path.write_text("id,url\n1, http://me:secret@host/a.jpg\n2,\n")
    assert read_urls(path).to_pylist() == ["http://me:secret@host/a.jpg"]
    path.write_text("small,large\nhttp://host/s.jpg,http://host/l.jpg\n")
    assert read_urls(path, "large").to_pylist() == ["http://host/l.jpg"]


def test_a_tar_that_was_set_aside_goes_for_a_digest_that_no_ledger_has(origin, tmp_path):
    fetch(photo_rows(origin, [0]), other := tmp_path / "other", layout="imagefolder")
    fetch(photo_rows(origin, [1]), out := tmp_path / "out")
    (aside := out / ".flowdc/damaged/earlier").mkdir(parents=True)
    shutil.copy(other / "00000.tar", aside)
    assert remove(out, sha256=[digest(0)], quiet=True).ok
    assert not files_with(photo(0), out) and not published_traces(out, digest(0))
