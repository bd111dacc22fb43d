import hashlib
import io
import itertools
import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdc.errors import InputError
from tests.support.tokens import (
    LOSSLESS,
    json_source,
    listed,
    make_loader,
    make_tokenizer,
    numbered,
    rows_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def take(loader, count):
    return listed(loader.next_batch() for _ in range(count))


def mixed_sources(folder):
    return (
        json_source(folder / "a", numbered("a", 30), ["", "long " * 30], numbered("A", 25)),
        json_source(folder / "b", numbered("b", 35), streaming=False, weight=0.5),
    )


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return mixed_sources(tmp_path_factory.mktemp("corpus"))


@pytest.mark.slow
@settings(max_examples=8)
@given(
    options=st.fixed_dictionaries(
        {
            "shuffle": st.sampled_from([False, {"buffer_size": 8}, {"seed": 2}]),
            "mixing": st.fixed_dictionaries(
                {"exhausted_policy": st.sampled_from(["stop", "repeat", "drop"])}
            ),
            "pretokenize_batch_size": st.integers(1, 40),
            "seq_len": st.integers(5, 20),
            "drop_last": st.booleans(),
            "return_boundaries": st.booleans(),
            "return_positions": st.booleans(),
        }
    )
)
def test_resumes_exactly_from_any_batch(sources, options):
    original, resumed = (make_loader(*sources, **LOSSLESS | options) for _ in range(2))
    states, batches = [], []
    for _ in range(24):
        states.append(json.dumps(original.state_dict()))
        batches += take(original, 1)
    for done, state in enumerate(states[:-2]):
        resumed.load_state_dict(json.loads(state))
        assert take(resumed, 2) == batches[done : done + 2]
        assert json.dumps(resumed.state_dict()) == states[done + 2]


@pytest.mark.slow
def test_resumes_with_any_workers_though_some_had_finished(tmp_path):
    source = json_source(tmp_path, numbered("a", 40), numbered("b", 6), numbered("c", 25))
    options = {"num_workers": 3, "pretokenize_batch_size": 4, "shuffle": {"buffer_size": 5}}
    original = make_loader(source, **options)
    steps = [(listed([batch]), original.state_dict()) for batch in original]
    for done, workers in [(0, 3), (1, 0), (3, 1), (5, 4)]:
        resumed = make_loader(source, **options | {"num_workers": workers})
        resumed.load_state_dict(steps[done][1])
        assert listed(resumed) == [batch for (batch,), _ in steps[done + 1 :]]


def test_resumes_deep_in_a_file_and_with_another_batch_size(tmp_path):
    source = json_source(tmp_path, numbered("a", 4000))
    options = {"seq_len": 100, "shuffle": {"buffer_size": 300}}
    original, resumed = (make_loader(source, batch_size=size, **options) for size in (4, 7))
    take(original, 30)
    file = io.BytesIO()
    torch.save(original.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert rows_of(resumed) == rows_of(original)


def test_a_checkpoint_after_an_epoch_goes_on_with_the_next(sources):
    original, resumed = (make_loader(*sources, shuffle=True) for _ in range(2))
    list(original)
    resumed.load_state_dict(original.state_dict())
    assert listed(resumed) == listed(original) != []
    assert resumed.epoch == 1


def test_one_checkpoint_serves_all_ranks(sources):
    options = {"node_world_size": 2, "shuffle": True}
    first, second, resumed = (make_loader(*sources, node_rank=n, **options) for n in (0, 1, 1))
    assert take(first, 2) != take(second, 2)
    resumed.load_state_dict(first.state_dict())
    assert take(resumed, 12) == take(second, 12)


def test_a_checkpoint_from_the_cache_needs_the_cache(sources, tmp_path):
    state = make_loader(*sources, cache_dir=tmp_path).state_dict()
    with pytest.raises(InputError, match="set cache_dir"):
        make_loader(*sources).load_state_dict(state)


def test_the_data_may_move_and_gain_a_cache(tmp_path):
    original = make_loader(*mixed_sources(tmp_path / "old"), shuffle=True)
    take(original, 2)
    state, expected = original.state_dict(), take(original, 12)
    shutil.rmtree(tmp_path / "old")
    resumed = make_loader(*mixed_sources(tmp_path / "new"), shuffle=True, cache_dir=tmp_path / "c")
    resumed.load_state_dict(state)
    assert take(resumed, 12) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"equal_batches": False, "node_rank": 1, "node_world_size": 2}, "rank.*equal_batches"),
        ({"packing": "best_fit", "pad_token": "<|pad|>"}, "another packing"),
        ({"tokenizer": make_tokenizer(merges=[("a", "b")])}, "another tokenizer"),
        ({"shuffle": True}, "another shuffle"),
        ({"mixing": {"seed": 1}}, "another mixing"),
        ({"record_separator": "\n"}, "another dataset"),
        (LOSSLESS, "another use of special tokens"),
    ],
)
def test_refuses_a_checkpoint_of_another_setup(sources, change, message):
    state = make_loader(*sources).state_dict()
    with pytest.raises(InputError, match=message):
        make_loader(*sources, **change).load_state_dict(state)


def test_refuses_other_data_newer_versions_and_strangers(tmp_path):
    state = make_loader(json_source(tmp_path, ["a"])).state_dict()
    loader = make_loader(json_source(tmp_path, ["a", "b"]))
    for given_state, message in [
        (state, "another dataset"),
        (state | {"version": 3}, "version 3.*Upgrade"),
        ({"model": {}}, "not a TrainingDataLoader's checkpoint"),
        (loader.state_dict() | {"position": {}}, "not a TrainingDataLoader's checkpoint"),
    ]:
        with pytest.raises(InputError, match=message):
            loader.load_state_dict(given_state)


def version_1_loader(folder, **mixing):
    return make_loader(
        *mixed_sources(folder),
        json_source(folder / "c", numbered("c", 2500), streaming=False, weight=4),
        json_source(folder / "d", numbered("d", 2500), shuffle=False, weight=4),
        shuffle={"buffer_size": 8},
        mixing={"seed": 7, "exhausted_policy": "repeat", **mixing},
        pretokenize_batch_size=16,
        **LOSSLESS,
    )


@pytest.mark.parametrize(
    ("name", "mixing"), [("v1", {}), ("v1_by_tokens", {"weight_by": "tokens"})]
)
def test_a_version_1_checkpoint_resumes_for_ever(tmp_path, name, mixing):
    """Releases 0.1 and 0.2 wrote these fixtures. Never write them anew."""
    saved = json.loads((Path(__file__).parent / f"checkpoint_{name}.json").read_text())
    loader = version_1_loader(tmp_path, **mixing)
    with pytest.warns(UserWarning, match="keeps their defaults"):
        loader.load_state_dict(saved["state"])
    inputs = (batch[0].flatten().tolist() for batch in itertools.islice(loader, 20))
    assert list(inputs) == saved["next_inputs"]


@pytest.mark.filterwarnings("ignore:This run began")
@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize("case", ["streamed", "cached", "one of two ranks"])
def test_a_run_of_an_early_release_keeps_its_defaults(tmp_path, release, case):
    """The release wrote the checkpoint, and the digest of the 50 batches that it then gave."""
    (tmp_path / "a").write_text("".join(f"  t{n} <|endoftext|>\n\nu\n" for n in range(60)))
    (tmp_path / "b").write_text("text,n\n" + "".join(f"None,1\nc{n},2\nd,3\n" for n in range(12)))
    sources = [
        {"name": name, "data_files": tmp_path / file, "streaming": case == "streamed"}
        for name, file in [("text", "a"), ("csv", "b")]
    ]
    options = LOSSLESS
    if case == "cached":
        options = {"cache_dir": tmp_path / "cache", "num_workers": 2, "pretokenize_batch_size": 4}
    elif case == "one of two ranks":
        sources = [json_source(tmp_path, numbered("j", 2500))] * 2
        options = {"node_split": True, "node_rank": 1, "node_world_size": 2}
        options |= {"num_workers": 2, "pretokenize_batch_size": 9}
    saved = json.loads(Path(__file__).with_name("checkpoints_early.json").read_text())
    saved = saved[f"{release} {case}"]
    state, batches = saved["state"], []
    for count in (7, 43):  # today's checkpoints of that run keep the defaults too
        loader = make_loader(*sources, shuffle=True, **options)
        loader.load_state_dict(state)
        batches += take(loader, count)
        state = loader.state_dict()
    assert hashlib.sha256(json.dumps(batches).encode()).hexdigest() == saved["next_50"]
