"""The packed-token loader against the usual ways to feed a language model.

The corpus is 20 MB of real English that needs no download: the docstrings of this Python's
packages, each once, and then their code if those are too few. `--text FILE` uses other text. It
is cut once into documents of about 4,000 characters and once into lines of about 80, and stored
as JSON Lines. All make int64 batches of 8 x 1,024 with EOS after each record, without workers:

- datasets.map: the recipe of Hugging Face's language-model examples. A streamed dataset is
  tokenized by one batched `map`, packed in lists by a second, and collated. It does not shuffle.
- lean list loop: the same first `map`, then one list from which whole batches are cut.
- tokenizer alone: `encode_batch` on texts that are in memory, with its results unread.
- streaming: TrainingDataLoader on the same file, with `"shuffle": true` and no tuning.
- memmap loop: nanoGPT's method, which cuts random windows from one uint16 file of the same tokens.
- cache: TrainingDataLoader from its pretokenized cache, which shuffles over all records.
- cache, best fit: the same with best-fit packing and positions.

Each makes one epoch's batches, in turn, and its best of up to three rounds counts. Setting up is
not timed, and is done anew for each round, so that our loader remembers no words from the last.
The speed is in tokens for each CPU-second of all threads. Memory is the peak resident
size of a fresh process that makes one epoch of the documents, and of ten times as many. It includes
the cache's mapped pages, which processes share and the kernel may take back.
The tokenizer is fetched from the Hugging Face Hub unless `--tokenizer` names a file.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")

import datasets
import numpy as np
import tokenizers
import torch
from torch.utils.data import DataLoader

from flowdc.loaders import TrainingDataLoader

BATCH_SIZE, SEQ_LEN, EOS = 8, 1024, "<|endoftext|>"
RECORD_LENGTHS = {"documents": 4000, "lines": 80}
COMPARISONS = [
    ("streaming", "datasets.map"),
    ("streaming", "lean list loop"),
    ("cache", "memmap loop"),
]
ROUNDS = 3
PATIENCE = 3  # CPU-seconds, after which a contender gets no further round

Batches = Iterable[tuple[torch.Tensor, ...]]


def ready(tokenizer: Any) -> Any:
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def installed_text(size: int) -> str:
    paths = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    files = [path.read_text(errors="ignore").split('"""') for path in paths]
    docstrings = dict.fromkeys(" ".join(part.split()) for file in files for part in file[1::2])
    return " ".join([*docstrings, *(part for file in files for part in file[::2])])[:size]


def write_corpus(path: Path, text: str, record_length: int, copies: int = 1) -> Path:
    lengths = np.random.default_rng(0).exponential(
        record_length, 2 * len(text) // record_length + 9
    )
    cuts = [0, *(cut for cut in lengths.cumsum().astype(int).tolist() if cut < len(text)), None]
    records = (text[start:end].strip() for start, end in itertools.pairwise(cuts))
    lines = "".join(json.dumps({"text": record}) + "\n" for record in records if record)
    with path.open("w") as file:
        file.writelines([lines] * copies)
    return path


def our_loader(
    corpus: Path, tokenizer: Any, streaming: bool, seq_len: int = SEQ_LEN, **options: Any
) -> TrainingDataLoader:
    config = {
        "datasets": [{"name": "json", "data_files": corpus, "streaming": streaming}],
        "add_eos": True,
        "eos_token": EOS,
        "shuffle": True,
        "cache_dir": corpus.parent / "cache",
    }
    return TrainingDataLoader(config | options, tokenizer, BATCH_SIZE, seq_len)


def tokenized(stream: Any, encoder: Any) -> Any:
    eos = encoder.token_to_id(EOS)

    def tokenize(rows: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        return {"ids": [[*encoding.ids, eos] for encoding in encoder.encode_batch(rows["text"])]}

    return stream.map(tokenize, batched=True, remove_columns=["text"])


def map_and_collate(records: Any) -> Batches:
    def pack(rows: dict[str, list[list[int]]]) -> dict[str, list[list[int]]]:
        ids = list(itertools.chain.from_iterable(rows["ids"]))
        starts = range(0, len(ids) - SEQ_LEN, SEQ_LEN)
        return {"ids": [ids[start : start + SEQ_LEN + 1] for start in starts]}

    def collate(rows: list[dict[str, list[int]]]) -> tuple[torch.Tensor, ...]:
        windows = torch.tensor([row["ids"] for row in rows])
        return windows[:, :-1], windows[:, 1:]

    return DataLoader(records.map(pack, batched=True), BATCH_SIZE, collate_fn=collate)


def lean_list_loop(records: Any) -> Iterator[tuple[torch.Tensor, ...]]:
    pending: list[int] = []
    step = BATCH_SIZE * SEQ_LEN
    for row in records:
        pending += row["ids"]
        while len(pending) > step:
            tokens = torch.tensor(pending[: step + 1])
            del pending[:step]
            yield tokens[:-1].view(-1, SEQ_LEN), tokens[1:].view(-1, SEQ_LEN)


def memmap_loop(path: Path) -> Iterator[tuple[torch.Tensor, ...]]:
    """The file is mapped once. nanoGPT maps it for each batch, which is slower."""
    tokens = np.memmap(path, np.uint16, "r")

    def windows(starts: list[int]) -> torch.Tensor:
        rows = (tokens[start : start + SEQ_LEN].astype(np.int64) for start in starts)
        return torch.stack([torch.from_numpy(row) for row in rows])

    for _ in range(len(tokens) // (BATCH_SIZE * SEQ_LEN)):
        starts = torch.randint(len(tokens) - SEQ_LEN, (BATCH_SIZE,)).tolist()
        yield windows(starts), windows([start + 1 for start in starts])


def speeds(corpus: Path, tokenizer: Any) -> dict[str, float]:
    stream = datasets.load_dataset("json", data_files=str(corpus), split="train", streaming=True)
    cached, flat = our_loader(corpus, tokenizer, False), corpus.with_suffix(".bin")
    fitted = our_loader(corpus, tokenizer, False, packing="best_fit", return_positions=True)
    torch.cat([inputs for inputs, _ in cached]).numpy().astype(np.uint16).tofile(flat)
    texts = [rows["text"] for rows in stream.iter(1000)]

    def counts(batches: Batches) -> Iterator[int]:
        for batch in batches:
            yield batch[0].numel()

    def alone(encoder: Any) -> Iterator[int]:
        return (sum(map(len, encoder.encode_batch(batch))) for batch in texts)

    # Calling one sets it up. It works as its counts of tokens are read.
    contenders: dict[str, Callable[[], Iterator[int]]] = {
        "datasets.map": lambda: counts(map_and_collate(tokenized(stream, ready(tokenizer)))),
        "lean list loop": lambda: counts(lean_list_loop(tokenized(stream, ready(tokenizer)))),
        "tokenizer alone": lambda: alone(ready(tokenizer)),
        "streaming": lambda: counts(our_loader(corpus, tokenizer, True)),
        "memmap loop": lambda: counts(memmap_loop(flat)),
        "cache": lambda: counts(cached),
        "cache, best fit": lambda: counts(fitted),
    }
    best = dict.fromkeys(contenders, 0.0)
    spent = dict.fromkeys(contenders, 0.0)
    for _ in range(ROUNDS):
        for name in (name for name in contenders if spent[name] < PATIENCE):
            work = contenders[name]()
            start = time.process_time()
            tokens = sum(work)
            seconds = time.process_time() - start
            best[name], spent[name] = max(best[name], tokens / seconds), spent[name] + seconds
    return best


def padding(corpus: Path, tokenizer: Any, seq_len: int) -> float:
    """The share of best-fit rows that holds no token of a record."""
    tokens, places = (
        sum(
            batch[0].numel() for batch in our_loader(corpus, tokenizer, False, seq_len, packing=way)
        )
        for way in ("windows", "best_fit")
    )
    return 1 - tokens / places


def peak_megabytes(corpus: Path, tokenizer: Any, streaming: bool) -> float:
    for _ in our_loader(corpus, tokenizer, streaming):
        pass
    # Unlike getrusage, this does not start from the peak of the parent process.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def in_fresh_process(*arguments: Any) -> float:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["datasets", "flowdc.loaders.tokens"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(peak_megabytes, *arguments).result()


def print_speeds(folder: Path, text: str, tokenizer: Any) -> None:
    shapes = [
        speeds(write_corpus(folder / f"{shape}.jsonl", text, length), tokenizer)
        for shape, length in RECORD_LENGTHS.items()
    ]
    print(f"| million tokens a CPU-second | {' | '.join(RECORD_LENGTHS)} |")
    print("| --- | ---: | ---: |")
    for name in shapes[0]:
        print(f"| {name} | {' | '.join(f'{shape[name] / 1e6:.1f}' for shape in shapes)} |")
    for ours, theirs in COMPARISONS:
        ratios = " | ".join(f"{shape[ours] / shape[theirs]:.1f} ×" for shape in shapes)
        print(f"| {ours} ÷ {theirs} | {ratios} |")
    for seq_len in (SEQ_LEN, 8 * SEQ_LEN):
        shares = (
            padding(folder / f"{shape}.jsonl", tokenizer, seq_len) for shape in RECORD_LENGTHS
        )
        cells = " | ".join(f"{share:.2%}" for share in shares)
        print(f"| best fit's padding in rows of {seq_len:,} | {cells} |")


def print_memory(folder: Path, text: str, tokenizer: Any) -> None:
    print("| peak memory, MB | streaming | building the cache | from the cache |")
    print("| --- | ---: | ---: | ---: |")
    for copies in (1, 10):
        corpus = write_corpus(folder / f"{copies}.jsonl", text, RECORD_LENGTHS["documents"], copies)
        peaks = (in_fresh_process(corpus, tokenizer, streams) for streams in (True, False, False))
        cells = " | ".join(f"{peak:.0f}" for peak in peaks)
        print(f"| {copies * len(text.encode()) / 1e6:.0f} MB of text | {cells} |")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=float, default=20, help="of text")
    parser.add_argument("--text", type=Path, help="a file of text to use instead")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a name or a file")
    parser.add_argument("--no-memory", action="store_true", help="leave out the table of memory")
    args = parser.parse_args(argv)
    if Path(args.tokenizer).is_file():
        tokenizer = tokenizers.Tokenizer.from_file(args.tokenizer)
    else:
        tokenizer = tokenizers.Tokenizer.from_pretrained(args.tokenizer)
    size = int(args.megabytes * 1e6)
    text = args.text.read_text() if args.text else installed_text(size)
    print(f"tokenizers {tokenizers.__version__}, datasets {datasets.__version__}\n")
    with tempfile.TemporaryDirectory() as folder:
        print_speeds(Path(folder), text, tokenizer)
        if not args.no_memory:
            print()
            print_memory(Path(folder), text, tokenizer)


if __name__ == "__main__":
    main()
