"""Best-fit packing, positions within records, and the rows that ranks are dealt."""

import itertools
import json
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdc.errors import InputError
from flowdc.loaders.tokens import layouts
from tests.support.tokens import (
    EOS,
    IGNORED,
    LOSSLESS,
    PAD,
    VOCABULARY,
    ids_of,
    json_source,
    make_loader,
    rows_of,
)

APART = LOSSLESS | {"return_positions": True}


def random_texts(lengths):
    letters = random.Random(0)
    return ["".join(letters.choices("abcdefgh", k=length)) for length in lengths]


def stretches(batches):
    """The inputs and targets of each stretch of attention that is not padding."""
    for inputs, targets, positions, bounds in batches:
        assert (positions.dtype, bounds.dtype) == (torch.int64, torch.int32)
        assert bounds[-1] == inputs.numel()
        for start, end in itertools.pairwise(bounds.tolist()):
            assert positions.flatten()[start:end].tolist() == list(range(end - start))
            stretch = tuple(part.flatten()[start:end].tolist() for part in (inputs, targets))
            if stretch != ([PAD] * (end - start), [IGNORED] * (end - start)):
                yield stretch


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=40),
    seq_len=st.integers(1, 12),
    ranks=st.integers(1, 3),
)
def test_best_fit_cuts_only_what_is_too_long(tmp_path_factory, lengths, seq_len, ranks):
    folder, texts = tmp_path_factory.mktemp("corpus"), random_texts(lengths)
    source = json_source(folder, texts, streaming=False)
    options = APART | {"packing": "best_fit", "cache_dir": folder, "node_world_size": ranks}
    batches = [
        batch
        for rank in range(ranks)
        for batch in make_loader(source, seq_len=seq_len, node_rank=rank, **options)
    ]
    expected = [
        (ids[at : at + seq_len], [*ids, IGNORED][at + 1 : at + seq_len + 1])
        for ids in ([*ids_of(text), EOS] for text in texts)
        for at in range(0, len(ids), seq_len)
    ]
    assert sorted(stretches(batches)) == sorted(expected)


@pytest.mark.parametrize("median", [10, 60, 300])
def test_best_fit_pads_under_two_percent(tmp_path, median):
    sizes = random.Random(1)
    lengths = [1 + int(median * sizes.lognormvariate(0, 1)) for _ in range(1500)]
    source = json_source(tmp_path, ["a" * length for length in lengths])
    loader = make_loader(source, seq_len=128, batch_size=64, packing="best_fit", **LOSSLESS)
    inputs = torch.cat([batch[0] for batch in loader])
    assert (inputs != PAD).sum() == sum(lengths) + len(lengths)
    assert (inputs == PAD).float().mean() < 0.02


def test_in_windows_no_target_and_no_position_crosses_a_record(tmp_path):
    loader = make_loader(json_source(tmp_path, ["abcd", "e", "f"]), seq_len=4, **APART)
    a, b, c, d, e, f = ids_of("abcdef")
    assert list(stretches(loader)) == [
        ([a, b, c, d], [b, c, d, EOS]),
        ([EOS], [IGNORED]),
        ([e, EOS], [EOS, IGNORED]),
        ([f], [EOS]),
    ]


@pytest.mark.parametrize("packing", ["windows", "best_fit"])
@pytest.mark.parametrize("cached", [False, True])
def test_other_ranks_and_workers_resume_with_the_very_next_row(
    tmp_path, monkeypatch, packing, cached
):
    monkeypatch.setattr(layouts, "_POOL_ROWS", 7)
    monkeypatch.setattr("flowdc.loaders.tokens.pipeline._CACHED_CHUNK", 200)
    texts = random_texts([1 + n * 7 % 23 for n in range(90)])
    sources = [json_source(tmp_path / str(n), texts[n::2], streaming=not cached) for n in (0, 1)]
    options = LOSSLESS | {"packing": packing, "cache_dir": tmp_path, "shuffle": True}
    options |= {"pretokenize_batch_size": 5, "return_boundaries": True}
    whole, dealt, state = rows_of(make_loader(*sources, **options)), [], None
    for ranks, workers, batch_size, steps in [
        (2, 0, 3, 4),
        (3, 1, 1, 5),
        (1, 2, 4, 3),
        (4, 0, 2, 99),
    ]:
        sizes = {"node_world_size": ranks, "num_workers": workers, "batch_size": batch_size}
        loaders = [make_loader(*sources, node_rank=n, **options | sizes) for n in range(ranks)]
        for loader in loaders if state else ():
            loader.load_state_dict(json.loads(state))
        shares = [rows_of(itertools.islice(loader, steps)) for loader in loaders]
        dealt += itertools.chain.from_iterable(zip(*shares, strict=True))
        (state,) = {json.dumps(loader.state_dict()) for loader in loaders}
    assert [row for row in dealt if row[0] != [PAD] * 8] == whole
    assert len(whole) > 80


def test_a_best_fit_checkpoint_needs_its_seq_len(tmp_path):
    source, options = json_source(tmp_path, ["a"]), LOSSLESS | {"packing": "best_fit"}
    state = make_loader(source, **options).state_dict()
    with pytest.raises(InputError, match=r"another seq_len \(8, now 9\)"):
        make_loader(source, seq_len=9, **options).load_state_dict(state)


@pytest.mark.slow
@pytest.mark.parametrize("packing", ["windows", "best_fit"])
def test_a_transformers_model_has_the_loss_of_the_documents_one_by_one(tmp_path, packing):
    transformers = pytest.importorskip("transformers", exc_type=ImportError)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(VOCABULARY), num_hidden_layers=2, initializer_range=0.5, **sizes
    )
    model, texts = (
        transformers.LlamaForCausalLM(config).eval(),
        random_texts([9, 4, 6, 15, 3, 3, 8]),
    )
    documents = [torch.tensor([[*ids_of(text), EOS]]) for text in texts]
    total = sum(model(ids, labels=ids).loss * (ids.numel() - 1) for ids in documents)
    expected = (total / sum(map(len, texts))).item()

    # Windows would cut documents, unless one of them holds all.
    seq_len = 16 if packing == "best_fit" else 64
    loader = make_loader(
        json_source(tmp_path, texts), batch_size=9, seq_len=seq_len, packing=packing, **APART
    )
    ((inputs, targets, positions, _),) = loader
    labels = {"labels": inputs, "shift_labels": targets, "use_cache": False}
    assert model(inputs, position_ids=positions, **labels).loss.item() == pytest.approx(
        expected, 1e-5
    )
    assert model(inputs, **labels).loss.item() != pytest.approx(expected, 1e-3)
