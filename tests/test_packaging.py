"""The package as users get it, and the rules that keep its parts apart."""

import graphlib
import os
import shutil
import sys
import zipfile
from pathlib import Path

import grimp
import pytest

import flowdc
from flowdc.options import stub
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
    "setup.py",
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


def as_zip(source):
    """As forges make one. pip unpacks each link in it as a small text file."""
    as_git_url(source)
    run(
        "git", "archive", "--prefix=flowdc/", "-o", "all.zip", "HEAD", cwd=source
    ).check_returncode()
    assert "flowdc/flowdc/parc" in zipfile.ZipFile(source / "all.zip").namelist()
    return source / "all.zip"


def install(package, tmp_path):
    """Into a folder of its own, from a copy of the source that is then deleted."""
    source, site = tmp_path / "source", tmp_path / f"site-{package.__name__}"
    others = set(os.listdir(ROOT)) - set(PACKAGED)
    shutil.copytree(
        ROOT,
        source,
        symlinks=True,
        ignore=lambda at, _: others if at == str(ROOT) else ["__pycache__"],
    )
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    pip = run(sys.executable, "-m", "pip", "install", *offline, "--target", site, package(source))
    assert pip.returncode == 0, pip.stderr
    shutil.rmtree(source)
    return site


def code_in(site):
    files = [*(site / "flowdc").rglob("*"), *(site / "bin").iterdir()]
    return {path.relative_to(site): path.read_bytes() for path in files if path.is_file()}


@pytest.mark.slow
def test_every_way_of_installing_gives_the_same_copy_and_that_runs_the_demo(tmp_path):
    site, *others = (install(package, tmp_path) for package in (as_wheel, as_git_url, as_zip))
    for other in others:
        assert code_in(other) == code_in(site)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    home = run(sys.executable, "-c", "import flowdc.parc as p; print(p.__file__)", **there).stdout
    assert home.startswith(str(site))
    assert (site / "flowdc/options.pyi").read_text() == stub()
    assert run(site / "bin/flowdc", "demo", "-o", "demo", **there).returncode == 0
    assert run(site / "bin/flowdc", "report", "demo", **there).returncode == 0
    assert flowdc.verify(tmp_path / "demo").samples > 1000


def test_parc_needs_only_the_standard_library():
    modules = [path.relative_to(ROOT).with_suffix("") for path in ROOT.glob("parc/**/*.py")]
    code = "; ".join(f"import flowdc.{'.'.join(module.parts)}" for module in modules)
    result = run(sys.executable, "-S", "-c", code, cwd=ROOT)
    assert result.returncode == 0, result.stderr


def test_building_needs_only_the_standard_library():
    result = run(sys.executable, "-S", "-c", "import flowdc.options", cwd=ROOT)
    assert result.returncode == 0, result.stderr


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("flowdc", exclude_type_checking_imports=False, cache_dir=None)
    # The package's own names are imported only for type checkers, or on first use.
    modules = graph.modules - {"flowdc"}
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert "flowdc.parc.controller" in imports
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, which names the circle
