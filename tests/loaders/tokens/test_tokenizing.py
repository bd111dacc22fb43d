import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdc.loaders.tokens.tokenizing import adapt
from tests.support.tokens import (
    EOS,
    LOSSLESS,
    VOCABULARY,
    ids_of,
    json_source,
    make_loader,
    make_tokenizer,
    rows_of,
    spelled,
)

MERGES = [("a", "b"), (" ", "a"), (" ", " ")]
SPLIT = {"type": "Split", "behavior": "Isolated", "invert": False}
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
# Any cut in the wrong place undoes one of these merges. Ġ and Ċ stand for a space and a newline.
BYTE_MERGES = [(a, b) for a in "as1.'ĠĊ" for b in "as1.'ĠĊ"]


def byte_level(added=None, **cutter):
    tokens = [*filter(str.strip, VOCABULARY), "Ġ", "Ċ", *map("".join, BYTE_MERGES)]
    model = {"type": "BPE", "merges": BYTE_MERGES, "unk_token": "?unknown"}
    model["vocab"] = {token: number for number, token in enumerate(tokens)}
    tokenizer = make_tokenizer(model=model, pre_tokenizer=BYTES | cutter)
    tokenizer.add_tokens([added] if added else [])
    return tokenizer


TOKENIZERS = {
    "plain": make_tokenizer(MERGES),
    "looks ahead": make_tokenizer(
        MERGES, pre_tokenizer=SPLIT | {"pattern": {"Regex": r" ?\p{L}+|\s+(?!\S)|\s+"}}
    ),
    "strips": make_tokenizer(
        MERGES, normalizer={"type": "Strip", "strip_left": True, "strip_right": True}
    ),
    "prepends once": make_tokenizer(
        MERGES, pre_tokenizer={"type": "Metaspace", "replacement": "_", "prepend_scheme": "first"}
    ),
}
PARTS = st.sampled_from(["a", "b", " ", "\n", "é", "\u4e16", "<|eos|>", "<|", "eos|>"])
TEXTS = st.lists(st.lists(PARTS, max_size=6).map("".join), max_size=70)


@pytest.mark.parametrize("name", TOKENIZERS)
@given(
    texts=TEXTS, odd=st.sampled_from([[], [], ["a\x1fb"], ["ab " * 9000]]), threads=st.booleans()
)
def test_a_batch_has_the_ids_of_its_texts_taken_alone(name, texts, odd, threads):
    tokenizer, texts = TOKENIZERS[name], [*odd, *texts]
    before = tokenizer.to_str()
    ids, lengths = adapt(tokenizer).tokenize(texts, specials_as_text=False, threads=threads)
    expected = [ids_of(text, tokenizer) for text in texts]
    assert ids.tolist() == [token for record in expected for token in record]
    assert lengths.tolist() == list(map(len, expected))
    assert tokenizer.to_str() == before


@pytest.mark.skipif(not hasattr(TOKENIZERS["plain"], "compile"), reason="needs tokenizers 1.x")
def test_takes_a_compiled_tokenizer():
    tokenizer = TOKENIZERS["plain"]
    ids, _ = adapt(tokenizer.compile()).tokenize(["ab a"], specials_as_text=False)
    assert ids.tolist() == ids_of("ab a", tokenizer)


def test_a_special_token_that_the_model_itself_knows_is_spelled_out_too(tmp_path):
    vocabulary = [[token, -1.0] for token in VOCABULARY]
    tokenizer = make_tokenizer(model={"type": "Unigram", "unk_id": 4, "vocab": vocabulary})
    texts = ["a", "<|eos|>b<|eos|><|bos|>", "c"]
    loader = make_loader(json_source(tmp_path, texts), tokenizer=tokenizer, seq_len=1, **LOSSLESS)
    targets = [row[1][0] for row in rows_of(loader)]
    assert targets.count(EOS) == 3
    assert "a" + spelled(targets) == "<|eos|>".join([*texts, ""])


@pytest.mark.parametrize("options", [{}, {"use_regex": False}, {"added": "a.s"}])
@given(texts=st.lists(st.lists(PARTS | st.sampled_from([*"s1.'", "a.s"])).map("".join)))
def test_words_that_are_remembered_change_no_id(options, texts):
    tokenizer = byte_level(**options)
    adapter, texts = adapt(tokenizer), [text.replace("<|", "") for text in texts]
    expected = [ids_of(text, tokenizer) for text in texts]
    for _ in range(2):
        ids, lengths = adapter.tokenize(texts, specials_as_text=True)
        assert ids.tolist() == [token for record in expected for token in record]
        assert lengths.tolist() == list(map(len, expected))
