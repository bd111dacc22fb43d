"""Tiny tokenizers and corpora, and the naive packer that the token loader must match."""

import json

from tokenizers import Tokenizer

from flowdc.loaders import TrainingDataLoader

SPECIALS = ["<|bos|>", "<|eos|>", "<|pad|>", "<|endoftext|>"]
BOS, EOS, PAD, END_OF_TEXT = range(4)
IGNORED = -100
CHARACTERS = [*"\n\r\té", *map(chr, range(32, 127))]
VOCABULARY = [*SPECIALS, "?unknown", *CHARACTERS]
WITH_EOS = {"add_eos": True, "eos_token": "<|eos|>"}
LOSSLESS = WITH_EOS | {"drop_last": False, "pad_token": "<|pad|>"}


def make_tokenizer(merges=(), spare_tokens=0, **stored):
    """One token for each character, but for `merges`. Both 0.2x and 1.x read this JSON."""
    tokens = [*VOCABULARY, *map("".join, merges), *(f"spare{n}" for n in range(spare_tokens))]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    definition = {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": token, "special": True, **flags}
            for number, token in enumerate(SPECIALS)
        ],
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": list(merges),
            "unk_token": "?unknown",
        },
    }
    return Tokenizer.from_str(json.dumps(definition | stored))


TOKENIZER = make_tokenizer()


def ids_of(text, tokenizer=TOKENIZER):
    ready = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return ready.encode(text).ids


def naive_pack(records, seq_len, pad=None):
    stream = [token for record in records for token in record]
    rows = []
    for start in range(0, len(stream) - 1, seq_len):
        window = stream[start : start + seq_len + 1]
        if len(window) <= seq_len and pad is None:
            break
        targets = window[1:] + [IGNORED] * (seq_len + 1 - len(window))
        window += [pad] * (seq_len + 1 - len(window))
        rows.append((window[:-1], targets))
    return rows


def write_jsonl(path, rows):
    """A row is a dict, or its `text`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = (row if isinstance(row, dict) else {"text": row} for row in rows)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def json_source(folder, *files, **spec):
    """A dataset of one JSON Lines file for each list of rows."""
    paths = [write_jsonl(folder / f"{number}.jsonl", rows) for number, rows in enumerate(files)]
    return {"name": "json", "data_files": paths} | spec


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def make_loader(*datasets, tokenizer=TOKENIZER, batch_size=3, seq_len=8, num_workers=0, **config):
    restart, config = config.pop("restart", None), {"datasets": list(datasets)} | config
    return TrainingDataLoader(config, tokenizer, batch_size, seq_len, num_workers, restart=restart)


def listed(batches):
    return [[tensor.tolist() for tensor in batch] for batch in batches]


def rows_of(batches):
    return [row for batch in listed(batches) for row in zip(*batch, strict=True)]


def texts_of(batches):
    """The records in an epoch of a LOSSLESS loader."""
    rows = rows_of(batches)
    stream = [rows[0][0][0], *(token for row in rows for token in row[1])] if rows else []
    return spelled(stream).split("<|eos|>")[:-1]


def spelled(tokens):
    return "".join(VOCABULARY[token] for token in tokens if token not in (PAD, IGNORED))


def read_texts(*datasets, **options):
    return texts_of(make_loader(*datasets, **LOSSLESS | options))
