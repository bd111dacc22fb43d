"""What the manual shows works. CONTRIBUTING.md says which examples are run."""

import ast
import contextlib
import dataclasses
import functools
import os
import pkgutil
import re
import shutil
import sys

import pandas as pd
import pytest

import flowdc
from flowdc.settings import Settings
from flowdc.storage.s3_client import s3_client
from tests.support import manual
from tests.support.manual_reader import Reader, write_inputs
from tests.support.origin import Origin
from tests.support.runs import run, run_flowdc

RUN = ("python", "yaml", *manual.SHELLS)
NOT_CODE = ("", "json", "mermaid", "text")
BLOCKS = {page: list(manual.blocks_of(page)) for page in manual.PAGES}
WITH_EXAMPLES = [page for page in BLOCKS if any(block.language in RUN for block in BLOCKS[page])]
TUTORIAL = manual.ROOT / "docs/tutorial.md"
MODELS = os.environ.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface")
OTHERS_FLAGS = {
    *("--catalog", "--cores", "--disk", "--idle-timeout", "--workspace"),  # TaskVine
    *("--cpus-per-task", "--exclusive", "--mem"),  # SLURM
    *("--delete", "--exclude"),  # hf
    "--distributor",  # img2dataset
    *("--photos", "--tokenizer"),  # benchmarks
    "--train-data",  # open_clip
}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def host():
    with Origin() as origin:
        yield origin


@pytest.fixture(scope="module")
def inputs(host, tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("inputs"), host)
    return folder


@pytest.fixture(scope="module")
def photos(inputs, tmp_path_factory):
    """Gives the folder of the dataset `photos`, and makes it on first use."""

    @functools.cache
    def download():
        with contextlib.chdir(folder := tmp_path_factory.mktemp("datasets")):
            run_flowdc("download", str(inputs / "photos.parquet"), "-o", "photos")
        return folder / "photos"

    return download


@pytest.fixture
def datasets(photos, demo):
    return lambda name: demo if name == "flowdc-demo" else photos()


@pytest.fixture
def desk(page, inputs, tmp_path, monkeypatch, request):
    """A working folder, from which only loopback can be reached."""
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "desk"))
    # The examples are written for public hosts, and ours is on loopback.
    allowing = functools.partial(Settings, allow_private=True)
    monkeypatch.setattr("flowdc.settings.loading.Settings", allowing)
    monkeypatch.setenv("TOKEN", "secret")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    code = "".join(block.text for block in BLOCKS[page])
    for model in re.findall(
        r'from_pretrained\("(.*?)"', "".join(b.text for b in BLOCKS[page] if b.file)
    ):
        monkeypatch.setenv("HF_HOME", MODELS)
        fetch_model(model)
    if "load_dataset" in code:
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    for name in set(re.findall(r"s3://([a-z0-9-]+)", code)):
        request.getfixturevalue("bucket")
        s3_client().create_bucket(Bucket=name)
    with Origin() as proxy:
        for scheme in ("http", "https"):
            monkeypatch.setenv(f"{scheme}_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield
    assert proxy.requests == [], "an example asked for something beyond loopback"


def fetch_model(name):
    """Into this user's cache, in a process of its own: all others are kept offline."""
    code = "from huggingface_hub import snapshot_download as get; import sys"
    code += "; get(sys.argv[1], allow_patterns=sys.argv[2:])"
    words = [sys.executable, "-c", code, name, "*.json", "*.safetensors"]
    if (fetched := run(*words, env=os.environ | {"HF_HUB_OFFLINE": "0"})).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"No {name}: {fetched.stderr[-300:]}"
        )


def read(page, host, datasets):
    Reader([block for block in BLOCKS[page] if block.language in RUN], host, datasets).read_on()


@pytest.mark.slow
@each([page for page in WITH_EXAMPLES if page != TUTORIAL])
def test_the_examples_run(page, desk, host, datasets):
    read(page, host, datasets)


@pytest.mark.slow
@each([TUTORIAL])
def test_the_tutorial_ends_with_the_dataset_that_it_shared(page, desk, host, datasets):
    read(page, host, datasets)
    garden, rebuilt = (flowdc.read_ledger(name).set_index("key") for name in ("garden", "rebuilt"))
    splits = {split: flowdc.read_ledger(f"best/{split}") for split in ("train", "val")}
    best = pd.concat(ledger.assign(split=split) for split, ledger in splits.items()).set_index(
        "key"
    )
    assert garden.confidence.nunique() > 250 and garden.flowdc_twins.nunique() >= 8
    assert best.flowdc_twins.dropna().is_unique
    assert best.confidence.min() > garden.confidence.quantile(0.1)
    for name in ("split", "class_id", "confidence"):
        assert rebuilt[name].equals(best[name].sort_index())
    verdicts = garden.recheck[rebuilt.index]
    assert set(verdicts) == {"same", "reencoded", "changed", "gone"}
    assert (rebuilt.status == "success").equals(verdicts.isin(["same", "reencoded"]))
    assert rebuilt.sha256[verdicts == "same"].equals(
        best.sha256[verdicts.index[verdicts == "same"]]
    )


@each([*BLOCKS, manual.ROOT / "CHANGELOG.md", manual.ROOT / "CONTRIBUTING.md"])
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        assert not anchor or anchor in anchors, f"{file}#{anchor}"


@each(BLOCKS)
def test_the_examples_parse(page):
    for block in BLOCKS[page]:
        with manual.blaming(block):
            assert block.language in RUN + NOT_CODE
            if block.language == "python":
                manual.check_python(block.text, {"flowdc": flowdc})
            for command in block.commands() if block.language in manual.SHELLS else ():
                manual.check_command(command)


@each(BLOCKS)
def test_the_flags_and_names_in_the_text_exist(page):
    flags = {program: manual.flags_of(parser) for program, parser in manual.parsers().items()}
    any_flag = OTHERS_FLAGS.union(*flags.values())
    unknown = []
    for span in manual.spans_of(page):
        named = set(re.findall(r"(?<!\S)--[a-z][a-z0-9-]*(?![\w-])", span))
        if program := re.match(r"flowdc(-manager|\s[a-z]+)", span):
            unknown += named - flags[" ".join(program[0].split())]
        elif span.startswith("--"):
            unknown += named - any_flag
        elif name := re.match(r"flowdc(\.\w+)+", span):
            pkgutil.resolve_name(name[0])
    assert unknown == [], "another program's flag belongs in OTHERS_FLAGS"


def table_rows(heading):
    """For each row of a table in docs/python.md, the `code` in its first two cells."""
    section = (manual.ROOT / "docs/python.md").read_text().split(f"## {heading}\n")[1]
    rows = re.findall(r"^\| `(.*?)` \| (.*)", section.split("\n## ")[0], re.MULTILINE)
    assert rows
    return [(first, re.findall(r"`(\w+)`", rest)) for first, rest in rows]


def test_the_functions_take_what_their_table_says():
    for call, _ in table_rows("Functions"):
        name, *parameters = re.findall(r"(?<![\w*=\"])\w+", call)
        assert set(parameters) <= manual.keywords_of(getattr(flowdc, name)), call


def test_the_results_have_the_fields_that_their_table_says():
    for name, words in table_rows("Results"):
        result = getattr(flowdc, name)
        known = {*dir(result), *(field.name for field in dataclasses.fields(result))}
        assert set(words) <= known | set(flowdc.__all__), name


def test_the_errors_have_the_bases_that_their_table_says():
    for name, bases in table_rows("Errors"):
        assert set(bases) <= {base.__name__ for base in getattr(flowdc, name).__mro__}, name


@pytest.mark.parametrize("example", sorted(manual.ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_example_programs_import_only_what_the_manual_shows(example):
    shown = set(re.findall(r"\w+", "".join(page.read_text() for page in manual.PAGES)))
    for node in ast.walk(ast.parse(example.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("flowdc"):
            assert {*node.module.split("."), *(alias.name for alias in node.names)} <= shown


@pytest.mark.parametrize(
    "command",
    [
        "flowdc fetch photos.csv -o photos",
        "flowdc download photos.csv -o photos --chunk 5",
        "flowdc-manager photos.csv -o photos --layout zip",
        "python examples/train_classifier.py flowdc-demo --epoch 1",
        "python -m benchmarks.gone",
        "make gone",
    ],
)
def test_a_wrong_command_is_noticed(command):
    with pytest.raises((AssertionError, flowdc.InputError, FileNotFoundError)):
        manual.check_command(command)


@pytest.mark.parametrize(
    "code",
    ["from flowdc.loaders import Gone", "flowdc.fetch()", "flowdc.export('a', 'b', shuffled=True)"],
)
def test_a_wrong_name_is_noticed(code):
    with pytest.raises((AssertionError, AttributeError)):
        manual.check_python(code, {"flowdc": flowdc})
