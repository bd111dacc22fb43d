"""A takedown as a standing rule, and what is published after one."""

import shutil

import pytest

import flowdc
from flowdc.cli import main
from flowdc.loaders import ShardDataset
from tests.support.exported import places, traces
from tests.support.living import assert_holds, fetch, photo_rows, stock_samples
from tests.support.origin import photo, redirect, reply
from tests.support.tokens import make_loader
from tests.support.traces import files_with, published_traces

QUICK = {"quiet": True, "processes": 1}


def published_copy(folder, copy):
    return shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".flowdc"))


def captions(folder):
    return sorted(sample["txt"].decode() for sample in stock_samples(folder).values())


def test_a_condition_stands_until_it_is_lifted(origin, tmp_path):
    rows, out = photo_rows(origin, range(5), by=lambda n: f"person {n % 3}"), tmp_path / "out"
    rows[0] |= {"label": "Jane", "tags": ["Elm Street"]}
    rows = [{"tags": None} | row for row in rows]
    fetch(rows[:3], out)
    flowdc.report(out)
    assert flowdc.remove(out, where="\"by\" = 'person 0'", why="she asked", **QUICK).samples == 1
    status = fetch(rows, out, update=True)
    assert (status.changes.taken_down, status.changes.new_classes) == (1, 0)
    gone = ["/0.jpg", "/3.jpg", "photo 0", "person 0", "Jane", "Elm", "she asked", photo(0)]
    assert not published_traces(out, *gone)
    [rule] = flowdc.takedowns(out)
    assert (rule.number, rule.why, rule.rows) == (1, "she asked", 2)

    second = tmp_path / "second"
    more = photo_rows(origin, [6], by=lambda n: "person 0")
    assert fetch(rows[::-1] + more, second, reuse=out).reasons == {"taken_down": 3}
    assert not published_traces(second, *gone)
    assert len(origin.requests) == 4

    anonymous = [{name: row[name] for name in ("url", "label", "caption")} for row in rows + more]
    with pytest.raises(flowdc.InputError, match="rule 1 does not fit"):
        fetch(anonymous, out, update=True)

    assert flowdc.lift(out, 1, **QUICK).freed == 2
    assert not flowdc.takedowns(out)
    assert fetch(rows, out).successes == 5
    assert ShardDataset(out).classes == ["Jane", "cat", "owl"]
    assert flowdc.verify(out).ok


def test_a_published_copy_keeps_a_listed_picture_out_by_any_way(origin, tmp_path):
    rows, out = photo_rows(origin, [0, 1, "twin"], label=str), tmp_path / "out"
    origin.answers["/photo/twin.jpg"] = origin.answers["/photo/late.jpg"] = [reply(200, photo(0))]
    origin.answers["/photo/short.jpg"] = [redirect("/photo/unseen.jpg")]
    fetch(rows, out)
    urls = [f"{origin.url.upper()}/photo/%30.jpg#top", f"{origin.url}/photo/unseen.jpg"]
    removal = flowdc.remove(out, urls=urls, **QUICK)
    assert (removal.samples, removal.twins, removal.unmatched, removal.ok) == (2, 1, 1, True)

    copy = published_copy(out, tmp_path / "copy")
    rows[0]["url"] += "?X-Amz-Signature=new"
    status = fetch(photo_rows(origin, ["short", "late"], label=str) + rows, copy, update=True)
    assert status.reasons == {"taken_down": 4}
    assert_holds(copy, rows[1:2])
    assert not published_traces(copy, "/0.jpg", "unseen", photo(0), photo("unseen"))
    assert flowdc.remove(copy, urls=[rows[1]["url"]], **QUICK).pending == 0


def test_one_caption_goes_and_its_picture_stays(origin, tmp_path):
    rows = [photo_rows(origin, [0], caption=lambda _, text=text: text)[0] for text in "Jbc"]
    fetch(rows, out := tmp_path / "out")
    assert flowdc.remove(out, where="caption = 'J'", **QUICK).shared == 1
    copy = published_copy(out, tmp_path / "copy")
    later = [row | {"language": "en"} for row in rows[::-1]]
    fetch(later, copy, update=True)
    assert flowdc.takedowns(copy)[0].where is None
    assert flowdc.remove(copy, where="caption = 'J'", **QUICK).ok
    assert [rule.where for rule in flowdc.takedowns(copy)] == ["caption = 'J'"]
    fetch(later, tmp_path / "second", reuse=out)
    assert captions(copy) == captions(tmp_path / "second") == ["b", "c"]


def test_a_condition_on_outcomes_meets_new_rows_once_they_are_fetched(origin, tmp_path):
    rows = photo_rows(origin, range(3))
    origin.answers["/photo/2.jpg"] = [reply(200, photo(2, 5000))]
    fetch(rows[:1], tmp_path)
    assert not flowdc.remove(tmp_path, where="coalesce(size, 5000) >= 5000", **QUICK).ok
    assert fetch(rows, tmp_path, update=True).reasons == {"taken_down": 1}
    assert_holds(tmp_path, rows[:2])


def test_the_command_tells_a_miss_and_lists_and_lifts(origin, tmp_path, capsys):
    def command(*words):
        return main(["remove", str(tmp_path), *words]), "".join(capsys.readouterr())

    fetch(photo_rows(origin, range(1)), tmp_path)
    for _ in range(2):
        status, said = command("--where", "caption = 'foto 0'", "--why", "a request")
        assert status == 1 and "No row matches" in said and "--lift 1" in said
    status, said = command("--list")
    assert status == 0 and said.count("Rule") == 1 and "foto 0" in said and "a request" in said
    assert command("--lift", "2")[0] == command("--list", "--where", "true")[0] == 2
    assert command("--lift", "1")[0] == 0
    assert command("--list") == (0, "No rule stands.\n")


def test_the_bytes_leave_the_caches(origin, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    rows, out, cache = photo_rows(origin, range(2)), tmp_path / "out", tmp_path / "elsewhere"
    fetch(rows, out, upload=bucket)
    list(ShardDataset(bucket, cache_dir=cache, columns="caption"))
    make_loader({"name": "flowdc", "data_files": out, "streaming": False}, cache_dir=cache)
    assert files_with(photo(0), cache) and list(cache.glob("*/tokens"))
    flowdc.remove(out, urls=[rows[0]["url"]], **QUICK)
    assert not files_with(b"photo 0", cache) and not list(cache.glob("*/tokens"))


def test_signatures_stay_in_the_plan(origin, tmp_path):
    def signed(day):
        rows = photo_rows(origin, range(3))
        for row in rows:
            row["url"] += f"?sv=1&sig=SECRET{day}"
            row["small"] = f"{origin.url}/small?token=SECRET"
        return rows

    out, query = tmp_path / "out", "?sv=1&sig=SECRET"
    origin.answers |= {
        "/photo/cdn.jpg?X-Amz-Signature=SECRET": [reply(200, photo(0))],
        f"/photo/1.jpg{query}2": [reply(200, photo(1))],
        f"/photo/0.jpg{query}1": [redirect("/photo/cdn.jpg?X-Amz-Signature=SECRET")],
        f"/photo/1.jpg{query}1": [reply(403)],
        f"/photo/2.jpg{query}1": [reply(403)],
        f"/photo/2.jpg{query}2": [reply(404)],
    }
    assert fetch(signed(1), out).successes == 1
    assert fetch(signed(2), out, update=True).successes == 2
    assert origin.seen[f"/photo/0.jpg{query}2"] == 0
    origin.answers[f"/photo/2.jpg{query}2"] = [reply(200, photo(2))]
    assert fetch(signed(2), out, retry_failed=["http_error"]).successes == 3
    flowdc.report(out)
    ledger = flowdc.read_ledger(out)
    assert list(ledger.url) == [row["url"] for row in photo_rows(origin, range(3))]
    assert ledger.final_url[0] == f"{origin.url}/photo/cdn.jpg"
    assert not published_traces(out, "SECRET")


def test_a_downloads_condition_is_kept_to_but_not_published(origin, bucket, tmp_path, monkeypatch):
    rows = photo_rows(origin, range(6), maker=lambda n: "Jane Doe" if n % 2 else "anyone")
    out, options = tmp_path / "out", {"upload": bucket, "deny_host": ["jane.example"]}
    fetch(rows[:2], out, where="maker != 'Jane Doe'", **options)
    flowdc.report(out)
    assert not published_traces(out, "Jane", "jane") and not traces(bucket, "Jane")
    assert fetch(rows[:4], tmp_path / "second", update=True, **options).rows == 2

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    third = tmp_path / "third"
    assert fetch(rows[:4], third, **options).rows == 2
    with pytest.raises(flowdc.InputError, match="Give that --where again"):
        fetch(rows, third, update=True)
    assert fetch(rows, third, update=True, where="maker != 'Jane Doe'").rows == 3
    assert fetch(rows[1:], third, update=True).rows == 2


def test_a_removed_duplicates_caption_leaves_the_row_that_gathered_it(origin, tmp_path):
    rows, out = photo_rows(origin, range(4)), tmp_path / "out"
    rows[1]["url"] = rows[2]["url"] = rows[0]["url"]
    fetch(rows, out, dedupe=True)
    flowdc.export(out, before := tmp_path / "before", format="parquet", **QUICK)
    flowdc.remove(out, where="caption = 'photo 1'", **QUICK)
    flowdc.export(out, after := tmp_path / "after", format="parquet", **QUICK)
    flowdc.remove(out, where="false", **QUICK)
    assert (sorted(places(before)), sorted(places(after))) == ([3], [0, 3])
    assert not published_traces(out, "photo 1") and published_traces(out, "photo 2")
    fetch(rows + photo_rows(origin, [4]), out, update=True)
    assert not published_traces(out, "photo 1") and published_traces(out, "photo 2")


def test_a_deduped_picture_takes_its_later_rows_along_until_it_is_lifted(origin, tmp_path):
    rows, out = photo_rows(origin, range(4)), tmp_path / "out"
    rows[1]["url"] = rows[2]["url"] = rows[0]["url"]
    fetch(rows, out, dedupe=True)
    removal = flowdc.remove(out, where="caption = 'photo 0'", **QUICK)
    assert (removal.rows, removal.samples, removal.twins) == (3, 1, 2)
    assert not published_traces(out, "/0.jpg", "photo 1", photo(0))
    flowdc.lift(out, 1, **QUICK)
    assert fetch(rows, out, dedupe=True).reasons == {"duplicate": 2}
    assert "photo 2" in stock_samples(out)[0]["json"]["metadata"]


def test_every_caption_of_a_removed_list_leaves(origin, tmp_path):
    rows = photo_rows(origin, range(3), caption=lambda n: [f"one {n}", f"two {n}"])
    rows = [row | {"url": rows[0]["url"], "other_captions": "mine"} for row in rows]
    fetch(rows, tmp_path, dedupe=True, caption_col="caption")
    flowdc.remove(tmp_path, where="row = 1", **QUICK)
    assert not published_traces(tmp_path, "one 1", "two 1")
    assert published_traces(tmp_path, "two 2")


def test_a_row_without_an_item_stays_out_under_a_token_that_names_none(origin, tmp_path):
    def rows(token, count):
        paths = [f"photo/0.jpg?token={token}", *(f"get?token={n}" for n in range(count))]
        return [{"url": f"{origin.url}/{path}"} for path in paths]

    origin.answers |= {f"/get?token={n}": [reply(200, photo(n))] for n in (1, 2)}
    origin.answers |= {path: [reply(404)] for path in ("/photo/0.jpg?token=a", "/get?token=0")}
    fetch(rows("a", 2), tmp_path)
    assert flowdc.remove(tmp_path, where="status != 'success'", **QUICK).rows == 2
    status = fetch(rows("b", 3), tmp_path, update=True)
    assert (status.successes, status.reasons) == (2, {"taken_down": 2})
    assert not origin.seen["/photo/0.jpg?token=b"]


def test_a_class_stays_hidden_when_its_picture_is_offered_under_another_url(origin, tmp_path):
    rows, out = photo_rows(origin, [0, 1, "mirror"], label=lambda n: f"person {n != 1}"), tmp_path
    origin.answers["/photo/mirror.jpg"] = [reply(200, photo(0))]
    rows[2]["url"] = rows[2]["url"].replace("127.0.0.1", "localhost")
    fetch(rows[:2], out)
    flowdc.remove(out, urls=[rows[0]["url"]], **QUICK)
    assert fetch(rows, out, update=True).successes == 1
    assert not published_traces(out, "person True", "localhost")
    assert [rule.rows for rule in flowdc.takedowns(out)] == [2]
    assert flowdc.lift(out, 1, **QUICK).freed == 2 and fetch(rows, out).successes == 3


def test_a_class_stays_hidden_when_a_condition_drops_its_rows(origin, tmp_path):
    rows = photo_rows(origin, range(2), label="person {}".format)
    fetch(rows, tmp_path)
    flowdc.remove(tmp_path, urls=[rows[0]["url"]], **QUICK)
    assert fetch(rows, tmp_path, update=True, where="row > 0").rows == 1
    assert not published_traces(tmp_path, "person 0")


def test_an_export_follows_an_update_and_passes_the_takedown_on(origin, tmp_path):
    rows, out = photo_rows(origin, range(4), license=lambda n: "ND" if n == 0 else "CC0"), tmp_path
    fetch(rows, out / "set")
    flowdc.remove(out / "set", where="license = 'ND'", **QUICK)
    flowdc.export(out / "set", out / "export", **QUICK)
    assert fetch(rows, out / "again", reuse=out / "export").reasons == {"taken_down": 1}
    assert len(origin.requests) == 4
    rows[1]["license"] = "ND"
    fetch(rows, out / "set", update=True)
    assert captions(out / "export") == ["photo 2", "photo 3"]
    assert not published_traces(out / "export", "/0.jpg", "/1.jpg", "ND'", photo(1))
