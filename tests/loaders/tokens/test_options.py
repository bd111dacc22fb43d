"""Builder options, weights by token, HTML, and evaluation."""

import json
from itertools import islice

import pytest

from flowdc.errors import InputError
from tests.support.tokens import (
    VOCABULARY,
    json_source,
    listed,
    make_loader,
    numbered,
    read_texts,
    rows_of,
)


def test_builder_options_are_passed_through_and_key_the_cache(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").write_text("n;text\n1;a,b\n2;c\n")
    spec = {"name": "csv", "data_dir": tmp_path / "data", "sep": ";", "streaming": False}
    assert read_texts(spec, cache_dir=tmp_path / "cache") == ["a,b", "c"]
    spec["builder_options"] = {"skiprows": [1]}
    assert read_texts(spec, cache_dir=tmp_path / "cache") == ["c"]
    with pytest.raises(InputError, match=r"colour.*builder options"):
        make_loader(spec | {"builder_options": {"colour": 1}})
    with pytest.raises(InputError, match='"revision" is for Hugging Face'):
        make_loader({"name": "flowdc", "revision": "main"})


def test_html_is_extracted_from_any_source(tmp_path):
    spec = json_source(tmp_path, ["<p>One <i>two</i></p>", "<br>"], extract_html=True)
    assert read_texts(spec) == ["One two"]


@pytest.fixture
def uneven_mix(tmp_path):
    """The second source's records are long, and grow longer."""
    short = json_source(tmp_path / "a", ["a"] * 500, weight=3)
    long = json_source(tmp_path / "b", ["b" * (5 + n // 10) for n in range(500)])

    def make(weight_by):
        mixing = {"seed": 0, "exhausted_policy": "repeat", "weight_by": weight_by}
        return make_loader(short, long, mixing=mixing, seq_len=200, pretokenize_batch_size=200)

    return make


def share_of_a(batches):
    tokens = [token for inputs, _ in rows_of(batches) for token in inputs]
    return tokens.count(VOCABULARY.index("a")) / len(tokens)


def test_weights_can_count_tokens(uneven_mix):
    assert share_of_a(islice(uneven_mix("tokens"), 40)) == pytest.approx(0.75, abs=0.015)
    assert share_of_a(islice(uneven_mix("records"), 40)) < 0.2


@pytest.mark.parametrize("steps", [0, 1, 7])
def test_weights_by_token_resume_exactly(uneven_mix, steps):
    first, second = uneven_mix("tokens"), uneven_mix("tokens")
    list(islice(first, steps))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert listed(islice(second, 5)) == listed(islice(first, 5))
    with pytest.raises(InputError, match="another mixing"):
        uneven_mix("records").load_state_dict(first.state_dict())


@pytest.mark.parametrize(("split", "restart"), [("validation", None), ("train", True)])
def test_each_evaluation_gets_the_same_batches(tmp_path, split, restart):
    sources = [json_source(tmp_path / name, numbered(name, 40)) for name in "ab"]
    sources = [s | {"split": split, "data_files": {split: s["data_files"]}} for s in sources]
    loader = make_loader(*sources, shuffle=True, restart=restart)
    head, whole = listed(islice(loader, 2)), listed(loader)
    assert listed(loader) == whole
    assert whole[:2] == head
    moving = make_loader(*sources, shuffle=True, restart=False)
    assert listed(moving) == whole != listed(moving)
