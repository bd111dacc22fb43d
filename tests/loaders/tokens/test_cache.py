import json
import multiprocessing
import os
import signal

import pytest

from flowdc.errors import InputError, StorageError
from flowdc.loaders.tokens.encoder import Encoder
from flowdc.loaders.tokens.records import Records
from tests.support.tokens import (
    LOSSLESS,
    WITH_EOS,
    json_source,
    listed,
    make_loader,
    make_tokenizer,
    numbered,
    read_texts,
    rows_of,
    texts_of,
)

FORK = multiprocessing.get_context("fork")
TEXTS = numbered("Ab ", 50)


@pytest.fixture
def source(tmp_path):
    return json_source(tmp_path, TEXTS, streaming=False)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def folders(cache):
    return [path for path in cache.iterdir() if path.is_dir()]


def test_a_second_run_tokenizes_nothing(source, cache, monkeypatch):
    assert read_texts(source, cache_dir=cache) == TEXTS
    monkeypatch.delattr(Encoder, "encode")
    again = {"tokenizer": make_tokenizer(), "token_dtype": "int16", "seq_len": 3}
    assert read_texts(source, cache_dir=cache, **again) == TEXTS


def test_without_a_shuffle_the_cache_changes_no_batch(tmp_path, cache):
    rows = [{"text": "" if n % 7 == 0 else f"a{n}", "n": n % 5} for n in range(2600)]
    source = json_source(tmp_path, rows[:900], rows[900:], streaming=False, filters=[["n", ">", 0]])
    options = {"seq_len": 64}
    options |= {"node_split": True, "node_rank": 1, "node_world_size": 2}
    plain = rows_of(make_loader(source, **options))
    assert rows_of(make_loader(source, cache_dir=cache, **options)) == plain != []


def test_a_shuffle_draws_from_all_records(tmp_path, cache):
    rows = [{"text": str(n), "n": n % 10} for n in range(20_000)]
    source = json_source(tmp_path, rows, streaming=False, filters=[["n", ">", 0]])
    loader = make_loader(source, cache_dir=cache, shuffle=True, seq_len=999, **LOSSLESS)
    first, second = (list(map(int, texts_of(loader))) for _ in range(2))
    assert sorted(first) == sorted(second) == [n for n in range(20_000) if n % 10]
    assert first != second
    for start in range(0, len(first), 200):
        assert {n // 2000 for n in first[start : start + 200]} == set(range(10))


@pytest.mark.parametrize("packing", ["windows", "best_fit"])
def test_a_rank_reads_little_more_than_its_own_tokens(tmp_path, cache, monkeypatch, packing):
    source, read, take = (
        json_source(tmp_path, numbered("a", 5000), streaming=False),
        [],
        Records.take,
    )
    options = {"node_rank": 3, "node_world_size": 8, "shuffle": True, "packing": packing}
    loader = make_loader(source, cache_dir=cache, seq_len=100, **options | WITH_EOS)
    monkeypatch.setattr(Records, "take", lambda *given: read.append(take(*given)) or read[-1])
    own = 100 * len(rows_of(loader))
    assert 0.9 * own < sum(len(records.tokens) for records in read) < 1.2 * own


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_the_cache_tells_the_length_of_an_epoch(source, cache, ranks, drop_last):
    options = LOSSLESS | {"drop_last": drop_last, "node_rank": 0, "node_world_size": ranks}
    for seq_len in range(1, 40, 3):
        loader = make_loader(source, cache_dir=cache, seq_len=seq_len, **options)
        assert len(loader) == len(listed(loader))
    with pytest.raises(TypeError):
        len(make_loader(source, source, cache_dir=cache))


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ({}, {"tokenizer": make_tokenizer(merges=[("A", "b")])}),
        ({}, {"tokenizer": make_tokenizer(normalizer={"type": "Lowercase"})}),
        ({}, {"normalization": {"lowercase": True}}),
        ({}, {"record_separator": "\n"}),
        ({}, LOSSLESS),
        ({}, {"add_bos": True, "bos_token": "<|bos|>"}),
        ({"text_columns": ["text", "text"]}, {}),
        ({"filters": [["text", "!=", "Ab 1"]]}, {}),
    ],
)
def test_other_settings_get_another_cache(source, cache, spec, options):
    before = rows_of(make_loader(source, cache_dir=cache))
    after = rows_of(make_loader(source | spec, cache_dir=cache, **options))
    assert before != after == rows_of(make_loader(source | spec, **options))


def test_changed_data_gets_another_cache(tmp_path, cache):
    source = {"name": "json", "data_files": str(tmp_path / "*.jsonl"), "streaming": False}
    for files in [[["a"]], [["b"]], [["b"], ["c"]]]:
        json_source(tmp_path, *files)
        assert read_texts(source, cache_dir=cache) == [text for (text,) in files]
    stat = (tmp_path / "0.jsonl").stat()
    json_source(tmp_path, ["longer, with the old date"])
    os.utime(tmp_path / "0.jsonl", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert read_texts(source, cache_dir=cache) == ["longer, with the old date", "c"]


def test_a_slice_of_a_split_is_cached_too(source, cache):
    assert read_texts(source | {"split": "train[:4]"}, cache_dir=cache) == TEXTS[:4]


def test_streaming_datasets_are_not_cached(source, cache):
    assert read_texts(source | {"streaming": True}, cache_dir=cache) == TEXTS
    assert not cache.exists()


def test_of_several_ranks_one_builds(source, cache, monkeypatch):
    barrier, builds, encode = FORK.Barrier(3), FORK.Value("i"), Encoder.encode

    def counted(self, *arguments, **options):
        with builds.get_lock():
            builds.value += 1
        return encode(self, *arguments, **options)

    def run():
        barrier.wait()
        assert read_texts(source, cache_dir=cache) == TEXTS

    monkeypatch.setattr(Encoder, "encode", counted)
    ranks = [FORK.Process(target=run) for _ in range(3)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert [process.exitcode for process in ranks] == [0, 0, 0]
    assert builds.value == 1


def test_a_killed_build_leaves_nothing_that_is_used(source, cache):
    def die():
        Encoder.encode = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        read_texts(source, cache_dir=cache)

    process = FORK.Process(target=die)
    process.start()
    process.join()
    assert [folder.suffix for folder in folders(cache)] == [".draft"]
    assert read_texts(source, cache_dir=cache) == TEXTS
    assert [folder.suffix for folder in folders(cache)] == [""]


@pytest.mark.parametrize("name", ["tokens", "offsets", "cache.json"])
def test_a_truncated_cache_is_built_again(source, cache, name):
    read_texts(source, cache_dir=cache)
    os.truncate(folders(cache)[0] / name, 8)
    assert read_texts(source, cache_dir=cache) == TEXTS


def test_a_newer_cache_is_refused(source, cache):
    read_texts(source, cache_dir=cache)
    (folders(cache)[0] / "cache.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        read_texts(source, cache_dir=cache)


def test_an_unusable_cache_dir_is_named(source, cache):
    cache.write_text("a file")
    with pytest.raises(StorageError, match="Set cache_dir to a writable folder"):
        read_texts(source, cache_dir=cache)
