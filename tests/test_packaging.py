"""The package as users get it, and the rules that keep its parts apart."""

import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import flowdc
from tests.support.programs import need_program
from tests.support.runs import run

ROOT = Path(__file__).parents[1]
PACKAGED = [
    "flowdc",
    "parc",
    "worker",
    "manager",
    "loaders",
    "pyproject.toml",
    "README.md",
    "LICENSE",
]


def as_wheel(source):
    run(
        sys.executable, "-m", "build", "--no-isolation", cwd=source
    ).check_returncode()  # via an sdist
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    git = [need_program("git"), "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "all"]):
        run(*git, *words, cwd=source).check_returncode()
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_runs_the_demo(tmp_path, package):
    source, site = tmp_path / "source", tmp_path / "site"
    others = set(os.listdir(ROOT)) - set(PACKAGED)
    shutil.copytree(
        ROOT,
        source,
        symlinks=True,
        ignore=lambda at, _: others if at == str(ROOT) else ["__pycache__"],
    )
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    pip = run(sys.executable, "-m", "pip", "install", *offline, "--target", site, package(source))
    assert pip.returncode == 0, pip.stderr
    shutil.rmtree(source)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    home = run(sys.executable, "-c", "import flowdc.parc as p; print(p.__file__)", **there).stdout
    assert home.startswith(str(site))
    assert run(site / "bin/flowdc", "demo", "-o", "demo", **there).returncode == 0
    assert run(site / "bin/flowdc", "report", "demo", **there).returncode == 0
    assert flowdc.verify(tmp_path / "demo").samples > 1000


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("parc/a.py", "import numpy"),
        ("worker/a.py", "from flowdc import manager"),
        ("worker/a.py", "import pandas"),
        ("manager/a.py", "def f(): import ndcctools.taskvine"),
        ("manager/a.py", "import torch"),
        ("loaders/a.py", "from flowdc.worker.body import Body"),
        ("flowdc/a.py", "import flowdc.parc"),
    ],
)
def test_the_import_check_finds_breaches(tmp_path, path, line):
    (tmp_path / path).parent.mkdir()
    (tmp_path / path).write_text(line)
    assert len(runpy.run_path(str(ROOT / ".ci/check_imports.py"))["breaches"](tmp_path)) == 1
