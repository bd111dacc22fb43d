import itertools

import pytest

from flowdc.errors import InputError
from tests.support.tokens import (
    LOSSLESS,
    ids_of,
    json_source,
    make_loader,
    make_tokenizer,
    numbered,
    read_texts,
    texts_of,
)

DROPS_X = make_tokenizer(normalizer={"type": "Replace", "pattern": {"String": "x"}, "content": ""})


def of(prefix, texts):
    return [text for text in texts if text.startswith(prefix)]


def two_sources(folder, a, b, **spec_of_a):
    return (
        json_source(folder / "a", numbered("a", a), **spec_of_a),
        json_source(folder / "b", numbered("b" * 9, b)),
    )


def test_weights_apply_to_records_whatever_their_length(tmp_path):
    sources = two_sources(tmp_path, 3000, 3000, weight=3)
    texts = read_texts(*sources, seq_len=500, mixing={"seed": 1})
    assert len(of("a", texts)) / len(texts) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_stop_ends_when_a_source_has_no_record_to_give(tmp_path, chunk_size):
    sources, options = two_sources(tmp_path, 20, 500), {"pretokenize_batch_size": chunk_size}
    texts = read_texts(*sources, mixing={"seed": 1}, **options)
    unlimited = read_texts(*two_sources(tmp_path, 40, 500), mixing={"seed": 1}, **options)
    assert texts == unlimited[: unlimited.index("a20")]


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_drop_goes_on_without_it(tmp_path, chunk_size):
    texts = read_texts(
        *two_sources(tmp_path, 20, 200),
        mixing={"seed": 1, "exhausted_policy": "drop"},
        pretokenize_batch_size=chunk_size,
    )
    assert of("a", texts) == numbered("a", 20)
    assert of("b", texts) == numbered("b" * 9, 200)


def test_repeat_restarts_it_with_a_new_shuffle(tmp_path):
    loader = make_loader(
        *two_sources(tmp_path, 10, 50),
        mixing={"seed": 1, "exhausted_policy": "repeat"},
        shuffle={"seed": 1},
        **LOSSLESS,
    )
    texts = texts_of(itertools.islice(loader, 100))
    first, second = of("a", texts)[:10], of("a", texts)[10:20]
    assert sorted(first) == sorted(second) == numbered("a", 10)
    assert first != second
    assert len(of("b", texts)) > 100


def test_repeat_gives_a_tiny_source_to_every_rank(tmp_path):
    loader = make_loader(
        *two_sources(tmp_path, 1, 50),
        mixing={"seed": 1, "exhausted_policy": "repeat"},
        pretokenize_batch_size=10,
        equal_batches=False,
        node_rank=2,
        node_world_size=3,
        **LOSSLESS,
    )
    assert texts_of(itertools.islice(loader, 10)).count("a0") > 5


@pytest.mark.parametrize("texts", [[" "], ["x", "xx"]])
def test_a_source_without_tokens_cannot_be_repeated(tmp_path, texts):
    source = json_source(tmp_path, texts)
    loader = make_loader(source, tokenizer=DROPS_X, mixing={"exhausted_policy": "repeat"})
    with pytest.raises(InputError, match="no tokens to repeat"):
        loader.next_batch()


def test_a_source_whose_tokens_are_in_another_share_is_repeated(tmp_path):
    loader = make_loader(
        json_source(tmp_path, ["x"], ["x"], ["x", "a"]),
        tokenizer=DROPS_X,
        mixing={"exhausted_policy": "repeat"},
        pretokenize_batch_size=10,
        equal_batches=False,
        node_rank=0,
        node_world_size=3,
    )
    inputs, _ = loader.next_batch()
    assert inputs.unique().tolist() == ids_of("a")


def test_weight_zero_leaves_a_source_out(tmp_path):
    assert read_texts(*two_sources(tmp_path, 5, 5, weight=0)) == numbered("b" * 9, 5)


def test_the_mixing_seed_decides_the_order(tmp_path):
    sources = two_sources(tmp_path, 50, 50)
    one, again, other = (read_texts(*sources, mixing={"seed": seed}) for seed in (1, 1, 2))
    assert one == again != other


def test_a_shuffle_stays_within_its_buffer_and_changes_with_the_epoch(tmp_path):
    texts = numbered("", 100)
    source = json_source(tmp_path, texts)
    loader = make_loader(source, shuffle={"buffer_size": 10, "seed": 3}, **LOSSLESS)
    first = texts_of(loader)
    loader.reset()
    second = texts_of(loader)
    assert loader.epoch == 1
    assert texts != first != second
    assert sorted(first) == sorted(second) == sorted(texts)
    assert all(abs(int(text) - place) < 10 for place, text in enumerate(first))
    assert second == read_texts(source, shuffle={"buffer_size": 10, "seed": 4})


def test_a_shuffle_reorders_the_files(tmp_path):
    source = json_source(tmp_path, *(numbered(letter, 4) for letter in "abcdefgh"))
    letters = [text[0] for text in read_texts(source, shuffle={"buffer_size": 2, "seed": 0})]
    assert letters != sorted(letters)


def test_a_seed_that_is_left_out_is_zero(tmp_path):
    source = json_source(tmp_path, numbered("a", 50))
    assert read_texts(source, shuffle=True) == read_texts(source, shuffle={"seed": 0})


@pytest.mark.parametrize("chunk_size", [7, 1000])
@pytest.mark.parametrize("shuffle", [False, {"buffer_size": 16}])
@pytest.mark.parametrize("cached", [False, True])
def test_after_a_stop_each_source_goes_on_from_where_it_was(tmp_path, chunk_size, shuffle, cached):
    sources = [s | {"streaming": not cached} for s in two_sources(tmp_path, 150, 10, weight=3)]
    options = {"shuffle": shuffle, "pretokenize_batch_size": chunk_size, "cache_dir": tmp_path}
    loader, late = (make_loader(*sources, **LOSSLESS | options) for _ in range(2))
    epochs = [texts_of(loader) for _ in range(14)]
    large = [text for epoch in epochs for text in of("a", epoch)]
    assert sorted(large[:150]) == sorted(large[150:300]) == sorted(numbered("a", 150))
    assert all(sorted(of("b", epoch)) == numbered("b" * 9, 10) for epoch in epochs)
    late.set_epoch(6)
    assert texts_of(late) == epochs[6]


def test_sources_of_one_size_make_no_short_epoch(tmp_path):
    loader = make_loader(*two_sources(tmp_path, 50, 50), **LOSSLESS)
    assert min(len(texts_of(loader)) for _ in range(6)) > 70


def test_without_carry_over_all_sources_begin_each_epoch_anew(tmp_path):
    loader = make_loader(*two_sources(tmp_path, 99, 9), mixing={"carry_over": False}, **LOSSLESS)
    assert [of("a", texts_of(loader))[0] for _ in range(2)] == ["a0", "a0"]


def test_a_dataset_can_opt_out_of_the_shuffle(tmp_path):
    texts = read_texts(
        *two_sources(tmp_path, 30, 30, shuffle=False),
        shuffle={"seed": 1},
        mixing={"exhausted_policy": "drop"},
    )
    assert of("a", texts) == numbered("a", 30)
    assert of("b", texts) != numbered("b" * 9, 30)
