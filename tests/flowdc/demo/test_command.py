import functools

import pytest

import flowdc
from flowdc.cli import main
from flowdc.demo.origin import DemoOrigin

pytestmark = pytest.mark.slow


def test_the_demo_makes_a_dataset_without_torch_and_its_suggestions_work(demo, monkeypatch):
    status = flowdc.status(demo)
    assert status.reasons == {"not_found": 30, "placeholder": 16, "error_page": 8}

    monkeypatch.chdir(demo.parent)
    for command in ("report", "verify"):
        assert f"flowdc {command} flowdc-demo " in demo.with_name("printed.txt").read_text()
        assert main([command, "flowdc-demo"]) == 0
    page = (demo / "report.html").read_text()
    assert "failures again; none recovered" in page and "Rates and PARC states of 127.0.0.1" in page


def test_a_second_demo_leaves_the_first_alone(tmp_path, monkeypatch, capsys):
    short = functools.partialmethod(DemoOrigin.image_manifest, 5)
    monkeypatch.setattr(DemoOrigin, "image_manifest", short)
    first = tmp_path / "demo"
    assert main(["demo", "-o", str(first)]) == 0
    before = {path: path.read_bytes() for path in first.glob("[!.]*")}
    assert main(["demo", "-o", str(first)]) == 0
    assert f"flowdc report {first}-2 " in capsys.readouterr().out
    assert flowdc.status(f"{first}-2").successes == 5
    assert before == {path: path.read_bytes() for path in first.glob("[!.]*")}


@pytest.mark.parametrize("output", [".", "thesis.txt"])
def test_the_users_own_files_are_refused(tmp_path, capsys, output):
    (tmp_path / "thesis.txt").write_text("mine")
    assert main(["demo", "-o", str(tmp_path / output)]) == 2
    assert "Give -o a new or an empty folder" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
