"""`annotate --function`, alone and with updates, removals, kills and uploads."""

import io
import os
import signal

import numpy as np
import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.loaders import DataStream, ShardDataset
from tests.support.exported import published_files
from tests.support.gallery import annotate, column, export, gallery_rows, picture, serve, tars
from tests.support.living import dataset_files, fetch, run_and_die, stock_samples
from tests.support.programs import wait_until
from tests.support.runs import Process, Site, need_taskvine, run

SCORING = """
import os, pathlib, time
import numpy as np

HOME = pathlib.Path({home!r})

class Score:
    def __init__(self):
        with open(HOME / "made", "a") as file:
            print(os.getpid(), file=file)

    def __call__(self, samples):
        numbers = [int(sample["txt"].split()[1]) for sample in samples]
        for number in numbers:
            while (HOME / f"hold-{{number}}").exists():
                (HOME / "held").touch()
                time.sleep(0.02)
            if (HOME / f"fail-{{number}}").exists():
                1 / 0
        with open(HOME / "seen", "a") as file:
            print(*numbers, file=file)
        widths = [sample["jpg"].width for sample in samples]
        return {{"score": np.array(numbers) / 100, "vector": np.array([numbers, widths]).T}}
"""


@pytest.fixture
def out(tmp_path, origin):
    fetch(gallery_rows(origin, range(20)), tmp_path / "out", chunk_size=8)
    return tmp_path / "out"


@pytest.fixture
def function(tmp_path):
    (tmp_path / "my.py").write_text(SCORING.format(home=str(tmp_path)))
    return f"{tmp_path / 'my.py'}:Score"


def seen(tmp_path):
    """The samples that the function has scored since the last call."""
    path = tmp_path / "seen"
    numbers = sorted(map(int, path.read_text().split())) if path.exists() else []
    path.unlink(missing_ok=True)
    return numbers


def scores(rows):
    return {row: row / 100 for row in rows}


def test_the_columns_work_wherever_a_manifests_do(out, function, tmp_path):
    before = tars(out)
    result = annotate(out, function=function, batch_size=3)
    assert (result.columns, result.rows) == (["score", "vector"], 20)
    assert len((tmp_path / "made").read_text().split()) == 1
    assert tars(out) == before
    assert column(out, "score") == scores(range(20))
    assert (
        flowdc.write_ledger(out, tmp_path / "l.csv", where="score > 0.145 and vector[2] = 200") == 5
    )
    best = ShardDataset(out, columns=["vector"]).filter("score >= 0.18")
    assert sorted(sample["vector"] for sample in best) == [[18, 200], [19, 200]]
    drawn = DataStream(ShardDataset(out), batch_size=1, weights="score")
    assert "000000000000" not in {batch[0]["__key__"] for batch in drawn}
    export(out, tmp_path / "best", where="score >= 0.18")
    assert '"score":0.19' in stock_samples(tmp_path / "best")[19]["json"]["metadata"]
    export(out, tmp_path / "table", format="parquet")
    table = pq.read_table(tmp_path / "table" / "00000.parquet").sort_by("key")
    assert table["score"].to_pylist() == list(scores(range(20)).values())
    assert flowdc.verify(out).ok and flowdc.status(out).finished


@pytest.mark.parametrize("layout", ["webdataset", "imagefolder"])
def test_it_gets_the_samples_that_the_loader_gives(origin, tmp_path, layout):
    def described(samples):
        return {"said": [repr({**s, "jpg": s["jpg"].tobytes()[:50]}) for s in samples]}

    fetch(gallery_rows(origin, range(3)), out := tmp_path / "out", layout=layout)
    annotate(out, function=described)
    samples = sorted(ShardDataset(out, decode=True), key=lambda sample: sample["__key__"])
    assert list(column(out, "said").values()) == described(samples)["said"]


def test_after_an_update_only_new_and_changed_items_are_scored(out, origin, function, tmp_path):
    annotate(out, function=function)
    assert len(seen(tmp_path)) == 20
    rows = gallery_rows(origin, range(1, 23))
    serve(origin, "other", picture(99))
    rows[4]["url"], rows[5]["label"] = f"{origin.url}/other.jpg", "owl"
    status = fetch(rows, out, update=True, id_col="uid")
    assert "Run `flowdc annotate` again" in str(status)
    assert column(out, "score") == scores({*range(1, 20)} - {5})
    assert '4 samples had no "score"' in str(export(out, tmp_path / "part", where="score > 0"))
    annotate(out, function=function)
    assert seen(tmp_path) == [5, 20, 21, 22]
    assert column(out, "score") == scores(range(1, 23))
    assert "already" in str(annotate(out, function=function)) and not seen(tmp_path)


def test_an_update_cannot_bring_a_column_of_the_same_name(out, origin, function):
    annotate(out, function=function)
    rows = gallery_rows(origin, range(20), Score=float)
    with pytest.raises(flowdc.InputError, match="annotate --drop"):
        fetch(rows, out, update=True)
    annotate(out, drop=["score", "vector"])
    assert not list(out.glob("*.column"))
    assert fetch(rows, out, update=True).finished


def test_an_exception_names_the_sample_and_the_line_and_loses_nothing(out, function, tmp_path):
    (tmp_path / "fail-13").touch()
    failed = run("flowdc", "annotate", out, "--function", function, "--processes", 1)
    assert failed.returncode == 1
    assert "sample 000000000013: ZeroDivisionError" in failed.stdout
    assert "my.py, line 19: 1 / 0" in failed.stdout
    done = seen(tmp_path)
    assert column(out, "score") == scores(done)
    (tmp_path / "fail-13").unlink()
    (tmp_path / "my.py").write_text((tmp_path / "my.py").read_text() + "# mended\n")
    annotate(out, function=function)
    assert sorted(done + seen(tmp_path)) == list(range(20))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_loses_only_the_batch_under_way(origin, function, tmp_path, number):
    fetch(gallery_rows(origin, range(12)), out := tmp_path / "out")
    order = list(flowdc.read_ledger(out).sort_values("item_offset")["row"])
    (hold := tmp_path / f"hold-{order[7]}").touch()
    words = ["flowdc", "annotate", out, "--function", function, "--batch-size", 3]
    with Process(words, tmp_path / "log") as process:
        wait_until((tmp_path / "held").exists)
        process.signal_all(number)
        assert process.wait() != 0
    assert seen(tmp_path) == sorted(order[:6])
    hold.unlink()
    annotate(out, function=function)
    assert seen(tmp_path) == sorted(order[6:])
    assert column(out, "score") == scores(range(12))


def test_it_survives_a_kill_at_every_step(out, function, tmp_path):
    words = ["annotate", out, "--function", function, "--processes", 1, "--quiet"]
    for changes in range(1, 40, 3):
        if not run_and_die(out, changes, *words):
            break
        assert flowdc.verify(out).ok
    assert changes > 1
    assert column(out, "score") == scores(range(20))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("def f(:", "not valid Python"),
        ("def g(samples): pass", 'no "f"'),
        ("import no_such_package", "No module named 'no_such_package'.*line 1.*--worker-env"),
        ("def f(samples): return [1] * len(samples)", "returned list"),
        ("def f(samples): return {'a': [1]}", '1 values of "a"'),
        ("def f(samples): return {'a': samples}", "cannot be stored"),
        ("def f(samples): return {'Label': [1] * len(samples)}", "ledger has one"),
        ("def f(samples): return {'flowdc_twins': [1] * len(samples)}", "FLOW-DC's own"),
    ],
)
def test_a_wrong_function_changes_nothing(out, tmp_path, body, cause):
    (tmp_path / "wrong.py").write_text(body)
    before = dataset_files(out)
    with pytest.raises(flowdc.InputError, match=cause):
        annotate(out, function=f"{tmp_path / 'wrong.py'}:f")
    assert dataset_files(out) == before


def test_values_may_be_tensors_frames_or_of_a_type_that_widens(out):
    def varied(samples):
        import pandas as pd
        import torch

        numbers = [int(sample["__key__"]) for sample in samples]
        return {
            "half": torch.ones(len(samples), 2, dtype=torch.bfloat16, requires_grad=True),
            "each": [torch.tensor(n) for n in numbers],
            "wider": [None if n < 5 else n if n < 19 else 0.5 for n in numbers],
            "nan": pd.Series(numbers).where(lambda n: n > 17),
        }

    annotate(out, function=varied, batch_size=1)
    assert np.array_equal(column(out, "half")[3], [1, 1])
    assert column(out, "each") == {n: n for n in range(20)}
    assert column(out, "wider") == {n: n for n in range(5, 19)} | {19: 0.5}
    assert len(ShardDataset(out).filter("nan > 0")) == 2


def test_a_changed_function_adds_its_new_columns_and_again_replaces(out):
    annotate(out, function=lambda samples: {"a": [1] * len(samples)})
    annotate(out, function=lambda samples: {"a": [2] * len(samples), "b": [2] * len(samples)})
    assert (set(column(out, "a").values()), len(column(out, "b"))) == ({1}, 20)
    assert ShardDataset(out, columns="a")[0]["a"] == 1

    def other(samples):
        return {"a": ["three"] * len(samples)}

    with pytest.raises(flowdc.InputError, match="--again"):
        annotate(out, function=other)
    annotate(out, function=other, again=True)
    assert ShardDataset(out, columns="a")[0]["a"] == "three"
    assert len(list(out.glob("*.column"))) == 2 * 3


def test_a_picture_that_cannot_be_decoded_gets_nulls_once(origin, function, tmp_path):
    rows = gallery_rows(origin, range(4))
    serve(origin, 2, picture(2)[:200] + b"\xff\xda" + bytes(300) + b"\xff\xd9")
    assert fetch(rows, out := tmp_path / "out").successes == 4
    assert annotate(out, function=function).undecodable == 1
    assert column(out, "score") == scores([0, 1, 3])
    assert "already" in str(annotate(out, function=function))


def named(samples):
    return {"who": [f"person-{sample['txt'][8:]}-x" for sample in samples]}


def values_in(location):
    files = published_files(location)
    tables = (pq.read_table(io.BytesIO(files[n])) for n in files if n.endswith(".column"))
    return {value for table in tables for value in table["value"].to_pylist()}


def test_on_an_uploaded_dataset_they_leave_with_a_takedown(origin, bucket, tmp_path):
    rows, bucket = gallery_rows(origin, range(6)), f"{bucket}/data"
    fetch(rows, out := tmp_path / "out", upload=bucket, chunk_size=3)
    annotate(out, function=named)
    assert len(ShardDataset(bucket).filter("who = 'person-4-x'")) == 1
    flowdc.remove(out, where="who = 'person-4-x'", quiet=True)
    assert values_in(bucket) == values_in(out) == {f"person-{n}-x" for n in (0, 1, 2, 3, 5)}
    fetch(rows, other := tmp_path / "other", upload=bucket, chunk_size=3)
    assert column(other, "who") == column(out, "who")
    annotate(other, drop="who")
    assert values_in(bucket) == set()
    with pytest.raises(flowdc.InputError, match="another output folder"):
        annotate(out, images=True)


def test_columns_go_up_with_an_upload_that_is_added_later(origin, bucket, tmp_path):
    fetch(rows := gallery_rows(origin, range(3)), out := tmp_path / "out")
    annotate(out, function=named)
    fetch(rows, out, upload=bucket)
    assert column(bucket, "who") == column(out, "who") != {}


def test_a_standing_rule_meets_new_values_and_reaches_exports(out, origin, function, tmp_path):
    annotate(out, function=function)
    flowdc.remove(out, where="score > 0.185 or score is null", quiet=True)
    fetch(gallery_rows(origin, range(22)), out, update=True)
    assert flowdc.status(out).successes == 21  # a null that is yet to be filled takes nothing down
    export(out, tmp_path / "all")
    assert "2 sample(s) met a standing takedown" in str(annotate(out, function=function))
    assert sorted(stock_samples(out)) == sorted(stock_samples(tmp_path / "all")) == [*range(19)]

    def high(samples):
        return {"score": [1.0] * len(samples)}

    assert "--yes" in flowdc.annotate(out, function=high, again=True, quiet=True).problems[0]
    assert flowdc.status(out).successes == 19


def test_a_lost_file_is_noticed_and_computed_again(out, function, tmp_path):
    annotate(out, function=function)
    seen(tmp_path)
    min(out.glob("*.column")).unlink()
    with pytest.raises(flowdc.DatasetError, match="verify --repair"):
        export(out, tmp_path / "best", where="score > 0")
    assert not flowdc.verify(out).ok
    flowdc.verify(out, repair=True)
    annotate(out, function=function)
    assert len(seen(tmp_path)) < 20 and column(out, "score") == scores(range(20))


@pytest.mark.slow
def test_workers_are_sent_the_file_and_need_the_gpus(origin, function, tmp_path):
    need_taskvine()
    fetch(gallery_rows(origin, range(6)), tmp_path / "out", chunk_size=3)
    with Site(tmp_path, ["unused"]) as site:
        flags = ["--engine", "taskvine", "--port", 0, "--worker-env", "installed"]
        flags += ["--task-disk", "200MB", "--task-gpus", 1, "--function", function]
        manager = site._spawn(["flowdc", "annotate", site.out, *flags])
        site.worker(manager, "--gpus", 0)
        os.unlink(tmp_path / "my.py")
        wait_until(lambda: "it has 0 GPU(s), and --task-gpus is 1" in manager.output)
        site.worker(manager, "--gpus", 1)
        assert manager.wait() == 0
    assert column(site.out, "score") == scores(range(6))


@pytest.mark.slow
def test_a_class_of_a_program_reaches_workers_while_a_loader_reads(out):
    need_taskvine()

    class Count:
        def __call__(self, samples):
            return {"one": [1] * len(samples)}

    reading = iter(ShardDataset(out))
    next(reading)
    annotate(out, function=Count, engine="taskvine", port=0, local_workers=1)
    assert (len(column(out, "one")), len(list(reading))) == (20, 19)
