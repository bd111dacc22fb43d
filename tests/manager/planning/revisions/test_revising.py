"""--limit, --sample, --where and --update."""

import json
import shutil

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.manager.planned_dataset import planned_dataset
from flowdc.settings.loading import make_settings
from flowdc.worker.shard.partition import read_partition
from tests.support.living import (
    OPTIONS,
    assert_holds,
    dataset_files,
    fetch,
    keys_by_url,
    photo_rows,
)


class Nowhere:
    url = "http://127.0.0.1:9"


def planned(rows, out, **options):
    """The rows that a download would have by key, and its changes. Nothing is fetched."""
    source = pa.Table.from_pylist(rows) if isinstance(rows, list) else rows
    with planned_dataset(source, out, make_settings(**{"chunk_size": 7} | options)) as made:
        output = made.writer
        (output.state.work / "begun").mkdir(exist_ok=True)  # a mere plan would be replaced
        paths = map(output.partition_path, range(len(output.plan.partitions)))
        found = [row for path in paths for row in read_partition(path).to_pylist()]
        assert len(found) == output.info.rows
        return {row["row"]: row for row in found}, made.changes


def test_columns_in_another_order_are_no_change(origin, tmp_path):
    rows = photo_rows(origin, range(5))
    fetch(rows[:4], tmp_path)
    tar = (tmp_path / "00000.tar").read_bytes()
    fetch([dict(reversed(row.items())) for row in rows], tmp_path, update=True)
    assert (tmp_path / "00000.tar").read_bytes() == tar
    assert_holds(tmp_path, rows)
    assert len({tuple(pq.read_schema(path).names) for path in tmp_path.glob("*.parquet")}) == 1


def test_a_wider_choice_goes_on_with_the_same_keys(origin, tmp_path):
    rows = photo_rows(origin, range(30))
    status = fetch(rows, tmp_path, limit=5, chunk_size=10)
    assert (status.finished, status.rows, status.shards) == (True, 5, 1)
    assert len(planned(rows, tmp_path, chunk_size=10)[0]) == 30  # as if stopped at once
    assert sorted(planned(rows, tmp_path, chunk_size=10, where="row = 9")[0]) == [0, 1, 2, 3, 4, 9]
    fetch(rows, tmp_path, chunk_size=10, where="true")
    samples = assert_holds(tmp_path, rows)
    assert keys_by_url(samples) == {row["url"]: key for key, row in enumerate(rows)}
    assert len(origin.requests) == 30


def test_a_larger_sample_contains_the_smaller(tmp_path):
    rows = photo_rows(Nowhere, range(100))
    small, _ = planned(rows, tmp_path / "a", sample=10)
    assert len(small) == 10
    assert max(small) > 10
    assert small.keys() < planned(rows, tmp_path / "b", sample=30)[0].keys()
    assert len(planned(rows, tmp_path / "a", sample=30)[0]) == 30
    assert small.keys() != planned(rows, tmp_path / "c", sample=10, seed=1)[0].keys()


def test_where_knows_the_manifests_own_names_and_numbers_in_csv(tmp_path):
    rows = photo_rows(Nowhere, range(20), size=lambda n: 10 * n)
    pa.csv.write_csv(pa.Table.from_pylist(rows), manifest := tmp_path / "m.csv")
    found, _ = planned(manifest, tmp_path / "out", where="size > 95 AND label = 'owl'", limit=3)
    assert sorted(found) == [11, 13, 15]


@pytest.mark.parametrize("where", ["colour = 'red'", "label = ", "label = 'bat'"])
def test_a_wrong_condition_leaves_no_dataset(tmp_path, where):
    with pytest.raises(flowdc.InputError, match="condition"):
        planned(photo_rows(Nowhere, range(3)), tmp_path, where=where)
    assert not dataset_files(tmp_path)


def test_an_update_fetches_only_new_rows_and_rewrites_only_changed_shards(origin, tmp_path):
    rows = photo_rows(origin, range(30))
    fetch(rows, tmp_path, chunk_size=10)
    before, files = assert_holds(tmp_path, rows), dataset_files(tmp_path)
    new = [*photo_rows(origin, [30, 31], label=lambda n: "bat"), *rows[:0:-1]]
    new[5] = new[5] | {"label": "bat", "caption": "corrected"}

    with pytest.raises(flowdc.InputError, match="add --update"):
        fetch(new, tmp_path, chunk_size=10)
    changes = fetch(new, tmp_path, update=True, dry_run=True).changes
    assert (changes.new, changes.removed, changes.changed, changes.unchanged) == (2, 1, 1, 28)
    with pytest.raises(flowdc.InputError, match="--yes"):
        fetch(new[:20], tmp_path, update=True)
    assert dataset_files(tmp_path) == files

    assert fetch(new, tmp_path, update=True).rows == 31
    after = assert_holds(tmp_path, new)
    wanted = keys_by_url(before) | {new[0]["url"]: 30, new[1]["url"]: 31}
    assert keys_by_url(after).items() <= wanted.items()
    assert json.loads((tmp_path / "dataset.json").read_text())["classes"] == ["cat", "owl", "bat"]
    assert any(files.get(tar.name) == tar.read_bytes() for tar in tmp_path.glob("*.tar"))
    assert sorted(flowdc.read_ledger(tmp_path).url) == sorted(row["url"] for row in new)

    shutil.rmtree(tmp_path / ".flowdc")  # as in a copy
    files = dataset_files(tmp_path)
    assert fetch(new, tmp_path, chunk_size=10).finished
    assert {**dataset_files(tmp_path), "dataset.json": 0} == {**files, "dataset.json": 0}
    assert len(origin.requests) == 32


def test_new_roles_columns_and_urls_reach_the_tars(origin, tmp_path):
    rows = photo_rows(origin, range(6), key=str, genus=lambda n: f"genus {n % 3}")
    fetch(rows, tmp_path)
    new = [row | {"year": 2020} for row in rows]
    new[2]["url"] = f"{origin.url}/photo/moved.jpg"
    new[3]["url"] = f"{origin.url}/mirror/photo/3.jpg"
    changes = fetch(new, tmp_path, update=True, id_col="key", label_col="genus").changes
    assert (changes.new, changes.refetched, changes.moved, len(origin.requests)) == (0, 2, 0, 8)
    renamed = [{"manifest_key" if k == "key" else k: v for k, v in row.items()} for row in new]
    samples = assert_holds(tmp_path, renamed, label="genus")
    assert keys_by_url(samples) == {row["url"]: key for key, row in enumerate(new)}


def test_rows_with_one_url_keep_their_own_keys(tmp_path):
    rows = [photo_rows(Nowhere, [0], caption=lambda n, k=k: f"view {k}")[0] for k in range(20)]
    planned(rows, tmp_path)
    found, changes = planned(rows[:0:-1], tmp_path, update=True)
    assert {key: row["caption"] for key, row in found.items()} == {
        key: f"view {key}" for key in range(1, 20)
    }
    assert (changes.removed, changes.changed) == (1, 0)


def test_dedupe_fetches_the_first_chosen_row_of_a_url(tmp_path):
    rows = photo_rows(Nowhere, [0, 0, 0, 1])
    found, _ = planned(rows, tmp_path, dedupe=True, where="row > 0")
    assert [key for key, row in found.items() if row["flowdc:duplicate"]] == [2]


def test_the_same_rows_saved_again_change_nothing(tmp_path):
    rows = photo_rows(Nowhere, range(9), score=lambda n: float("nan"), box=lambda n: [n, None])
    planned(rows, tmp_path)
    assert planned(rows[::-1], tmp_path, update=True)[1].unchanged == 9
    assert not any(json.loads((tmp_path / "dataset.json").read_text())["partition_revisions"])


def test_an_update_keeps_roles_and_gives_new_columns_theirs(tmp_path):
    rows = [{"url": f"{Nowhere.url}/{n}.jpg", "species": "owl"} for n in range(3)]
    planned(rows, tmp_path, label_col="species")
    planned([row | {"caption": "c"} for row in rows], tmp_path, update=True)
    columns = json.loads((tmp_path / "dataset.json").read_text())["columns"]
    assert (columns["label"], columns["caption"]) == ("species", "caption")
    with pytest.raises(flowdc.InputError, match='no column "id"'):
        planned(rows, tmp_path, update=True, id_col="id")
    found, _ = planned([{"link": row["url"]} for row in rows], tmp_path, update=True)
    assert [(key, row["class_id"]) for key, row in sorted(found.items())] == [
        (0, -1),
        (1, -1),
        (2, -1),
    ]


def test_an_output_folder_within_the_manifest_is_refused(tmp_path):
    (tmp_path / "links.csv").write_text(f"url\n{Nowhere.url}/a.jpg\n")
    with pytest.raises(flowdc.InputError, match="part of the manifest"):
        flowdc.download(tmp_path, tmp_path, **OPTIONS)
    assert [path.name for path in tmp_path.iterdir()] == ["links.csv"]


def test_where_holds_until_it_is_replaced(tmp_path):
    rows = photo_rows(Nowhere, range(12))
    owls = [1, 3, 5, 7, 9, 11]
    assert len(planned(rows, tmp_path, where="label = 'owl'", sample=2)[0]) == 2
    assert len(planned(rows, tmp_path, retry_failed=True)[0]) == 2
    assert len(planned(rows, tmp_path, where="label = 'owl'", retry_failed=True)[0]) == 2
    assert sorted(planned(rows, tmp_path)[0]) == owls
    more = photo_rows(Nowhere, range(14))
    found, _ = planned(more, tmp_path, update=True)
    assert [row["label"] for row in found.values()] == ["owl"] * 7
    assert len(planned(more, tmp_path, where="true")[0]) == 14


def test_a_plan_that_is_not_begun_keeps_its_condition(tmp_path):
    table = pa.Table.from_pylist(photo_rows(Nowhere, range(4)))
    assert flowdc.plan(table, tmp_path, where="label = 'owl'").rows == 2
    assert flowdc.plan(table, tmp_path, chunk_size=1).partition_rows == [1, 1]


def test_ids_match_however_they_are_spelt(tmp_path):
    ids = [7, 10**15, 2**53 - 1]
    planned(photo_rows(Nowhere, range(3), id=ids.__getitem__), tmp_path)
    for number, spell in enumerate([float, "{}.0".format, str], 1):
        rows = photo_rows(Nowhere, range(10 * number, 10 * number + 3))
        rows = [row | {"id": spell(id)} for row, id in zip(rows, ids, strict=True)][::-1]
        found, _ = planned(rows, tmp_path, update=True, id_col="id")
        assert [found[key]["id"] for key in range(3)] == list(map(spell, ids))
