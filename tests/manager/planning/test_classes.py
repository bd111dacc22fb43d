"""A class's number follows from its label or from --classes, and never changes."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.cli import main
from flowdc.errors import InputError
from flowdc.loaders import DataCoordinator, DataStream, MixedDataset, ShardDataset
from flowdc.manager.planning.classes import Classes, KnownClasses
from flowdc.storage import open_store
from tests.support.living import fetch, photo_rows
from tests.support.samples import numbered_dataset

TREES = ["oak", "érable", "no"]


def planned(folder, manifest, **options):
    """The classes, and each row's number."""
    if isinstance(manifest, list):
        urls = [f"http://127.0.0.1/{n}.jpg" for n in range(len(manifest))]
        manifest = pa.table({"url": urls, "label": manifest})
    classes = flowdc.plan(manifest, folder / "out", **options).classes
    rows = pq.read_table(sorted(folder.glob("out/.flowdc/plan/*.parquet"))).sort_by("row")
    return classes, rows["class_id"].to_pylist()


@pytest.mark.parametrize(
    ("labels", "known", "numbers"),
    [
        ("0 2 3 4", "", [0, 2, 3, 4]),
        ("3 2", "", [3, 2]),
        ("-1 0 1", "", [None, 0, 1]),
        ("0 1 6", "", [0, 1, 2]),
        ("-2 -1 0", "", [0, 1, 2]),
        ("10.0 2.0 2 0.5", "", [2, 1, 1, 0]),
        ("1 NA 0 nan", "", [1, None, 0, None]),
        ("NA DE", "", [1, 0]),
        ("01 1", "", [0, 1]),
        ("5 1 -1", "0 1 2", [5, 1, None]),
        ("2 10 3", "10.0 2.0", [1, 0, 2]),
        ("1 2 0", "1 2", [0, 1, 2]),
        ("2.0 2 NA", "2 2.0 NA", [1, 0, 2]),
    ],
)
def test_labels_get_their_numbers(labels, known, numbers):
    classes = Classes(labels.split(), KnownClasses(known.split()))
    assert classes.numbers_of(pa.array(labels.split())).to_pylist() == numbers
    assert classes.names[: len(known.split())] == known.split()


@pytest.mark.parametrize("remark", ['"plain"', '"two\nlines, NA,"'], ids=["quick", "slow"])
def test_only_a_bare_na_among_quoted_texts_is_missing(tmp_path, remark):
    labels = ['"DE"', "NA", '"NA"']
    lines = [f'{label},"http://127.0.0.1/{n}.jpg",{remark}\n' for n, label in enumerate(labels)]
    (path := tmp_path / "r.csv").write_text(
        '"label","url","remark"\n' + "".join(lines) + "NA,NA,NA\n"
    )
    assert planned(tmp_path, path) == (["DE", "NA"], [0, -1, 1, -1])
    path.write_text(
        f"label,url,remark\nDE,http://127.0.0.1/a.jpg,{remark}\nNA,http://127.0.0.1/b.jpg,\n"
    )
    assert planned(tmp_path, path) == (["DE", "NA"], [0, 1])


def test_nan_in_json_is_no_class(tmp_path):
    rows = [{"url": "http://127.0.0.1/a.jpg", "label": x} for x in ("oak", float("nan"), "NaN")]
    (path := tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert planned(tmp_path, path) == (["NaN", "oak"], [1, -1, 0])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "oak\nérable\nno".encode()),
        ("c.names", "\ufeffoak \r\ne\u0301rable\r\nno\r\n\r\n".encode()),
        ("c.txt", "oak\r\nérable\r\nno\r\n".encode("utf-16")),
        ("c.csv", "id;species\r\n2;no\r\n0;oak\r\n1;érable\r\n".encode("cp1252")),
        ("c.csv", '"","x"\n"1","oak"\n"2","érable"\n"3","no"\n'.encode()),
        ("c.tsv", "Label\tremark\noak\ta\nérable\tb\nno\tc\n".encode()),
        ("c.json", json.dumps(TREES).encode()),
        ("c.json", json.dumps({"no": 2, "oak": 0, "érable": 1}).encode()),
        ("c.json", json.dumps({"id2label": dict(enumerate(TREES))}).encode()),
        ("c.yaml", "nc: 3\nnames:\n  0: oak\n  1: érable\n  2: no\n".encode()),
    ],
)
def test_a_list_is_read_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert planned(tmp_path, ["no", None, "oak"], classes=tmp_path / name) == (TREES, [2, -1, 0])


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("c.txt", "ash\nelm\n", "not among the 2 pinned classes: oak"),
        ("c.txt", "oak\nelm\noak\n", "repeats oak"),
        ("c.txt", "label\noak\n", "may be a title"),
        ("c.txt", "\n", "no names"),
        ("c.csv", "1,oak\n2,elm\n", "from 0 to 1"),
        ("c.csv", "oak,Eiche\nelm,Ulme\n", "2 columns"),
        ("c.json", '["oak"', "malformed"),
        ("c.json", '{"oak": [1]}', "neither a list"),
        ("c.parquet", "PAR1\0\0", "not a text"),
        ("c.txt", None, "neither a file nor a dataset"),
    ],
)
def test_a_wrong_list_is_refused(tmp_path, name, content, complaint):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=complaint):
        planned(tmp_path, ["oak"], classes=tmp_path / name)


@pytest.mark.slow
def test_a_list_or_a_dataset_may_be_on_s3(tmp_path, bucket):
    source = numbered_dataset(tmp_path / "source", 2, labels=["ash", "oak"])
    (tmp_path / "c.txt").write_text("ash\nelm\noak\n")
    for path in (source / "dataset.json", tmp_path / "c.txt"):
        open_store(bucket).put(path, path.name)
    assert planned(tmp_path, ["oak"], classes=bucket)[1] == [1]
    assert planned(tmp_path, ["oak"], classes=f"{bucket}/c.txt")[1] == [2]


def test_the_flag_and_a_config_pin_the_classes_of_the_chosen_rows(tmp_path):
    (manifest := tmp_path / "m.csv").write_text(
        "url,label\nhttp://127.0.0.1/a.jpg,oak\nhttp://127.0.0.1/b.jpg,yew\n"
    )
    (config := tmp_path / "config.yaml").write_text("classes: [no, oak]\nwhere: label <> 'yew'")
    assert planned(tmp_path, manifest, config=config) == (["no", "oak"], [1])
    other = numbered_dataset(tmp_path / "other", 3, labels=["ash", "oak", "yew"])
    words = ["plan", manifest, "-o", tmp_path / "out", "--classes", other, "--where", "true"]
    assert main(list(map(str, words))) == 0
    assert planned(tmp_path, manifest) == (["ash", "oak", "yew"], [1, 2])


def test_pinned_classes_hold_through_updates(origin, tmp_path):
    def numbers():
        dataset = ShardDataset(tmp_path, decode="label", columns="label")
        return {sample["label"]: sample["cls"] for sample in dataset}

    rows = photo_rows(origin, range(3))
    fetch(rows, tmp_path, classes=["owl", "bat", "cat"])
    assert numbers() == {"owl": 0, "cat": 2}
    rows[0]["label"] = "ant"
    with pytest.raises(InputError, match="not among the 3 pinned classes: ant"):
        fetch(rows, tmp_path, update=True)
    with pytest.raises(InputError, match='Class 0 is "owl" in the dataset, and "ant"'):
        fetch(rows, tmp_path, update=True, classes=["ant", "owl", "bat", "cat"])
    fetch(rows, tmp_path, update=True, classes=["owl", "bat", "cat", "eel", "ant"])
    assert numbers() == {"owl": 0, "cat": 2, "ant": 4}


def test_modes_share_the_classes_of_training_or_are_refused(tmp_path):
    def numbers(stream):
        return {sample["label"]: sample["cls"] for batch in stream for sample in batch}

    train, val = (
        ShardDataset(
            numbered_dataset(tmp_path / labels[0], 3, labels=labels),
            decode="label",
            columns="label",
        )
        for labels in (["ash", "elm", "oak"], ["elm", "fir", "oak"])
    )
    data = DataCoordinator({"val": val, "train": train, "test": MixedDataset([val])}, batch_size=2)
    assert data.classes == ["ash", "elm", "oak", "fir"]
    assert numbers(data["train"]) == {"ash": 0, "elm": 1, "oak": 2}
    assert numbers(data["val"]) == numbers(data["test"]) == {"elm": 1, "oak": 2, "fir": 3}
    assert data["test"].dataset.column("class_id").to_pylist() == [1, 3, 2]
    with pytest.raises(InputError, match="Class 0 is 'elm' in the stream of mode 'val'"):
        DataCoordinator({"train": train, "val": DataStream(val, 2)}, batch_size=2)
    with pytest.raises(InputError, match="the list lacks: fir"):
        val.with_classes(train.classes)
