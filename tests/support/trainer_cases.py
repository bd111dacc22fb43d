"""Random ways to train and resume, and the loaders for them."""

import itertools
import random
from dataclasses import dataclass

import torch

from flowdc.loaders import DataStream
from tests.support.tokens import CHARACTERS, LOSSLESS, PAD, make_loader, write_jsonl

SAMPLES, HELD_OUT, SEQ_LEN = 23, 7, 8
EPOCHS, STEPS = 3, 17
TRAINERS = ("plain", "lightning", "hugging face")
DATA = ("stream", "endless stream", "tokens", "cached tokens")
_OTHER_SAVINGS = [("evaluation", None), ("evaluation", 2), ("step", 2), ("step", 3)]


@dataclass(frozen=True)
class Case:
    """A whole run, and a second that resumes from one of its checkpoints."""

    number: int
    trainer: str
    data: str
    ranks: tuple[int, int]  # in each run
    workers: tuple[int, int]
    batch_size: int
    accumulation: int
    counts_steps: bool  # rather than epochs
    limit: int | None  # each loop is dropped after this many batches
    saves: str  # after each step, epoch or evaluation
    prepares: bool  # uses what goes around the trainer's usual set-up: see each trainer
    pick: int  # chooses the checkpoint


def draw_cases(seed):
    """Each trainer meets each loader on each way from one or two ranks to one or two."""
    rng, cases = random.Random(seed), []
    for trainer, data in itertools.product(TRAINERS, DATA):
        needs_steps = data == "endless stream" or (trainer, data) == ("hugging face", "tokens")
        savings = [("step", None), ("epoch", None), ("epoch", 3), rng.choice(_OTHER_SAVINGS)]
        rng.shuffle(savings)
        for ranks, (saves, limit) in zip(itertools.product((1, 2), (1, 2)), savings, strict=True):
            case = Case(
                number=len(cases),
                trainer=trainer,
                data=data,
                ranks=ranks,
                workers=tuple(rng.choices([0, 1, 2], [8, 1, 1], k=2)),
                batch_size=rng.choice([2, 3]),
                accumulation=rng.choice([1, 2]),
                counts_steps=needs_steps or rng.random() < 0.3,
                limit=limit,
                saves="step" if data == "endless stream" and not limit else saves,
                prepares=rng.random() < 0.4,
                pick=rng.randrange(1000),
            )
            cases.append(case)
    return cases


def write_texts(folder):
    rng = random.Random(0)
    for name, count in ("training", SAMPLES), ("validation", HELD_OUT):
        texts = ["".join(rng.choices(CHARACTERS[5:], k=rng.randint(3, 11))) for _ in range(count)]
        write_jsonl(folder / f"{name}.jsonl", texts)


def make_loaders(case, folder, workers):
    """For training and for validation. Both shuffle, as they do if nobody thinks of it."""
    if "stream" in case.data:
        options = {"batch_size": case.batch_size, "packer": _pack}
        endless = case.data == "endless stream"
        training = DataStream(range(SAMPLES), endless=endless, num_workers=workers, **options)
        return training, DataStream(range(HELD_OUT), uneven=case.number % 2, **options)
    is_cached = case.data == "cached tokens"
    options = LOSSLESS | {"batch_size": case.batch_size, "seq_len": SEQ_LEN, "shuffle": True}
    options |= {"cache_dir": str(folder / "cache")} if is_cached else {}
    return [
        make_loader(
            {"name": "json", "data_files": str(folder / name), "streaming": not is_cached},
            num_workers=count,
            **options,
        )
        for name, count in [("training.jsonl", workers), ("validation.jsonl", 0)]
    ]


def _pack(numbers):
    rows = torch.tensor(numbers)[:, None]
    return {"input_ids": rows, "labels": rows}


def rows_in(batch):
    """Without the rows of padding that even out the ranks' last batches."""
    inputs = batch["input_ids"] if isinstance(batch, dict) else batch[0]
    return [row for row in inputs.tolist() if row != [PAD] * SEQ_LEN]
