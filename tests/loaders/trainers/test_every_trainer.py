"""Both loaders under each real trainer: over ranks, workers and resumes, nothing is lost or
repeated."""

import dataclasses
import functools
import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.streams import flat
from tests.support.trainer_cases import (
    EPOCHS,
    SAMPLES,
    draw_cases,
    make_loaders,
    rows_in,
    write_texts,
)

pytestmark = pytest.mark.slow

CASES = draw_cases(seed=0)


def test_nothing_is_lost_or_repeated(tmp_path, subtests):
    write_texts(tmp_path)
    (tmp_path / "cases.json").write_text(json.dumps(list(map(dataclasses.asdict, CASES))))
    command = [sys.executable, "-m", "tests.support.trainers", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True, stdout=subprocess.DEVNULL)

    @functools.cache
    def alone(data, workers):
        """Many epochs' rows and the validation's, from bare loops on one rank. Only the order of
        streamed tokens depends on the workers that a run began with."""
        case = next(case for case in CASES if case.data == data.removeprefix("endless "))
        training, validation = make_loaders(case, tmp_path, workers)
        return [flat(map(rows_in, training)) for _ in range(12)], flat(map(rows_in, validation))

    for case in CASES:
        with subtests.test(repr(case)):
            check(
                case, tmp_path, *alone(case.data, case.workers[0] if case.data == "tokens" else 0)
            )


def check(case, folder, epochs, held_out):
    whole, resumed = (
        [json.loads((folder / f"{case.number}-{leg}-{n}.json").read_text()) for n in range(ranks)]
        for leg, ranks in enumerate(case.ranks)
    )
    order, done = flat(epochs), resumed[0]["resumed_after"]
    assert done and steps_of(resumed)
    assert_follows(steps_of(whole), order)
    used = sum(map(len, steps_of(whole)[:done]))
    if "stream" in case.data and (left := -used % SAMPLES) < case.ranks[1]:
        used += left  # an epoch's last sample cannot give two ranks a batch each
    assert_follows(steps_of(resumed), order[used:])
    if case.ranks[0] == case.ranks[1]:
        assert [log["trained"] for log in resumed] == [log["trained"][done:] for log in whole]
    if case.trainer != "plain":
        if not case.counts_steps and not (case.limit and case.trainer == "lightning"):
            assert sorted(flat(steps_of(whole))) == sorted(flat(epochs[:EPOCHS]))
        passes = [*together(whole, "evaluations"), *together(resumed, "evaluations")]
        assert passes and all(sorted(rows) == sorted(held_out) for rows in passes)
        assert all(rows == whole[0]["evaluations"][0] for rows in whole[0]["evaluations"])


def assert_follows(steps, order):
    rows = iter(order)
    assert steps == [sorted(itertools.islice(rows, len(step))) for step in steps]


def together(logs, name):
    return [flat(parts) for parts in zip(*(log[name] for log in logs), strict=True)]


def steps_of(logs):
    return [sorted(rows) for rows in together(logs, "trained")]
