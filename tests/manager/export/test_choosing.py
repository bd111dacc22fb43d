"""Choosing an export's samples by lists, ranks, classes and looks."""

import numpy as np
import pandas as pd
import pytest

import flowdc
from flowdc.loaders import ShardDataset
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
from tests.support.living import dataset_files, fetch, stock_samples
from tests.support.pictures import encoded, with_word
from tests.support.programs import need_program
from tests.support.runs import run_flowdc


@pytest.fixture
def out(tmp_path, origin):
    rows = gallery_rows(origin, range(20), rank=lambda n: "NA" if n == 19 else str(n * 7 % 19))
    fetch(rows, tmp_path / "out", chunk_size=8)
    return tmp_path / "out"


def test_a_list_may_be_any_kind_of_file(out, tmp_path):
    uids = [f"{n:032x}" for n in (17, 2, 555)]
    (files := tmp_path / "lists").mkdir()
    np.save(files / "datacomp.npy", np.array([(0, 17), (0, 2), (9, 9)], "u8,u8"))
    np.save(files / "texts.npy", np.array(uids))
    np.save(files / "bytes.npy", np.array(uids, "S"))
    (files / "bare.txt").write_text("\n".join(uids))
    (files / "windows.txt").write_text("\r\n".join(["uid", *uids, "", ""]), "utf-16")
    pd.DataFrame({"a": 1, "uid": uids}).to_csv(files / "table.csv")
    pd.DataFrame({"id": uids}).to_parquet(files / "one.parquet")
    for file in files.iterdir():
        export(out, tmp_path / file.name, only={"uid": file})
        assert stored_rows(tmp_path / file.name) == [2, 17], file


def test_lists_combine_and_may_be_in_memory(out, tmp_path):
    made = export(out, tmp_path / "a", only={"key": np.arange(6)}, except_={"label": {"owl"}})
    assert (stored_rows(tmp_path / "a"), made.left_out) == (
        [0, 2, 4],
        {"--only": 14, "--except": 3},
    )
    (tmp_path / "rows.txt").write_text("3\n4\n")
    run_flowdc("export", out, "-o", tmp_path / "b", "--except", f"row={tmp_path / 'rows.txt'}")
    assert len(stored_rows(tmp_path / "b")) == 18
    (tmp_path / "rows.txt").write_text("3\n5\n")
    with pytest.raises(flowdc.InputError, match="other options"):
        export(out, tmp_path / "b", except_={"row": tmp_path / "rows.txt"})
    assert "of no sample" in str(export(out, tmp_path / "c", except_={"uid": ["x"]}))


def test_top_ranks_numbers_in_text_among_what_is_left(out, tmp_path):
    export(out, tmp_path / "a", top={"rank": "20%"})
    assert sorted(map(int, column(tmp_path / "a", "rank").values())) == [15, 16, 17, 18]
    export(out, tmp_path / "b", top=["row=0.5", "rank=0.5"], where="row < 8")
    assert stored_rows(tmp_path / "b") == [4, 5, 7]


def test_per_class_takes_so_many_by_the_seed(out, tmp_path):
    for seed in (0, 1):
        export(out, tmp_path / str(seed), per_class=3, seed=seed)
        assert sorted(column(tmp_path / str(seed), "label").values()) == ["cat"] * 3 + ["owl"] * 3
    assert stored_rows(tmp_path / "0") != stored_rows(tmp_path / "1")


@pytest.mark.parametrize("size", [None, 64])
def test_dropped_columns_are_nowhere_in_the_export(out, tmp_path, size):
    options = {"drop_columns": ["uid", "caption", "label"], "image_size": size, "top": ["rank=0.5"]}
    export(out, tmp_path / "a", **options)
    assert not {"uid", "caption", "label"} & set(flowdc.read_ledger(tmp_path / "a").columns)
    assert ShardDataset(tmp_path / "a").classes == []
    for sample in stock_samples(tmp_path / "a").values():
        assert not {"txt", "cls"} & set(sample) and "uid" not in sample["json"]["metadata"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"only": ["uid"]}, "COLUMN=FILE"),
        ({"only": ["nothing=x.txt"]}, 'no column "nothing"'),
        ({"only": ["uid=absent.txt"]}, "does not exist"),
        ({"only": ["uid=objects.npy"]}, "pickle is never read"),
        ({"only": {"uid": ["x"]}}, "of no sample"),
        ({"except_": ["uid=headless.csv"]}, "needs a header"),
        ({"top": ["rank=30"]}, "as 30%"),
        ({"top": ["caption=0.3"]}, "ranks by numbers"),
        ({"drop_columns": ["url"]}, "every sample has"),
        ({"drop_columns": ["nothing"]}, 'no column "nothing"'),
        ({"unlike": ["."]}, "not a FLOW-DC dataset"),
    ],
)
def test_a_wrong_choice_leaves_nothing(out, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    np.save("objects.npy", np.array(["a"], object))
    (tmp_path / "headless.csv").write_text(f"{1:032x},cat\n")
    with pytest.raises(flowdc.InputError, match=cause):
        export(out, tmp_path / "a", **options)
    assert not (tmp_path / "a").exists()


@pytest.fixture
def twins(origin):
    """Rows 20 to 39 are rows 0 to 19 again: the even ones larger, and the odd ones smaller."""
    rows = gallery_rows(origin, range(40))
    for n in range(20):
        serve(origin, 20 + n, picture(n, (120, 90) if n % 2 else (400, 300), quality=50))
    return rows


@pytest.mark.parametrize(
    "options", [{}, {"image_size": 96, "resize_mode": "border"}, {"image_size": 400}]
)
def test_the_best_copy_stays_without_a_change_to_the_dataset(twins, tmp_path, options):
    fetch(twins, out := tmp_path / "out", chunk_size=16, **options)
    before = dataset_files(out)
    assert export(out, tmp_path / "a", dedupe_near=True).left_out == {"--dedupe-near": 20}
    assert stored_rows(tmp_path / "a") == [*range(1, 20, 2), *range(20, 40, 2)]
    assert dataset_files(out) == before


@pytest.fixture
def signs(origin):
    """One photo with four words on it. Rows 4 to 7 are smaller copies, and row 8 is row 0 again."""
    rows = gallery_rows(origin, range(9))
    for n, word in enumerate(["north", "south", "east", "west"]):
        serve(origin, n, encoded(with_word(word)))
        serve(origin, 4 + n, encoded(with_word(word).resize((300, 225)), quality=50))
    serve(origin, 8, encoded(with_word("north")))
    return rows


@pytest.mark.parametrize("upload", [False, True])
def test_pictures_that_differ_in_a_word_all_stay(signs, tmp_path, upload):
    need_program("rclone")
    there = f"rclone:{tmp_path}/there" if upload else None
    fetch(signs, out := tmp_path / "out", chunk_size=4, upload=there)
    assert "9 have a near twin, in 1 group" in str(annotate(out, images=True))
    export(out, tmp_path / "a", dedupe_near=True)
    assert stored_rows(tmp_path / "a") == [0, 1, 2, 3]


def test_copies_are_compared_in_a_bucket_and_in_a_recipes_copy(signs, tmp_path, bucket):
    fetch(signs, out := tmp_path / "out", chunk_size=4, upload=bucket)
    flowdc.recipe(out, tmp_path / "recipe.parquet", quiet=True)
    rebuild(tmp_path / "recipe.parquet", tmp_path / "copy")
    for name, dataset in {"a": bucket, "b": tmp_path / "copy"}.items():
        export(dataset, tmp_path / name, dedupe_near=True)
        assert stored_rows(tmp_path / name) == [0, 1, 2, 3]


def test_no_copy_gives_way_to_a_lost_picture(signs, tmp_path):
    fetch(signs, out := tmp_path / "out", chunk_size=4)
    annotate(out, images=True)
    (out / "00000.tar").unlink()
    with pytest.raises(flowdc.DatasetError, match="verify --repair"):
        export(out, tmp_path / "a", dedupe_near=True)


def test_near_twins_straddle_no_split_once_their_hashes_are_known(twins, tmp_path):
    def splits_of(dataset):
        parts = ShardDataset(dataset).split({"a": 0.5, "b": 0.5})
        return [sorted(part.column("row").to_pylist()) for part in parts]

    fetch(twins, out := tmp_path / "out", chunk_size=16)
    before = splits_of(out)
    assert {row % 20 for row in before[0]} & {row % 20 for row in before[1]}
    assert "40 have a near twin, in 20 groups" in str(annotate(out, images=True))
    assert (column(out, "width")[21], column(out, "height")[21]) == (120, 90)
    with pytest.warns(UserWarning, match="same bytes or picture"):
        a, b = splits_of(out)
    assert not {row % 20 for row in a} & {row % 20 for row in b}
    assert {*range(20)} <= {*a, *b} and set(a) <= set(before[0])
    export(out, tmp_path / "split", split="a=0.5,b=0.5", image_size=64)
    assert [stored_rows(tmp_path / "split" / name) for name in "ab"] == [a, b]
    assert "width" not in flowdc.read_ledger(tmp_path / "split" / "a").columns


def test_our_columns_give_way_to_a_manifests(origin, tmp_path):
    fetch(gallery_rows(origin, range(2), WIDTH=int, phash=str), out := tmp_path / "out")
    assert annotate(out, images=True).columns == ["flowdc_width", "height", "flowdc_phash"]
    assert "already" in str(annotate(out, images=True))
    assert export(out, tmp_path / "a", dedupe_near=True).samples == {"": 2}


@pytest.mark.parametrize("mode", ["keep_ratio", "center_crop", "border"])
def test_unlike_finds_a_test_set_however_it_was_resized(twins, tmp_path, mode):
    fetch(twins[:20], out := tmp_path / "out")
    fetch(twins[25:31], tmp_path / "test")
    export(
        tmp_path / "test", tmp_path / "small", image_size=96, resize_mode=mode, split="a=0.5,b=0.5"
    )
    export(out, tmp_path / "a", unlike=tmp_path / "small")
    assert stored_rows(tmp_path / "a") == [*range(5), *range(11, 20)]
