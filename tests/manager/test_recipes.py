"""Writing a recipe, and rebuilding a dataset from it."""

import json

import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.loaders import ShardDataset
from tests.support.exported import traces
from tests.support.gallery import (
    annotate,
    column,
    export,
    gallery_rows,
    picture,
    rebuild,
    serve,
    stored_rows,
)
from tests.support.living import fetch, stock_samples
from tests.support.origin import reply


def recipe_of(dataset, name="recipe.parquet", **options):
    return flowdc.recipe(dataset, dataset.parent / name, quiet=True, processes=1, **options).path


def contents(*folders):
    samples = {key: s for folder in folders for key, s in stock_samples(folder).items()}
    return {key: (s["jpg"], s["cls"], s["txt"], s["json"]["label"]) for key, s in samples.items()}


@pytest.fixture
def out(tmp_path, origin):
    fetch(gallery_rows(origin, range(12)), tmp_path / "out", chunk_size=5)
    return tmp_path / "out"


def test_a_copy_has_the_keys_classes_and_bytes_after_updates_and_removals(origin, tmp_path):
    rows = gallery_rows(origin, range(14), key=str, label=lambda n: ["owl", "ant"][n > 11])
    rows[2]["url"] += "?X-Amz-Signature=hush"
    origin.answers["/2.jpg?X-Amz-Signature=hush"] = origin.answers["/2.jpg"]
    fetch(rows[:12], out := tmp_path / "out", chunk_size=5)
    fetch(rows[::-1][:-1], out, update=True)
    flowdc.remove(out, urls=[rows[4]["url"]], quiet=True)
    annotate(out, function=lambda samples: {"score": [0.5] * len(samples)})
    (tmp_path / "shared").mkdir()
    recipe = recipe_of(out, "shared/recipe.parquet")
    assert traces(tmp_path / "shared", "hush", "/4.jpg", "picture 4", str(tmp_path)) == []
    status = rebuild(recipe, copy := tmp_path / "copy")
    assert "12 the same, 0 re-encoded, 0 changed, 0 gone, 0 opted out." in str(status)
    assert contents(copy) == contents(out)
    assert ShardDataset(copy).classes == ["owl", "ant"]
    for name in ("score", "manifest_key"):
        assert column(copy, name) == column(out, name)
    assert len(ShardDataset(copy).select(ShardDataset(out).sample_list)) == 12
    assert flowdc.verify(copy).ok and flowdc.resume(copy, quiet=True).finished
    assert pq.read_table(recipe_of(copy, "again.parquet")).equals(pq.read_table(recipe))
    assert str(recipe) in str(flowdc.remove(out, where="row = 5", quiet=True))


@pytest.mark.parametrize("mode", [None, "center_crop", "border"])
def test_what_has_rotted_is_counted_and_only_the_same_picture_is_stored(origin, tmp_path, mode):
    options = {"image_size": 96, "resize_mode": mode} if mode else {}
    fetch(gallery_rows(origin, range(12)), out := tmp_path / "out", **options)
    recipe = recipe_of(out)
    serve(origin, 0, picture(0, quality=55))
    serve(origin, 1, picture(1, (160, 120)))
    serve(origin, 2, picture(77))
    origin.answers["/3.jpg"] = [reply(404)]
    serve(origin, 4, picture(4), "X-Robots-Tag: noai")
    for number in (5, 6):
        serve(origin, number, picture(99))  # "no longer available"
    status = rebuild(recipe, copy := tmp_path / "copy")
    counts = {"same": 5, "reencoded": 2, "changed": 1, "gone": 3, "opted_out": 1, "unknown": 0}
    assert status.recipe == counts
    assert column(copy, "reencoded") == {n: n < 2 for n in (0, 1, *range(7, 12))}
    assert all(contents(copy)[n] == contents(out)[n] for n in range(7, 12))
    for seed in range(4):  # a picture that was encoded anew stays in its split
        parts = (ShardDataset(d).split([0.5, 0.5], seed=seed)[0] for d in (out, copy))
        first, rebuilt = (set(part.column("row").to_pylist()) for part in parts)
        assert rebuilt == first & set(stored_rows(copy))
    flowdc.remove(copy, where="row = 7", quiet=True)
    assert column(copy, "reencoded")[0]


def test_an_export_that_was_blurred_resized_twice_and_split_is_rebuilt(origin, tmp_path):
    rows = gallery_rows(origin, range(16), faces=lambda n: [[0.1, 0.1, 0.9, 0.9]], split=str)
    fetch(rows, tmp_path / "out", image_size=120, bbox_col="faces")
    options = {"image_size": 64, "resize_mode": "center_crop", "where": "row > 1"}
    export(tmp_path / "out", small := tmp_path / "small", split="train=0.6,val=0.4", **options)
    recipe = recipe_of(small)
    rebuild(recipe, copy := tmp_path / "copy")
    assert contents(copy) == contents(small / "train", small / "val")
    export(copy, tmp_path / "again", split="train=0.6,val=0.4")
    for split in ("train", "val"):
        own = [row for row, name in column(copy, "split").items() if name == split]
        assert own == stored_rows(small / split) == stored_rows(tmp_path / "again" / split)
    assert column(copy, "manifest_split")[5] == "5"
    serve(origin, 5, picture(5, quality=60))
    assert rebuild(recipe, tmp_path / "later").recipe["reencoded"] == 1
    with pytest.raises(flowdc.InputError, match="blurred"):
        recipe_of(small, drop_columns=["faces"])


def test_a_part_is_widened_and_a_newer_recipe_updates_it(out, origin, tmp_path):
    flowdc.remove(out, where="row < 2", quiet=True)
    recipe = recipe_of(out)
    rebuild(recipe, copy := tmp_path / "copy", limit=3)
    assert stored_rows(copy) == [2, 3, 4]
    rebuild(recipe, copy)
    annotate(copy, images=True)
    fetch(gallery_rows(origin, [14, 13, *range(11)], label=lambda n: f"{n > 12}"), out, update=True)
    assert stored_rows(copy) == [*range(2, 12)]
    fetch(gallery_rows(origin, range(3)), other := tmp_path / "other")
    with pytest.raises(flowdc.InputError, match="another dataset"):
        rebuild(recipe_of(other), copy, update=True, yes=True)
    rebuild(recipe_of(out), copy, update=True)
    assert contents(copy) == contents(out)


def test_a_user_may_resize_a_recipes_pictures(out, tmp_path):
    assert rebuild(recipe_of(out), tmp_path / "copy", image_size=32).recipe["same"] == 12
    assert set(column(tmp_path / "copy", "stored_height").values()) == {32}


def test_an_uploaded_dataset_gives_a_recipe_and_a_copy_is_uploaded(origin, bucket, tmp_path):
    fetch(gallery_rows(origin, range(3)), tmp_path / "out", upload=f"{bucket}/a")
    flowdc.recipe(f"{bucket}/a", recipe := tmp_path / "recipe.parquet", quiet=True)
    assert pq.read_table(recipe)["phash"].null_count == 0
    assert bucket.encode() not in recipe.read_bytes()
    rebuild(recipe, tmp_path / "copy", upload=f"{bucket}/b")
    assert column(f"{bucket}/b", "sha256") == column(f"{bucket}/a", "sha256")


def edited(recipe, change=lambda table: table, **header):
    table = pq.read_table(recipe)
    fields = json.loads(table.schema.metadata[b"flowdc:recipe"]) | header
    table = change(table.replace_schema_metadata({"flowdc:recipe": json.dumps(fields)}))
    pq.write_table(table, path := recipe.with_name("edited.parquet"))
    return path


def test_a_strangers_recipe_sets_nothing_else(out, tmp_path):
    recipe = recipe_of(out)
    wrong = {
        '"allow_private" is no option': {"image_options": [{"allow_private": True}]},
        "at most 16,383": {"image_options": [{"image_size": 10**6}]},
        "newer FLOW-DC": {"version": 2},
        "are not its own": {"next_key": 3},
        "out of order": {"change": lambda table: table.take([1, 0])},
        "lost its header": {"change": lambda table: table.replace_schema_metadata()},
    }
    for cause, edit in wrong.items():
        with pytest.raises(flowdc.InputError, match=cause):
            rebuild(edited(recipe, **edit), tmp_path / "copy")
    greedy = edited(recipe, allow_private=True, image_options=[{"max_pixels": 10**12}])
    status = rebuild(greedy, tmp_path / "refused", allow_private=False)
    assert status.reasons == {"private_address": 12}
    assert ShardDataset(tmp_path / "refused", partial=True).info.settings["max_pixels"] == 10**8


def test_a_manifests_column_cannot_pass_for_a_hint(origin, tmp_path):
    rows = gallery_rows(origin, range(2), **{"flowdc:store": lambda n: str(tmp_path)})
    assert fetch(rows, tmp_path / "out").successes == 2
    assert column(tmp_path / "out", "manifest_flowdc:store")[0] == str(tmp_path)


def test_texts_are_checked_by_their_digests_alone(origin, tmp_path):
    origin.answers = {f"/{n}.txt": [reply(200, b"note %d" % n)] for n in range(3)}
    fetch([{"url": f"{origin.url}/{n}.txt"} for n in range(3)], out := tmp_path / "out")
    recipe = recipe_of(out)
    origin.answers["/1.txt"] = [reply(200, b"another")]
    assert rebuild(recipe, tmp_path / "copy").recipe["changed"] == 1
    assert flowdc.recheck(out, quiet=True).counts["changed"] == 1


def test_one_split_of_an_export_takes_columns_of_its_own(out, tmp_path):
    export(out, small := tmp_path / "small", split="a=0.5,b=0.5")
    annotate(small / "a", images=True)
    annotate(small / "a", function=lambda samples: {"n": [int(s["__key__"]) for s in samples]})
    first = stored_rows(small / "a")[0]
    assert flowdc.remove(small / "a", where=f"n = {first}", quiet=True).samples == 1
    table = pq.read_table(recipe_of(small))
    assert (len(table), table["phash"].null_count, "n" in table.column_names) == (11, 0, False)
