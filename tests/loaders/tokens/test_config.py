import subprocess
import sys
from pathlib import Path

import pytest

from flowdc.errors import InputError
from flowdc.loaders import TrainingDataLoader, load_training_dataloader_config
from tests.support.tokens import (
    BOS,
    END_OF_TEXT,
    EOS,
    PAD,
    TOKENIZER,
    ids_of,
    json_source,
    make_loader,
    make_tokenizer,
    naive_pack,
    numbered,
    rows_of,
    write_jsonl,
)

CONFIGS = Path(__file__).parents[3] / "configs"


def test_the_streaming_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("datasets").mkdir()
    Path("datasets/shake.txt").write_text("  To be\n" * 100)
    config = load_training_dataloader_config(CONFIGS / "tokens_streaming.json")
    loader = TrainingDataLoader(config, TOKENIZER, batch_size=8, seq_len=16, num_workers=2)
    assert rows_of(loader) == naive_pack([[*ids_of("  To be\n"), END_OF_TEXT]] * 100, 16)


def test_the_cached_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = numbered("a", 40)
    write_jsonl(Path("datasets/my_data/1.jsonl"), texts[:10])
    write_jsonl(Path("datasets/my_data/2.jsonl"), texts[10:])
    config = load_training_dataloader_config(CONFIGS / "tokens_cached.json")
    loader = TrainingDataLoader(config, TOKENIZER, batch_size=8, seq_len=16)
    assert rows_of(loader) == naive_pack([[BOS, *ids_of(t), EOS] for t in texts], 16, PAD)
    assert list(Path("datasets/cache").glob("*/tokens"))


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ({}, {"add_eso": True}, '"add_eso" is an unknown key. Did you mean "add_eos"'),
        ({"wieght": 1}, {}, 'datasets.0: "wieght" is an unknown key'),
        ({"shuffle": {"x": 1}}, {}, "datasets.0.shuffle: .* The keys are buffer_size, seed"),
        ({"weight": -1}, {}, "datasets.0.weight: .* greater than or equal to 0"),
        ({"weight": 0}, {}, "Every dataset has weight 0"),
        ({"columns": ["title"]}, {}, 'leaves out the text column "text"'),
        ({"filters": ["n", ">", 1]}, {}, "list of triplets"),
        ({"filters": [["n", "~", 1]]}, {}, "filters.*'not in'"),
        ({"filters": [["n", "in", 1]]}, {}, "needs a list of values"),
        ({}, {"mixing": {"exhausted_policy": "go"}}, "'stop', 'repeat' or 'drop'"),
        ({}, {"add_bos": True}, "add_bos needs bos_token"),
        ({}, {"add_eos": True}, "add_eos needs eos_token"),
        ({}, {"drop_last": False}, "name a pad_token or eos_token"),
        ({}, {"packing": "best_fit"}, "best_fit packing, name a pad_token"),
        (
            {"text_columns": ["text", "text"], "text_joiner": "<|eos|>"},
            {},
            "special_tokens_as_text",
        ),
        ({}, {"add_eos": True, "eos_token": "</s>"}, "eos_token '</s>' is not in the tokenizer"),
        ({}, {"drop_last": False, "pad_token": "[PAD]"}, r"pad_token '\[PAD\]' is not in"),
        ({}, {"tokenizer": "gpt2"}, "must be a tokenizers.Tokenizer, not str"),
        ({}, {"batch_size": 0}, "batch_size cannot be 0"),
        ({}, {"seq_len": 1.5}, "seq_len cannot be 1.5"),
        ({}, {"num_workers": -1}, "num_workers cannot be -1"),
    ],
)
def test_a_mistake_is_named_before_training(tmp_path, spec, options, message):
    with pytest.raises(InputError, match=message):
        make_loader(json_source(tmp_path, ["a"], **spec), **options)


@pytest.mark.parametrize(
    ("dtype", "spare"), [("uint8", 200), ("int16", 33_000), ("uint16", 66_000)]
)
def test_a_dtype_must_hold_the_vocabulary(tmp_path, dtype, spare):
    tokenizer = make_tokenizer(spare_tokens=spare)
    with pytest.raises(InputError, match=f"token_dtype {dtype} cannot hold"):
        make_loader(json_source(tmp_path, ["a"]), tokenizer=tokenizer, token_dtype=dtype)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), ("{", "is not JSON"), ("[]", "valid dict"), ("{}", "datasets: Field")],
)
def test_a_bad_config_file_is_named(tmp_path, content, message):
    path = tmp_path / "loader.json"
    if content:
        path.write_text(content)
    with pytest.raises(InputError, match=f"loader.json.*{message}"):
        load_training_dataloader_config(path)


def test_a_missing_extra_says_how_to_install_it():
    code = "import sys; sys.modules['tokenizers'] = None; import flowdc.loaders.tokens"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[tokens]"' in result.stderr
