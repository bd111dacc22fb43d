import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowdc.errors import InputError
from tests.support.tokens import (
    BOS,
    END_OF_TEXT,
    EOS,
    LOSSLESS,
    PAD,
    WITH_EOS,
    ids_of,
    json_source,
    listed,
    make_loader,
    make_tokenizer,
    naive_pack,
    numbered,
    read_texts,
    rows_of,
)

MERGING = make_tokenizer(merges=[("a", "b"), ("ab", " "), ("b", "\n")])
RULES = ["normalize_newlines", "collapse_whitespace", "strip", "lowercase", "drop_empty"]
TEXTS = st.text("abB é\t\r\n", max_size=12) | st.text("ab ", min_size=200, max_size=400)


def naive_records(texts, rules, separator, bos, eos):
    for text in texts:
        text = re.sub("\r\n?", "\n", text) if rules["normalize_newlines"] else text
        text = re.sub(r"\s+", " ", text) if rules["collapse_whitespace"] else text
        text = text.strip() if rules["strip"] else text
        text = text.lower() if rules["lowercase"] else text
        if text or not rules["drop_empty"]:
            yield [BOS] * bos + ids_of(text + separator, MERGING) + [EOS] * eos


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["streaming", "map-style", "cached"])
@given(
    files=st.lists(st.lists(TEXTS, min_size=1, max_size=8), min_size=1, max_size=3),
    rules=st.fixed_dictionaries(dict.fromkeys(RULES, st.booleans())),
    separator=st.sampled_from(["", "\n", " <|endoftext|>"]),
    switches=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    sizes=st.tuples(st.integers(1, 4), st.integers(1, 12), st.integers(1, 9)),
    dtype=st.sampled_from(["int64", "int32", "int16", "uint16", "uint8"]),
)
def test_matches_the_naive_packer(
    tmp_path_factory, mode, files, rules, separator, switches, sizes, dtype
):
    (bos, eos, drop_last), (batch_size, seq_len, chunk_size) = switches, sizes
    folder = tmp_path_factory.mktemp("corpus")
    loader = make_loader(
        json_source(folder, *files, streaming=mode == "streaming"),
        tokenizer=MERGING,
        batch_size=batch_size,
        seq_len=seq_len,
        cache_dir=folder / "cache" if mode == "cached" else None,
        normalization=rules,
        record_separator=separator,
        pretokenize_batch_size=chunk_size,
        token_dtype=dtype,
        bos_token="<|bos|>",
        **LOSSLESS | {"add_bos": bos, "add_eos": eos, "drop_last": drop_last},
    )
    batches = list(loader)
    texts = [text for file in files for text in file]
    records = naive_records(texts, rules, separator, bos, eos)
    assert rows_of(batches) == naive_pack(records, seq_len, None if drop_last else PAD)
    assert all(len(inputs) == batch_size for inputs, _ in batches[:-1])
    signed = dtype if drop_last else {"uint8": "int16", "uint16": "int32"}.get(dtype, dtype)
    dtypes = [getattr(torch, dtype), getattr(torch, signed)]
    assert all([tensor.dtype for tensor in batch] == dtypes for batch in batches)


def test_masks_padding_but_not_the_eos_that_it_is_made_of(tmp_path):
    source = json_source(tmp_path, ["ab", "c"])
    loader = make_loader(source, seq_len=6, drop_last=False, **WITH_EOS)
    a, b, c = ids_of("abc")
    assert rows_of(loader) == [([a, b, EOS, c, EOS, EOS], [b, EOS, c, EOS, -100, -100])]
    loader = make_loader(source, seq_len=6, drop_last=False, mask_padding=False, **WITH_EOS)
    assert rows_of(loader)[0][1] == [b, EOS, c, EOS, EOS, EOS]


def test_boundaries_mark_each_records_first_token(tmp_path):
    source = json_source(tmp_path, ["abc", "d", "efghi", "jk"])
    loader = make_loader(
        source,
        batch_size=2,
        seq_len=4,
        return_boundaries=True,
        pretokenize_batch_size=3,
        drop_last=False,
        pad_token="<|pad|>",
    )
    firsts = torch.cat([batch[2] for batch in loader])
    assert firsts.dtype == torch.bool
    assert firsts.tolist() == [[1, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]]


def test_changing_a_batch_changes_nothing_else(tmp_path):
    source = json_source(tmp_path, numbered("a", 30))
    expected = listed(make_loader(source, token_dtype="int16"))
    for (inputs, targets), wanted in zip(
        make_loader(source, token_dtype="int16"), expected, strict=True
    ):
        assert inputs.is_contiguous() and inputs.tolist() == wanted[0]
        inputs.zero_()
        assert targets.is_contiguous() and targets.tolist() == wanted[1]
        targets.zero_()


def test_ignores_and_keeps_what_the_tokenizer_has_stored(tmp_path):
    padding = {"direction": "Right", "pad_id": PAD, "pad_type_id": 0, "pad_token": "<|pad|>"}
    tokenizer = make_tokenizer(
        truncation={"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        padding=padding | {"strategy": {"Fixed": 4}, "pad_to_multiple_of": None},
        post_processor={"type": "BertProcessing", "cls": ["<|bos|>", 0], "sep": ["<|eos|>", 1]},
    )
    before, texts = tokenizer.to_str(), ["a", "longer than four"]
    loader = make_loader(json_source(tmp_path, texts), tokenizer=tokenizer, seq_len=2)
    assert rows_of(loader) == naive_pack(map(ids_of, texts), 2)
    assert tokenizer.to_str() == before
    assert ids_of("b", tokenizer) == [BOS, *ids_of("b"), EOS, PAD]


@pytest.mark.parametrize("as_text", [None, False, True])
def test_a_special_token_in_the_text_and_in_the_separator(tmp_path, as_text):
    options = {"special_tokens_as_text": as_text, "record_separator": "<|endoftext|>"}
    loader = make_loader(json_source(tmp_path, ["a<|endoftext|>b"]), seq_len=1, **options)
    spelled = [ids_of(character)[0] for character in "<|endoftext|>"]
    in_text = [END_OF_TEXT] if as_text is False else spelled
    in_separator = spelled if as_text else [END_OF_TEXT]
    assert [row[1][0] for row in rows_of(loader)] == [*in_text, *ids_of("b"), *in_separator]


@pytest.mark.slow
def test_ids_beyond_sixteen_bits_survive_the_cache(tmp_path):
    tokenizer = make_tokenizer(spare_tokens=70_000)
    loader = make_loader(
        json_source(tmp_path, ["a"], streaming=False),
        tokenizer=tokenizer,
        seq_len=1,
        cache_dir=tmp_path / "cache",
        add_eos=True,
        eos_token="spare69999",
    )
    assert loader.next_batch()[1].item() > 70_000


def test_next_batch_rolls_into_the_next_epoch(tmp_path):
    source = json_source(tmp_path, numbered("a", 20))
    iterated, stepped = (make_loader(source, shuffle={"seed": 5}) for _ in range(2))
    batches = listed(iterated) + listed(iterated)
    assert listed(stepped.next_batch() for _ in batches) == batches
    assert stepped.epoch == 1


def test_too_few_tokens_is_an_error_and_no_endless_loop(tmp_path):
    with pytest.raises(InputError, match="too few tokens to fill one sequence of 8"):
        make_loader(json_source(tmp_path, ["abc"])).next_batch()


def test_a_dataset_overrides_whole_blocks(tmp_path):
    own = {"normalization": {"strip": False}, "record_separator": ""}
    texts = read_texts(
        json_source(tmp_path / "a", [" A  a "]),
        json_source(tmp_path / "b", [" B  b "], **own),
        normalization={"lowercase": True, "collapse_whitespace": True},
        record_separator="!",
        mixing={"exhausted_policy": "drop"},
    )
    assert sorted(texts) == [" B  b ", "a a!"]
